"""Splits of logs, whole or in parts, that keep each group on one side."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax.logs import Logs
from ocbjax.streams import LogStream, in_parts

_GROUPS, _FRACTIONS = (1000, 10_000), (0.65, 0.8)
_VALIDATION_SHARE = 0.2
_FEWEST_UNITS_TO_VALIDATE = 20


def default_fraction(logs: Logs | LogStream, mesh: Mesh | None = None) -> float:
    """The share of groups to train on. With few, the bound needs them most."""
    groups = 0
    for chunk in logs if isinstance(logs, LogStream) else [logs]:
        if (groups := groups + chunk._count_units()) >= _GROUPS[-1]:
            break
    groups = sum(_devices.gathered(groups, mesh))
    return float(np.interp(np.log10(groups), np.log10(_GROUPS), _FRACTIONS))


def split(logs: Logs | LogStream, fraction: float, seed: int, mesh: Mesh | None = None) -> tuple[Any, Any]:
    """Training groups and the others. In parts each group draws a lot, so no part need know of another."""
    if isinstance(logs, Logs) and not in_parts(logs, mesh):
        return logs.split(fraction, seed=seed)
    _devices.require_same("seed and options", str((seed, fraction)), mesh)

    def side(trains: bool) -> Logs | LogStream:
        def of_chunk(chunk: Logs, number: int) -> Logs:
            return chunk._take((lots(chunk, number, seed, mesh, draw=1) < fraction) == trains)

        return logs._map(of_chunk) if isinstance(logs, LogStream) else of_chunk(logs, 0)

    training, held_out = side(True), side(False)
    # Every process raises, or the others would wait for this one.
    filled = all(
        next(iter(part), None) if isinstance(part, LogStream) else part for part in (training, held_out)
    )
    if not all(_devices.gathered(filled, mesh)):
        raise ValueError("too few rows or groups to split: a stream, and each process, needs dozens")
    return training, held_out


def set_aside(logs: Logs, most_rows: float, seed: int) -> tuple[Logs, Logs]:
    """Training rows, split again: to train on, and to choose on. If there are too few, they serve as both."""
    if logs._count_units() < _FEWEST_UNITS_TO_VALIDATE:
        return logs, logs
    return logs.split(1 - min(_VALIDATION_SHARE, most_rows / len(logs)), seed=seed + 1)


def lots(chunk: Logs, number: int, seed: int, mesh: Mesh | None, *, draw: int) -> NDArray[np.float64]:
    """For each row, its group's uniform number in that `draw`."""
    process = jax.process_index() if _devices.spans_processes(mesh) else 0
    # A stream of its own, or the split could echo data that was simulated from the same seed.
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(draw, process, number)))
    return rng.random(chunk._count_units())[chunk._units()]
