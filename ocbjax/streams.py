"""Logs too large for memory, read a chunk at a time."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax._distinct import DistinctParts, Mark
from ocbjax._provenance import ordered_digest
from ocbjax.batch import Batch, Source
from ocbjax.logs import Logs


class Census(NamedTuple):
    """The size of some logs. It adds up over chunks and processes."""

    rows: int
    groups: int
    largest_group: int  # 0 for logs without groups
    played: NDArray[Any]  # the actions that occur, if nobody stated their number

    @classmethod
    def of(cls, logs: "Logs | LogStream", mesh: Mesh | None = None) -> "Census":
        if isinstance(logs, LogStream):
            return cls.merged(list(logs._sizes().values()))
        sizes = np.bincount(logs._units())
        largest = 0 if logs.group is None else int(sizes.max(initial=0))
        played = np.unique(logs.action[: None if logs._actions_inferred else 0])
        own = cls(len(logs), len(sizes), largest, played)
        return cls.merged(_devices.gathered(own, mesh))

    @classmethod
    def merged(cls, parts: list["Census"]) -> "Census":
        rows, groups, largest, played = zip(*parts, strict=True)
        return cls(int(sum(rows)), int(sum(groups)), int(max(largest)), np.unique(np.concatenate(played)))


class LogStream:
    """Logs in chunks, of which `learn`, `certify`, `evaluate` and `train` hold one at a time.

    `stream_logs` makes one from a Parquet file. Iterating over it reads each chunk's `Logs` in turn.

    Args:
        chunks: for each chunk, a function that returns its `Logs`: the same rows in the same order at
            every call. All have the same features, actions and reward range, and no row or group is in
            two of them. Reading a chunk that is seen to break these rules raises a ValueError.
    """

    def __init__(self, chunks: Sequence[Callable[[], Logs]]) -> None:
        if not (isinstance(chunks, Sequence) and chunks and all(map(callable, chunks))):
            raise ValueError("chunks must be a list of functions, at least one, each of which returns Logs")
        self._chunks = tuple(chunks)
        self._digests: dict[int, NDArray[np.uint32]] = {}
        self._census: dict[int, Census] = {}
        self._description: dict[str, object] | None = None
        self._distinct: DistinctParts | None = DistinctParts("chunk")

    @classmethod
    def _of_one_table(cls, chunks: Sequence[Callable[[], Logs]]) -> Self:
        """Of chunks that are known to share no rows or groups."""
        stream = cls(chunks)
        stream._distinct = None
        return stream

    def __iter__(self) -> Iterator[Logs]:
        return filter(len, map(self._read, range(len(self._chunks))))

    def __repr__(self) -> str:
        return f"LogStream(chunks={len(self._chunks)})"

    def batch(self) -> Any:
        """What `train` takes in place of `Logs.batch()`. It reads the chunks once, to count their rows."""
        rows = {number: census.rows for number, census in self._sizes().items() if census.rows}
        chunks, whole = [functools.partial(self._read, number) for number in rows], Census.of(self)
        like = first_row(self)
        source = like._source(whole.rows, whole.groups)
        return Batches(chunks, list(rows.values()), source, _devices.checksum(self._digests))

    def _map(self, change: Callable[[Logs, int], Logs], *, same_rows: bool = False) -> "LogStream":
        """The stream of `change(chunk, number)`, which may leave a chunk no rows."""
        return _Changed(self, change, self._census if same_rows else {})

    def _sizes(self) -> dict[int, Census]:
        """Of every chunk. Only those that were never read are read for it."""
        for number in range(len(self._chunks)):
            if number not in self._census:
                self._read(number)
        return dict(sorted(self._census.items()))

    def _read(self, number: int) -> Logs:
        logs = self._load(number)
        if number not in self._census:
            self._census[number] = Census.of(logs)
        return logs

    def _load(self, number: int) -> Logs:
        """Rows are split by their places, so a chunk that changed could train and certify on the same."""
        if not isinstance(logs := self._chunks[number](), Logs):
            raise ValueError(f"chunk {number} must return Logs, got a {type(logs).__name__}")
        first = self._description = self._description or logs._description()
        for name, value in logs._description().items():
            if value != first[name]:
                raise ValueError(f"chunk {number} has {name} {value}, but chunk 0 has {first[name]}")
        if self._distinct is not None and number not in self._digests:
            self._distinct.add(number, Mark.of(logs))
        if (self._digests.setdefault(number, digest := ordered_digest(logs)) != digest).any():
            raise ValueError(f"chunk {number} must return the same rows in the same order at every call")
        return logs


class _Changed(LogStream):
    """A stream made from another, which has checked its chunks."""

    def __init__(
        self, source: LogStream, change: Callable[[Logs, int], Logs], census: dict[int, Census]
    ) -> None:
        self._chunks = tuple(
            lambda number=number: change(source._read(number), number)
            for number in range(len(source._chunks))
        )
        self._digests, self._census = source._digests, census

    def _load(self, number: int) -> Logs:
        return self._chunks[number]()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batches:
    """The chunks of a stream, with their sizes."""

    chunks: Sequence[Callable[[], Logs]]
    rows: Sequence[int]
    source: Source
    checksum: int  # tells these rows from others

    def load(self, chunk: int) -> Batch:
        """On the host. No minibatch holds a group whole, so the groups are left out."""
        return self.chunks[chunk]()._host_batch()._replace(group=None, source=self.source)


def first_row(logs: Logs | LogStream) -> Logs:
    """It has the columns, the actions and the range of them all."""
    chunk = next(iter(logs)) if isinstance(logs, LogStream) else logs
    return chunk._take(np.arange(len(chunk)) == 0)


def in_parts(logs: Logs | LogStream, mesh: Mesh | None) -> bool:
    """Whether some of the rows are not here: in other chunks, or in other processes."""
    return isinstance(logs, LogStream) or _devices.spans_processes(mesh)


def own_chunks(logs: Logs | LogStream, mesh: Mesh | None) -> Iterable[Logs]:
    """This process's chunks, once it is sure that the others hold the rest of the same logs."""
    if not isinstance(logs, Logs | LogStream):
        raise ValueError(f"logs must be an ocbjax.Logs or a LogStream, got a {type(logs).__name__}")
    if _devices.spans_processes(mesh):
        if isinstance(logs, LogStream):
            raise ValueError("several processes cannot read streams: give each its rows as Logs")
        for name, value in logs._description().items():
            _devices.require_same(f"{name} in its logs; here that is {value}", str(value), mesh)
        distinct = DistinctParts("process")
        for number, mark in enumerate(_devices.gathered(Mark.of(logs), mesh)):
            distinct.add(number, mark)
    return logs if isinstance(logs, LogStream) else [logs]


def rng_of(seed: int, draw: int, number: int, mesh: Mesh | None) -> np.random.Generator:
    """For one `draw` on one chunk of this process. It cannot echo data that was simulated from the seed."""
    process = jax.process_index() if _devices.spans_processes(mesh) else 0
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(draw, process, number)))


def lots(chunk: Logs, number: int, seed: int, mesh: Mesh | None, *, draw: int) -> NDArray[np.float64]:
    """For each row, its group's uniform number in that `draw`."""
    return rng_of(seed, draw, number, mesh).random(chunk._count_units())[chunk._units()]
