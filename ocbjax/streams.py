"""Logs too large for memory, read a chunk at a time."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from ocbjax import _devices
from ocbjax._distinct import DistinctParts, Mark, rows_checksum
from ocbjax.batch import Batch, Source
from ocbjax.logs import Logs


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
        self._checksums: dict[int, int] = {}
        self._description: dict[str, object] | None = None
        self._distinct: DistinctParts | None = DistinctParts("chunk")

    @classmethod
    def _of_one_table(cls, chunks: Sequence[Callable[[], Logs]]) -> Self:
        """Of chunks that are known to share no rows or groups."""
        stream = cls(chunks)
        stream._distinct = None
        return stream

    def __iter__(self) -> Iterator[Logs]:
        return map(self._read, range(len(self._chunks)))

    def __repr__(self) -> str:
        return f"LogStream(chunks={len(self._chunks)})"

    def batch(self) -> Any:
        """What `train` takes in place of `Logs.batch()`. It reads the chunks once, to count their rows."""
        rows, groups, ranges = zip(
            *((len(logs), logs._count_units(), logs.reward_range) for logs in self), strict=True
        )
        chunks = [functools.partial(self._read, number) for number in range(len(rows))]
        return Batches(chunks, rows, Source(sum(rows), sum(groups), ranges[0]), self._checksum())

    def _checksum(self) -> int:
        """Of the chunks that have been read."""
        return _devices.checksum(self._checksums)

    def _read(self, number: int) -> Logs:
        """Rows are split by their places, so a chunk that changed could train and certify on the same."""
        if not isinstance(logs := self._chunks[number](), Logs):
            raise ValueError(f"chunk {number} must return Logs, got a {type(logs).__name__}")
        first = self._description = self._description or description(logs)
        for name, value in description(logs).items():
            if value != first[name]:
                raise ValueError(f"chunk {number} has {name} {value}, but chunk 0 has {first[name]}")
        if self._distinct is not None and number not in self._checksums:
            self._distinct.add(number, Mark.of(logs))
        if self._checksums.setdefault(number, checksum := rows_checksum(logs)) != checksum:
            raise ValueError(f"chunk {number} must return the same rows in the same order at every call")
        return logs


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


def description(logs: Logs) -> dict[str, object]:
    """What all parts of the same logs have in common."""
    return {
        "features": logs.context.shape[1],
        "columns": logs.columns,
        "actions": logs._describe_actions(),
        "action names": logs.action_names,
        "reward_range": logs.reward_range,
        "groups": logs.group is not None,
        "logging_probs": logs.logging_probs is not None,
    }
