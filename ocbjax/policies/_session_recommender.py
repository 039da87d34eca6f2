"""A policy that reads a history of items, and recommends others."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax import _checks
from ocbjax._chunks import coarse_size
from ocbjax.policies._two_tower import TwoTower
from ocbjax.retrieval import Index
from ocbjax.sessions import as_sessions

_WIDTHS = 16 * 4 ** np.arange(15)  # few, since each is compiled
_IDS_AT_ONCE = 2**14


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SessionRecommender:
    """Recommends the unseen items j with the largest u . v_j + b_j. `learn_from_sessions` makes one.

    u is the sum of v over the distinct items of a history, scaled to length 1. For an empty history
    it is 0, which leaves the biases b to rank the items.

    Args:
        embeddings: [items, dim], whose row j is v_j and then b_j.
        index: searches `embeddings`.
    """

    embeddings: Array
    index: Index

    def queries(self, sessions: Any) -> Array:
        """The queries [n, dim], which are u and then 1, to hand to any other search engine."""
        return self._by_length(_queries, sessions)

    def recommend(self, sessions: Any, k: int) -> Array:
        """Item ids [n, k] that each row has not seen, best first, padded with -1 if fewer are left.

        `sessions` is a `Sessions`, or a list of item ids for each row.
        """
        return self._by_length(functools.partial(_recommend, k=_checks.count("k", k)), sessions)

    def _by_length(self, function: Callable[[Any, Any], Array], sessions: Any) -> Array:
        """Run `function` on padded rows of like length, so that a long history widens no others."""
        sessions = as_sessions(sessions, len(self.embeddings))._distinct()
        if not len(sessions):
            return function(self, np.full((1, _WIDTHS[0]), -1, np.int32))[:0]
        widths = _WIDTHS[np.searchsorted(_WIDTHS, sessions.lengths)]
        parts, places, done = [], np.empty(len(sessions), np.intp), 0
        for width in np.unique(widths).tolist():
            rows = np.flatnonzero(widths == width)
            size = min(coarse_size(len(rows) - 1), max(_IDS_AT_ONCE // width, 1))
            chunks = np.resize(rows, (-(-len(rows) // size), size))  # repeats fill up the last
            parts += [function(self, sessions[chunk]._padded(width)) for chunk in chunks]
            places[rows], done = done + np.arange(len(rows)), done + chunks.size
        return jnp.concatenate(parts)[places]

    def __repr__(self) -> str:
        return f"SessionRecommender(shape={jnp.shape(self.embeddings)}, {type(self.index).__name__})"


def unit(vectors: Array) -> Array:
    """Each row scaled to length 1. A row of zeros stays so."""
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-12)


@jax.jit
def _queries(policy: SessionRecommender, seen: Array) -> Array:
    total = jnp.where(seen[:, :, None] >= 0, policy.embeddings[seen], 0).sum(axis=1)
    return jnp.pad(unit(total[:, :-1]), ((0, 0), (0, 1)), constant_values=1)


@functools.partial(jax.jit, static_argnames="k")
def _recommend(policy: SessionRecommender, seen: Array, k: int) -> Array:
    return TwoTower(jnp.asarray, policy.index).recommend(_queries(policy, seen), k, exclude=seen)
