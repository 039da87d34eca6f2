"""What a finite-sample bound promises about one policy."""

import dataclasses
from typing import Literal

from ocbjax import _display

__all__ = ["Certificate"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Certificate:
    """Lower bounds in the rewards' units, each of which holds with probability 1 - `delta`.

    Attributes:
        value: on the policy's expected reward.
        improvement: on its gain over the `baseline`.
        delta: the probability of failure of each bound.
        bound: the name of the inequality used.
        rows: how many rows the bounds were computed on.
        logger_value: the mean reward of those rows: an estimate, not a bound.
        group_limit: with groups, the bounds speak of each group's first so many rows.
        notes: in plain words, what weakens or narrows the bounds.
        faults: why the bounds cannot be trusted, and what to do. With any, `deploy` is False.
        assumptions: what the bounds rest on, and the logs cannot prove.
        baseline: the rival, in words.
        per: with groups, whether the figures are of a "row" or of a "group" in total.
        anytime: whether the same call may be made again as the logs grow, at no cost in `delta`.
        estimated_gain: an estimate of what `improvement` bounds.
        rows_needed: if that is positive but not certified, an estimate of the `rows` that would show it.
    """

    value: float
    improvement: float
    delta: float
    bound: str
    rows: int
    logger_value: float
    group_limit: int | None = None
    notes: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    baseline: str = "the logger"
    per: Literal["row", "group"] | None = None
    anytime: bool | None = None
    estimated_gain: float | None = None
    rows_needed: int | None = None

    @property
    def deploy(self) -> bool:
        """Whether the policy is certified to beat the baseline."""
        return self.improvement > 0 and not self.faults

    @property
    def verdict(self) -> str:
        """The conclusion, its reasons and the notes, in plain words."""
        return _display.printable(" ".join((self._conclusion, *self._reasons, *self.notes)))

    @property
    def _conclusion(self) -> str:
        if self.deploy:
            unit = f" per {self.per}" if self.per else ""
            return f"Deploy: the policy beats {self.baseline} by at least {self.improvement:.3g}{unit}."
        return f"Do not deploy: these logs cannot certify a gain over {self.baseline}."

    @property
    def _reasons(self) -> tuple[str, ...]:
        if self.faults or self.deploy or self.estimated_gain is None:
            return self.faults
        if self.estimated_gain <= 0:
            return (f"The policy looks no better: its estimated gain is {self.estimated_gain:.2g}.",)
        outlook = (
            f"If that is so, a bound on roughly {self.rows_needed:,} rows, in place of {self.rows:,}, "
            "would show it."
            if self.rows_needed
            else "More rows would not show it."
        )
        return f"It looks better, by an estimated {self.estimated_gain:.2g}.", outlook

    @property
    def _basis(self) -> tuple[str, ...]:
        confidence = _display.confidence(self.delta)
        looks = {None: "", True: ", valid at every look", False: ", valid for one look"}[self.anytime]
        looks += " at more whole groups" if self.anytime and self.per else ""
        units = {
            None: "",
            "row": 'of the reward per row; if actions can change whether a user returns, give per="group"',
            "group": f"of the total reward per group, such as a user, in its first {self.group_limit} rows",
        }
        lines = (
            f"each with {confidence}, by the {self.bound} bound on {self.rows:,} rows{looks}",
            units[self.per],
            f"assuming {'; '.join(self.assumptions)}" if self.assumptions else "",
        )
        return tuple(map(_display.printable, filter(None, lines)))

    def __str__(self) -> str:
        void = "  (void)" if self.faults else ""
        lines = (
            f"value        >= {self.value:.4g}{void}  (the logger averaged {self.logger_value:.4g})",
            f"improvement  >= {self.improvement:.4g}{void}",
        )
        return "\n  ".join((self.verdict, *lines, *self._basis))

    _repr_pretty_ = _display.pretty

    def _repr_html_(self) -> str:
        void = " (void)" if self.faults else ""
        rows = (
            ("value", f"≥ {self.value:.4g}{void}", f"the logger averaged {self.logger_value:.4g}"),
            ("improvement", f"≥ {self.improvement:.4g}{void}", f"over {self.baseline}"),
        )
        basis = ", ".join(self._basis)
        notes = *self._reasons, f"{basis[0].upper()}{basis[1:]}.", *self.notes
        return _display.card(
            self._conclusion, rows, notes, accent=_display.GOOD if self.deploy else _display.CAUTION
        )
