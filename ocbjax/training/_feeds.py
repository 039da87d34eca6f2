"""Bringing rows to the devices: all at once, or a chunk at a time."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ocbjax import _checks, _devices
from ocbjax._chunks import coarse_size
from ocbjax._coded import finisher_of
from ocbjax.batch import Batch
from ocbjax.logs import Logs
from ocbjax.streams import Batches, LogStream
from ocbjax.training._minibatches import Rows
from ocbjax.training._sharding import Layout, padded
from ocbjax.training._traced import is_traced

_MOST_PADDED_NUMBERS = 2**22


@dataclasses.dataclass(frozen=True)
class Resident:
    """Rows that all stay on the devices."""

    rows: Rows
    steps_per_epoch: int
    sample: Any  # this process's own rows

    @classmethod
    def of(cls, batch: Any, batch_size: int | None, mesh: Mesh | None) -> "Resident":
        count = _count_rows(batch)
        layout = None if mesh is None else Layout.of(count, mesh)
        count = sum(layout.counts) if layout else count
        batch_size = batch_size if batch_size and batch_size < count else None
        if layout:
            data = layout.split(_as_one(batch, layout.mesh))
        else:
            data = jax.device_put(_in_a_common_shape(batch, count) if batch_size else batch)
        rows = Rows(data, batch_size, layout, count, finisher=finisher_of(batch))
        return cls(rows, -(-count // (batch_size or count)), batch)

    def between(self, start: int, stop: int) -> Iterator[tuple[Rows, int, int]]:
        """The rows for these steps, each time with the steps that they serve."""
        yield self.rows, start, stop


class Streamed:
    """Each epoch visits the chunks in a new order, and stays on each for one pass over its rows."""

    def __init__(self, batches: Batches, batch_size: int | None, key: Array, mesh: Mesh | None) -> None:
        if batch_size is None:
            raise ValueError("a stream never holds all its rows: give a batch_size")
        if _devices.spans_processes(mesh):
            raise ValueError("several processes cannot train on streams: give each its rows as Logs")
        self._batches, self._longest = batches, max(batches.rows)
        self._batch_size = min(batch_size, self._longest)
        self._layout = None if mesh is None else Layout.of(self._longest, mesh)
        self._seed = _devices.checksum(key)
        self._steps = -(-np.array(batches.rows) // self._batch_size)
        self._loaded: dict[int, Rows] = {}
        self.steps_per_epoch = int(self._steps.sum())

    @property
    def sample(self) -> Any:
        return np.array([self._batches.checksum, *self._batches.rows]), self._batches.load(0)

    def between(self, start: int, stop: int) -> Iterator[tuple[Rows, int, int]]:
        while start < stop:
            epoch, place = divmod(start, self.steps_per_epoch)
            chunks = np.random.default_rng([self._seed, epoch]).permutation(len(self._steps))
            ends = np.cumsum(self._steps[chunks])
            visit = int(np.searchsorted(ends, place, side="right"))
            end = start - place + int(ends[visit])
            first = end - int(self._steps[chunks[visit]])
            if first not in self._loaded:
                self._loaded.clear()
                self._loaded[first] = self._load(int(chunks[visit]), first)
            yield self._loaded[first], start, min(end, stop)
            start = end

    def _load(self, chunk: int, first_step: int) -> Rows:
        count, layout = self._batches.rows[chunk], self._layout
        data = jax.tree.map(lambda column: padded(column, self._longest), self._batches.load(chunk))
        data = layout.split(data) if layout else jax.device_put(data)
        return Rows(data, self._batch_size, layout, count, first_step)


def feed_of(batch: Any, batch_size: int | None, key: Array, mesh: Mesh | None) -> Resident | Streamed:
    if isinstance(batch, Logs | LogStream):
        raise ValueError("batch must be a pytree of arrays: pass logs.batch()")
    batch_size = None if batch_size is None else _checks.count("batch_size", batch_size)
    if isinstance(batch, Batches):
        return Streamed(batch, batch_size, key, mesh)
    return Resident.of(batch, batch_size, mesh)


def _count_rows(batch: Any) -> int:
    shapes = {jax.tree_util.keystr(path): np.shape(leaf) for path, leaf in jax.tree.leaves_with_path(batch)}
    rows = {shape[:1] for shape in shapes.values()}
    if len(rows) != 1 or rows & {(), (0,)}:
        raise ValueError(f"the arrays of batch must have the same number of rows, at least one; got {shapes}")
    return rows.pop()[0]


def _in_a_common_shape(batch: Any, count: int) -> Any:
    """Small NumPy arrays are padded, so that runs on somewhat more or fewer rows share a program."""
    columns, rows = jax.tree.leaves(batch), coarse_size(count)
    if is_traced() or not all(isinstance(column, np.ndarray) for column in columns):
        return batch
    small = rows * sum(column[0].size for column in columns) <= _MOST_PADDED_NUMBERS
    return jax.tree.map(lambda column: padded(column, rows), batch) if small else batch


def _as_one(batch: Any, mesh: Mesh) -> Any:
    """This process's rows, with the size and the group numbers of all the processes' logs together."""
    columns = [(leaf.shape[1:], str(leaf.dtype)) for leaf in jax.tree.leaves(batch)]
    _devices.require_same("columns in batch", str(columns), mesh)
    if not (mesh.is_multi_process and isinstance(batch, Batch) and batch.source):
        return batch
    _devices.require_same("reward_range", batch.source.reward_range, mesh)
    rows, groups = np.transpose(_devices.gathered((batch.source.rows, batch.source.groups), mesh))
    return batch._replace(
        group=None if batch.group is None else batch.group + int(groups[: jax.process_index()].sum()),
        source=dataclasses.replace(batch.source, rows=int(rows.sum()), groups=int(groups.sum())),
    )
