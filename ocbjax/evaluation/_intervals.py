"""Each interval of `evaluate`, for rewards in [0, 1] and rows in groups. Call them in float64."""

import functools
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ocbjax import dro, intervals
from ocbjax._numerics import pooled
from ocbjax.dro._divergences import DIVERGENCES, Name
from ocbjax.evaluation._evidence import Evidence

Terms = NDArray[np.float64]

NEEDS_MAXIMUM = {"hoeffding": intervals.hoeffding_lower, "bernstein": intervals.bernstein_lower}
FINITE_SAMPLE = ("betting", "log_smoothing", *NEEDS_MAXIMUM)
ASYMPTOTIC = ("empirical_likelihood", *(f"dro_{name}" for name in DIVERGENCES))


class Sides(NamedTuple):
    """Terms in [0, maximum], whose means are at most `shift` + V and `shift` + 1 - V for the value V."""

    low: Terms
    high: Terms
    shift: float
    maximum: float

    @classmethod
    def of_weights(cls, w: Terms, reward: Terms, weight_limit: float) -> "Sides":
        return cls(w * reward, w * (1 - reward), 0.0, weight_limit)

    @classmethod
    def of_corrected(cls, terms: Terms, weight_limit: float) -> "Sides":
        """For unbiased terms d + w (r - q), with d and q in [0, 1]."""
        return cls(terms + weight_limit, 1 - terms + weight_limit, weight_limit, 1 + 2 * weight_limit)


def finite_sample(name: str, sides: Sides, evidence: Evidence, delta: float) -> tuple[float, float]:
    def lower(terms: Terms) -> float:
        terms = terms.clip(0, sides.maximum)  # against rounding
        if name == "betting":
            return evidence.lower_bound(terms, delta / 2) - sides.shift
        bound = intervals.log_smoothing_lower
        if name in NEEDS_MAXIMUM:
            bound = functools.partial(NEEDS_MAXIMUM[name], maximum=sides.maximum)

        def padded(m: float) -> float:
            means = np.minimum(evidence.padded_means(terms, m), sides.maximum)
            return float(bound(means, delta=evidence.extent.delta_share * delta / 2))

        return evidence.padded_root(padded, min(sides.shift + 1, sides.maximum)) - sides.shift

    return lower(sides.low), 1 - lower(sides.high)


def empirical_likelihood(evidence: Evidence, delta: float, weight_limit: float) -> tuple[float, float]:
    """Each group counts as one row, with its mean weight. Rows of weight 1 pad it, so that is still 1."""
    w = np.minimum(evidence.padded_means(evidence.w, 1.0), weight_limit)

    def lower(reward: Terms) -> float:
        def padded(m: float) -> float:
            weighted = evidence.padded_means(evidence.w * reward, m)
            mean_reward = np.minimum(weighted / np.where(w > 0, w, 1), 1)
            return float(
                intervals.empirical_likelihood(w, mean_reward, delta=delta, weight_limit=weight_limit)[0]
            )

        return evidence.padded_root(padded, 1.0)

    return lower(evidence.reward), 1 - lower(1 - evidence.reward)


def robust(name: str, terms: Any, evidence: Evidence, delta: float) -> tuple[float, float]:
    by_group = pooled(terms, cast(Any, evidence.unit), evidence.groups)
    low, high = dro.interval(by_group, divergence=cast(Name, name.removeprefix("dro_")), delta=delta)
    return float(low), float(high)
