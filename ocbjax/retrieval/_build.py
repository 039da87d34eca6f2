"""Choosing an index from the data."""

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.retrieval._block import BlockIndex
from ocbjax.retrieval._exact import ExactIndex
from ocbjax.retrieval._protocol import checked_embeddings
from ocbjax.retrieval._sampling import RECALL, sample_of

_MOST_ITEMS_TO_SCAN = 4096
# An accelerator scans this many numbers in less time than it takes to start a search's other kernels.
_MOST_NUMBERS_FOR_AN_ACCELERATOR_TO_SCAN = 2**26
_TYPICAL_K = 10


def build(
    embeddings: ArrayLike,
    queries: ArrayLike | None = None,
    recall: float = RECALL,
    *,
    max_k: int = 1024,
    seed: int = 0,
) -> BlockIndex | ExactIndex:
    """The fastest index of embeddings [items, d] that reaches `recall` for queries like `queries` [n, d].

    It is an `ExactIndex` if the catalogue is small for the platform, if `recall` is 1, or if blocks would
    not find the top 10 at a lower cost than a scan. Otherwise it is a `BlockIndex`, whose `build` explains
    the options. Costs are counted and not timed, so a seed always gives the same index.

    >>> build([[1.0, 0.0], [0.0, 1.0]])
    ExactIndex(shape=(2, 2))
    """
    vectors = checked_embeddings(embeddings)
    _checks.fraction("recall", recall, closed=True)
    _checks.count("max_k", max_k)
    if queries is not None:  # a mistake should not wait for a larger catalogue to show
        sample_of(queries, vectors.shape[1], np.random.default_rng(seed))
    if recall == 1 or _is_small(vectors):
        return ExactIndex.build(vectors)
    return or_exact(BlockIndex.build(vectors, queries=queries, recall=recall, max_k=max_k, seed=seed), vectors)


def unplanned(vectors: NDArray[np.float32], seed: int) -> BlockIndex | ExactIndex:
    """The first half of `build`, for a learner that will `calibrate` as its queries move."""
    if _is_small(vectors):
        return ExactIndex.build(vectors)
    return BlockIndex._unplanned(vectors, np.random.default_rng(seed))


def or_exact(index: BlockIndex, vectors: NDArray[np.float32]) -> BlockIndex | ExactIndex:
    """The second half: `index`, unless a scan of its `vectors` costs less."""
    return index if index._plan(min(_TYPICAL_K, len(index._recall))).cost < len(vectors) else ExactIndex.build(vectors)


def _is_small(vectors: NDArray[np.float32]) -> bool:
    on_accelerator = jax.default_backend() != "cpu"
    return len(vectors) <= _MOST_ITEMS_TO_SCAN or (
        on_accelerator and vectors.size <= _MOST_NUMBERS_FOR_AN_ACCELERATOR_TO_SCAN
    )
