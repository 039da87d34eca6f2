"""Top-K search by inner product: the hook, and the indexes that fill it."""

from ocbjax.retrieval._block import BlockIndex
from ocbjax.retrieval._build import build, or_exact as or_exact, unplanned as unplanned
from ocbjax.retrieval._exact import ExactIndex
from ocbjax.retrieval._faiss import FaissIndex
from ocbjax.retrieval._gradient_head import head_of as head_of, unsorted_top as unsorted_top
from ocbjax.retrieval._host import HostIndex
from ocbjax.retrieval._protocol import (
    Index,
    checked_embeddings as checked_embeddings,
    checked_index as checked_index,
    size_of as size_of,
    traits_of as traits_of,
)
from ocbjax.retrieval._pynndescent import PyNNDescentIndex
from ocbjax.retrieval._rowwise import (
    Candidates as Candidates,
    Excluding as Excluding,
    excluded_by as excluded_by,
    without as without,
)
from ocbjax.retrieval._split_table import (
    SplitTable as SplitTable,
    Table as Table,
    mesh_of as mesh_of,
    placed as placed,
)

__all__ = ["BlockIndex", "ExactIndex", "FaissIndex", "HostIndex", "Index", "PyNNDescentIndex", "build"]
