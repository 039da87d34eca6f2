"""How far logged propensities may be from the true ones, judged by their decimals."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from ocbjax.intervals import Histogram, Terms
from ocbjax.logs import Logs

_FLOAT32 = 2e-7  # the relative error of a decimal that was stored in it
_NEGLIGIBLE, _WORTH_A_NOTE = 1e-5, 1e-3  # relative errors
_MOST_DIGITS = 4  # rounding to more does no harm
_MOST_SAMPLED, _FEWEST_SHORT, _RARE = 4096, 5, 0.01
_STEPS = 20  # the designs that people choose are in multiples of 1 / 20
_MOST_MIXED_VALUES = 6  # more look like a continuous logger, rounded
_FALSE_ALARMS = 1e-3


class Digits(NamedTuple):
    """What the logged values show. It adds up over parts of the logs."""

    sample: Terms  # [m, 2]: values, and how many rows each stands for
    extremes: Terms
    played: NDArray[np.int32]  # the actions, if each part has one value

    @classmethod
    def of(cls, logs: Logs) -> Self:
        each = logs.log_propensity if logs._slot_log_propensity is None else logs._slot_log_propensity.ravel()
        values = np.exp(np.sort(each))
        constant = (
            logs.action.ndim == 1 and logs.eligible is None and values[-1] <= values[0] * (1 + _NEGLIGIBLE)
        )
        # A forced choice says nothing of digits.
        drawn = values[: max(np.searchsorted(values, 1 - _FLOAT32), 1)]
        sample = _thinned(np.column_stack([drawn, np.ones(len(drawn))]))
        return cls(sample, values[[0, -1]], np.unique(logs.action[: None if constant else 0]))

    def merged(self, other: Self) -> Self:
        extremes = np.sort(np.r_[self.extremes, other.extremes])[[0, -1]]
        return type(self)(
            _thinned(np.r_[self.sample, other.sample]), extremes, np.union1d(self.played, other.played)
        )


class Rounding(NamedTuple):
    """A propensity is within half of its last digit, and has so many `decimals` or significant `digits`."""

    decimals: float = math.inf
    digits: float = math.inf
    uniform: NDArray[np.integer] | None = None  # the actions among which the logger drew with equal chances
    assumption: str = "true propensities"
    notes: tuple[str, ...] = ()
    error: float = 0.0  # the largest, relative to its value

    @classmethod
    def of(cls, seen: Digits, surprises: Histogram, like: Logs) -> Self:
        """`surprises` counts the -ln p of independent rows. Decimals cannot prove a value exact."""
        (values, rows), (least, most) = seen.sample.T, seen.extremes
        digits, decimals = _precision(values)
        short, rounded = digits <= _MOST_DIGITS, cls()
        # A file may join rounded rows with exact ones. A few short values among those are chance.
        many = short.all() or (short.sum() >= _FEWEST_SHORT and rows @ short > 2 * _RARE * rows.sum())
        if many and not like.exact_propensities:
            usual = np.quantile(
                np.c_[decimals, digits][short], 1 - _RARE, 0, weights=rows[short], method="inverted_cdf"
            )
            rounded = cls(*usual.tolist())
        error = (rounded.half_width(values) / np.maximum(values, 1e-300)).max()
        constant = len(seen.played) and 1e-300 < most <= least * (1 + _NEGLIGIBLE)
        if count := constant and _equal_chances(least, error, len(seen.played), like.n_actions):
            actions = seen.played if count == len(seen.played) else np.arange(count)
            return cls(uniform=actions, assumption=f"propensities of exactly 1/{count}")
        if error == 0:
            return cls()
        distinct = np.unique(values[short].round(9))
        simple = not short.all() and (_is_whole(distinct * _STEPS) | _is_whole(1 / distinct)).all()
        if simple or (not like.space.slots and _is_design(surprises, like.n_actions)):
            listed = " and ".join(dict.fromkeys(f"{value:.4g}" for value in distinct))
            return cls(assumption=f"propensities of exactly {listed}")
        note = (
            f"The propensities look rounded, by up to {error:.1%}, and the bounds pay for that. Log all "
            "their digits or, if they are exact, give exact_propensities=True."
        )
        return rounded._replace(
            error=error,
            assumption="true propensities, rounded",
            notes=(note,) if error > _WORTH_A_NOTE else (),
        )

    @property
    def exact(self) -> bool:
        return self.digits == math.inf

    @property
    def widest(self) -> float:
        """The most by which any value can be off."""
        return max(10.0 ** -min(self.decimals, self.digits) / 2, _NEGLIGIBLE)

    def corrected(self, logs: Logs) -> Logs:
        """With 1 / K in place of its rounded value."""
        if self.uniform is None or abs(logs.log_propensity[0] + math.log(len(self.uniform))) < _NEGLIGIBLE:
            return logs
        return logs._replace(log_propensity=np.full(len(logs), -math.log(len(self.uniform))))

    def whole_ends(self, logs: Logs) -> tuple[Terms, Terms]:
        """`log_ends` of each row's action. A slate's slots are rounded one by one."""
        if logs._slot_log_propensity is None:
            return self.log_ends(logs.log_propensity)
        least, most = self.log_ends(logs._slot_log_propensity)
        return np.sum(least * (logs.action >= 0), axis=1), most.sum(axis=1)

    def of_whole(self, log_p: Terms, slots: int) -> Terms:
        """The most that a whole action's log-propensity can be, given only itself."""
        if self.exact or not slots:
            return self.log_ends(log_p)[1]
        return np.minimum(log_p + slots * math.log1p(self.error), 0)

    def half_width(self, p: Terms) -> Terms:
        if self.exact:
            return np.zeros_like(p)
        values, which = np.unique(p, return_inverse=True)
        digits, decimals = _precision(values)
        last = np.minimum(np.maximum(decimals, self.decimals), decimals + np.maximum(self.digits - digits, 0))
        half = np.where((digits <= _MOST_DIGITS) & (values > 0), 10.0**-last / 2, 0)
        return half[which].reshape(p.shape)

    def log_ends(self, log_p: Terms) -> tuple[Terms, Terms]:
        """The logarithms of the least and the most that each true propensity can be."""
        if self.exact:
            return log_p, log_p
        p = np.exp(log_p)
        relative = self.half_width(p) / np.maximum(p, 1e-300)
        return log_p + np.log1p(-relative), np.minimum(log_p + np.log1p(relative), 0)


