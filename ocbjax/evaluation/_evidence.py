"""The rows that a finite-sample bound may use, arranged in independent units."""

import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from ocbjax import _checks
from ocbjax.evaluation._extent import Extent
from ocbjax.evaluation._overlap import Overlap
from ocbjax.evaluation._tally import Tally
from ocbjax.evaluation._weights import (
    Target,
    importance_weights,
    require_independent_rows,
    target_log_prob,
)
from ocbjax.logs import Logs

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
    extent: Extent

    @classmethod
    def gather(cls, logs: Logs, target: Target, group_limit: int | None) -> Self:
        require_logs(logs)
        if group_limit is not None:
            if logs.group is None:
                raise ValueError("group_limit needs logs with a group")
            group_limit = _checks.count("group_limit", group_limit)
        log_prob, unit = target_log_prob(logs, target), logs._units()
        require_independent_rows(logs, target, log_prob)
        w = importance_weights(logs, log_prob)
        all_rows = Overlap.of(w, logs.log_propensity)
        kept = np.ones(len(logs), bool) if group_limit is None else _place_in_group(unit) < group_limit
        columns = log_prob, logs.log_propensity, w, logs._unit_reward()
        log_prob, log_propensity, w, reward = (column[kept] for column in columns)
        largest = 0 if logs.group is None else int(np.bincount(unit).max())
        extent = Extent(
            all_rows, Overlap.of(w), float(reward.sum()), int(unit.max()) + 1, largest, group_limit
        )
        return cls(kept, log_prob, log_propensity, w, reward, unit[kept], extent)

    @property
    def groups(self) -> int:
        return self.extent.groups

    @property
    def group_limit(self) -> int | None:
        return self.extent.group_limit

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
        return Tally.of(terms, self.unit).lower_bound(delta * self.extent.delta_share, self.group_limit)


def require_logs(logs: Logs) -> None:
    if not isinstance(logs, Logs):
        raise ValueError(f"logs must be an ocbjax.Logs, got a {type(logs).__name__}")


def largest_group(logs: Logs) -> int:
    return int(np.bincount(logs._units()).max())


def _place_in_group(unit: NDArray[np.intp]) -> NDArray[np.intp]:
    order = np.argsort(unit, kind="stable")
    place = np.empty_like(unit)
    place[order] = np.arange(len(unit)) - np.searchsorted(unit[order], unit[order])
    return place
