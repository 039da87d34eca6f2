"""A lower bound on a mean, by betting against each candidate for it."""

import dataclasses
import functools
import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from scipy import optimize

from ocbjax._numerics import bisect, sample
from ocbjax.intervals._histogram import Histogram, OnHistogram
from ocbjax.intervals._protocol import Terms

_FRACTIONS = (0.9, 0.75, *(2.0**-power for power in range(1, 15)))
# The bound is sought between exp(-_LOG_RANGE) times the sample mean and the sample mean.
_LOG_RANGE = 64.0
_BISECTIONS = 40


class Betting(OnHistogram):
    """`betting_lower` as a `Bound`: in bounded memory, and on the host, where it compiles nothing."""

    name, finite_sample, needs_floor, needs_ceiling = "betting", True, True, False

    def lower(self, state: Histogram, *, delta: float, max_size: int, ceiling: float) -> float:
        mean = state.mean

        @functools.cache
        def surplus(log_ratio: float) -> float:
            gains = (state.sums / mean * np.exp(-log_ratio) - state.sizes) / max_size
            return _surplus(_log_wealths(state.counts, gains), delta)

        # The nearer guess usually brackets the bound, and spares most of the search.
        guesses = (-min(8 * state.standard_error / mean, _LOG_RANGE), -_LOG_RANGE) if mean > 0 else ()
        low = next((guess for guess in guesses if surplus(guess) > 0), None)
        return 0.0 if low is None else mean * math.exp(_root(surplus, low, 0))

    @staticmethod
    def refutes(state: Histogram, delta: float, max_size: int = 1) -> bool:
        """Whether the bound would exceed 1."""
        wealth = _log_wealths(state.counts, (state.sums - state.sizes) / max_size)
        return _surplus(wealth, delta) >= 0


@dataclasses.dataclass(frozen=True)
class Drifting(Betting):
    """For single rows whose mean may move with the earlier ones. It bounds the average of those means.

    The gambler always bets against `centre` c, where it agrees with `Betting`. By Jensen's inequality m is
    refuted once the mean over f of prod_i (1 + f (X_i / c - 1)) / (1 + f (m / c - 1))^n reaches 1 / delta.
    """

    centre: float

    def lower(self, state: Histogram, *, delta: float, max_size: int, ceiling: float) -> float:
        wealth, n = _log_wealths(state.counts, state.sums / self.centre - 1), state.counts.sum(keepdims=True)

        def surplus(m: float) -> float:
            return _surplus(wealth - _log_wealths(n, np.array([m / self.centre - 1])), delta)

        return _root(surplus, 0, state.mean) if surplus(0) > 0 else 0.0


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    return float(optimize.brentq(function, low, high, xtol=1e-13))  # pyright: ignore[reportArgumentType]


def _log_wealths(counts: Terms, gains: Terms) -> Terms:
    return np.array([counts @ np.log1p(fraction * gains) for fraction in _FRACTIONS])


def _surplus(log_wealths: Terms, delta: float) -> float:
    return float(np.logaddexp.reduce(log_wealths) + np.log(delta / len(_FRACTIONS)))


@jax.jit
def betting_lower(
    terms: ArrayLike, *, delta: ArrayLike, sizes: ArrayLike | None = None, max_size: ArrayLike | None = None
) -> Array:
    """A lower bound on the mean of iid non-negative terms, which holds with probability 1 - delta.

    A gambler stakes a fraction f of their wealth on each term exceeding m, for 16 fractions from 0.9
    down to 2^-14. At the true mean the game is fair, so the bound is the largest m at which

        mean over f of prod_i (1 + f (X_i / m - 1)) >= 1 / delta,

    or 0 if there is none. The terms need no upper limit. For groups the factor is
    1 + f (S_g / m - n_g) / M, and the bound is on E[S] / E[n], the mean of a row.
    Source: Ville's inequality for non-negative martingales.

    Args:
        terms: [n], the X_i or, for groups, each group's sum S_g.
        delta: the probability of failure.
        sizes: [n], the number of rows n_g in each group.
        max_size: M, a limit on the sizes that was fixed without seeing these groups.

    Returns:
        A scalar with an exact gradient. It is NaN if a term is negative or not finite, a size
        exceeds M, or delta is outside (0, 1).

    >>> round(float(betting_lower(jnp.tile(jnp.array([0.0, 1.0]), 500), delta=0.05)), 3)
    0.447
    """
    if (sizes is None) != (max_size is None):
        raise ValueError("sizes and max_size go together: give both or neither")
    terms = sample(terms)
    sizes = jnp.ones_like(terms) if sizes is None else jnp.asarray(sizes, terms.dtype)
    chex.assert_equal_shape([terms, sizes])
    limit = jnp.asarray(1 if max_size is None else max_size, terms.dtype)
    mean = lax.stop_gradient(terms.sum() / sizes.sum())
    relative = terms / jnp.where(mean > 0, mean, 1)

    def surplus(log_ratio: Array, relative: Array) -> Array:
        """ln(delta * wealth) at m = mean * exp(log_ratio). It falls as m rises."""
        gain = (relative * jnp.exp(-log_ratio) - sizes) / limit
        log_wealth = lax.map(lambda f: jnp.log1p(f * gain).sum(), jnp.array(_FRACTIONS, terms.dtype))
        return jax.nn.logsumexp(log_wealth) + jnp.log(delta / len(_FRACTIONS))

    held, lowest = lax.stop_gradient(relative), jnp.array(-_LOG_RANGE, terms.dtype)
    low = bisect(lambda log_ratio: surplus(log_ratio, held) >= 0, lowest, 0, _BISECTIONS)
    found = low > -_LOG_RANGE
    low = jnp.where(found, low, 0)
    # Adding a zero that carries the implicit function theorem's gradient spares the loop.
    at_root, slope = jax.jvp(lambda log_ratio: surplus(log_ratio, relative), (low,), (jnp.ones_like(low),))
    low -= (at_root - lax.stop_gradient(at_root)) / lax.stop_gradient(jnp.where(found, slope, 1))
    valid = (
        jnp.all((terms >= 0) & (sizes <= limit))
        & jnp.isfinite(mean)
        & jnp.greater(delta, 0)
        & jnp.less(delta, 1)
    )
    return jnp.where(valid, jnp.where(found, mean * jnp.exp(low), 0), jnp.nan)
