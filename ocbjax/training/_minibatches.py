"""Which rows each step sees."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def turns_at(order: Array, key: Array, step: Array | int, batch_size: int) -> Array:
    """The random numbers [batch_size + 1] of this step's epoch."""
    epoch = step // -(-len(order) // batch_size)
    return jax.random.randint(jax.random.fold_in(key, epoch), (batch_size + 1,), 0, len(order))


def minibatch_rows(order: Array, key: Array, step: Array, turn: Array) -> tuple[Array, Array]:
    """The rows [batch_size] of one step, and its `turns_at`, given those of the step before.

    Each epoch visits every row, in new company. Reshuffling would cost more than the epoch on a CPU.
    So the rows, shuffled once into `order`, are dealt into one lane for each place in the batch, and
    each epoch turns every lane by its own random amount. The last lanes wrap around to fill up, from
    a point that moves too.
    """
    batch_size = len(turn) - 1
    lane_length = -(-len(order) // batch_size)
    position = step % lane_length
    # Drawing at every step would take a third of a small step's time.
    turn = lax.cond(position == 0, lambda: turns_at(order, key, step, batch_size), lambda: turn)
    slots = jnp.arange(batch_size) * lane_length + (position + turn[1:]) % lane_length
    return order[(slots + turn[0]) % len(order)], turn
