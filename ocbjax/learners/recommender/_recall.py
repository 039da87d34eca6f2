"""Whether an index finds the top items for the queries that training asks it."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax._chunks import in_chunks
from ocbjax.learners.recommender._candidates import chunk_size
from ocbjax.retrieval import BlockIndex, ExactIndex, Index
from ocbjax.retrieval._build import Calibrated
from ocbjax.retrieval._split import Table

_QUERIES = 64
_POOR = 0.7


def planned_k(index: Index | None, otherwise: int) -> int:
    """The largest k that an index was sized for. Above it, it scans every item."""
    return len(index._recall) if isinstance(index, Calibrated) else otherwise


def checked_recall(index: Index, queries: NDArray[np.float32], embeddings: Table, k: int) -> float:
    """The share of the true top `k` that `index` finds for some of `queries`; it warns if that is poor."""
    queries, k = queries[:_QUERIES], min(k, len(embeddings))
    found = in_chunks(lambda rows: index.search(rows, k), queries, chunk_size(index, len(queries)))
    recall, same_scores = _recall(queries, *found, embeddings)
    if recall < _POOR:
        if same_scores and isinstance(index, BlockIndex):
            remedy = (
                "The embeddings have little structure for such queries, and training caps the cost of a "
                "search; with index=ExactIndex.build(embeddings) a step is slower but misses nothing."
            )
        else:
            remedy = (
                "Check that it holds these embeddings. If so, let it search more widely, or leave it out."
            )
        finding = f"the index finds only {float(recall):.0%} of the top {k} for the tower's queries."
        warnings.warn(f"{finding} {remedy}", stacklevel=3)
    return float(recall)


@jax.jit
def _recall(queries: Array, ids: Array, reported: Array, embeddings: Table) -> tuple[Array, Array]:
    """The recall, and whether the index's scores are those of `embeddings`."""
    # Scores are compared, not ids, so that any of several equal items counts.
    true = ExactIndex(embeddings).search(queries, ids.shape[1])[1]
    found = jnp.einsum("nd,nkd->nk", queries, embeddings[ids], precision="highest")
    rounding = 1e-5 * jnp.abs(true).max(axis=1, keepdims=True)
    same_scores = jnp.all((ids < 0) | (jnp.abs(found - reported) <= 100 * rounding))
    return jnp.mean((ids >= 0) & (found >= true[:, -1:] - rounding)), same_scores
