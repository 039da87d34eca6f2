"""Searching for many users at once, so that training steps need not search."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax.objectives import Gradient
from ocbjax.retrieval import Index
from ocbjax.retrieval._rowwise import without
from ocbjax.rewards import Reward

_FEWEST_CANDIDATES = 32
_CANDIDATES_A_SLOT = 3
_SPARE = 48
_USERS_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True)
class OnCandidates:
    """`gradient`, where training may answer its searches from candidates that it keeps for each user."""

    gradient: Gradient

    def surrogate(self, queries: Array, reward: Reward, **options: Any) -> Array:
        return self.gradient.surrogate(queries, reward, **options)


def candidate_count(slate_size: int) -> int:
    return max(_FEWEST_CANDIDATES, _CANDIDATES_A_SLOT * slate_size)


def search_depth(k: int, excluded: NDArray[np.int32]) -> int:
    """The k for which `top_items` searches first."""
    return k + min(excluded.shape[1], _SPARE)


def top_items(
    index: Index, queries: NDArray[np.float32], excluded: NDArray[np.int32], k: int
) -> NDArray[np.int32]:
    """Each user's best `k` items that are not `excluded`.

    Few users have excluded many of their top items, and only they pay for a deeper search.
    """
    depth = search_depth(k, excluded)
    found = _search(index, queries, excluded, depth, _USERS_AT_ONCE)[:, :k]
    short = np.flatnonzero((found[:, -1] < 0) & ((excluded >= 0).sum(axis=1) > depth - k))
    if len(short):
        found[short] = _search(index, queries[short], excluded[short], k + excluded.shape[1], 32)[:, :k]
    return found


def _search(
    index: Index, queries: NDArray[np.float32], excluded: NDArray[np.int32], k: int, size: int
) -> NDArray[np.int32]:
    """Always `size` users at a time, so that one program serves any number of them."""
    parts = []
    for start in range(0, len(queries), size):
        rows = np.minimum(np.arange(start, start + size), len(queries) - 1)
        ids = _compiled_search(index, queries[rows], k)
        parts.append(np.asarray(without(ids, excluded[rows]) if excluded.size else ids))
    return np.concatenate(parts)[: len(queries)]


@jax.jit(static_argnames="k")
def _compiled_search(index: Index, queries: Array, k: int) -> Array:
    return jnp.asarray(index.search(queries, k)[0], jnp.int32)
