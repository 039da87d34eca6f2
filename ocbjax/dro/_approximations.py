"""Closed forms that stand in for the worst case: those of CRM (POEM) and of KL-CRM."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ocbjax._numerics import deviation, sample
from ocbjax.dro._dual import initial_duals


def variance_penalised(terms: ArrayLike, *, lam: ArrayLike, n: ArrayLike | None = None) -> Array:
    """Counterfactual risk minimisation: mean - lam sqrt(Var / n).

    It is about `worst_case` at the radius phi''(1) lam^2 / (2 n). Given a minibatch, pass the whole
    sample's size as `n`. Source: Swaminathan and Joachims (2015), "Counterfactual risk minimization".
    """
    terms = sample(terms)
    return terms.mean() - lam * deviation(terms) / jnp.sqrt(len(terms) if n is None else n)


def soft_minimum(terms: ArrayLike, *, temperature: ArrayLike) -> Array:
    """KL-CRM's objective: -gamma ln mean(exp(-terms / gamma)), at the temperature gamma > 0.

    Its gradient is the Boltzmann weights softmax(-terms / gamma), those of the worst case in some KL
    ball. The Boltzmann average itself would double the penalty's gradient, or with its weights held
    fixed mislead a line search. On a minibatch it is biased upwards.
    Source: Faury, Tanielian, Vasile, Smirnova and Dohmatob (2020).
    """
    terms = sample(terms)
    lowest = lax.stop_gradient(terms.min())
    exponent = (lowest - terms) / temperature
    mean = jnp.exp(exponent).mean()
    near_1 = jnp.log1p(jnp.maximum(jnp.expm1(exponent).mean(), -0.75))
    return lowest - temperature * jnp.where(mean > 0.5, near_1, jnp.log(mean))


def adaptive_temperature(terms: ArrayLike, *, radius: ArrayLike) -> Array:
    """aKL-CRM's temperature, gamma = sqrt(Var / (2 radius)), for a positive radius.

    `soft_minimum` - gamma radius is at most the KL `worst_case`, and for a small radius equals it here.
    Source: Faury, Tanielian, Vasile, Smirnova and Dohmatob (2020).
    """
    return jnp.exp(initial_duals(terms, divergence="kl", radius=radius).log_gamma)
