"""Choosing an index from the data."""

import importlib.util
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.retrieval._block import BlockIndex
from ocbjax.retrieval._block_planning import Plan
from ocbjax.retrieval._exact import ExactIndex
from ocbjax.retrieval._fast_scan import TYPICAL_K, FastScanIndex
from ocbjax.retrieval._protocol import checked_embeddings
from ocbjax.retrieval._recall import RECALL, sample_of

AnyIndex = TypeVar("AnyIndex")

_MOST_ITEMS_TO_SCAN = 4096
# An accelerator scans this many numbers in less time than it takes to start a search's other kernels.
_MOST_NUMBERS_FOR_AN_ACCELERATOR_TO_SCAN = 2**26
# In scanned items. FAISS spreads its queries over all cores, but takes long to build and needs a callback.
_COST_OF_A_FAST_SCAN = 50_000


def build(
    embeddings: ArrayLike,
    queries: ArrayLike | None = None,
    recall: float = RECALL,
    *,
    max_k: int = 1024,
    seed: int = 0,
    host: bool = True,
) -> BlockIndex | ExactIndex | FastScanIndex:
    """The fastest index of embeddings [items, d] that reaches `recall` for queries like `queries` [n, d].

    - An `ExactIndex` if the catalogue is small for the platform, if `recall` is 1, or if nothing finds the
      top 10 at a lower cost than a scan.
    - FAISS's fast scan if that is installed, JAX runs on a CPU, and a query would have to read many blocks.
    - Otherwise a `BlockIndex`, whose `build` explains `queries`, `recall`, `max_k` and `seed`.

    Costs are counted and not timed, so a seed always gives the same index. With `host=False` FAISS is
    never taken, so that the index can be exported, and keeps a policy's certificate when it is saved.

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
    blocks, sample = BlockIndex._measured(vectors, queries, recall, max_k, seed)
    if host and _typical(blocks).cost_of_items > _COST_OF_A_FAST_SCAN and _can_scan_fast():
        fast = FastScanIndex.unplanned(vectors, seed, float(recall)).planned(sample)
        if fast._effort(min(TYPICAL_K, max_k))[0]:
            return fast
    return or_exact(blocks, vectors)


def unplanned(vectors: NDArray[np.float32], seed: int) -> BlockIndex | ExactIndex:
    """For a learner, which will `calibrate` as its queries move, and end with `or_exact`."""
    if _is_small(vectors):
        return ExactIndex.build(vectors)
    return BlockIndex._unplanned(vectors, np.random.default_rng(seed))


def or_exact(index: AnyIndex, vectors: ArrayLike) -> AnyIndex | ExactIndex:
    """`index`, unless it has blocks and a scan of its `vectors` costs less."""
    is_slower = isinstance(index, BlockIndex) and _typical(index).cost >= len(index)
    return ExactIndex.build(vectors) if is_slower else index


def _typical(index: BlockIndex) -> Plan:
    return index._plan(min(TYPICAL_K, len(index._recall)))


def _can_scan_fast() -> bool:
    return jax.default_backend() == "cpu" and importlib.util.find_spec("faiss") is not None


def _is_small(vectors: NDArray[np.float32]) -> bool:
    on_accelerator = jax.default_backend() != "cpu"
    return len(vectors) <= _MOST_ITEMS_TO_SCAN or (
        on_accelerator and vectors.size <= _MOST_NUMBERS_FOR_AN_ACCELERATOR_TO_SCAN
    )
