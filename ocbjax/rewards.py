"""What a recommender earns for a slate."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ocbjax import _checks

__all__ = ["Reward"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Reward:
    """A reward for any slate of any row. It is a pytree, so `train` cuts it into minibatches.

    Attributes:
        function: pure, `(slates [n, L], data) -> rewards [n]`. An id of -1 is an empty slot.
        data: an array, or a tuple or dict of arrays, with one row for each context.
        support: [n, m] distinct ids padded with -1, if only these items can earn anything.

    >>> reward = Reward.from_relevant([[3, 7, -1]])
    >>> reward(jnp.array([[7, 1, 3]])).tolist()
    [1.25]
    """

    function: Callable[[Array, Any], Array] = dataclasses.field(metadata={"static": True})
    data: Any
    support: Any = None

    @classmethod
    def from_relevant(cls, relevant: ArrayLike) -> Self:
        """A relevant item earns 2^-k at position k, from 0. `relevant` is [n, m] ids padded with -1."""
        ids = distinct_ids("relevant items", relevant, count=np.iinfo(np.int32).max)
        return cls(_discounted_hits, ids, ids)

    def __call__(self, slates: Array) -> Array:
        """The rewards [n, ...] of slates [n, ..., L]."""
        if slates.ndim > 2:
            return jax.vmap(self.__call__, in_axes=1, out_axes=1)(slates)
        rewards = jnp.asarray(self.function(slates, self.data), float)
        if rewards.shape != slates.shape[:1]:
            raise ValueError(
                f"the reward function must return shape {slates.shape[:1]} for slates of shape "
                f"{slates.shape}, got {rewards.shape}"
            )
        return rewards


def distinct_ids(name: str, ids: ArrayLike, *, count: int) -> np.ndarray:
    """Checked rows of item ids, in which repeats have become padding."""
    rows = np.sort(_checks.ids(name, ids, ndim=2, low=-1, count=count), axis=1)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
    return rows


def _discounted_hits(slates: Array, relevant: Array) -> Array:
    hits = (slates[:, :, None] == relevant[:, None, :]).any(axis=2) & (slates >= 0)
    return jnp.sum(hits * 0.5 ** jnp.arange(slates.shape[1])[None], axis=1)
