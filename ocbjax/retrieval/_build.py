"""Choosing an index from the data."""

from numpy.typing import ArrayLike

from ocbjax.retrieval._block import BlockIndex
from ocbjax.retrieval._exact import ExactIndex
from ocbjax.retrieval._protocol import checked_embeddings


def build(
    embeddings: ArrayLike,
    queries: ArrayLike | None = None,
    recall: float = 0.97,
    *,
    max_k: int = 1024,
    seed: int = 0,
) -> BlockIndex | ExactIndex:
    """The fastest index of embeddings [items, d] that reaches `recall` for queries like `queries` [n, d]."""
    vectors = checked_embeddings(embeddings)
    if len(vectors) <= 4096:
        return ExactIndex.build(vectors)
    return BlockIndex.build(vectors, queries=queries, recall=recall, max_k=max_k, seed=seed)
