"""What a finite-sample bound promises about one policy."""

import dataclasses

from ocbjax import _display

__all__ = ["Certificate"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Certificate:
    """Lower bounds in the rewards' units, each of which holds with probability 1 - `delta`.

    Attributes:
        value: on the policy's expected reward.
        improvement: on its gain over the logger.
        delta: the probability of failure of each bound.
        bound: the name of the inequality used.
        rows: how many rows the bounds were computed on.
        logger_value: the mean reward of those rows: an estimate, not a bound.
        group_limit: with groups, the bounds speak of each group's first so many rows.
        notes: in plain words, what weakens or narrows the bounds.
    """

    value: float
    improvement: float
    delta: float
    bound: str
    rows: int
    logger_value: float
    group_limit: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def deploy(self) -> bool:
        """Whether the policy is certified to beat the logger."""
        return self.improvement > 0

    @property
    def verdict(self) -> str:
        """The conclusion and the notes, in plain words."""
        return _display.printable(" ".join((self._conclusion, *self.notes)))

    @property
    def _conclusion(self) -> str:
        if self.deploy:
            return f"Deploy: the policy beats the logger by at least {self.improvement:.3g}."
        return "Do not deploy: these logs cannot certify a gain over the logger."

    @property
    def _basis(self) -> str:
        bound = _display.printable(self.bound)
        return f"with {_display.confidence(self.delta)}, by the {bound} bound on {self.rows:,} rows"

    def __str__(self) -> str:
        return (
            f"{self.verdict}\n"
            f"  value        >= {self.value:.4g}  (the logger averaged {self.logger_value:.4g})\n"
            f"  improvement  >= {self.improvement:.4g}\n"
            f"  each {self._basis}"
        )

    _repr_pretty_ = _display.pretty

    def _repr_html_(self) -> str:
        rows = (
            ("value", f"≥ {self.value:.4g}", f"the logger averaged {self.logger_value:.4g}"),
            ("improvement", f"≥ {self.improvement:.4g}", "over the logger"),
        )
        accent = _display.GOOD if self.deploy else _display.CAUTION
        return _display.card(self._conclusion, rows, (f"Each {self._basis}.", *self.notes), accent=accent)
