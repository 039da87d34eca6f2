"""Bounds that use only the range [0, 1 / tau] of the clipped terms."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ocbjax.pac_bayes._kl import lowest_rate
from ocbjax.pac_bayes._rows import columns, penalty_terms, positive, rewards


def mcallester(
    target_prob: ArrayLike,
    propensity: ArrayLike,
    reward: ArrayLike,
    *,
    kl: ArrayLike,
    delta: ArrayLike,
    tau: ArrayLike,
    n: ArrayLike | None = None,
) -> Array:
    """(q - 2 kappa - sqrt(2 (1 - q) kappa)) / tau, for tau > 0. It is never tighter than `catoni`.

    Here q = tau mean(pi r / p) and kappa = (kl + ln(2 sqrt(n) / delta)) / n.
    Source: London and Sandler (2019); Sakhi (2023), Proposition 4.4.1.
    """
    q, kappa = _rate_and_penalty(*columns(target_prob, propensity, rewards(reward), tau), kl, delta, tau, n)
    room = jnp.where(q < 1, jnp.sqrt(jnp.where(q < 1, 1 - q, 1)), 0)
    return (q - 2 * kappa - room * jnp.sqrt(2 * kappa)) / tau


def catoni(
    target_prob: ArrayLike,
    propensity: ArrayLike,
    reward: ArrayLike,
    *,
    kl: ArrayLike,
    delta: ArrayLike,
    tau: ArrayLike,
    n: ArrayLike | None = None,
) -> Array:
    """Catoni's bound at its best lambda, which is free: v / tau for the least v with kl(q || v) <= kappa.

    q and kappa are those of `mcallester`. Source: Sakhi (2023), Proposition 4.4.2.
    """
    q, kappa = _rate_and_penalty(*columns(target_prob, propensity, rewards(reward), tau), kl, delta, tau, n)
    return lowest_rate(q, kappa.astype(q.dtype)) / tau


def _rate_and_penalty(
    pi: Array, payoff: Array, kl: ArrayLike, delta: ArrayLike, tau: ArrayLike, n: ArrayLike | None
) -> tuple[Array, Array]:
    kl, delta, size = penalty_terms(kl, delta, n, len(pi))
    return jnp.minimum(positive(tau) * jnp.mean(pi * payoff), 1), (
        jnp.log(2 * jnp.sqrt(size) / delta) + kl
    ) / size
