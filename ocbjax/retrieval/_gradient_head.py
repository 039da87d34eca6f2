"""The high-scoring items over which a gradient sums exactly."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ocbjax.retrieval._protocol import Index


class SharedItems(NamedTuple):
    """Items that are in every query's head, so that one matrix product scores them."""

    ids: Array  # [h], padded with -1
    place: Array  # [items]: where each item is in `ids`, or h and above if it is not

    def contain(self, ids: Array) -> Array:
        return self.place[ids] < len(self.ids)

    def apart_from(self, ids: Array) -> Array:
        """A mask [n, h] of the shared items that are not in each row of ids [n, m]."""
        real = jnp.broadcast_to(self.ids >= 0, (len(ids), len(self.ids)))
        columns = jnp.where(ids >= 0, self.place[ids], len(self.ids))
        return real.at[jnp.arange(len(ids))[:, None], columns].set(False, mode="drop")


class Head(NamedTuple):
    """Each query's `own` items [n, k], padded with -1, and others `shared` by all."""

    own: Array
    shared: SharedItems | None = None


def head_of(index: Index, queries: Array, k: int) -> Head:
    """The top `k`, or the larger set that an index offers because it is cheaper to get."""
    offer = getattr(index, "_gradient_head", None)
    return offer(queries, k) if offer else Head(index.search(queries, k)[0])


def unsorted_top(index: Index, queries: Array, k: int) -> Array:
    """The ids [n, k] that `search` finds, in any order, so padding may be anywhere."""
    return getattr(index, "_search_unsorted", index.search)(queries, k)[0]
