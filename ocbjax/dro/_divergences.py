"""The four divergences, in forms that keep their accuracy in float32."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy

Name = Literal["chi2", "kl", "burg", "hellinger"]

_SERIES_BELOW = 0.05


class Divergence(NamedTuple):
    """With a small radius every ratio t = n q is near 1, so t - 1 is carried beside it, never derived."""

    curvature: float  # phi''(1)
    phi: Callable[[Array, Array], Array]  # of t and t - 1
    tilt: Callable[[Array], tuple[Array, Array]]  # u and u - 1: the worst ratios are proportional to u
    conjugate: Callable[[Array], Array]  # phi*
    conjugate_limit: float  # past this, phi* is too steep for gradient steps


def named(name: str) -> Divergence:
    if name not in DIVERGENCES:
        raise ValueError(f"divergence must be one of {', '.join(DIVERGENCES)}, got {name!r}")
    return DIVERGENCES[name]


def _kl(t: Array, x: Array) -> Array:
    series = x**2 * (1 / 2 - x / 6 + x**2 / 12 - x**3 / 20)
    return jnp.where(jnp.abs(x) < _SERIES_BELOW, series, xlogy(t, t) - x)


def _burg(t: Array, x: Array) -> Array:
    series = x**2 * (1 / 2 - x / 3 + x**2 / 4 - x**3 / 5)
    return jnp.where(jnp.abs(x) < _SERIES_BELOW, series, x - jnp.log(t))


DIVERGENCES = {
    "chi2": Divergence(
        curvature=2.0,
        phi=lambda t, x: x**2,
        tilt=lambda y: (jnp.maximum(1 - y, 0), -jnp.minimum(y, 1)),
        conjugate=lambda s: jnp.where(s < -2, -1, s + s**2 / 4),
        conjugate_limit=3.0,
    ),
    "kl": Divergence(
        curvature=1.0,
        phi=_kl,
        tilt=lambda y: (jnp.exp(-y), jnp.expm1(-y)),
        conjugate=jnp.expm1,
        conjugate_limit=3.0,
    ),
    "burg": Divergence(
        curvature=1.0,
        phi=_burg,
        tilt=lambda y: (1 / (1 + y), -y / (1 + y)),
        conjugate=lambda s: -jnp.log1p(-s),
        conjugate_limit=0.9,
    ),
    "hellinger": Divergence(
        curvature=0.5,
        phi=lambda t, x: (x / (1 + jnp.sqrt(t))) ** 2,
        tilt=lambda y: (1 / (1 + y) ** 2, -y / (1 + y) * (1 + 1 / (1 + y))),
        conjugate=lambda s: s / (1 - s),
        conjugate_limit=0.9,
    ),
}
