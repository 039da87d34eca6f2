"""The rows that a finite-sample bound may use, arranged in independent units."""

import dataclasses
from typing import Self

import jax
import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks, intervals
from ocbjax.logs import Logs
from ocbjax.workflows._weights import Target, importance_weights, overlap_notes, require_independent_rows

_FEW_FULL_GROUPS = 30


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Weights and rewards in [0, 1] of each group's first `group_limit` rows."""

    w: NDArray[np.float64]
    reward: NDArray[np.float64]
    unit: NDArray[np.intp]
    group_limit: int | None
    delta_share: float  # the part of delta left after paying for the choice of `group_limit`
    notes: tuple[str, ...]

    @classmethod
    def gather(cls, logs: Logs, target: Target, group_limit: int | None) -> Self:
        require_logs(logs)
        w, reward, unit = importance_weights(logs, target), logs._unit_reward(), logs._units()
        require_independent_rows(logs, target, w)
        notes = overlap_notes(logs, w)
        if logs.group is None:
            if group_limit is not None:
                raise ValueError("group_limit needs logs with a group")
            return cls(w, reward, unit, None, 1.0, notes)
        if group_limit is None:
            # The limit 2^j is chosen on these rows, so a union bound pays; the shares sum to 1 over j.
            power = (largest_group(logs) - 1).bit_length()
            limit, share = 2**power, 1 / ((power + 1) * (power + 2))
        else:
            limit, share = _checks.count("group_limit", group_limit), 1.0
        kept = _place_in_group(unit) < limit
        if not kept.all():
            notes += (f"The bounds cover each group's first {limit:,} rows, leaving out {(~kept).sum():,}.",)
        if kept.sum() < _FEW_FULL_GROUPS * limit:
            notes += (
                f"The bounds are loose: the groups number {unit.max() + 1:,}, and one may hold {limit:,} of "
                f"the {kept.sum():,} rows. Log more groups or, if only a few are large, set group_limit.",
            )
        return cls(w[kept], reward[kept], unit[kept], limit, share, notes)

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


def _place_in_group(unit: NDArray[np.intp]) -> NDArray[np.intp]:
    order = np.argsort(unit, kind="stable")
    place = np.empty_like(unit)
    place[order] = np.arange(len(unit)) - np.searchsorted(unit[order], unit[order])
    return place
