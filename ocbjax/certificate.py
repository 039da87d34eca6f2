"""What a finite-sample bound promises about one policy."""

import dataclasses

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
        if self.deploy:
            conclusion = f"Deploy: the policy beats the logger by at least {self.improvement:.3g}."
        else:
            conclusion = "Do not deploy: these logs cannot certify a gain over the logger."
        return " ".join((conclusion, *self.notes))

    def __str__(self) -> str:
        return (
            f"{self.verdict}\n"
            f"  value        >= {self.value:.4g}  (the logger averaged {self.logger_value:.4g})\n"
            f"  improvement  >= {self.improvement:.4g}\n"
            f"  each with {100 * (1 - self.delta):.10g}% confidence, "
            f"by the {self.bound} bound on {self.rows:,} rows"
        )
