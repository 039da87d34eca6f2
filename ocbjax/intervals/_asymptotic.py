"""The normal interval and the percentile bootstrap, which hold only as the terms grow many."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.typing import ArrayLike
from scipy import special

from ocbjax._numerics import deviation, sample
from ocbjax.intervals._histogram import Histogram, OnHistogram

_RESAMPLES, _IN_THE_TAIL = 1000, 10
_LEAST_DELTA = 1e-4  # of an interval's two ends together


@jax.jit
def normal(terms: ArrayLike, *, delta: ArrayLike) -> tuple[Array, Array]:
    """The asymptotic interval mean -+ z sd / sqrt(n), for the normal quantile z at 1 - delta / 2.

    With heavy weights it covers far less often than it says. It is NaN if delta is outside (0, 1).

    >>> [round(float(end), 3) for end in normal(jnp.tile(jnp.array([0.0, 1.0]), 500), delta=0.05)]
    [0.469, 0.531]
    """
    terms = sample(terms)
    z = jnp.where(jnp.greater(delta, 0) & jnp.less(delta, 1), -ndtri(jnp.asarray(delta) / 2), jnp.nan)
    half_width = z * deviation(terms) / len(terms) ** 0.5
    return terms.mean() - half_width, terms.mean() + half_width


@functools.partial(jax.jit, static_argnames="resamples")
def bootstrap(
    terms: ArrayLike, *, delta: ArrayLike, key: Array, resamples: int = _RESAMPLES
) -> tuple[Array, Array]:
    """The asymptotic interval between the quantiles delta / 2 and 1 - delta / 2 of resampled means.

    It holds one resample at a time. It cannot draw a weight that was never logged, so it fails where
    `normal` does. It is NaN if delta is outside [2 / resamples, 1). Source: Efron (1979).
    """
    terms = sample(terms)
    means = jax.lax.map(
        lambda key: jax.random.choice(key, terms, terms.shape).mean(), jax.random.split(key, resamples)
    )
    ends = jnp.quantile(means, jnp.array([delta / 2, 1 - delta / 2]))
    low, high = jnp.where(jnp.greater_equal(delta, 2 / resamples) & jnp.less(delta, 1), ends, jnp.nan)
    return low, high


class Normal(OnHistogram):
    """`normal` as a `Bound`, with the standard error of the ratio of the groups' sums to their sizes."""

    name, finite_sample, needs_floor, needs_ceiling = "normal", False, False, False

    def lower(self, state: Histogram, *, delta: float, max_size: int, ceiling: float) -> float:
        groups = state.counts.sum()
        return state.mean + special.ndtri(delta) * state.standard_error * (groups / max(groups - 1, 1)) ** 0.5


class Bootstrap(OnHistogram):
    """`bootstrap` as a `Bound`. It draws whole groups, by how many have each sum and size."""

    name, finite_sample, needs_floor, needs_ceiling = "bootstrap", False, False, False

    def lower(self, state: Histogram, *, delta: float, max_size: int, ceiling: float) -> float:
        if 2 * delta < _LEAST_DELTA:
            raise ValueError(f'the bootstrap needs a delta of at least {_LEAST_DELTA}: use "normal"')
        rng, groups = np.random.default_rng(0), state.counts.sum()
        resamples = max(_RESAMPLES, math.ceil(_IN_THE_TAIL / delta))
        drawn = (rng.multinomial(round(groups), state.counts / groups) for _ in range(resamples))
        means = [np.sum(counts * state.sums) / np.sum(counts * state.sizes) for counts in drawn]
        return float(np.quantile(means, delta))
