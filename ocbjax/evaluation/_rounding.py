"""How far logged propensities may be from the true ones, judged by their decimals."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ocbjax.intervals import Histogram, Terms
from ocbjax.logs import Logs

_FLOAT32 = 2e-7  # the relative error of a decimal that was stored in it
_NEGLIGIBLE, _WORTH_A_NOTE = 1e-5, 1e-3  # relative errors
_MOST_VALUES = 4096
_STEPS = 20  # the designs that people choose are in multiples of 1 / 20
_FALSE_ALARMS = 1e-3


class Digits(NamedTuple):
    """What the logged values show. It adds up over parts of the logs."""

    values: Terms  # distinct; of very many, a sample, which can only look more rounded
    played: NDArray[np.int32]  # the actions, if each part has one value

    @classmethod
    def of(cls, logs: Logs) -> Self:
        values = np.exp(np.unique(logs.log_propensity))
        constant = logs.action.ndim == 1 and values[-1] <= values[0] * (1 + _NEGLIGIBLE)
        return cls(_thinned(values), np.unique(logs.action[: None if constant else 0]))

    def merged(self, other: Self) -> Self:
        return type(self)(
            _thinned(np.union1d(self.values, other.values)), np.union1d(self.played, other.played)
        )


class Rounding(NamedTuple):
    """Each propensity is within half of its last digit, of `decimals` or of so many significant `digits`."""

    decimals: float = math.inf
    digits: float = math.inf
    uniform: NDArray[np.integer] | None = None  # the actions among which the logger drew with equal chances
    assumption: str = "the true propensities"
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, seen: Digits, surprises: Histogram, like: Logs) -> Self:
        """`surprises` counts the -ln p of independent rows. Decimals cannot prove a value exact."""
        values = seen.values[seen.values > 1e-300]
        if not len(values):
            return cls()
        digits = _significant_digits(values)
        decimals = int((digits - 1 - _exponent(values)).max())
        rounded = cls() if like.exact_propensities else cls(decimals, int(digits.max()))
        error = (rounded.half_width(values) / values).max()
        constant = len(seen.played) and np.ptp(values) <= _NEGLIGIBLE * values[0]
        if count := constant and _equal_chances(values[0], error, len(seen.played), like.n_actions):
            actions = seen.played if count == len(seen.played) else np.arange(count)
            return cls(uniform=actions, assumption=f"propensities of exactly 1/{count}")
        if error == 0:
            return cls()
        if _is_design(values, surprises, like.n_actions):
            listed = " and ".join(dict.fromkeys(f"{value:.2g}" for value in values))
            return cls(assumption=f"propensities of exactly {listed}")
        note = (
            f"The propensities look rounded, by up to {error:.1%}, and the bounds pay for that. Log all "
            "their digits or, if they are exact, give exact_propensities=True."
        )
        return rounded._replace(
            assumption="the true propensities, rounded", notes=(note,) if error > _WORTH_A_NOTE else ()
        )

    @property
    def exact(self) -> bool:
        return self.digits == math.inf

    def corrected(self, logs: Logs) -> Logs:
        """With 1 / K in place of its rounded value."""
        if self.uniform is None or abs(logs.log_propensity[0] + math.log(len(self.uniform))) < _NEGLIGIBLE:
            return logs
        return logs._replace(log_propensity=np.full(len(logs), -math.log(len(self.uniform))))

    def half_width(self, p: Terms) -> Terms:
        if self.exact:
            return np.zeros_like(p)
        half = (
            np.maximum(10.0**-self.decimals, 10 ** (_exponent(np.maximum(p, 1e-300)) - self.digits + 1)) / 2
        )
        return np.where((half > _NEGLIGIBLE * p) & (p > 0), np.minimum(half, p / 2), 0)

    def log_ends(self, log_p: Terms) -> tuple[Terms, Terms]:
        """The logarithms of the least and the most that each true propensity can be."""
        if self.exact:
            return log_p, log_p
        p = np.exp(log_p)
        relative = self.half_width(p) / np.maximum(p, 1e-300)
        return log_p + np.log1p(-relative), np.minimum(log_p + np.log1p(relative), 0)


def _thinned(values: Terms) -> Terms:
    return values[:: -(-len(values) // _MOST_VALUES)].copy()


def _exponent(values: Terms) -> Terms:
    return np.floor(np.log10(values * (1 + 2 * _FLOAT32)))


def _significant_digits(values: Terms) -> NDArray[np.intp]:
    """Up to 8, by which any number fits."""
    scaled = (values / 10 ** _exponent(values))[:, None] * 10.0 ** np.arange(8)
    return 1 + np.argmax(np.abs(scaled - scaled.round()) <= _FLOAT32 * scaled, axis=1)


def _equal_chances(p: float, error: float, *counts: int) -> int | None:
    """The count K for which p is 1 / K, exactly or else within that relative error."""
    # 0.1 may be a rounded 1 / 15, but 10 of the 15 may have been offered, and then its weights are too large.
    some_offered = abs(round(1 / p) * p - 1) < _NEGLIGIBLE
    for slack in (_NEGLIGIBLE * p, (error + _NEGLIGIBLE) * p):
        for count in counts:
            if abs(p - 1 / count) <= slack and not (some_offered and count > round(1 / p)):
                return count
    return None


def _is_design(values: Terms, surprises: Histogram, n_actions: int) -> bool:
    """Whether they are multiples of 0.05 that one distribution holds, each played as often as it says."""
    steps = np.unique(np.round(values * _STEPS)).astype(int)
    if steps[0] == 0 or not np.allclose(values * _STEPS, np.round(values * _STEPS), _NEGLIGIBLE, 0):
        return False
    which = np.round(np.exp(-surprises.sums) * _STEPS).astype(int)
    plays = np.bincount(which, surprises.counts, _STEPS + 1)[steps].astype(np.int64)
    for repeats in _fillings(steps.tolist(), _STEPS):
        arguments = int(plays.sum()), np.array(repeats) * steps / _STEPS
        tails = np.minimum(special.bdtr(plays, *arguments), special.bdtrc(plays - 1, *arguments))
        if sum(repeats) <= n_actions and tails.min() > _FALSE_ALARMS / (2 * len(steps)):
            return True
    return False


def _fillings(steps: list[int], total: int) -> Iterator[tuple[Any, ...]]:
    """How many actions, at least one, can have each value, so that all sum to `total`."""
    if not steps:
        yield from [()] * (total == 0)
        return
    for count in range(1, total // steps[0] + 1):
        yield from ((count, *rest) for rest in _fillings(steps[1:], total - count * steps[0]))
