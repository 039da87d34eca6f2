"""Splits of logs, whole or in parts, that keep each group on one side."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax._splits import cut_in_time
from ocbjax.evaluation import Inputs
from ocbjax.logs import Logs
from ocbjax.streams import LogStream, first_row, in_parts, lots

_GROUPS, _FRACTIONS = (200_000, 2_000_000), (0.62, 0.8)
_VALIDATION_SHARE = 0.2
_FEWEST_UNITS_TO_VALIDATE = 20
_STARTS_OF_A_PART = 1024

Sides = tuple[NDArray[np.bool_], NDArray[np.bool_]]
Part = tuple[Any, Inputs]  # logs or a stream, with the rows of any arrays that go with them


def default_fraction(groups: int) -> float:
    """The share of groups to train on. Unless they are very many, the bound needs them as much."""
    return float(np.interp(np.log10(groups), np.log10(_GROUPS), _FRACTIONS))


def split(
    logs: Logs | LogStream, inputs: Inputs, fraction: float, seed: int, mesh: Mesh | None
) -> list[Part]:
    """The training part and the held-out part, as `Logs.split` describes them."""
    sides_of = _sides_of(logs, fraction, seed, mesh)
    if isinstance(logs, Logs):
        parts = [(logs._take(rows), inputs.take(rows)) for rows in sides_of(logs, 0)]
    else:
        parts = [
            (logs._map(lambda chunk, number, side=side: chunk._take(sides_of(chunk, number)[side])), inputs)
            for side in (0, 1)
        ]
    # Every process raises, or the others would wait for this one.
    filled = all(next(iter(part), None) if isinstance(part, LogStream) else part for part, _ in parts)
    if not all(_devices.gathered(filled, mesh)):
        raise ValueError(
            "too few rows or groups to split: a stream, and each process, needs dozens, both early and late"
        )
    return parts


def set_aside(logs: Logs, most_rows: float, seed: int) -> tuple[Logs, Logs]:
    """Training rows, split again: to train on, and to choose on. If there are too few, they serve as both."""
    if logs._count_units() < _FEWEST_UNITS_TO_VALIDATE:
        return logs, logs
    if logs.time is not None and len(np.unique(logs._starts())) < 1 / _VALIDATION_SHARE:
        logs = logs._replace(time=None)  # too coarse to cut, and no bound depends on this split
    return logs.split(1 - min(_VALIDATION_SHARE, most_rows / len(logs)), seed=seed + 1)


def _sides_of(
    logs: Logs | LogStream, fraction: float, seed: int, mesh: Mesh | None
) -> Callable[[Logs, int], Sides]:
    """For a numbered chunk. In parts each group draws a lot, so no part need know of another."""
    if not in_parts(logs, mesh):
        return lambda chunk, _: chunk._sides(fraction, seed)
    _devices.require_same("seed and options", str((seed, fraction)), mesh)
    if first_row(logs).time is None:
        return lambda chunk, number: (trains := lots(chunk, number, seed, mesh, draw=1) < fraction, ~trains)
    samples = []
    for chunk in logs if isinstance(logs, LogStream) else [logs]:
        starts = np.sort(chunk._starts())
        some = starts[np.linspace(0, len(starts) - 1, _STARTS_OF_A_PART).astype(int)]
        samples += _devices.gathered((some, np.full(len(some), len(starts))), mesh)
    starts, counts = map(np.concatenate, zip(*samples, strict=True))
    cut = cut_in_time(starts, fraction, counts)
    return lambda chunk, _: chunk._around(cut)