def _thinned(sample: Terms) -> Terms:
    step = -(-len(sample) // _MOST_SAMPLED)
    return sample[::step] * np.array([[1, step]])


def _precision(values: Terms) -> tuple[Terms, Terms]:
    """The significant digits of each, or one more than `_MOST_DIGITS`; and the decimals that those make."""
    # In float32, 1 - 0.97 is further from 0.03 than 0.03 itself would be.
    near = values.round(_MOST_DIGITS)
    values = np.where(
        (np.abs(values - near) < _FLOAT32 / 3) & (near >= 0.005), near, np.maximum(values, 1e-300 * np.pi)
    )
    exponent = np.floor(np.log10(values * (1 + 2 * _FLOAT32)))
    digits = (
        _MOST_DIGITS
        + 1.0
        - sum(_is_whole(values / 10 ** (exponent - more), _FLOAT32) for more in range(_MOST_DIGITS))
    )
    return digits, digits - 1 - exponent  # pyright: ignore[reportReturnType]


def _is_whole(values: Terms, tolerance: float = _NEGLIGIBLE) -> NDArray[np.bool_]:
    return np.abs(values - values.round()) <= tolerance * values


def _equal_chances(p: float, error: float, *counts: int) -> int | None:
    """The count K for which p is 1 / K, exactly or else within that relative error."""
    # 0.1 may be a rounded 1 / 15, but 10 of the 15 may have been offered, and then its weights are too large.
    some_offered = abs(round(1 / p) * p - 1) < _NEGLIGIBLE
    for slack in (_NEGLIGIBLE * p, (error + _NEGLIGIBLE) * p):
        for count in counts:
            if abs(p - 1 / count) <= slack and not (some_offered and count > round(1 / p)):
                return count
    return None


def _is_design(surprises: Histogram, n_actions: int) -> bool:
    """Whether the values are multiples of 0.05, played as often as in a mix of their distributions."""
    scaled = _STEPS * np.exp(-surprises.sums)
    steps, which = np.unique(scaled.round().astype(int), return_inverse=True)
    if steps[0] == 0 or len(steps) > _MOST_MIXED_VALUES or not _is_whole(scaled).all():
        return False
    designs = [each for each in _fillings(steps.tolist(), _STEPS) if sum(each) <= n_actions]
    if not designs:
        return False
    plays, tail = np.bincount(which, surprises.counts), _FALSE_ALARMS / (2 * len(steps))
    low, high = (  # Clopper and Pearson's limits on each value's share of the plays
        np.nan_to_num(special.betaincinv(plays + up, plays.sum() - plays + 1 - up, abs(up - tail)), nan=up)
        for up in (0, 1)
    )
    shares = (np.array(designs) * steps[None] / _STEPS).T
    mixture = optimize.linprog(
        np.zeros(len(designs)), np.r_[shares, -shares], np.r_[high, -low], np.ones((1, len(designs))), [1]
    )
    return mixture.success


def _fillings(steps: list[int], total: int) -> Iterator[tuple[int, ...]]:
    """How many actions can have each value, so that all sum to `total`."""
    if not steps:
        yield from [()] * (total == 0)
        return
    for count in range(total // steps[0] + 1):
        yield from ((count, *rest) for rest in _fillings(steps[1:], total - count * steps[0]))
