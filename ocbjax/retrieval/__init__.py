"""Top-K search by inner product: the hook, and the indexes that fill it."""

from ocbjax.retrieval._block import BlockIndex
from ocbjax.retrieval._exact import ExactIndex
from ocbjax.retrieval._protocol import Index

__all__ = ["BlockIndex", "ExactIndex", "Index"]
