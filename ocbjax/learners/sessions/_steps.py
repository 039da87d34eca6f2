"""Steps of a sampled softmax that read and write only the rows of the items that they draw."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ocbjax.policies import unit

BATCH_SIZE = 128
WINDOW = 64  # the most items that a step takes from one session
_RATES = 1.2, 0.1  # Adagrad's, for a whole vector and for a bias
_SCALE_RATE = 0.1
_SCALES = 2.0, 24.0  # bounded logits need no maximum taken out before their exponentials
_TUNE_EVERY = 8
_TUNE_UNTIL = 0.6


class Histories(NamedTuple):
    """Sessions of two items or more, in random order, and each one's items in random order."""

    items: Array  # [pairs]
    starts: Array  # [n]
    lengths: Array  # [n]
    held_out: Array  # how many sessions, from the first, set the scale
    pool: Array  # ids, each repeated in proportion to its chance of being drawn as a rival
    log_chance: Array  # [items]: the log of that chance


class State(NamedTuple):
    table: Array  # [items, dim]: a vector of any length, and then a bias
    squares: Array  # [items, 2]: the sums of the squared gradients of those two
    scale: Array


class Stretches(NamedTuple):
    """Stretches of sessions laid end to end, so that short ones cost no padding. All are [slots]."""

    ids: Array
    row: Array
    shown: Array
    hidden: Array


def draw(histories: Histories, sessions: Array, key: Array, slots: int) -> Stretches:
    """Up to `WINDOW` items of each of `sessions`, split at random. What `slots` cannot hold is dropped."""
    start_key, split_key = jax.random.split(key)
    lengths = histories.lengths[sessions]
    taken = jnp.minimum(lengths, WINDOW)
    row = jnp.repeat(jnp.arange(len(sessions)), taken, total_repeat_length=slots)
    place = jnp.arange(slots) - (taken.cumsum() - taken)[row]
    first = jax.random.randint(start_key, lengths.shape, 0, lengths)
    ids = histories.items[histories.starts[sessions][row] + (first[row] + place) % lengths[row]]
    shown = jnp.where(place < 2, place == 0, jax.random.bernoulli(split_key, shape=(slots,)))
    real = place < taken[row]
    return Stretches(ids, row, shown & real, ~shown & real)


def loss(rows: list[Array], scale: Array, batch: Stretches, corrections: list[Array]) -> Array:
    """The sampled softmax's loss, for the table's `rows` of `batch.ids` and of the rivals.

    `corrections` are the logs of how often each of those is expected among the rivals.
    """
    by_session = functools.partial(
        jax.ops.segment_sum, segment_ids=batch.row, num_segments=BATCH_SIZE, indices_are_sorted=True
    )
    is_bias = _is_bias(rows[0])
    own, rivals = (
        jnp.where(is_bias, part - log_draws[:, None], unit(jnp.where(is_bias, 0, part)))
        for part, log_draws in zip(rows, corrections, strict=True)
    )
    total = by_session(jnp.where(batch.shown[:, None] & ~is_bias, own, 0))
    queries = jnp.where(is_bias, 1, scale * unit(total))
    log_total = jnp.log(jnp.exp(queries @ rivals.T).sum(axis=1))
    terms = jax.nn.softplus(log_total[batch.row] - jnp.sum(queries[batch.row] * own, axis=1))
    # Between a vote for each session, as metrics count, and one for each pair, which wastes no data.
    weights = batch.hidden * lax.rsqrt(jnp.maximum(by_session(batch.hidden * 1.0), 1))[batch.row]
    return jnp.sum(weights * terms) / weights.sum()


@functools.partial(jax.jit, static_argnames=("slots", "rivals"), donate_argnames="state")
def run(
    state: State, histories: Histories, key: Array, numbers: Array, steps: int, *, slots: int, rivals: int
) -> tuple[State, Array]:
    """Take the steps with these `numbers`, and give their losses. From `steps` on they move no item."""

    def step(state: State, number: Array) -> tuple[State, Array]:
        session_key, batch_key, rival_key = jax.random.split(jax.random.fold_in(key, number), 3)
        # On sessions that the items were fitted to, a sharper softmax would always look better.
        held_out = jnp.where(number < _TUNE_UNTIL * steps, histories.held_out, 0)
        tuning = (held_out > 0) & (number % _TUNE_EVERY == _TUNE_EVERY - 1)
        low, high = jnp.where(tuning, 0, held_out), jnp.where(tuning, held_out, len(histories.starts))
        batch = draw(histories, jax.random.randint(session_key, (BATCH_SIZE,), low, high), batch_key, slots)
        drawn = histories.pool[jax.random.randint(rival_key, (rivals,), 0, len(histories.pool))]
        rows = [state.table[ids] for ids in (batch.ids, drawn)]
        corrections = [histories.log_chance[ids] + jnp.log(rivals) for ids in (batch.ids, drawn)]
        value, (gradients, slope) = jax.value_and_grad(loss, (0, 1))(rows, state.scale, batch, corrections)
        ids, gradient = jnp.concatenate([batch.ids, drawn]), jnp.concatenate(gradients) * ~tuning
        scale = state.scale * jnp.exp(-_SCALE_RATE * tuning * state.scale * slope)
        table, squares = _adagrad(state, ids, gradient, jnp.maximum(1 - number / steps, 0))
        return State(table, squares, jnp.clip(scale, *_SCALES)), value

    return lax.scan(step, state, numbers)


def _adagrad(state: State, ids: Array, gradient: Array, decay: Array) -> tuple[Array, Array]:
    """Both updates are additions, so repeated ids need no merging, and XLA makes them in place."""
    is_bias = _is_bias(gradient)
    new = jnp.column_stack([jnp.where(is_bias, 0, gradient**2).sum(axis=1), gradient[:, -1] ** 2])
    squares = state.squares.at[ids].add(new)
    rates = decay * jnp.array([_RATES], squares.dtype) * lax.rsqrt(squares[ids] + 1e-12)
    change = jnp.where(is_bias, rates[:, 1:], rates[:, :1]) * gradient
    return state.table.at[ids].add(-change.astype(state.table.dtype)), squares


def _is_bias(rows: Array) -> Array:
    """A mask [1, dim] of the last column. Unlike a slice, it makes no copy of the others."""
    return jnp.arange(rows.shape[1])[None] == rows.shape[1] - 1
