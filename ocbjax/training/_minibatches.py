"""Which rows each step sees."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ocbjax.training._sharding import Layout


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """The rows that are on the devices, and the order in which steps visit them.

    Each epoch visits every row, in new company. Reshuffling would cost more than the epoch on a CPU.
    So the rows, shuffled once into `order`, are dealt into one lane for each place in the batch, and
    each epoch turns every lane by its own random amount. The last lanes wrap around to fill up, from
    a point that moves too.
    """

    data: Any
    order: Array | None  # None if each step takes all the rows
    batch_size: int = dataclasses.field(metadata={"static": True})
    layout: Layout | None = dataclasses.field(metadata={"static": True})
    # A stream's chunks are padded to one shape: how many rows are real, and the first step on them.
    visit: tuple[Any, Any] | None = None

    def whole(self) -> Any:
        return self.layout.without_padding(self.data) if self.layout else self.data

    def turns_at(self, key: Array, step: Any) -> Array:
        """The random numbers [batch_size + 1] of this step's epoch."""
        count, step = self._count_and_step(step)
        epoch = step // -(-count // self.batch_size)
        return jax.random.randint(jax.random.fold_in(key, epoch), (self.batch_size + 1,), 0, count)

    def minibatch(self, key: Array, step: Array, turn: Array) -> tuple[Any, Array]:
        """One step's rows, and its `turns_at`, given those of the step before."""
        assert self.order is not None
        count, own_step = self._count_and_step(step)
        lane_length = -(-count // self.batch_size)
        position = own_step % lane_length
        # Drawing at every step would take a third of a small step's time.
        turn = lax.cond(position == 0, lambda: self.turns_at(key, step), lambda: turn)
        slots = jnp.arange(self.batch_size) * lane_length + (position + turn[1:]) % lane_length
        places = self.order[(slots + turn[0]) % count]
        if self.layout:
            return self.layout.take(self.data, places), turn
        return jax.tree.map(lambda column: column[places], self.data), turn

    def _count_and_step(self, step: Any) -> tuple[Any, Any]:
        assert self.order is not None
        count, first_step = self.visit or (len(self.order), 0)
        return count, step - first_step
