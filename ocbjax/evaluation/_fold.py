"""One pass over logs: whole, in the chunks of a stream, or in the parts of several processes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _checks, _devices
from ocbjax._provenance import Fingerprint, read_by, reuse_warning
from ocbjax.evaluation._audit import ESTIMATED, REFUTATION, Audit, refuted_propensities
from ocbjax.evaluation._counts import Counts
from ocbjax.evaluation._inputs import Inputs
from ocbjax.evaluation._matching import as_trained_on
from ocbjax.evaluation._overlap import Overlap
from ocbjax.evaluation._slots import slot_weights
from ocbjax.evaluation._targets import Target, TargetOnLogs, importance_weights
from ocbjax.evaluation._terms import Role
from ocbjax.intervals import Betting, Bound, Histogram, Terms
from ocbjax.logs import Logs
from ocbjax.objectives import capped_weights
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
    log_ends: tuple[Terms, Terms]  # of the true propensity, if the logged one was rounded
    reward_model: Any
    slot_w: tuple[Terms, ...] = ()  # [rows, L], if slots are weighed: as logged, and the least
    baseline: "Chunk | None" = None  # the same rows, as the baseline weighs them

    @classmethod
    def of(cls, on_logs: TargetOnLogs, group_limit: int | None, audit: Audit, inputs: Inputs) -> Self:
        logs, log_prob, unit = on_logs.logs, on_logs.log_prob(), on_logs.logs._units()
        on_logs.require_independent_rows(log_prob)
        w, kept = importance_weights(logs, log_prob), logs._places() < (group_limit or np.inf)
        slot_w, used = (), w
        if inputs.by_slot:
            slot_w = slot_weights(inputs.by_slot, on_logs, audit)
            used = inputs.by_slot._mean_weight(slot_w[0])
        overlaps = Overlap.of(used, logs.log_propensity), Overlap.of(used[kept])
        largest = 0 if logs.group is None else int(np.bincount(unit).max())
        counts = Counts(*overlaps, int(unit.max()) + 1, largest, group_limit)
        columns = log_prob[kept], w[kept], logs._unit_reward()[kept], unit[kept]
        least, most = audit.rounding.whole_ends(logs)
        slot_w = tuple(each[kept] for each in slot_w)
        return cls(on_logs, kept, *columns, counts, (least[kept], most[kept]), inputs.reward_model, slot_w)

    @property
    def by_role(self) -> dict[Role, "Chunk"]:
        return {"target": self} if self.baseline is None else {"target": self, "baseline": self.baseline}

    @property
    def least_log_w(self) -> Terms:
        return self.log_prob - self.log_ends[1]

    @property
    def least_w(self) -> Terms:
        """The least that the true weights can be."""
        return capped_weights(self.least_log_w)

    def unrounded(self) -> Self:
        """As if the logged propensities were exact."""
        logged = self.on_logs.logs.log_propensity[self.kept]
        return self._replace(log_ends=(logged, logged), slot_w=self.slot_w[:1] * 2)

    def at(self, log_propensity: Terms) -> Self:
        """With other propensities for the kept rows. Slots get their least weights, and so terms."""
        logs = self.on_logs.logs
        column = logs.log_propensity.copy()
        column[self.kept] = log_propensity
        on_logs = dataclasses.replace(self.on_logs, logs=logs._replace(log_propensity=column))
        return self._replace(
            on_logs=on_logs,
            slot_w=self.slot_w[1:] * 2,
            w=capped_weights(self.log_prob - log_propensity),
        )


@dataclasses.dataclass
class Evidence:
    """What the rows so far say about one target.

    `terms_of` gives each chunk's named terms. All are summed, and those named in `bounds` update one.
    Those named in `tests` should average at most 1, or there is that fault. The terms and the counts are of
    each chunk once it is `reweighed`, and the test of the propensities is of its own weights.
    """

    inputs: Inputs
    audit: Audit
    terms_of: Callable[[Chunk], Mapping[Any, Terms]]
    bounds: Mapping[Any, Bound]
    label: str = ""  # before its errors
    per_group: bool = False  # whether the means are of a group's sum, and not of a row
    tests: Mapping[Any, str] = dataclasses.field(default_factory=dict)
    reweighed: Callable[[Chunk], Chunk] | None = None

    def __post_init__(self) -> None:
        self._kept = {**self.bounds, **dict.fromkeys(self.tests, Betting())}
        self.states = {name: bound.init() for name, bound in self._kept.items()}
        self._weights = dict.fromkeys(self.inputs.policies, Histogram.empty())
        self._seen = dict.fromkeys(self.inputs.policies, Fingerprint())
        self._totals: dict[Any, float] = {}
        self._counts: list[Counts] = []

    def recognise(self, logs: Logs, mesh: Mesh | None) -> None:
        """Note a whole chunk, whichever of its rows are counted: discrete logs are recognised only whole."""
        for role, policy in self.inputs.policies.items():
            if getattr(policy, "_trained_on", None):
                seen = as_trained_on(logs, getattr(policy, "_schema", None))
                # A fingerprint of logs with estimated propensities leaves those out.
                if ESTIMATED in getattr(policy.certificate, "faults", ()):
                    seen = seen._replace(_estimated=True)
                self._seen[role] += Fingerprint.of_all([seen], mesh, **read_by(policy))

    def add(
        self, logs: Logs, rows: NDArray[np.bool_] | None, group_limit: int | None, mesh: Mesh | None
    ) -> None:
        """Count these `rows` of a chunk, or all."""
        logs, inputs = (logs, self.inputs) if rows is None else (logs._take(rows), self.inputs.take(rows))

        def weighed(target: Any) -> Chunk:
            on_logs = TargetOnLogs.of(self.audit.rounding.corrected(logs), target, mesh)
            return Chunk.of(on_logs, group_limit, self.audit, inputs)

        with _devices.failing_together(mesh), labelled(self.label):
            chunk = weighed(inputs.target)
            with labelled("baseline"):
                chunk = chunk._replace(baseline=None if inputs.baseline is None else weighed(inputs.baseline))
            counted = self.reweighed(chunk) if self.reweighed else chunk
            terms = self.terms_of(counted)
        for counts, totals in _devices.gathered(
            (counted.counts, [each.sum() for each in terms.values()]), mesh
        ):
            self._counts = [Counts.merged([*self._counts, counts])]
            self._totals = {
                name: self._totals.get(name, 0) + float(more)
                for name, more in zip(terms, totals, strict=True)
            }
        # Sums, never averages: a group's length may depend on its rewards.
        sizes = np.bincount(chunk.unit).astype(np.float64)
        for role, each in chunk.by_role.items():
            groups = np.bincount(chunk.unit, each.least_w), sizes
            self._weights[role] = _devices.in_turn(Histogram.extended, self._weights[role], groups, mesh)
        sizes = np.ones_like(sizes) if self.per_group else sizes
        with _devices.float64():
            for name, bound in self._kept.items():
                groups = np.bincount(chunk.unit, terms[name]), sizes
                self.states[name] = _devices.in_turn(bound.update, self.states[name], groups, mesh)

    @property
    def counts(self) -> Counts:
        return self._counts[0]

    @property
    def reuse(self) -> dict[str, str]:
        """A warning for the target, and one for the baseline, if these rows trained it."""
        found = {role: reuse_warning(getattr(self.inputs, role), seen) for role, seen in self._seen.items()}
        return {role: warning for role, warning in found.items() if warning}

    @property
    def refutations(self) -> tuple[str, ...]:
        """The first reason, if any, to distrust the logs. To withhold a verdict costs no part of delta."""
        limit, found = self.counts.group_limit or 1, []
        for role, weights in self._weights.items():
            if Betting.refutes(weights, REFUTATION, limit):
                sign = f"The {role}'s weights average {weights.mean:.3g} where at most 1 is expected"
                found.append(refuted_propensities(sign, cause=f", or the {role} was fitted on these rows"))
        for name, fault in self.tests.items():
            if Betting.refutes(self.states[name], REFUTATION, 1 if self.per_group else limit):
                found.append(fault)
        return self.audit.faults or tuple(found[:1])

    @property
    def faults(self) -> tuple[str, ...]:
        return self.refutations + self.inputs.doubts

    def mean(self, name: Any) -> float:
        return self._totals[name] / (self.counts.groups if self.per_group else self.counts.rows)

    def lower(self, name: Any, delta: float, ceiling: float = np.inf) -> float:
        """The bound on the mean of those terms. A finite-sample one pays for the limit on groups."""
        bound, max_size = self.bounds[name], 1 if self.per_group else self.counts.group_limit or 1
        delta *= self.counts.delta_share if bound.finite_sample else 1
        with _devices.float64():
            lower = float(bound.lower(self.states[name], delta=delta, max_size=max_size, ceiling=ceiling))
        if np.isnan(lower):
            raise ValueError(f"the {bound.name} bound is NaN: it cannot take these terms")
        return lower


def fold(
    logs: Logs | LogStream,
    evidence: list[Evidence],
    group_limit: int | None,
    mesh: Mesh | None,
    rows_of: Callable[[Logs, int], NDArray[np.bool_]] | None = None,
) -> None:
    """Add every process's rows to each `evidence`, a chunk at a time: all, or `rows_of` a numbered one."""
    _devices.require_same("group_limit", group_limit or 0, mesh)
    for each in evidence:
        with labelled(each.label):
            _devices.require_same("policy", _comparable(each.inputs.target), mesh)
            _devices.require_same("baseline", _comparable(each.inputs.baseline), mesh)
    for number, chunk in enumerate(own_chunks(logs, mesh)):
        rows = rows_of(chunk, number) if rows_of else None
        for each in evidence:
            each.recognise(chunk, mesh)
            if rows is None or rows.any():
                each.add(chunk, rows, group_limit, mesh)


def checked_limit(group_limit: int | None, like: Logs) -> int | None:
    if group_limit is not None and _checks.count("group_limit", group_limit) and like.group is None:
        raise ValueError("group_limit needs logs with a group")
    return group_limit and int(group_limit)


@contextlib.contextmanager
def labelled(label: str) -> Iterator[None]:
    """Put a label, if there is one, before the errors."""
    try:
        yield
    except ValueError as error:
        if label:
            error.args = (f"{label}: {error}",)
        raise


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
        getattr(target, name, None)
        for name in ("explore", "size", "temperature", "action", "_schema", "_rule", "_in_words")
    ]
    return target, type(target).__qualname__, str(settings)
