"""Searching for many users at once, so that training steps need not search."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax._chunks import in_chunks
from ocbjax.objectives import Gradient
from ocbjax.policies._two_tower import size_of
from ocbjax.retrieval import BlockIndex, Index
from ocbjax.retrieval._rowwise import without
from ocbjax.rewards import Reward

_FEWEST_CANDIDATES = 32
_CANDIDATES_A_SLOT = 3
_SPARE = 48
USERS_AT_ONCE = 1024
_DEEP_USERS_AT_ONCE = 32
_CHEAP_SCAN = 8192
# Candidates are fresh while they hold this share of the users' few best items.
_WATCHED, _FRESH = 4, 0.8
FEWEST_EPOCHS = 1.5

Ids = NDArray[np.int32]


@dataclasses.dataclass(frozen=True)
class OnCandidates:
    """`gradient`, where training may answer its searches from candidates that it keeps for each user."""

    gradient: Gradient

    def surrogate(self, queries: Array, reward: Reward, **options: Any) -> Array:
        return self.gradient.surrogate(queries, reward, **options)


def bare(gradient: Gradient) -> Gradient:
    return gradient.gradient if isinstance(gradient, OnCandidates) else gradient


@dataclasses.dataclass
class Keeper:
    """The training users' candidates. Each check's search for the validation users shows their age."""

    _candidates: Any = None
    _witness: Ids | None = None
    _epochs: float = 0.0

    def candidates(self, top: Ids, epochs: float, search: Callable[[], Array]) -> Array:
        """Those kept or else `search()`, given the validation users' `top` items after `epochs` more."""
        self._epochs += epochs
        if self._witness is None or (
            self._epochs >= FEWEST_EPOCHS and _share_kept(top, self._witness) < _FRESH
        ):
            self._candidates, self._witness, self._epochs = search(), top, 0.0
        return self._candidates


def is_cheap_to_search(index: Index, k: int) -> bool:
    """Whether a step would gain little time from candidates, which always lag behind the queries."""
    if isinstance(index, BlockIndex):
        return not index._plan(k).probes and index._plan(k).cost <= _CHEAP_SCAN
    return (size_of(index) or np.inf) <= _CHEAP_SCAN


def candidate_count(slate_size: int) -> int:
    return max(_FEWEST_CANDIDATES, _CANDIDATES_A_SLOT * slate_size)


def search_depth(k: int, excluded: Ids) -> int:
    """The k for which `top_items` searches first."""
    return k + min(excluded.shape[1], _SPARE)


def chunk_size(index: Index, users: int) -> int:
    """A `BlockIndex` gains from large chunks and is slow to compile, so it always gets the same."""
    return USERS_AT_ONCE if isinstance(index, BlockIndex) else min(users, USERS_AT_ONCE // 4)


def top_items(index: Index, queries: NDArray[np.float32], excluded: Ids, k: int, n_items: int) -> Ids:
    """Each user's best `k` items that are not `excluded`.

    Few users have excluded many of their top items, and only they pay for a deeper search.
    """

    def best(rows: Any, depth: int, at_once: int) -> Ids:
        def search(chunk: tuple[Any, Ids]) -> Array:
            ids = index.search(chunk[0], min(depth, n_items))[0]
            return without(ids, chunk[1]) if excluded.size else ids

        return in_chunks(search, (queries[rows], excluded[rows]), at_once)[:, :k].astype(np.int32)

    found = best(slice(None), depth := search_depth(k, excluded), chunk_size(index, len(queries)))
    short = np.flatnonzero((found[:, -1] < 0) & ((excluded >= 0).sum(axis=1) > depth - k))
    if len(short):
        found[short] = best(short, k + excluded.shape[1], _DEEP_USERS_AT_ONCE)
    return found


def _share_kept(top: Ids, kept: Ids) -> float:
    return float((top[:, :_WATCHED, None] == kept[:, None]).any(axis=2).mean())
