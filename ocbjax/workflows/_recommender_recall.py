"""Whether an index finds the top items for the queries that training asks it."""

import functools
import warnings

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax.retrieval import BlockIndex, Index
from ocbjax.retrieval._exact import scan_items

_QUERIES = 64
_POOR = 0.7


def checked_recall(index: Index, queries: Array, embeddings: Array, k: int) -> float:
    """The share of the true top `k` that `index` finds for some of `queries`; it warns if that is poor."""
    recall = float(_recall(index, queries[:_QUERIES], embeddings, min(k, len(embeddings))))
    if recall < _POOR:
        remedy = (
            "If so, they have little structure for such queries, and training caps the cost of a search; "
            "with index=ExactIndex.build(embeddings) a step is slower but misses nothing."
            if isinstance(index, BlockIndex)
            else "If so, let it search more widely, or leave index out."
        )
        finding = f"the index finds only {recall:.0%} of the top {k} for the tower's queries."
        warnings.warn(f"{finding} Check that it holds these embeddings. {remedy}", stacklevel=3)
    return recall


@functools.partial(jax.jit, static_argnames="k")
def _recall(index: Index, queries: Array, embeddings: Array, k: int) -> Array:
    # Scores are compared, not ids, so that any of several equal items counts.
    true = scan_items(queries, embeddings, k, count=len(embeddings))[1]
    ids = index.search(queries, k)[0]
    found = jnp.einsum("nd,nkd->nk", queries, embeddings[ids], precision="highest")
    rounding = 1e-5 * jnp.abs(true).max(axis=1, keepdims=True)
    return jnp.mean((ids >= 0) & (found >= true[:, -1:] - rounding))
