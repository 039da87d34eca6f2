"""Slates drawn from a softmax without replacement."""

import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

# Scores up to this mark an ineligible item: it takes in -1e30, even after rounding or a temperature.
MASKED = -1e25


class Total(NamedTuple):
    """A sum of exp(scores), as exp(top) ratio. Its logarithm would round as coarsely as the scores do."""

    top: Array  # the largest score, with no gradient; the lowest float for an empty sum
    ratio: Array


def plackett_luce_log_prob(scores: ArrayLike, slate: ArrayLike) -> Array:
    """log pi(a_1..a_L) = sum_i (f_{a_i} - log Z_i), where Z_i sums exp(f) over the items still unplaced.

    Source: Sakhi (2023), section 8.2.

    Args:
        scores: [..., K], the items' logits f.
        slate: [..., L], item ids. Its leading axes broadcast with those of `scores`.

    Returns:
        [...]: -inf for a slate that repeats an item, and NaN for one with an id out of range. An id of
        -1 is in range once no item is left.

    >>> round(float(jnp.exp(plackett_luce_log_prob(jnp.zeros(4), jnp.array([2, 0])))), 4)  # 1/4 * 1/3
    0.0833
    """
    slots = plackett_luce_slot_log_probs(scores, slate)
    empty = jnp.broadcast_to(jnp.asarray(slate) < 0, slots.shape)
    return jnp.where(empty & (slots < 0), jnp.nan, slots).sum(axis=-1)


def plackett_luce_slot_log_probs(scores: ArrayLike, slate: ArrayLike) -> Array:
    """log pi(a_i | a_1..a_{i-1}) for each slot: the terms of `plackett_luce_log_prob`, in O(K + L^2).

    They give the weights of `estimators.slate_ips` and `estimators.slate_cascade`.
    Source: Sakhi (2023), section 8.2.

    Args:
        scores: [..., K], the items' logits. An ineligible item has -inf or -1e30.
        slate: [..., L], item ids, with -1 for an empty slot. Its leading axes broadcast with those of
            `scores`.

    Returns:
        [..., L]: -inf for a repeated or ineligible item, and NaN for an id out of range. An empty slot
        has 0 if no item is left, and otherwise -inf.

    >>> jnp.exp(plackett_luce_slot_log_probs(jnp.zeros(2), jnp.array([1, 0, -1]))).tolist()
    [0.5, 1.0, 1.0]
    """
    return _slot_log_probs(jnp.asarray(scores) * 1.0, jnp.asarray(slate).astype(int))


@jax.jit
def _slot_log_probs(scores: Array, slate: Array) -> Array:
    def of_one(scores: Array, slate: Array) -> Array:
        in_range = (slate >= -1) & (slate < len(scores))
        placed = jnp.where(in_range & ~_seen_before(slate), slate, -1)  # or the slots above would count it
        log_probs, left = log_probs_and_normalisers(scores, placed[None])
        impossible = jnp.where(slate < 0, left.top[0] > MASKED, (placed < 0) | (scores[placed] <= MASKED))
        return jnp.where(in_range, jnp.where(impossible, -jnp.inf, log_probs[0]), jnp.nan)

    rows = jnp.broadcast_shapes(scores.shape[:-1], slate.shape[:-1])
    scores, slate = (jnp.broadcast_to(array, (*rows, array.shape[-1])) for array in (scores, slate))
    return jnp.vectorize(of_one, signature="(k),(l)->(l)")(scores, slate)


def plackett_luce_sample(
    key: Array, scores: ArrayLike, *, slate_size: int, draws: int | None = None
) -> Array:
    """Independent slates from the distribution of `plackett_luce_log_prob`.

    After one pass over the scores each placed item costs O(sqrt K), where Gumbel noise would cost
    O(K) random numbers a slate. The distribution is that of Sakhi (2023), equation 8.5.

    Args:
        key: a JAX random key.
        scores: [..., K]. An item at -inf or -1e30 is never drawn.
        slate_size: L, at most K.
        draws: S, for several slates a row.

    Returns:
        Ids [..., L], or [..., S, L] with `draws`; -1 once no item is left.
    """
    scores = jnp.asarray(scores) * 1.0
    chex.assert_axis_dimension_gteq(scores, -1, slate_size)
    rows = scores.reshape(-1, scores.shape[-1])
    slates, _ = slates_and_rivals(key, rows, slate_size, 1 if draws is None else draws)
    return slates.reshape(*scores.shape[:-1], *(() if draws is None else (draws,)), slate_size)


