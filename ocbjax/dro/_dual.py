"""The worst case as a mean over rows, so that minibatches give unbiased gradients."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ocbjax._numerics import deviation, sample
from ocbjax.dro._divergences import Name, named

_SMALLEST_GAMMA = 1e-6


class Duals(NamedTuple):
    """The two scalars that are trained beside the policy."""

    beta: Array
    log_gamma: Array


def dual_terms(terms: ArrayLike, duals: Duals, *, divergence: Name, radius: ArrayLike) -> Array:
    """beta - gamma radius - gamma phi*((beta - x) / gamma), for each term x. Source: Lemma 3.3.2.

    The maximum of their mean over the duals is `worst_case`. The conjugate phi* is continued by a
    parabola past 0.9 (burg, hellinger) or 3 (kl), where it would blow up. The two differ only if
    a row's worst weight is over ten times 1 / n, but report values from `worst_case`.
    """
    chosen, gamma = named(divergence), jnp.exp(duals.log_gamma)
    s = (duals.beta - sample(terms)) / gamma
    limit = jnp.asarray(chosen.conjugate_limit, s.dtype)
    slope, curvature = jax.value_and_grad(jax.grad(chosen.conjugate))(limit)
    within = jnp.minimum(s, limit)
    beyond = s - within
    return duals.beta - gamma * (
        radius + chosen.conjugate(within) + beyond * (slope + curvature * beyond / 2)
    )


def initial_duals(terms: ArrayLike, *, divergence: Name, radius: ArrayLike) -> Duals:
    """The optimum for a small positive radius: beta = mean and gamma = sqrt(Var / (2 radius phi''(1))).

    Start here: from afar, gradient steps on the duals converge very slowly. It comes from expanding
    Lemma 3.3.2's dual to second order.
    """
    terms = sample(terms)
    gamma = deviation(terms) / jnp.sqrt(2 * named(divergence).curvature * jnp.asarray(radius))
    return Duals(terms.mean(), jnp.log(jnp.maximum(gamma, _SMALLEST_GAMMA)))
