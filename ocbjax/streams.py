"""Logs too large for memory, read a chunk at a time."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from ocbjax import _devices
from ocbjax.batch import Batch, Source
from ocbjax.logs import Logs


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LogStream:
    """Logs in chunks, of which `learn`, `certify`, `evaluate` and `train` hold one at a time.

    `stream_logs` makes one from a Parquet file. Iterating over it reads each chunk's `Logs` in turn.

    Attributes:
        chunks: for each chunk, a function that returns its `Logs`, the same at every call. All have the
            same features, actions and reward range. A group must lie within one chunk, which only
            `stream_logs` can check.
    """

    chunks: Sequence[Callable[[], Logs]]

    def __post_init__(self) -> None:
        if not (isinstance(self.chunks, Sequence) and self.chunks and all(map(callable, self.chunks))):
            raise ValueError("chunks must be a list of functions, at least one, each of which returns Logs")

    def __iter__(self) -> Iterator[Logs]:
        first = None
        for number, read in enumerate(self.chunks):
            if not isinstance(logs := read(), Logs):
                raise ValueError(f"chunk {number} must return Logs, got a {type(logs).__name__}")
            first = first or description(logs)
            for name, value in description(logs).items():
                if value != first[name]:
                    raise ValueError(f"chunk {number} has {name} {value}, but chunk 0 has {first[name]}")
            yield logs

    def __repr__(self) -> str:
        return f"LogStream(chunks={len(self.chunks)})"

    def batch(self) -> "Batches":
        """What `train` takes in place of `Logs.batch()`. It reads the chunks once, to count their rows."""
        rows, groups, ranges = zip(
            *((len(logs), logs._count_units(), logs.reward_range) for logs in self), strict=True
        )
        return Batches(self.chunks, rows, Source(sum(rows), sum(groups), ranges[0]))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batches:
    """The chunks of a stream, with their sizes."""

    chunks: Sequence[Callable[[], Logs]]
    rows: Sequence[int]
    source: Source

    def load(self, chunk: int) -> Batch:
        """On the host. No minibatch holds a group whole, so the groups are left out."""
        logs = self.chunks[chunk]()
        if len(logs) != self.rows[chunk]:
            raise ValueError(f"chunk {chunk} had {self.rows[chunk]:,} rows, and now has {len(logs):,}")
        with _devices.on_host():
            return jax.tree.map(np.asarray, logs.batch()._replace(group=None, source=self.source))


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
