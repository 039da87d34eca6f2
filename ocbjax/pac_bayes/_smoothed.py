"""Bounds that damp large terms by a logarithm, or by its Taylor sums.

They need no range, so `propensity` may be any regularised one that is at least the true one and is
computed from its own row.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ocbjax.pac_bayes._rows import columns, grid, penalty_terms, require_scalars


def log_smoothing(
    target_prob: ArrayLike,
    propensity: ArrayLike,
    reward: ArrayLike,
    *,
    kl: ArrayLike,
    delta: ArrayLike,
    tau: ArrayLike = 0.0,
    lambdas: ArrayLike | None = None,
    n: ArrayLike | None = None,
    n_priors: int = 1,
) -> Array:
    """max over lam of expm1(mean(pi ln(1 + lam r / p)) - (kl + n_priors ln(G / delta)) / n) / lam.

    It is best with tau = 0. Source: Sakhi, Aouali, Alquier and Chopin (2024).

    Args:
        propensity: the logger's, or anything larger that depends on its own row alone.
        lambdas: a scalar or a grid of G positive values; by default 16 from 0.25 / sqrt(n) to 2.
        n_priors: 2 if each half of the rows has a prior from the other half. `kl` is then their sum.
    """
    pi, payoff = columns(target_prob, propensity, reward, tau)
    lam, surplus = _surplus(jnp.log1p, pi, payoff, kl, delta, lambdas, n, n_priors)
    return jnp.max(jnp.expm1(surplus) / lam)


def moments(
    target_prob: ArrayLike,
    propensity: ArrayLike,
    reward: ArrayLike,
    *,
    kl: ArrayLike,
    delta: ArrayLike,
    tau: ArrayLike = 0.0,
    order: int,
    lambdas: ArrayLike | None = None,
    n: ArrayLike | None = None,
    n_priors: int = 1,
) -> Array:
    """`log_smoothing` without expm1, and with ln(1 + u) cut to u - u^2 / 2 + ... - u^(2 order) / (2 order).

    At equal lambdas it is never the tighter. Source: Sakhi (2023), Propositions 5.3.1 and 5.4.1.
    """
    if order < 1:
        raise ValueError(f"order must be at least 1, got {order}")

    def taylor(u: Array) -> Array:
        # A cap on u is a floor on the propensity, so the bound stays valid, and nothing overflows.
        u = jnp.minimum(u, 1e25 ** (0.5 / order))
        total = jnp.zeros_like(u)
        for power in range(2 * order, 0, -1):
            total = u * (1 / power - total)
        return total

    pi, payoff = columns(target_prob, propensity, reward, tau)
    lam, surplus = _surplus(taylor, pi, payoff, kl, delta, lambdas, n, n_priors)
    return jnp.max(surplus / lam)


def _surplus(
    damp: Callable[[Array], Array],
    pi: Array,
    payoff: Array,
    kl: ArrayLike,
    delta: ArrayLike,
    lambdas: ArrayLike | None,
    n: ArrayLike | None,
    n_priors: int,
) -> tuple[Array, Array]:
    require_scalars(kl=kl, delta=delta)
    if n_priors not in (1, 2):
        raise ValueError(f"n_priors must be 1 or 2, got {n_priors!r}")
    kl, delta, size = penalty_terms(kl, delta, n, len(pi))
    lam = jnp.geomspace(0.25 / jnp.sqrt(size), 2, 16) if lambdas is None else grid(lambdas)
    # pi stands outside: inside the logarithm, a posterior that memorised the rows would void the bound.
    mean = jnp.mean(pi[None] * damp(lam[:, None] * payoff[None]), axis=1)
    return lam, mean - (kl + n_priors * jnp.log(len(lam) / delta)) / size
