"""Regularisers, which trade an estimator's variance for bias. All work entry by entry, on any shape.

Some act on the importance weights w, and some on the propensities p that the weights divide by.
All but `power_mean` only ever lower a weight, so lower bounds on rewards in [0, 1] stay valid.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

__all__ = [
    "clip",
    "exponential_smoothing",
    "floor",
    "implicit_exploration",
    "log_smoothing",
    "power_mean",
    "shrink",
    "switch",
]


def clip(w: ArrayLike, maximum: ArrayLike) -> Array:
    """min(w, maximum). Source: Ionides (2008), who advises a maximum of sqrt(n).

    >>> clip(jnp.array([0.5, 40.0]), 10.0).tolist()
    [0.5, 10.0]
    """
    return jnp.minimum(w, maximum)


def switch(w: ArrayLike, threshold: ArrayLike) -> Array:
    """w where it is at most `threshold`, else 0: a doubly robust estimator then trusts its model there.

    Source: Wang, Agarwal and Dudík (2017).
    """
    w = jnp.asarray(w)
    return jnp.where(w <= threshold, w, 0)


def shrink(w: ArrayLike, lam: ArrayLike) -> Array:
    """lam w / (w^2 + lam), for lam > 0: about w below sqrt(lam), and falling to 0 above it.

    Source: Su, Dimakopoulou, Krishnamurthy and Dudík (2020).
    """
    w = jnp.asarray(w)
    # Dividing through by the weight keeps a huge one from overflowing when squared.
    large = jnp.maximum(w, 1)
    small = w / large
    return small * lam / (w * small + lam / large)


def power_mean(w: ArrayLike, lam: ArrayLike) -> Array:
    """w / (1 - lam + lam w), for lam in [0, 1]: the harmonic mean of w and 1, weighted by 1 - lam and lam.

    It raises weights below 1, so no finite-sample bound may use it.
    Source: Metelli, Russo and Restelli (2021).
    """
    w = jnp.asarray(w)
    denominator = 1 - jnp.asarray(lam) + lam * w
    return jnp.where(denominator > 0, w / jnp.where(denominator > 0, denominator, 1), 1)


def log_smoothing(w: ArrayLike, lam: ArrayLike) -> Array:
    """ln(1 + lam w) / lam, for lam >= 0. Applied to the terms w r, it is the estimator of that name.

    Source: Sakhi, Aouali, Alquier and Chopin (2024).
    """
    w, smoothed = jnp.asarray(w), jnp.greater(lam, 0)
    return jnp.where(smoothed, jnp.log1p(lam * w) / jnp.where(smoothed, lam, 1), w)


def floor(propensity: ArrayLike, tau: ArrayLike) -> Array:
    """max(p, tau). Unlike `clip`, it keeps the estimate linear in the policy.

    Source: Sakhi (2023), chapter 4.
    """
    return jnp.maximum(propensity, tau)


def exponential_smoothing(propensity: ArrayLike, alpha: ArrayLike) -> Array:
    """p^alpha, for alpha in [0, 1]. Source: Aouali, Brunel, Rohde and Korba (2023)."""
    return jnp.power(propensity, alpha)


def implicit_exploration(propensity: ArrayLike, gamma: ArrayLike) -> Array:
    """p + gamma, for gamma >= 0. Source: Gabbianelli, Neu and Papini (2023)."""
    return jnp.add(propensity, gamma)
