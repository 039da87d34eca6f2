"""The arguments that the bounds share."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ocbjax._numerics import sample

_KL_ROUNDING = 1e-3  # of a float32 sum over many weights
_LARGEST_PROBABILITY = 1.05  # a coarse quadrature may overshoot
_LARGEST_REWARD = 1 + 1e-6


def only_if(possible: ArrayLike, value: ArrayLike) -> Array:
    """An impossible value becomes NaN, and so does the bound. Compiled code cannot raise."""
    return jnp.where(possible, value, jnp.nan)


def within(value: ArrayLike, low: ArrayLike, high: ArrayLike = jnp.inf) -> Array:
    return only_if(jnp.greater_equal(value, low) & jnp.less_equal(value, high), value)


def positive(value: ArrayLike) -> Array:
    return only_if(jnp.greater(value, 0), value)


def probabilities(values: ArrayLike) -> Array:
    return within(jnp.asarray(values) * 1.0, 0, _LARGEST_PROBABILITY)


def rewards(values: ArrayLike) -> Array:
    return within(sample(values), 0, _LARGEST_REWARD)


def penalty_terms(
    kl: ArrayLike, delta: ArrayLike, n: ArrayLike | None, rows: int
) -> tuple[Array, Array, Array]:
    """kl, delta and the size of the sample."""
    kl = within(kl, -_KL_ROUNDING)
    size = within(jnp.asarray(rows if n is None else n, float), 1)
    return jnp.where(kl < 0, 0, kl), only_if(jnp.less(delta, 1), positive(delta)), size


def columns(
    target_prob: ArrayLike, propensity: ArrayLike, reward: ArrayLike, tau: ArrayLike
) -> tuple[Array, Array]:
    """pi [n] and r / max(propensity, tau) [n]."""
    target_prob, propensity, reward = map(sample, (target_prob, propensity, reward))
    chex.assert_equal_shape([target_prob, propensity, reward])
    # A propensity that underflowed is raised, which can only lower a bound.
    floor = jnp.maximum(within(tau, 0), jnp.finfo(propensity.dtype).tiny ** 0.75)
    return probabilities(target_prob), within(reward, 0) / jnp.maximum(within(propensity, 0), floor)


def grid(lambdas: ArrayLike) -> Array:
    """The lambdas [G]."""
    return positive(sample(jnp.atleast_1d(jnp.asarray(lambdas))))


def require_scalars(**options: ArrayLike) -> None:
    """A vector would broadcast against the grid, and the bound would keep its most flattering entry."""
    for name, value in options.items():
        if jnp.ndim(value):
            raise ValueError(f"{name} must be a scalar, got shape {jnp.shape(value)}")
