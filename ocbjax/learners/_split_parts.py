"""The hold-out split of logs in parts, and the sample of training rows on which choices are made."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax.batch import Source
from ocbjax.evaluation._evidence import largest_group
from ocbjax.logs import Logs
from ocbjax.streams import Batches, LogStream

_MOST_SAMPLED_ROWS = 50_000
_MOST_SAMPLED_CELLS = 2**24
_FEWEST_SAMPLED_ROWS = 4096
_COLUMNS = ("context", "action", "reward", "log_propensity", "logging_probs", "group")


class Survey(NamedTuple):
    """The training rows of every process, as one pass finds them."""

    sample: Logs  # whole groups
    rows: int
    groups: int
    largest_group: int
    own_rows: dict[int, int]  # in each chunk of this process that has any
    actions: NDArray[np.integer]  # those that occur


@dataclasses.dataclass(frozen=True)
class SplitParts:
    """Each group draws a lot, and trains if that is below `fraction`: no part need know of the others."""

    logs: Logs | LogStream
    fraction: float
    seed: int
    mesh: Mesh | None

    def held_out(self) -> Iterator[Logs]:
        for logs, lots in self._with_lots():
            if (lots >= self.fraction).any():
                yield logs._take(lots >= self.fraction)

    def survey(self) -> Survey:
        sample, own_rows, groups, largest = [], {}, 0, 0
        actions, grouped, some_held_out = np.zeros(0, np.int64), False, False
        for number, (logs, lots) in enumerate(self._with_lots()):
            grouped = logs.group is not None
            some_held_out |= bool((lots >= self.fraction).any())
            if (trains := lots < self.fraction).any():
                fit = logs._replace(group=lots)._take(trains)
                own_rows[number], groups = len(fit), groups + fit._count_units()
                largest, sample = max(largest, largest_group(fit)), [_lowest_lots([*sample, fit])]
                actions = np.union1d(actions, fit.action)
        # Every process raises, or the others would wait for this one.
        if not all(_devices.gathered(bool(sample) and some_held_out, self.mesh)):
            raise ValueError("too few rows or groups to split: a stream, and each process, needs dozens")
        counts = np.array(_devices.gathered((sum(own_rows.values()), groups, largest), self.mesh))
        rows, groups, largest = (*counts[:, :2].sum(axis=0).tolist(), int(counts[:, 2].max()))
        whole, actions = self._pooled(sample[0]), np.concatenate(_devices.gathered(actions, self.mesh))
        return Survey(
            whole if grouped else whole._replace(group=None), rows, groups, largest, own_rows, actions
        )

    def _pooled(self, own: Logs) -> Logs:
        """The sample of all processes. Their lots travel first, so that no other row has to."""
        lots = np.asarray(own.group)
        kept = lots <= _highest_sampled(np.concatenate(_devices.gathered(lots, self.mesh)), own)
        return _joined(_devices.gathered(_columns(own._take(kept)), self.mesh), own)

    def batch(self, survey: Survey, prepare: Callable[[Logs], Logs]) -> Any:
        """This process's training rows after `prepare`, as `train` takes them."""

        def training_rows(number: int) -> Logs:
            logs = self.logs._read(number) if isinstance(self.logs, LogStream) else self.logs
            return prepare(logs._take(self._lots(logs, number) < self.fraction))

        if not isinstance(self.logs, LogStream):
            with _devices.failing_together(self.mesh):
                return training_rows(0)._host_batch()
        chunks = [functools.partial(training_rows, number) for number in survey.own_rows]
        source = Source(survey.rows, survey.groups, (0.0, 1.0))
        return Batches(chunks, list(survey.own_rows.values()), source, self.logs._checksum())

    def as_first_has_it(self, model: Any) -> Any:
        """A model that took no step together may differ between processes by rounding."""
        return jax.tree.map(jax.numpy.asarray, _devices.gathered(model, self.mesh)[0])

    def _with_lots(self) -> Iterator[tuple[Logs, NDArray[np.float64]]]:
        for number, logs in enumerate(self.logs if isinstance(self.logs, LogStream) else [self.logs]):
            yield logs, self._lots(logs, number)

    def _lots(self, logs: Logs, number: int) -> NDArray[np.float64]:
        process = jax.process_index() if _devices.spans_processes(self.mesh) else 0
        # A stream of its own, or the split could echo data that was simulated from the same seed.
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(1, process, number)))
        return rng.random(logs._count_units())[logs._units()]


def count_groups(parts: Iterable[Logs], mesh: Mesh | None, *, enough: int) -> int:
    """Those of all processes, or at least `enough` of them."""
    groups = 0
    for logs in parts:
        if (groups := groups + logs._count_units()) >= enough:
            break
    return int(sum(_devices.gathered(groups, mesh)))


def _lowest_lots(parts: list[Logs]) -> Logs:
    """A uniform sample of whole groups, of logs whose groups are named by their lots."""
    first = parts[0]
    highest = _highest_sampled(np.concatenate([np.asarray(part.group) for part in parts]), first)
    return _joined([_columns(part._take(np.asarray(part.group) <= highest)) for part in parts], first)


def _columns(logs: Logs) -> dict[str, NDArray[Any]]:
    return {name: column for name in _COLUMNS if (column := getattr(logs, name)) is not None}


def _joined(parts: list[dict[str, NDArray[Any]]], like: Logs) -> Logs:
    return like._replace(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _highest_sampled(lots: NDArray[np.float64], like: Logs) -> float:
    most = np.clip(
        _MOST_SAMPLED_CELLS // (like.context.shape[1] + 1), _FEWEST_SAMPLED_ROWS, _MOST_SAMPLED_ROWS
    )
    return float(np.partition(lots, most - 1)[most - 1]) if len(lots) > most else 1.0
