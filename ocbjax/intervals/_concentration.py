"""Lower bounds in closed form. They are not clamped, and are NaN if an assumption visibly fails."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ocbjax._numerics import deviation, sample


@jax.jit
def hoeffding_lower(terms: ArrayLike, *, delta: ArrayLike, maximum: ArrayLike) -> Array:
    """mean - M sqrt(ln(1 / delta) / (2 n)), for terms in [0, M]. Source: Hoeffding (1963).

    The `maximum` M must be known beforehand: the largest term seen will not do.
    """
    terms = sample(terms)
    bound = terms.mean() - maximum * jnp.sqrt(-jnp.log(delta) / (2 * len(terms)))
    return _if_valid(bound, terms, maximum, delta)


@jax.jit
def bernstein_lower(terms: ArrayLike, *, delta: ArrayLike, maximum: ArrayLike) -> Array:
    """The empirical Bernstein bound, for terms in [0, M] with `maximum` as in `hoeffding_lower`:

        mean - sqrt(2 Var ln(2 / delta) / n) - 7 M ln(2 / delta) / (3 (n - 1))

    Source: Maurer and Pontil (2009), Theorem 4.
    """
    terms = sample(terms)
    n, log = len(terms), jnp.log(2) - jnp.log(delta)
    bound = terms.mean() - deviation(terms) * jnp.sqrt(2 * log / n) - 7 * log * maximum / (3 * max(n - 1, 1))
    return _if_valid(bound, terms, maximum, delta)


@jax.jit
def log_smoothing_lower(terms: ArrayLike, *, delta: ArrayLike, lambdas: ArrayLike | None = None) -> Array:
    """The logarithmic smoothing bound, for non-negative terms with no upper limit:

        max over lam of expm1(mean(ln(1 + lam X)) - ln(G / delta) / n) / lam

    Source: Sakhi, Aouali, Alquier and Chopin (2024).

    Args:
        lambdas: a scalar, or a grid of G positive values, fixed without seeing the terms. By default
            1 / sqrt(n).
    """
    terms = sample(terms)
    grid = jnp.ravel(jnp.asarray(len(terms) ** -0.5 if lambdas is None else lambdas, terms.dtype))
    penalty = (jnp.log(len(grid)) - jnp.log(delta)) / len(terms)
    bounds = jax.lax.map(lambda lam: jnp.expm1(jnp.log1p(lam * terms).mean() - penalty) / lam, grid)
    bound = jnp.where(grid.min() > 0, bounds.max(), jnp.nan)
    return _if_valid(bound, terms, jnp.finfo(terms.dtype).max, delta)


def _if_valid(bound: Array, terms: Array, maximum: ArrayLike, delta: ArrayLike) -> Array:
    valid = jnp.all((terms >= 0) & (terms <= maximum)) & jnp.greater(delta, 0) & jnp.less(delta, 1)
    return jnp.where(valid, bound, jnp.nan)
