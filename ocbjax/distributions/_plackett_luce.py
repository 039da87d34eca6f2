"""Slates drawn from a softmax without replacement."""

import math

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ocbjax._numerics import log_total


def plackett_luce_log_prob(scores: ArrayLike, slate: ArrayLike) -> Array:
    """log pi(a_1..a_L) = sum_i (f_{a_i} - log Z_i), where Z_i sums exp(f) over the items still unplaced.

    Source: Sakhi (2023), section 8.2.

    Args:
        scores: [..., K], the items' logits f.
        slate: [..., L], item ids. Its leading axes broadcast with those of `scores`.

    Returns:
        [...]: -inf for a slate that repeats an item, and NaN for one with an id out of range.

    >>> round(float(jnp.exp(plackett_luce_log_prob(jnp.zeros(4), jnp.array([2, 0])))), 4)  # 1/4 * 1/3
    0.0833
    """

    def of_one(scores: Array, slate: Array) -> Array:
        placed = scores[slate]
        log_prob = jnp.sum(placed - log_normalisers(scores, slate[None])[0])
        possible = ~_seen_before(slate).any() & ~jnp.isneginf(placed).any()
        in_range = ((slate >= 0) & (slate < len(scores))).all()
        return jnp.where(in_range, jnp.where(possible, log_prob, -jnp.inf), jnp.nan)

    scores, slate = jnp.asarray(scores) * 1.0, jnp.asarray(slate)
    rows = jnp.broadcast_shapes(scores.shape[:-1], slate.shape[:-1])
    scores, slate = (jnp.broadcast_to(array, (*rows, array.shape[-1])) for array in (scores, slate))
    return jnp.vectorize(of_one, signature="(k),(l)->()")(scores, slate)


def plackett_luce_sample(
    key: Array, scores: ArrayLike, *, slate_size: int, draws: int | None = None
) -> Array:
    """Independent slates from the distribution of `plackett_luce_log_prob`.

    After one pass over the scores each placed item costs O(sqrt K), where Gumbel noise would cost
    O(K) random numbers a slate. The distribution is that of Sakhi (2023), equation 8.5.

    Args:
        key: a JAX random key.
        scores: [..., K]. An item at -inf is never drawn.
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

    def one_slate(key: Array, blocks: Array, mass: Array) -> tuple[Array, Array]:
        def unplaced(block: Array, slate: Array) -> Array:
            ids = block * width + jnp.arange(width)
            return jnp.where((ids[None] == slate[:, None]).any(axis=0), -jnp.inf, blocks[block])

        def place(state: tuple[Array, Array], position: Array) -> tuple[tuple[Array, Array], Array]:
            def draw(u: Array) -> Array:
                block = _quantile(state[1], u[0])
                item = block * width + _quantile(unplaced(block, state[0]), u[1])
                return jnp.where(state[1][block] > -jnp.inf, item, -1)

            item, rival = map(draw, jax.random.uniform(jax.random.fold_in(key, position), (2, 2)))
            slate, block = state[0].at[position].set(item), jnp.maximum(item, 0) // width
            # Summed afresh: subtracting a dominant item would cancel the rest to zero.
            return (slate, state[1].at[block].set(jax.nn.logsumexp(unplaced(block, slate)))), rival

        (slate, _), rivals = lax.scan(place, (jnp.full(slate_size, -1), mass), jnp.arange(slate_size))
        return slate, rivals

    keys = jax.random.split(key, (len(scores), draws))
    return jax.vmap(jax.vmap(one_slate, (0, None, None)))(keys, blocks, jax.nn.logsumexp(blocks, axis=2))


def log_normalisers(scores: Array, slates: Array) -> Array:
    """log Z_i [S, L] of slates [S, L], in one pass over the scores [K] and with no subtraction.

    It is 0 at padding. Time and memory also grow with (S L)^2.
    """
    if slates.shape[1] == 1:
        return jnp.where(slates >= 0, log_total(scores), 0)
    used, placed = slates.ravel(), jnp.where(slates >= 0, scores[slates], -jnp.inf)
    never_placed = log_total(scores.at[used].set(-jnp.inf, mode="drop", wrap_negative_indices=False))
    in_slate = (slates[:, :, None] == used[None, None]).any(axis=1)
    placed_elsewhere = jnp.where(in_slate | _seen_before(used)[None], -jnp.inf, placed.reshape(1, -1))
    outside = log_total(jnp.column_stack([jnp.full(len(slates), never_placed), placed_elsewhere]))
    still_to_place = ~jnp.tri(slates.shape[1], slates.shape[1] + 1, -1, bool)
    remaining = jnp.where(still_to_place[None], jnp.column_stack([placed, outside])[:, None], -jnp.inf)
    return jnp.where(slates >= 0, log_total(remaining), 0)


def _seen_before(ids: Array) -> Array:
    return jnp.tril(ids[:, None] == ids[None], -1).any(axis=1)


def _quantile(logits: Array, u: Array) -> Array:
    """The outcome of a softmax at `u` in [0, 1): never one of probability 0, however the sums round."""
    weights = jnp.exp(logits - logits.max())
    below = jnp.cumsum(weights)
    reached = (below > u * below[-1]) & (weights > 0)
    return jnp.where(reached.any(), reached.argmax(), logits.argmax())