def slates_and_rivals(key: Array, scores: Array, slate_size: int, draws: int) -> tuple[Array, Array]:
    """Slates [n, S, L] for scores [n, K], and at each position a second draw after the same prefix."""
    width = math.isqrt(scores.shape[1] - 1) + 1
    padded = jnp.pad(scores, ((0, 0), (0, -scores.shape[1] % width)), constant_values=-jnp.inf)
    blocks = lax.stop_gradient(padded).reshape(len(scores), -1, width)

    def one_slate(key: Array, blocks: Array, mass: Total) -> tuple[Array, Array]:
        def unplaced(block: Array, slate: Array) -> Array:
            ids = block * width + jnp.arange(width)
            return jnp.where((ids[None] == slate[:, None]).any(axis=0), -jnp.inf, blocks[block])

        def place(state: tuple[Array, Total], position: Array) -> tuple[tuple[Array, Total], Array]:
            slate, (top, ratio) = state

            def draw(u: Array) -> Array:
                block = _quantile(jnp.exp(top - top.max()) * ratio, u[0])
                item = block * width + _quantile(jnp.exp(unplaced(block, slate) - top[block]), u[1])
                return jnp.where(top.max() > MASKED, item, -1)

            item, rival = map(draw, jax.random.uniform(jax.random.fold_in(key, position), (2, 2)))
            longer, block = slate.at[position].set(item), jnp.maximum(item, 0) // width
            # Summed afresh: subtracting a dominant item would cancel the rest to zero.
            left = _total(unplaced(block, longer))
            return (longer, Total(top.at[block].set(left.top), ratio.at[block].set(left.ratio))), rival

        (slate, _), rivals = lax.scan(place, (jnp.full(slate_size, -1), mass), jnp.arange(slate_size))
        return slate, rivals

    keys = jax.random.split(key, (len(scores), draws))
    return jax.vmap(jax.vmap(one_slate, (0, None, None)))(keys, blocks, _total(blocks))


def log_probs_and_normalisers(scores: Array, slates: Array) -> tuple[Array, Total]:
    """Each slot's log-probability, which is 0 at padding, and its Z_i: all [S, L], as the slates are.

    It takes one pass over the scores [K], and subtracts no item from a sum. Time and memory also grow
    with (S L)^2.
    """
    count, size = slates.shape
    placed = jnp.where(slates >= 0, scores[slates], -jnp.inf)
    if size == 1:
        left = Total(*(jnp.full(slates.shape, part) for part in _total(scores)))
    else:
        used = slates.ravel()
        never_placed = _total(scores.at[used].set(-jnp.inf, mode="drop", wrap_negative_indices=False))
        in_slate = (slates[:, :, None] == used[None, None]).any(axis=1)
        elsewhere = jnp.where(in_slate | _seen_before(used)[None], -jnp.inf, placed.reshape(1, -1))
        outside = _total(elsewhere, Total(*(jnp.full(count, part) for part in never_placed)))
        to_place = jnp.where(jnp.tri(size, k=-1, dtype=bool)[None], -jnp.inf, placed[:, None])
        left = _total(to_place, Total(outside.top[:, None], outside.ratio[:, None]))
    ratio = jnp.where(left.ratio == 0, 1, left.ratio)  # its logarithm stays finite when no item is left
    return jnp.where(slates >= 0, (placed - left.top) - jnp.log(ratio), 0), Total(left.top, ratio)


def _total(scores: Array, plus: Total | None = None) -> Total:
    """The sum of exp(scores) over the last axis, added to another."""
    top = lax.stop_gradient(scores).max(axis=-1, initial=jnp.finfo(scores.dtype).min)
    top = top if plus is None else jnp.maximum(top, plus.top)
    ratio = jnp.exp(scores - top[..., None]).sum(axis=-1)
    return Total(top, ratio if plus is None else ratio + plus.ratio * jnp.exp(plus.top - top))


def _seen_before(ids: Array) -> Array:
    return jnp.tril(ids[:, None] == ids[None], -1).any(axis=1)


def _quantile(weights: Array, u: Array) -> Array:
    """The outcome at `u` in [0, 1): never one of weight 0, however the sums round."""
    below = jnp.cumsum(weights)
    reached = (below > u * below[-1]) & (weights > 0)
    return jnp.where(reached.any(), reached.argmax(), weights.argmax())
