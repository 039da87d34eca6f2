"""The rows that a finite-sample bound may use, arranged in independent units."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from ocbjax import _checks, intervals
from ocbjax.logs import Logs
from ocbjax.workflows._weights import (
    Target,
    importance_weights,
    overlap_notes,
    require_independent_rows,
    target_log_prob,
)

_FEW_FULL_GROUPS = 30
_TOLERANCE = 1e-10


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Weights and rewards in [0, 1] of each group's first `group_limit` rows."""

    kept: NDArray[np.bool_]  # which rows of the logs those are
    log_prob: NDArray[np.float64]
    log_propensity: NDArray[np.float64]
    w: NDArray[np.float64]
    reward: NDArray[np.float64]
    unit: NDArray[np.intp]
    group_limit: int | None
    delta_share: float  # the part of delta left after paying for the choice of `group_limit`
    notes: tuple[str, ...]

    @classmethod
    def gather(cls, logs: Logs, target: Target, group_limit: int | None) -> Self:
        require_logs(logs)
        log_prob, unit = target_log_prob(logs, target), logs._units()
        require_independent_rows(logs, target, log_prob)
        w = importance_weights(logs, log_prob)
        notes, kept = overlap_notes(logs, w), np.ones(len(logs), bool)
        limit, share = _limit_and_share(logs, group_limit)
        if limit is not None:
            kept = _place_in_group(unit) < limit
        if not kept.all():
            notes += (f"The bounds cover each group's first {limit:,} rows, leaving out {(~kept).sum():,}.",)
        columns = log_prob, logs.log_propensity, w, logs._unit_reward()
        log_prob, log_propensity, w, reward = (column[kept] for column in columns)
        return cls(kept, log_prob, log_propensity, w, reward, unit[kept], limit, share, notes)

    @property
    def groups(self) -> int:
        return int(self.unit.max()) + 1

    @property
    def looseness(self) -> tuple[str, ...]:
        """A note if one group may weigh so much that a finite-sample bound says little."""
        limit, rows = self.group_limit, len(self.w)
        if limit is None or rows >= _FEW_FULL_GROUPS * limit:
            return ()
        return (
            f"The bounds are loose: the groups number {self.groups:,}, and one may hold {limit:,} of "
            f"the {rows:,} rows. Log more groups or, if only a few are large, set group_limit.",
        )

    def padded_means(self, terms: NDArray[np.float64], padding: float) -> NDArray[np.float64]:
        """Each group's mean, once it is filled up to the limit with terms equal to `padding`."""
        limit = self.group_limit or 1
        return (np.bincount(self.unit, terms) + padding * (limit - np.bincount(self.unit))) / limit

    def padded_root(self, bound: Callable[[float], float], highest: float) -> float:
        """A lower bound on a row's mean, given `bound(m)` on the mean of groups that are padded with m.

        Padding with the true mean leaves it unchanged, whatever the sizes depend on. So any m below
        `bound(m)` is refuted, and since that is concave, so is all from 0 to the root.
        """
        at_0 = min(bound(0.0), highest)
        if at_0 <= 0 or len(self.w) == self.groups * (self.group_limit or 1):
            return max(at_0, 0.0)
        if bound(highest) >= highest:
            return highest
        root = optimize.brentq(lambda m: bound(m) - m, 0, highest, xtol=_TOLERANCE)
        return max(float(root) - _TOLERANCE, 0.0)  # pyright: ignore[reportArgumentType]

    def lower_bound(self, terms: NDArray[np.float64], delta: float) -> float:
        """The betting bound, in float64, on the mean of non-negative terms, one for each row."""
        # Sums, never averages: a group's length may depend on its rewards.
        sums, sizes = np.bincount(self.unit, terms), np.bincount(self.unit)
        with jax.enable_x64(True):
            return float(
                intervals.betting_lower(
                    sums, delta=delta * self.delta_share, sizes=sizes, max_size=self.group_limit or 1
                )
            )


def require_logs(logs: Logs) -> None:
    if not isinstance(logs, Logs):
        raise ValueError(f"logs must be an ocbjax.Logs, got a {type(logs).__name__}")


def largest_group(logs: Logs) -> int:
    return int(np.bincount(logs._units()).max())


def _limit_and_share(logs: Logs, group_limit: int | None) -> tuple[int | None, float]:
    if logs.group is None:
        if group_limit is not None:
            raise ValueError("group_limit needs logs with a group")
        return None, 1.0
    if group_limit is not None:
        return _checks.count("group_limit", group_limit), 1.0
    # The limit 2^j is chosen on these rows, so a union bound pays; the shares sum to 1 over j.
    power = (largest_group(logs) - 1).bit_length()
    return 2**power, 1 / ((power + 1) * (power + 2))


def _place_in_group(unit: NDArray[np.intp]) -> NDArray[np.intp]:
    order = np.argsort(unit, kind="stable")
    place = np.empty_like(unit)
    place[order] = np.arange(len(unit)) - np.searchsorted(unit[order], unit[order])
    return place
