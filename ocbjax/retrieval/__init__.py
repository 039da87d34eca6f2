"""Top-K search by inner product: the hook, and the indexes that fill it."""

from ocbjax.retrieval._block import BlockIndex
from ocbjax.retrieval._build import build
from ocbjax.retrieval._build import or_exact as or_exact
from ocbjax.retrieval._build import unplanned as unplanned
from ocbjax.retrieval._exact import ExactIndex
from ocbjax.retrieval._faiss import FaissIndex
from ocbjax.retrieval._host import HostIndex
from ocbjax.retrieval._protocol import Index
from ocbjax.retrieval._protocol import checked_embeddings as checked_embeddings
from ocbjax.retrieval._protocol import checked_index as checked_index
from ocbjax.retrieval._protocol import size_of as size_of
from ocbjax.retrieval._protocol import traits_of as traits_of
from ocbjax.retrieval._pynndescent import PyNNDescentIndex
from ocbjax.retrieval._rowwise import Candidates as Candidates
from ocbjax.retrieval._rowwise import Excluding as Excluding
from ocbjax.retrieval._rowwise import without as without
from ocbjax.retrieval._split import SplitTable as SplitTable
from ocbjax.retrieval._split import Table as Table
from ocbjax.retrieval._split import mesh_of as mesh_of
from ocbjax.retrieval._split import placed as placed

__all__ = ["BlockIndex", "ExactIndex", "FaissIndex", "HostIndex", "Index", "PyNNDescentIndex", "build"]
