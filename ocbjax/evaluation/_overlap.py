"""What a target's importance weights say about how well the logs cover it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_FEW_EFFECTIVE_ROWS = 30
_CERTAIN = -1e-6  # as a log-propensity


class Overlap(NamedTuple):
    """The moments of some weights, which should average 1. They add up over parts of the logs."""

    rows: int
    largest: float
    # Of the weights over the largest, so that tiny ones do not vanish when squared.
    total: float
    squares: float
    least_log_propensity: float

    @classmethod
    def of(cls, w: NDArray[np.float64], log_propensity: NDArray[np.float64] | None = None) -> "Overlap":
        relative = w / (w.max() or 1)
        least = -np.inf if log_propensity is None else log_propensity.min()
        return cls(len(w), float(w.max()), float(relative.sum()), float((relative**2).sum()), float(least))

    @classmethod
    def merged(cls, parts: list["Overlap"]) -> "Overlap":
        rows, largest, total, squares, least = np.array(parts).T
        scale = largest / (largest.max() or 1)
        moments = largest.max(), total @ scale, squares @ scale**2, least.min()
        return cls(int(rows.sum()), *map(float, moments))

    @property
    def mean(self) -> float:
        return self.largest * self.total / self.rows

    @property
    def effective_sample_size(self) -> float:
        """(sum w)^2 / sum w^2, or 0 if every weight is 0."""
        return self.total**2 / (self.squares or 1)

    @property
    def informative(self) -> bool:
        """Whether the logger explored, and played something that the target would."""
        return self.least_log_propensity <= _CERTAIN and self.largest > 0

    def notes(self) -> tuple[str, ...]:
        """Why, if at all, these logs say little about the target."""
        effective, mean = self.effective_sample_size, self.mean
        if self.least_log_propensity > _CERTAIN:
            return (
                "The logger never explored: every propensity is 1, so the logs hold nothing about any other "
                "action. Log a share of random actions first.",
            )
        if effective == 0:
            return ("There is no overlap: the policy would have played none of the logged actions.",)
        margin = 0.05 + 5 * mean * max(1 / effective - 1 / self.rows, 0) ** 0.5  # five standard errors
        if mean < max(0.5, 1 - margin):
            return (
                f"Overlap is poor: the weights average {mean:.2g} instead of 1, so the logger rarely or "
                "never explored part of what the policy plays.",
            )
        if effective < _FEW_EFFECTIVE_ROWS:
            return (
                f"Evidence is thin: the rows count for only {effective:.3g} of the policy's own. Log more.",
            )
        return ()
