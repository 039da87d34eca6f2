"""Importance weights for many actions, several loggers or continuous actions; and regularisers.

`marginal`, `balanced` and `kernel` make weights, which are 0 where the logger's side of the ratio is.

The regularisers trade an estimator's variance for bias, and work entry by entry, on any shape.
Some act on the importance weights w, and some on the propensities p that the weights divide by.
All but `power_mean` only ever lower a weight, so lower bounds on rewards in [0, 1] stay valid.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

__all__ = [
    "balanced",
    "clip",
    "exponential_smoothing",
    "floor",
    "implicit_exploration",
    "kernel",
    "log_smoothing",
    "marginal",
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


def marginal(target_probs: ArrayLike, logging_probs: ArrayLike, likelihood: ArrayLike) -> Array:
    """sum_a target(a) likelihood(a) / sum_a logger(a) likelihood(a), from three tables [..., n, K].

    likelihood[i, a] is the probability or density of row i's embedding under action a, up to a factor for
    each row. The terms w r are unbiased if an action affects the reward only through its embedding, and the
    logger covers the target's embeddings. For independent dimensions, multiply their likelihoods: the
    product of their weights, as in Open Bandit Pipeline, is biased. Source: Saito and Joachims (2022).

    >>> marginal(jnp.array([[1.0, 0, 0]]), jnp.array([[0.25, 0.25, 0.5]]), jnp.array([[1, 1, 0]])).tolist()
    [2.0]
    """
    target_probs, logging_probs, likelihood = _floats(target_probs, logging_probs, likelihood)
    chex.assert_equal_shape([target_probs, logging_probs, likelihood])
    likelihood = likelihood / _scale(likelihood.max(axis=-1, keepdims=True))
    return _ratio((target_probs * likelihood).sum(axis=-1), (logging_probs * likelihood).sum(axis=-1))


def balanced(target_prob: ArrayLike, logger_probs: ArrayLike, shares: ArrayLike) -> Array:
    """target_prob / sum_m shares[m] logger_probs[m], for rows [..., n] that come from M loggers.

    `logger_probs` [..., n, M] holds every logger's probability of each row's action, and `shares` [M] each
    logger's share of these rows. The terms w r are unbiased if the loggers together cover the target, met
    the same contexts and rewards, and none was fitted on these rows. Source: Agarwal, Basu, Schnabel and
    Joachims (2017).

    >>> balanced(jnp.array([0.5]), jnp.array([[0.0, 0.5]]), jnp.array([0.5, 0.5])).tolist()
    [2.0]
    """
    target_prob, logger_probs, shares = _floats(target_prob, logger_probs, shares)
    chex.assert_rank(shares, 1)
    chex.assert_shape(logger_probs, (*target_prob.shape, len(shares)))
    scale = _scale(logger_probs.max(axis=-1))
    mixture = (logger_probs / scale[..., None] * jnp.broadcast_to(shares, logger_probs.shape)).sum(axis=-1)
    return _ratio(target_prob / scale, mixture)


def kernel(target_action: ArrayLike, action: ArrayLike, density: ArrayLike, bandwidth: ArrayLike) -> Array:
    """0.75 max(1 - u^2, 0) / (bandwidth density), with u = (target_action - action) / bandwidth.

    The first three are [..., n], for continuous actions that the logger drew with that `density`. The terms
    w r are unbiased for the policy that adds noise of this kernel to `target_action`, if the logger covers
    it. There is no correction at the ends of a range. Centre large actions before casting them to float32.
    Source: Kallus and Zhou (2018).

    >>> kernel(jnp.array([1.0, 1.0]), jnp.array([1.0, 2.0]), jnp.array([0.5, 0.5]), 0.5).tolist()
    [3.0, 0.0]
    """
    target_action, action, density, bandwidth = _floats(target_action, action, density, bandwidth)
    chex.assert_equal_shape([target_action, action, density])
    u = jnp.clip(target_action - action, -bandwidth, bandwidth) / bandwidth
    return _ratio(0.75 * (1 - u) * (1 + u) / bandwidth, density)


def _floats(*arrays: ArrayLike) -> list[Array]:
    return [jnp.asarray(array) * 1.0 for array in arrays]


def _scale(size: Array) -> Array:
    """A divisor that cancels, and so needs no gradient."""
    return jax.lax.stop_gradient(jnp.where(size == 0, 1, size))


def _ratio(above: Array, below: Array) -> Array:
    # A quotient's gradient squares the divisor, so that is first brought to 1.
    scale, none = _scale(below), below == 0
    return jnp.where(none, 0, above / scale) / jnp.where(none, 1, below / scale)
