"""The order of rows within independent units, and where to divide the units: at random, or in time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks


def choose_units(unit: NDArray[np.intp], fraction: float, seed: int, *, kind: str) -> NDArray[np.bool_]:
    """The rows of a random `fraction` of the units, which are numbered from 0: at least one, and not all."""
    _checks.fraction("fraction", fraction)
    units = int(unit.max()) + 1
    if units < 2:
        raise ValueError(f"cannot split logs with only one {kind}")
    # A stream of its own, or the split could echo data that was simulated from the same seed.
    rng = np.random.default_rng(_checks.seed(seed)).spawn(1)[0]
    # Counting groups, not rows, keeps the choice blind to their sizes, which may depend on rewards.
    return (rng.permutation(units) < np.clip(round(fraction * units), 1, units - 1))[unit]


def cut_in_time(time: NDArray[Any], fraction: float, counts: NDArray[Any] | None = None) -> Any:
    """The time before which lie about `fraction` of the rows, if each entry stands for `counts` of them.

    Rows of one time stay together, since either may have taught the logger that served the other.
    """
    _checks.fraction("fraction", fraction)
    times, which = np.unique(time, return_inverse=True)
    if len(times) < 2:
        raise ValueError(
            f"cannot hold out the latest rows, since all have the time {times[0]}: give a finer time, or none"
        )
    earlier = np.cumsum(np.bincount(which, counts))
    return times[1 + np.argmin(np.abs(earlier[:-1] - fraction * earlier[-1]))]


def held_share(straddling: float, early: float) -> float:
    """The share to hold out of the groups with rows after a cut, given their rows before it, and all those.

    It is one share for old and new groups alike. The new alone would be mostly those that seldom come.
    """
    return 1.0 if straddling <= early / 4 else 0.5


def place_in_group(unit: NDArray[Any], time: NDArray[Any] | None = None) -> NDArray[np.intp]:
    """How many rows of its unit come before each row: in time, and else in order."""
    order = np.argsort(unit, kind="stable") if time is None else np.lexsort((time, unit))
    place = np.empty(len(unit), np.intp)
    place[order] = np.arange(len(unit)) - np.searchsorted(unit[order], unit[order])
    return place
