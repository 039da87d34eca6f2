"""The conditional Bernstein bound, which knows the logger's whole distribution."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ocbjax.pac_bayes._rows import (
    grid,
    only_if,
    penalty_terms,
    positive,
    probabilities,
    require_scalars,
    rewards,
    within,
)

_LARGEST_EXPONENT = 60.0  # larger lambdas are useless, and would overflow


def bernstein(
    target_probs: ArrayLike,
    logging_probs: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    *,
    kl: ArrayLike,
    delta: ArrayLike,
    tau: ArrayLike,
    baseline: ArrayLike = 0.5,
    lambdas: ArrayLike | None = None,
    n: ArrayLike | None = None,
    n_contexts: ArrayLike | None = None,
) -> Array:
    """With the baseline b, the logger pi0, and p = max(pi0, tau) for tau > 0:

        b + mean(pi (r - b) / p) - b B - sqrt((kl + ln(4 sqrt(n_contexts) / delta)) / (2 n_contexts))
          - min over lam of [(kl + ln(2 G / delta)) / (lam n) + lam l g(lam c) S]

        B = mean sum_a pi (1 - pi0 / p)     l = max(b, 1 - b)^2     g(u) = (e^u - 1 - u) / u^2
        S = mean sum_a pi pi0 / p^2         c = (1 - b) / tau + b

    Source: Sakhi (2023), Proposition 4.4.3, where b is -xi.

    Args:
        target_probs, logging_probs: [n, K], for every action.
        baseline: b, in [0, 1].
        lambdas: a scalar or a grid of G positive values; by default 32 from
            sqrt(2 tau ln(1 / delta) / (5 n l)) to 2 / c.
        n_contexts: fewer than n if each context was played equally often, each time independently.
    """
    require_scalars(kl=kl, delta=delta, tau=tau, baseline=baseline)
    pi, logger, reward = probabilities(target_probs), probabilities(logging_probs), rewards(reward)
    action, b, tau = jnp.asarray(action), within(baseline, 0, 1), positive(tau)
    chex.assert_shape([pi, logger], (len(reward), pi.shape[-1]))
    chex.assert_equal_shape([action, reward])
    kl, delta, size = penalty_terms(kl, delta, n, len(reward))
    contexts = size if n_contexts is None else within(jnp.asarray(n_contexts, float), 1, size)
    p = jnp.maximum(logger, tau)
    played = jnp.arange(pi.shape[1])[None] == action[:, None]
    estimate = b + jnp.sum(pi * (played * (reward - b)[:, None] / p - b * (1 - logger / p))) / len(reward)
    estimate = only_if(played.any(axis=1).all(), estimate)
    spread = jnp.sum(pi * logger / p**2) / len(reward)

    largest_square, largest_term = jnp.maximum(b, 1 - b) ** 2, (1 - b) / tau + b
    smallest = jnp.sqrt(-2 * tau * jnp.log(delta) / (5 * size * largest_square))
    lam = jnp.geomspace(smallest, 2 / largest_term, 32) if lambdas is None else grid(lambdas)
    u = lam * largest_term
    penalties = (kl + jnp.log(2 * len(lam) / delta)) / (lam * size)
    penalties += lam * largest_square * _g(jnp.minimum(u, _LARGEST_EXPONENT)) * spread
    of_actions = jnp.where(u > _LARGEST_EXPONENT, jnp.inf, penalties).min()
    return estimate - jnp.sqrt((kl + jnp.log(4 * jnp.sqrt(contexts) / delta)) / (2 * contexts)) - of_actions


def _g(u: Array) -> Array:
    """(e^u - 1 - u) / u^2, by its series where that would cancel."""
    large = jnp.maximum(u, 0.1)
    series = 1 / 2 + u * (1 / 6 + u * (1 / 24 + u * (1 / 120 + u / 600)))  # 600, not 720: it errs high
    return jnp.where(u < 0.1, series, (jnp.expm1(large) - large) / large**2)
