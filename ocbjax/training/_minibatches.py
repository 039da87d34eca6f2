"""Which rows each step sees."""

import jax
import jax.numpy as jnp
from jax import Array


def minibatch_rows(order: Array, key: Array, step: Array, batch_size: int) -> Array:
    """The rows [batch_size] of one step. Each epoch visits every row, in new company.

    Reshuffling every epoch would cost more than the epoch on a CPU. So the rows, shuffled once into
    `order`, are dealt into one lane for each place in the batch, and each epoch turns every lane by
    its own random amount. The last lanes wrap around to fill up, from a point that moves too.
    """
    lane_length = -(-len(order) // batch_size)
    epoch, position = jnp.divmod(step, lane_length)
    turn = jax.random.randint(jax.random.fold_in(key, epoch), (batch_size + 1,), 0, len(order))
    slots = jnp.arange(batch_size) * lane_length + (position + turn[1:]) % lane_length
    return order[(slots + turn[0]) % len(order)]
