"""Empirical likelihood that knows that importance weights average 1."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from ocbjax._numerics import bisect, sample

_LOG_SCALES = (-18.0, 18.0)
_GOLDEN = (5**0.5 - 1) / 2
_SEARCH_STEPS = 28
_BISECTIONS = 36


@jax.jit
def empirical_likelihood(
    w: ArrayLike, reward: ArrayLike, *, delta: ArrayLike, weight_limit: ArrayLike = float("inf")
) -> tuple[Array, Array]:
    """An asymptotic interval (low, high) for E[w r], if the logger can play whatever the target plays.

    It spans E[w r] over all laws with E[w] = 1 whose likelihood is near the best. They may put mass on
    unseen weights of 0 and M, so with heavy weights it covers better than `dro.interval`. In the dual,

        low = max over s >= 0 and b of C geomean(s (1 + b (w - 1)) + w r) - s,
        ln C = -max over b of mean(ln(1 + b (w - 1))) - z^2 / (2 n),

    with b in [-1 / (M - 1), 1] and z the normal quantile at 1 - delta / 2. The high end is 1 minus
    the low end for 1 - r. Source: Karampatziakis, Langford and Mineiro (2020).

    Args:
        w: [n], the true importance weights, not regularised.
        reward: [n], in [0, 1].
        weight_limit: M > 1, the largest weight possible, not the largest seen.

    Returns:
        Two scalars with exact gradients; NaN if an argument is outside its range.
    """
    w, reward = sample(w), sample(reward)
    chex.assert_equal_shape([w, reward])
    least_slope = -1 / jnp.maximum(jnp.asarray(weight_limit, w.dtype) - 1, 1e-6)

    def best_log_mean(extra: Array) -> Array:
        """The maximum over b of mean(ln(1 + b (w - 1) + extra)), which is concave in b."""
        centred, shift = lax.stop_gradient((w - 1, extra))

        def rising(slope: Array) -> Array:
            inside = 1 + (slope * centred + shift)
            return (jnp.sum(centred / inside) >= 0) & (slope < 1)

        slope = bisect(rising, least_slope, 1, _BISECTIONS)
        return jnp.log1p(slope * (w - 1) + extra).mean()

    log_c = -best_log_mean(jnp.zeros_like(w)) - ndtri(jnp.asarray(delta, w.dtype) / 2) ** 2 / (2 * len(w))

    def low(reward: Array) -> Array:
        def dual(log_scale: Array) -> Array:
            scale = jnp.exp(log_scale)
            return scale * jnp.expm1(log_c + best_log_mean(w * reward / scale))

        return jnp.maximum(dual(_peak(lambda at: lax.stop_gradient(dual(at)), w.dtype)), 0)

    valid = jnp.all((w >= 0) & (w <= weight_limit) & (reward >= 0) & (reward <= 1))
    valid &= jnp.greater(delta, 0) & jnp.less(delta, 1)
    lows = jnp.where(valid, lax.map(low, jnp.stack([reward, 1 - reward])), jnp.nan)
    return lows[0], 1 - lows[1]


def _peak(function: Callable[[Array], Array], dtype: jnp.dtype) -> Array:
    """Golden-section search. Slopes would cancel in float32, and a miss only widens the interval."""

    def narrow(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        near, far, best, height = state  # `best` is the golden point that is closer to `near`
        probe = near + _GOLDEN * (far - near)
        probed = function(probe)
        better = jnp.stack([best, far, probe, probed])
        return tuple(jnp.where(probed > height, better, jnp.stack([probe, near, best, height])))

    near, far = jnp.array(_LOG_SCALES, dtype)
    best = far - _GOLDEN * (far - near)
    return lax.fori_loop(0, _SEARCH_STEPS, narrow, (near, far, best, function(best)))[2]
