"""What `evaluate` says about one policy."""

import dataclasses
import math
from typing import Any

from ocbjax import _display


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What `evaluate` found, in the rewards' units.

    Attributes:
        value: the estimate. Clamping would bias it, so large weights can carry it outside the
            interval and the rewards' range.
        lower, upper: an interval that holds the true value with probability 1 - `delta`.
        estimator, interval: the methods' names.
        finite_sample: whether that probability holds at this sample size, or only as it grows.
        rows: how many rows were used.
        group_limit: if set, the report speaks of each group's first so many rows.
        effective_sample_size: (sum w)^2 / sum w^2, for the true importance weights w; or for the marginal
            ones, here and below, if the estimator uses those.
        mean_weight: near 1 if the logger covers the target and its propensities are right.
        max_weight: the largest weight seen.
        notes: in plain words, what weakens or narrows the result.
        faults: those of the notes that void the interval.
        baseline: if there is one, its name in words; `value` and the interval are then of the gain over it.
        assumes: what the estimator assumes beyond what a certificate does, if anything.
        slots: for slates with a reward in each slot, the estimate of each. They sum to `value`.
        choice: if several estimators were given, the chosen one's key or position. `value`, `estimator`,
            `assumes` and `slots` are then its own, and all else is that of IPS.
    """

    value: float
    lower: float
    upper: float
    delta: float
    estimator: str
    interval: str
    finite_sample: bool
    rows: int
    group_limit: int | None
    effective_sample_size: float
    mean_weight: float
    max_weight: float
    notes: tuple[str, ...]
    faults: tuple[str, ...] = ()
    baseline: str | None = None
    assumes: str | None = None
    slots: tuple[float, ...] = ()
    choice: Any = None

    def __str__(self) -> str:
        value, interval, basis = self._words()
        lines = (
            f"{self._subject} {value} by {self.estimator}, in {interval} {basis}",
            f"{self.rows:,} rows, effective sample size {self.effective_sample_size:,.1f}; "
            f"weights: mean {self.mean_weight:.3g}, largest {self.max_weight:.3g}",
        )
        return "\n".join(map(_display.printable, (*lines, *self._remarks)))

    _repr_pretty_ = _display.pretty

    def _repr_html_(self) -> str:
        value, interval, basis = self._words()
        rows = (
            ("interval", interval, basis),
            ("effective sample size", f"{self.effective_sample_size:,.1f}", f"of {self.rows:,} rows"),
            ("mean weight", f"{self.mean_weight:.3g}", f"the largest is {self.max_weight:.3g}"),
        )
        return _display.card(f"Estimated {self._subject} {value}, by {self.estimator}.", rows, self._remarks)

    @property
    def _remarks(self) -> tuple[str, ...]:
        slots = "by slot: " + ", ".join(f"{value:.4g}" for value in self.slots) if self.slots else None
        return tuple(filter(None, (slots, self.assumes and f"assuming {self.assumes}", *self.notes)))

    @property
    def _subject(self) -> str:
        return "value" if self.baseline is None else f"gain over {self.baseline} of"

    def _words(self) -> tuple[str, str, str]:
        """The estimate, the interval, and what stands behind it."""
        kind = "finite-sample" if self.finite_sample else "asymptotic"
        size = max(abs(self.lower), abs(self.upper)) / ((self.upper - self.lower) or math.inf)
        digits = 2 + int(math.log10(max(size, 100)))  # enough to tell the ends apart
        value, lower, upper = (f"{number:.{digits}g}" for number in (self.value, self.lower, self.upper))
        basis = f"with {_display.confidence(self.delta)} by {self.interval} ({kind})"
        return value, f"[{lower}, {upper}]", basis
