"""The exact extremes of a mean over a divergence ball."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from ocbjax._numerics import bisect, sample
from ocbjax.dro._divergences import Name, named

_LOG_STRENGTHS = (-30.0, 40.0)
_BISECTIONS = 32


@functools.partial(jax.jit, static_argnames="divergence")
def worst_case(terms: ArrayLike, *, divergence: Name, radius: ArrayLike) -> Array:
    """The lowest mean in the ball: the minimum of sum(q terms) with mean(phi(n q)) <= radius.

    For a small radius it is about mean - sqrt(2 radius Var / phi''(1)). The worst weights lie on a
    curve with one parameter, which is bisected. Source: Sakhi (2023), equation 3.2.

    Returns:
        A scalar, NaN if the radius is negative. Its gradient in the terms is the worst weights q,
        which is exact. Second derivatives are not, and the radius has no gradient.

    >>> round(float(worst_case(jnp.array([0.0, 1.0]), divergence="chi2", radius=0.25)), 4)
    0.25
    """
    terms, chosen = sample(terms), named(divergence)
    excess = lax.stop_gradient(terms - terms.min())
    excess /= jnp.where(excess.max() > 0, excess.max(), 1)

    def ratios(log_strength: Array) -> tuple[Array, Array]:
        """n q and n q - 1."""
        tilt, tilt_less_1 = chosen.tilt(jnp.exp(log_strength) * excess)
        mean = tilt.mean()
        return tilt / mean, jnp.where(mean > 0.5, tilt_less_1 - tilt_less_1.mean(), tilt - mean) / mean

    weakest, strongest = jnp.array(_LOG_STRENGTHS, terms.dtype)
    strength = bisect(lambda at: chosen.phi(*ratios(at)).mean() <= radius, weakest, strongest, _BISECTIONS)
    return jnp.where(jnp.greater_equal(radius, 0), jnp.mean(ratios(strength)[0] * terms), jnp.nan)


def best_case(terms: ArrayLike, *, divergence: Name, radius: ArrayLike) -> Array:
    """The highest mean in the ball: -`worst_case`(-terms). Source: Sakhi (2023), equation 3.3."""
    return -worst_case(-sample(terms), divergence=divergence, radius=radius)


def calibrated_radius(n: ArrayLike, *, divergence: Name, delta: ArrayLike) -> Array:
    """The radius at which `worst_case` exceeds the true mean with probability delta, as n grows.

    It is phi''(1) z^2 / (2 n), for the normal quantile z at 1 - delta and n independent units; 0 for
    delta above 1/2. Source: Lemma 3.3.1, which misprints phi''(1) as phi'(1).
    """
    z = jnp.maximum(-ndtri(jnp.asarray(delta) * 1.0), 0)
    return named(divergence).curvature * z**2 / 2 / n


def interval(terms: ArrayLike, *, divergence: Name, delta: ArrayLike) -> tuple[Array, Array]:
    """(low, high), which holds the mean of iid terms with probability 1 - delta as n grows.

    The ends are the worst and the best case at `calibrated_radius` for delta / 2. With few rows or
    heavy weights it covers less often than it says. Source: Sakhi (2023), Lemma 3.3.1.
    """
    terms = sample(terms)
    radius = calibrated_radius(len(terms), divergence=divergence, delta=jnp.asarray(delta) / 2)
    return (
        worst_case(terms, divergence=divergence, radius=radius),
        best_case(terms, divergence=divergence, radius=radius),
    )
