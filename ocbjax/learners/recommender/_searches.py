"""Searching for many users at once, so that training steps need not search."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax._chunks import in_chunks
from ocbjax.retrieval import ExactIndex, Index, Table, size_of, traits_of, without

_FEWEST_CANDIDATES = 32
_CANDIDATES_A_SLOT = 3
_SPARE = 48
_USERS_AT_ONCE = 256
_DEEP_USERS_AT_ONCE = 32
_CHEAP_SCAN = 8192
_RECALL_QUERIES = 64
_POOR_RECALL = 0.7

Ids = NDArray[np.int32]


def candidate_count(slate_size: int) -> int:
    return max(_FEWEST_CANDIDATES, _CANDIDATES_A_SLOT * slate_size)


def search_depth(k: int, excluded: Ids) -> int:
    """The k for which `top_items` searches first."""
    return k + min(excluded.shape[1], _SPARE)


def for_training(index: Index) -> Index:
    """Full recall for an untrained tower can take a scan of everything, and no gradient needs it."""
    return traits_of(index).on_a_budget or index


def is_cheap_to_search(index: Index, k: int) -> bool:
    """Whether a step would gain little time from candidates, which always lag behind the queries."""
    scanned = traits_of(index).scanned
    return (scanned(k) if scanned else size_of(index) or np.inf) <= _CHEAP_SCAN


def top_items(index: Index, queries: NDArray[np.float32], excluded: Ids, k: int, n_items: int) -> Ids:
    """Each user's best `k` items that are not `excluded`.

    Few users have excluded many of their top items, and only they pay for a deeper search.
    """

    def best(rows: Any, depth: int, at_once: int) -> Ids:
        def search(chunk: tuple[Any, Ids]) -> Array:
            ids = index.search(chunk[0], min(depth, n_items))[0]
            return without(ids, chunk[1]) if excluded.size else ids

        return in_chunks(search, (queries[rows], excluded[rows]), at_once)[:, :k].astype(np.int32)

    found = best(slice(None), depth := search_depth(k, excluded), _chunk_size(index, len(queries)))
    short = np.flatnonzero((found[:, -1] < 0) & ((excluded >= 0).sum(axis=1) > depth - k))
    if len(short):
        found[short] = best(short, k + excluded.shape[1], _DEEP_USERS_AT_ONCE)
    traits_of(index).check()
    return found


def checked_recall(index: Index, queries: NDArray[np.float32], embeddings: Table, k: int) -> float:
    """The share of the true top `k` that `index` finds for some of `queries`; it warns if that is poor."""
    queries, k = queries[:_RECALL_QUERIES], min(k, len(embeddings))
    ids = in_chunks(lambda rows: index.search(rows, k)[0], queries, _chunk_size(index, len(queries)))
    if (recall := float(_recall(queries, ids, embeddings))) < _POOR_RECALL:
        warnings.warn(
            f"the index finds only {recall:.0%} of the top {k} for the tower's queries. Check that it holds "
            "these embeddings, and let it search more widely. Training caps the cost of a BlockIndex's "
            "search; with index=ExactIndex.build(embeddings) a step is slower but misses nothing.",
            stacklevel=3,
        )
    return recall


@jax.jit
def _recall(queries: Array, ids: Array, embeddings: Table) -> Array:
    # Scores are compared, not ids, so that any of several equal items counts.
    true = ExactIndex(embeddings).search(queries, ids.shape[1])[1]
    found = jnp.einsum("nd,nkd->nk", queries, embeddings[ids], precision="highest")
    rounding = 1e-5 * jnp.abs(true).max(axis=1, keepdims=True)
    return jnp.mean((ids >= 0) & (found >= true[:, -1:] - rounding))


def _chunk_size(index: Index, users: int) -> int:
    return traits_of(index).queries_at_once or min(users, _USERS_AT_ONCE)
