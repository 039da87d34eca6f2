"""Which rows each step sees."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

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

    def places(self, key: Array, first: Array, steps: int) -> Array | None:
        """Where the rows [steps, batch_size] of the steps from `first` are; None if each takes them all."""
        if self.order is None:
            return None
        count, origin = self.visit or (len(self.order), 0)
        lane_length = -(-count // self.batch_size)
        epoch, position = divmod(first - origin + jnp.arange(steps), lane_length)

        def turns_of(epoch: Array) -> Array:
            return jax.random.randint(jax.random.fold_in(key, epoch), (self.batch_size + 1,), 0, count)

        # Drawing for every step would take a third of a small step's time. A visit lasts one epoch.
        epochs = 1 if self.visit else 1 + -(-(steps - 1) // lane_length)
        turns = jax.vmap(turns_of)(epoch[0] + jnp.arange(epochs))[jnp.minimum(epoch - epoch[0], epochs - 1)]
        lanes = jnp.arange(self.batch_size)[None] * lane_length
        return self.order[(lanes + (position[:, None] + turns[:, 1:]) % lane_length + turns[:, :1]) % count]

    def take(self, places: Array) -> Any:
        if self.layout:
            return self.layout.take(self.data, places)
        return jax.tree.map(lambda column: column[places], self.data)
