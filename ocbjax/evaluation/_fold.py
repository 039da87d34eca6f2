"""One pass over logs: whole, in the chunks of a stream, or in the parts of several processes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _checks, _devices
from ocbjax._provenance import Fingerprint, reuse_warning
from ocbjax.evaluation._counts import Counts
from ocbjax.evaluation._overlap import Overlap
from ocbjax.evaluation._targets import Target, TargetOnLogs, importance_weights
from ocbjax.intervals import Bound, Terms
from ocbjax.logs import Logs
from ocbjax.policies import Policy
from ocbjax.streams import LogStream, own_chunks


class Chunk(NamedTuple):
    """A chunk's true weights, and its rewards in [0, 1], for each group's first `group_limit` rows."""

    on_logs: TargetOnLogs
    kept: NDArray[np.bool_]  # which rows of the chunk those are
    log_prob: Terms
    w: Terms
    reward: Terms
    unit: NDArray[np.intp]
    counts: Counts

    @classmethod
    def of(cls, on_logs: TargetOnLogs, group_limit: int | None) -> Self:
        logs, log_prob, unit = on_logs.logs, on_logs.log_prob(), on_logs.logs._units()
        on_logs.require_independent_rows(log_prob)
        w = importance_weights(logs, log_prob)
        kept = np.ones(len(logs), bool) if group_limit is None else _place_in_group(unit) < group_limit
        overlaps = Overlap.of(w, logs.log_propensity), Overlap.of(w[kept])
        largest = 0 if logs.group is None else int(np.bincount(unit).max())
        counts = Counts(*overlaps, int(unit.max()) + 1, largest, group_limit)
        return cls(on_logs, kept, log_prob[kept], w[kept], logs._unit_reward()[kept], unit[kept], counts)


@dataclasses.dataclass
class Evidence:
    """What the rows so far say about one target.

    `terms_of` gives each chunk's named terms. All are summed, and those named in `bounds` update one.
    """

    target: Target
    terms_of: Callable[[Chunk], Mapping[str, Terms]]
    bounds: Mapping[str, Bound]
    label: str = ""  # before its errors

    def __post_init__(self) -> None:
        self.states = {name: bound.init() for name, bound in self.bounds.items()}
        self._totals: dict[str, float] = {}
        self._counts: list[Counts] = []
        self._seen = Fingerprint()

    def add(self, logs: Logs, group_limit: int | None, mesh: Mesh | None) -> None:
        with _devices.failing_together(mesh), self.labelled():
            rows = Chunk.of(TargetOnLogs.of(logs, self.target, mesh), group_limit)
            terms = self.terms_of(rows)
        totals = {name: column.sum() for name, column in terms.items()}
        for counts, more in _devices.gathered((rows.counts, totals), mesh):
            self._counts = [Counts.merged([*self._counts, counts])]
            self._totals = {name: self._totals.get(name, 0) + float(more[name]) for name in more}
        # Sums, never averages: a group's length may depend on its rewards.
        sizes = np.bincount(rows.unit).astype(np.float64)
        with _devices.float64():
            for name, bound in self.bounds.items():
                sums = np.bincount(rows.unit, terms[name])
                self.states[name] = _devices.in_turn(bound.update, self.states[name], (sums, sizes), mesh)
        if getattr(self.target, "_trained_on", None):
            self._seen += Fingerprint.of_all([logs], mesh, columns=getattr(self.target, "columns", None))
        self.reward_range = logs.reward_range

    @property
    def counts(self) -> Counts:
        return self._counts[0]

    @property
    def reuse(self) -> str | None:
        """A warning if these rows trained the target."""
        return reuse_warning(self.target, self._seen)

    def mean(self, name: str) -> float:
        return self._totals[name] / self.counts.rows

    def lower(self, name: str, delta: float, ceiling: float = np.inf) -> float:
        """The bound on the mean of those terms. A finite-sample one pays for the limit on groups."""
        bound, max_size = self.bounds[name], self.counts.group_limit or 1
        delta *= self.counts.delta_share if bound.finite_sample else 1
        with _devices.float64():
            lower = float(bound.lower(self.states[name], delta=delta, max_size=max_size, ceiling=ceiling))
        if np.isnan(lower):
            raise ValueError(f"the {bound.name} bound is NaN: it cannot take these terms")
        return lower

    @contextlib.contextmanager
    def labelled(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if self.label:
                raise ValueError(f"{self.label}: {error}") from error
            raise


def fold(
    logs: Logs | LogStream, evidence: list[Evidence], group_limit: int | None, mesh: Mesh | None
) -> None:
    """Add every process's rows to each `evidence`, holding one chunk at a time."""
    chunks = own_chunks(logs, mesh)
    group_limit = None if group_limit is None else _checks.count("group_limit", group_limit)
    _devices.require_same("group_limit", group_limit or 0, mesh)
    for each in evidence:
        with each.labelled():
            if isinstance(logs, LogStream) and not isinstance(each.target, Policy):
                raise ValueError(f"a stream needs a policy as the target, got a {type(each.target).__name__}")
            _devices.require_same("policy", _comparable(each.target), mesh)
    for chunk in chunks:
        if group_limit and chunk.group is None:
            raise ValueError("group_limit needs logs with a group")
        for each in evidence:
            each.add(chunk, group_limit, mesh)


def require_order(logs: object, target: object) -> None:
    """`certify` and `evaluate` take the two in opposite orders."""
    if isinstance(target, Logs | LogStream):
        raise ValueError(
            f"logs must be an ocbjax.Logs, got a {type(logs).__name__}: the two arguments are swapped"
        )


def _comparable(target: Target) -> object:
    """A policy's arrays and settings. No function can be compared, and probabilities are of own rows."""
    if not isinstance(target, Policy):
        return None
    settings = [
        getattr(target, name, None) for name in ("explore", "size", "temperature", "_schema", "_rule")
    ]
    return target, type(target).__qualname__, str(settings)


def _place_in_group(unit: NDArray[np.intp]) -> NDArray[np.intp]:
    order = np.argsort(unit, kind="stable")
    place = np.empty_like(unit)
    place[order] = np.arange(len(unit)) - np.searchsorted(unit[order], unit[order])
    return place
