"""Top-K search by inner product: the hook, and the indexes that fill it."""

from ocbjax.retrieval._block import BlockIndex
from ocbjax.retrieval._build import build
from ocbjax.retrieval._exact import ExactIndex
from ocbjax.retrieval._faiss import FaissIndex
from ocbjax.retrieval._host import HostIndex
from ocbjax.retrieval._protocol import Index
from ocbjax.retrieval._pynndescent import PyNNDescentIndex
from ocbjax.retrieval._split import SplitTable as SplitTable

__all__ = ["BlockIndex", "ExactIndex", "FaissIndex", "HostIndex", "Index", "PyNNDescentIndex", "build"]
