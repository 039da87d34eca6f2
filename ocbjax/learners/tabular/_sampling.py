"""Samples of logs that are too large to use whole."""

import math
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax.logs import Logs
from ocbjax.streams import LogStream, in_parts, lots

_MOST_SAMPLED_ROWS = 50_000
_MOST_SAMPLED_CELLS = 2**24
_FEWEST_SAMPLED_ROWS = 4096


def sample_of(logs: Logs | LogStream, seed: int, mesh: Mesh | None) -> Logs:
    """Whole logs are their own sample. Of logs in parts, every process gets the same.

    That holds the groups that draw the lowest lots, which then name them.
    """
    if isinstance(logs, Logs) and not in_parts(logs, mesh):
        return logs
    own: list[Logs] = []
    grouped = False
    for number, chunk in enumerate(logs if isinstance(logs, LogStream) else [logs]):
        grouped = chunk.group is not None
        own.append(chunk._replace(group=lots(chunk, number, seed, mesh, draw=2)))
        own = [_joined(_lowest(own, [part.group for part in own]), chunk)]
    # The lots of all processes travel first, so that no other row has to.
    (kept,) = _lowest(own, _devices.gathered(own[0].group, mesh))
    sample = _joined(_devices.gathered(kept, mesh), own[0])
    return sample if grouped else sample._replace(group=None)


def thinned(logs: Logs, most: int, seed: int) -> Logs:
    """At most so many random rows, whatever their groups."""
    return (
        logs if len(logs) <= most else logs._take(np.random.default_rng(seed).permutation(len(logs)) < most)
    )


def _lowest(parts: list[Logs], all_lots: list[Any]) -> list[dict[str, NDArray[Any]]]:
    own = parts[0]._arrays().get("action_features", np.zeros((0, 0)))
    cells, drawn = parts[0].context.shape[1] + math.prod(own.shape[1:]) + 1, np.concatenate(all_lots)
    most = np.clip(_MOST_SAMPLED_CELLS // cells, _FEWEST_SAMPLED_ROWS, _MOST_SAMPLED_ROWS)
    highest = np.partition(drawn, most - 1)[most - 1] if len(drawn) > most else 1.0
    return [part._take(np.asarray(part.group) <= highest)._arrays() for part in parts]


def _joined(parts: list[dict[str, NDArray[Any]]], like: Logs) -> Logs:
    return like._replace(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
