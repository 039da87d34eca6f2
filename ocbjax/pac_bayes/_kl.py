"""Kullback-Leibler divergences: between Gaussians, and the inverse of that between coins."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special
from jax.typing import ArrayLike

from ocbjax._numerics import bisect
from ocbjax.pac_bayes._rows import only_if, positive


def gaussian_kl(mean: ArrayLike, scale: ArrayLike, prior_mean: ArrayLike, prior_scale: ArrayLike) -> Array:
    """KL(N(mean, scale^2) || N(prior_mean, prior_scale^2)), for independent coordinates:

        sum(((mean - prior_mean) / prior_scale)^2 + e^t - 1 - t) / 2,  t = 2 ln(scale / prior_scale)

    The scales are standard deviations. The other arguments broadcast to the shape of `mean`.

    >>> float(gaussian_kl(jnp.array([3.0, 4.0]), 1.0, 0.0, 1.0))
    12.5
    """
    mean = jnp.asarray(mean) * 1.0
    gap = (mean - jnp.broadcast_to(prior_mean, mean.shape)) / jnp.broadcast_to(prior_scale, mean.shape)
    scale, prior_scale = jnp.broadcast_arrays(scale, prior_scale)
    jnp.broadcast_to(scale, mean.shape)  # raises if there are more scales than means
    t = 2 * jnp.log(scale / positive(prior_scale))
    return (jnp.sum(gap**2) + mean.size * jnp.mean(jnp.expm1(t) - t)) / 2


@jax.custom_jvp
def lowest_rate(q: Array, kappa: Array) -> Array:
    """The least p with kl(q || p) <= kappa, for q in [0, 1]. It errs low."""

    def within(s: Array) -> Array:
        odds = q / jnp.where(q < 1, 1 - q, 1)
        return q * s - special.xlog1py(1 - q, -odds * jnp.expm1(-s)) <= kappa

    steps = 40 if q.dtype == jnp.float32 else 60
    s = bisect(within, jnp.zeros_like(q), 80.0, steps) + 80 * 0.5**steps
    return only_if(q + kappa >= 0, jnp.where(s < 79, q * jnp.exp(-s), 0))


@lowest_rate.defjvp
def _lowest_rate_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (q, kappa), (dq, dkappa) = primals, tangents
    p = lowest_rate(q, kappa)
    moves = (p > 0) & (p < q)
    # At q = 1 the slope is infinite, though only logarithmically.
    safe_q, safe_p = jnp.where(moves, jnp.minimum(q, 1 - 1e-7), 0.5), jnp.where(moves, p, 0.25)
    by_kappa = jnp.where(moves, safe_p * (1 - safe_p) / jnp.where(moves, p - q, 1), 0)
    return p, by_kappa * (dkappa - (special.logit(safe_q) - special.logit(safe_p)) * dq)
