"""The arguments that the bounds share."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ocbjax._numerics import sample


def columns(
    target_prob: ArrayLike, propensity: ArrayLike, reward: ArrayLike, tau: ArrayLike
) -> tuple[Array, Array]:
    """pi [n] and r / max(propensity, tau) [n]."""
    target_prob, propensity, reward = map(sample, (target_prob, propensity, reward))
    chex.assert_equal_shape([target_prob, propensity, reward])
    # A propensity that underflowed is raised, which can only lower a bound.
    floor = jnp.maximum(tau, jnp.finfo(propensity.dtype).tiny ** 0.75)
    return target_prob, reward / jnp.maximum(propensity, floor)


def grid(lambdas: ArrayLike) -> Array:
    """The lambdas [G]. One that is not positive becomes NaN, and so does the bound."""
    lam = sample(jnp.atleast_1d(jnp.asarray(lambdas)))
    return jnp.where(lam > 0, lam, jnp.nan)


def require_scalars(**options: ArrayLike) -> None:
    """A vector would broadcast against the grid, and the bound would keep its most flattering entry."""
    for name, value in options.items():
        if jnp.ndim(value):
            raise ValueError(f"{name} must be a scalar, got shape {jnp.shape(value)}")
