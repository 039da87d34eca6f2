"""Estimators of a policy's value. Each returns one term for each row, whose mean is the estimate."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

__all__ = ["ips"]


def ips(w: ArrayLike, reward: ArrayLike) -> Array:
    """Inverse propensity scoring: w r, unbiased if the logger can play whatever the target plays.

    Source: Sakhi (2023), chapter 2.

    Args:
        w: [..., n], the target's probability of each logged action over the logger's.
        reward: [..., n].

    >>> float(ips(jnp.array([2.0, 0.0]), jnp.array([1.0, 1.0])).mean())
    1.0
    """
    w, reward = jnp.asarray(w), jnp.asarray(reward)
    chex.assert_equal_shape([w, reward])
    return w * reward
