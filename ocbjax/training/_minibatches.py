"""Which rows each step sees."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax._coded import Finisher, expanded
from ocbjax.training._sharding import Layout

_SWAPS = 12


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """The rows that are on the devices, and the order in which steps visit them.

    Each epoch visits every row, in new company. Sorting random keys would cost more than the epoch on a
    CPU, so the order is computed: the rows fill a grid with one lane for each place in the batch, and
    two rounds of a Feistel network shuffle its cells. The last lanes wrap around to fill up, from a
    point that moves too.
    """

    data: Any
    batch_size: int | None = dataclasses.field(metadata={"static": True})  # None takes all the rows
    layout: Layout | None = dataclasses.field(metadata={"static": True})
    count: Any  # of the rows that are not padding; no program depends on it
    first_step: Any = 0  # on these rows, if they are a chunk of a stream
    finisher: Finisher | None = None  # of `Coded` data, which a step gets dense

    def whole(self) -> Any:
        return expanded(self.layout.without_padding(self.data) if self.layout else self.data, self.finisher)

    def places(self, key: Array, first: Array, steps: int) -> Array | None:
        """Where the rows [steps, batch_size] of the steps from `first` are; None if each takes them all."""
        if self.batch_size is None:
            return None
        count, first, first_step = map(jnp.uint32, (self.count, first, self.first_step))
        length = (count - 1) // self.batch_size + 1
        step = first + jnp.arange(steps, dtype=jnp.uint32)[:, None]
        lane = jnp.arange(self.batch_size, dtype=jnp.uint32)[None]
        position = (step - first_step) % length
        epoch = functools.reduce(hashed, [*jax.random.key_data(key), step - position])
        position = (_shuffled(position, length, epoch) + hashed(epoch, lane) % length) % length
        lane = (lane + hashed(epoch, ~position) % self.batch_size) % self.batch_size
        row = ((lane * length + position + epoch % count) % count).astype(jnp.int32)
        return self.layout.place_of(row) if self.layout else row

    def take(self, places: Array) -> Any:
        if self.layout:
            return expanded(self.layout.take(self.data, places), self.finisher)
        return expanded(jax.tree.map(lambda column: column[places], self.data), self.finisher)


def _shuffled(position: Array, length: Array, seed: Array) -> Array:
    """A swap-or-not permutation below `length`. Without it, small batches would walk along a sorted file."""

    def swap_or_not(turn: Array, position: Array) -> Array:
        salt = hashed(seed, jnp.uint32(turn) + np.uint32(2**31))
        partner = (salt % length + length - position) % length
        return jnp.where(hashed(salt, jnp.maximum(position, partner)) & 1, partner, position)

    return jax.lax.fori_loop(0, _SWAPS, swap_or_not, position)


@jax.jit
def hashed(seed: Array, number: Array) -> Array:
    """Random bits from two uint32s, by MurmurHash3's finaliser. `jax.random` is far slower to compile."""
    bits = (seed + 1) * np.uint32(0x9E3779B9) ^ number
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16
