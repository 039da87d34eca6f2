"""Splits of logs, whole or in parts, that keep each group on one side."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax._splits import cut_in_time, held_share
from ocbjax.evaluation import Claims, Inputs
from ocbjax.logs import Logs
from ocbjax.streams import LogStream, in_parts, lots

_GROUPS, _FRACTIONS = (2000, 10_000, 200_000, 2_000_000), (0.65, 0.62, 0.62, 0.8)
_OF_SLATES = 0.8  # a row teaches several slots, and certifies one rare slate
_VALIDATION_SHARE = 0.2
_FEWEST_UNITS_TO_VALIDATE = 20
_TIMES_OF_A_PART = 1024

Sides = tuple[NDArray[np.bool_], NDArray[np.bool_]]
Part = tuple[Any, Inputs]  # logs or a stream, with the rows of any arrays that go with them


def default_fraction(groups: int, slots: int = 0) -> float:
    """The share of groups to train on. Unless they are very many, the bound needs them as much."""
    share = float(np.interp(np.log10(groups), np.log10(_GROUPS), _FRACTIONS))
    return _OF_SLATES * share if slots else share


def split(claims: Claims, fraction: float) -> list[Part]:
    """The training part and the held-out part of their logs, as `Logs.split` describes them."""
    logs, inputs, mesh, sides_of = claims.logs, claims.inputs, claims.mesh, _sides_of(claims, fraction)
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
    if logs.time is not None and (
        logs.group is not None or len(np.unique(logs.time)) < 1 / _VALIDATION_SHARE
    ):
        logs = logs._replace(time=None)  # a cut would waste rows, and no bound depends on this split
    return logs.split(1 - min(_VALIDATION_SHARE, most_rows / len(logs)), seed=seed + 1)


def _sides_of(claims: Claims, fraction: float) -> Callable[[Logs, int], Sides]:
    """For a numbered chunk. In parts each group draws a lot, so no part need know of another."""
    logs, seed, mesh, whole = claims.logs, claims.seed, claims.mesh, claims.per == "group"
    if not in_parts(logs, mesh):
        return lambda chunk, _: chunk._sides(fraction, seed, whole=whole)
    _devices.require_same("seed and options", str((seed, fraction)), mesh)

    def drawn(chunk: Logs, number: int, share: float) -> NDArray[np.bool_]:
        return lots(chunk, number, seed, mesh, draw=1) < share

    if claims.audit.like.time is None:
        return lambda chunk, number: (trains := drawn(chunk, number, fraction), ~trains)
    chunks, samples = logs if isinstance(logs, LogStream) else [logs], []
    for chunk in chunks:
        some = np.sort(np.asarray(chunk.time))[np.linspace(0, len(chunk) - 1, _TIMES_OF_A_PART).astype(int)]
        samples += _devices.gathered((some, np.full(len(some), len(chunk))), mesh)
    times, counts = map(np.concatenate, zip(*samples, strict=True))
    cut, share = cut_in_time(times, fraction, counts), 1.0
    if claims.audit.like.group is not None:
        own = np.sum([chunk._straddling(cut) for chunk in chunks], axis=0)
        share = held_share(*np.sum(_devices.gathered(own, mesh), axis=0))
    return lambda chunk, number: chunk._around(cut, None if whole else drawn(chunk, number, share))
