"""Small numerical tools that the maths modules share."""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

_COMPARED_AT_ONCE = 16


def sample(terms: ArrayLike) -> Array:
    """`terms` as floats [n], with at least one."""
    terms = jnp.asarray(terms) * 1.0
    chex.assert_rank(terms, 1)
    chex.assert_axis_dimension_gt(terms, 0, 0)
    return terms


def deviation(terms: Array) -> Array:
    """The sample standard deviation, with n - 1. For equal terms it and its gradient are 0."""
    centred = terms - terms.mean()
    # Scaling first keeps the squares of huge or tiny terms within range.
    scale = lax.stop_gradient(jnp.abs(centred).max())
    equal = scale < jnp.finfo(terms.dtype).tiny ** 0.5
    squares = jnp.sum((centred / jnp.where(equal, 1, scale)) ** 2)
    return jnp.where(equal, 0, scale * jnp.sqrt(jnp.where(equal, 1, squares) / max(len(terms) - 1, 1)))


def log_total(logits: Array) -> Array:
    """logsumexp over the last axis, with a zero gradient where a row is all -inf."""
    empty = jnp.isneginf(logits).all(axis=-1)
    return jnp.where(empty, -jnp.inf, jax.nn.logsumexp(jnp.where(empty[..., None], 0, logits), axis=-1))


def log_add(first: Array, second: Array) -> Array:
    """logaddexp, with a zero gradient where both are -inf."""
    empty = jnp.isneginf(first) & jnp.isneginf(second)
    return jnp.where(empty, -jnp.inf, jnp.logaddexp(jnp.where(empty, 0, first), second))


def among(ids: Array, others: Array) -> Array:
    """Whether each of ids [n, m] is in its row of others [n, k]."""
    width = others.shape[1]
    run = max(1, -(-width // _COMPARED_AT_ONCE))
    # A CPU vectorises a written-out chain of comparisons far better than a reduction.
    starts = [min(start, width - run) for start in range(0, width, run)] or [0]
    matches = [ids[:, None, :] == others[:, start : start + run, None] for start in starts]
    return functools.reduce(jnp.logical_or, matches).any(axis=1)


def pooled(terms: Array, group: Array, groups: int) -> Array:
    """One term for each group, V + (S_g - n_g V) / mean(n_g), for sums S_g of n_g terms of mean V.

    This linearises the ratio sum(S_g) / sum(n_g), and is the group's average if sizes are equal.
    Plain averages would overweight short groups, whose length may depend on their rewards.
    """
    mean = terms.mean()
    return mean + jnp.zeros(groups, terms.dtype).at[group].add(terms - mean) * (groups / len(terms))


def bisect(holds: Callable[[Array], Array], low: Array, high: ArrayLike, steps: int) -> Array:
    """The largest point found at which `holds`, which must be true up to some point and then false.

    It is `low` if there is none, and has no gradient.
    """
    low, width = lax.stop_gradient((low, high - low))

    def halve(step: Array, low: Array) -> Array:
        middle = low + (width * 0.5 ** (step + 1)).astype(low.dtype)
        return jnp.where(holds(middle), middle, low)

    return lax.stop_gradient(lax.fori_loop(0, steps, halve, low))
