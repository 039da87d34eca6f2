"""An estimate of a policy's value, with an interval and the diagnostics that qualify it."""

import dataclasses

import jax
import numpy as np

from ocbjax import _checks, estimators
from ocbjax.logs import Logs
from ocbjax.workflows._evidence import Evidence
from ocbjax.workflows._weights import Target, effective_sample_size


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What `evaluate` found, in the rewards' units.

    Attributes:
        value: the estimate. It is unbiased and so not clamped: large weights can carry it outside
            the interval and the rewards' range.
        lower, upper: an interval that holds the true value with probability 1 - `delta`.
        estimator, interval: the methods' names.
        rows: how many rows were used.
        group_limit: with groups, the report speaks of each group's first so many rows.
        effective_sample_size: (sum w)^2 / sum w^2, for importance weights w.
        mean_weight: near 1 if the logger covers the target and its propensities are right.
        max_weight: the largest weight.
        notes: in plain words, what weakens or narrows the result.
    """

    value: float
    lower: float
    upper: float
    delta: float
    estimator: str
    interval: str
    rows: int
    group_limit: int | None

    effective_sample_size: float
    mean_weight: float
    max_weight: float
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = (
            f"value {self.value:.4g} by {self.estimator}, in [{self.lower:.4g}, {self.upper:.4g}] "
            f"with {100 * (1 - self.delta):.10g}% confidence by {self.interval}",
            f"{self.rows:,} rows, effective sample size {self.effective_sample_size:,.1f}; "
            f"weights: mean {self.mean_weight:.3g}, largest {self.max_weight:.3g}",
        )
        return "\n".join((*lines, *self.notes))


def evaluate(logs: Logs, target: Target, *, delta: float = 0.05, group_limit: int | None = None) -> Report:
    """Estimate a fixed policy's value by IPS, with a finite-sample interval.

    With weights w, rewards r mapped to [0, 1], and L the bound of `intervals.betting_lower` at
    delta / 2, the estimate is mean(w r) and the interval is [L(w r), 1 - L(w (1 - r))]. The interval
    stays valid for actions that the logger never plays: each end assumes the worst of them.

    Args:
        logs: rows on which the target was not fitted.
        target: a policy, [n] probabilities of the logged actions, or [n, n_actions].
        delta: the probability that the interval misses.
        group_limit: as in `certify`.

    >>> logs = Logs(action=[0, 1] * 500, reward=[0, 1] * 500, propensity=[0.5] * 1000, n_actions=2)
    >>> print(evaluate(logs, [[0.2, 0.8]] * 1000))
    value 0.8 by ips, in [0.7105, 0.8224] with 95% confidence by betting
    1,000 rows, effective sample size 735.3; weights: mean 1, largest 1.6
    """
    _checks.fraction("delta", delta)
    evidence = Evidence.gather(logs, target, group_limit)
    w, reward = evidence.w, evidence.reward
    low, high = logs.reward_range
    with jax.enable_x64(True):
        value = float(np.mean(np.asarray(estimators.ips(w, reward))))
    # The ends cross only if one has failed, and then no order is wrong.
    lower, upper = sorted(
        (
            min(evidence.lower_bound(w * reward, delta / 2), 1),
            max(1 - evidence.lower_bound(w * (1 - reward), delta / 2), 0),
        )
    )
    return Report(
        value=low + (high - low) * value,
        lower=low + (high - low) * lower,
        upper=low + (high - low) * upper,
        delta=float(delta),
        estimator="ips",
        interval="betting",
        rows=len(w),
        group_limit=evidence.group_limit,
        effective_sample_size=effective_sample_size(w),
        mean_weight=float(w.mean()),
        max_weight=float(w.max()),
        notes=evidence.notes,
    )
