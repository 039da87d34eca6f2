"""Finite-sample bounds on differences in value: which terms to bet on, and with what share of delta."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _checks, _devices
from ocbjax.evaluation._audit import Audit, fits_a_table
from ocbjax.evaluation._counts import default_limit
from ocbjax.evaluation._fold import Chunk, Evidence, labelled
from ocbjax.evaluation._inputs import Inputs
from ocbjax.evaluation._predictions import predictor
from ocbjax.evaluation._targets import Places, TargetOnLogs, has_table
from ocbjax.evaluation._terms import LARGEST_CLIP, Contrast, Controlled, Role, Tables, chained, plain_terms
from ocbjax.intervals import Betting, Bound, Drifting, Hedged, Terms
from ocbjax.logs import Logs
from ocbjax.objectives import LOG_WEIGHT_CAP
from ocbjax.streams import LogStream, lots, own_chunks

Per = Literal["row", "group"]

_DEPTH = 4.0  # when no rows can be spared to fit it
_CONSTANTS = 8  # the constant controls are k / 8
_SHARE_OF_NO_CONTROL = 0.8  # of delta; rare rewards gain nothing from a constant, and must not pay for it
_GROUPS_FOR_A_CONSTANT, _GROUPS_FOR_A_DEPTH = 200, 40
_LARGEST_PILOT, _FEWEST_TO_SPARE = 0.1, 100
_DEPTH_QUANTILE, _CLIP_MARGIN = 0.99, 1.5


class Pilot(NamedTuple):
    """Logs of which a random `share` of the groups fix a control's settings. No bound may use those."""

    logs: Logs | LogStream
    inputs: Inputs
    share: float

    def rows(self, seed: int, mesh: Mesh | None, chunk: Logs, number: int) -> NDArray[np.bool_]:
        return lots(chunk, number, seed, mesh, draw=4) < self.share


class _Wager(NamedTuple):
    contrast: Contrast
    control: Controlled | None
    share: float  # of delta

    @property
    def floor(self) -> float:
        return self.control.depth if self.control else self.contrast.floor


@dataclasses.dataclass(frozen=True)
class Claims:
    """Lower bounds on some `contrasts`, in the rewards' units. Each is the best of one or two wagers.

    Attributes:
        anytime: bet so that the bounds hold at every look, or else for one.
        pilot: for one look. By default a few of the logs' own groups.
    """

    contrasts: tuple[Contrast, ...]
    logs: Logs | LogStream
    inputs: Inputs
    audit: Audit
    group_limit: int | None
    mesh: Mesh | None
    anytime: bool = True
    per: Per = "row"
    seed: int = 0
    pilot: Pilot | None = None

    def __post_init__(self) -> None:
        _checks.one_of("per", self.per, ("row", "group"))
        if self.per == "group" and self.audit.like.group is None:
            raise ValueError('per="group" needs logs with a group')

    def evidence(self, more_terms: Callable[[Chunk], Mapping[str, Terms]], label: str = "") -> Evidence:
        """To fold over the logs' `rows_of`."""
        with labelled(label):
            bounds = {str(wager): self._bound(wager) for wager in self._wagers}
        return Evidence(
            self.inputs,
            self.audit,
            lambda chunk: {**more_terms(chunk), **self._terms(chunk)},
            bounds,
            label,
            self.per == "group",
        )

    @property
    def rows_of(self) -> Callable[[Logs, int], NDArray[np.bool_]] | None:
        """All but a pilot of the logs' own."""
        pilot = None if self.pilot else self._pilot
        return pilot and (lambda chunk, number: ~pilot.rows(self.seed, self.mesh, chunk, number))

    @property
    def controlled(self) -> bool:
        return self.per == "row" and self.audit.knows_logger and self._has_tables

    @property
    def allows_learning(self) -> bool:
        """Whether the bounds hold under a logger that learned from these very rows."""
        return self.anytime and self.audit.like.time is not None and self.audit.like.group is None

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the most that a value can be. A visit that never happens earns 0."""
        low, high = self.audit.like.reward_range
        return (low, high) if self.per == "row" else (self._visits * min(low, 0), self._visits * max(high, 0))

    def lower(self, evidence: Evidence, contrast: Contrast, delta: float) -> float:
        wagers = (wager for wager in self._wagers if wager.contrast == contrast)
        best = max(evidence.lower(str(wager), delta * wager.share) - wager.floor for wager in wagers)
        best = np.clip(best, -contrast.floor, float(contrast.plus != "nothing"))
        low, high = self.limits
        return (high - low) * float(best) + low * ((contrast.plus != "nothing") - contrast.floor)

    def estimate(self, evidence: Evidence, contrast: Contrast) -> tuple[float, float]:
        """Of a difference between two policies, with its standard error, by the steadiest terms."""
        wagers = (wager for wager in self._wagers if wager.contrast == contrast)
        error, mean = min(
            (evidence.states[str(w)].standard_error, evidence.mean(str(w)) - w.floor) for w in wagers
        )
        low, high = self.limits
        return (high - low) * mean, (high - low) * error

    def _bound(self, wager: _Wager) -> Bound:
        if not self.anytime:
            return Hedged(self.seed)
        return (
            Drifting(wager.floor) if self.allows_learning and wager.contrast.minus == "logger" else Betting()
        )

    @functools.cached_property
    def _wagers(self) -> list[_Wager]:
        if not self.controlled:
            return [_Wager(contrast, None, 1.0) for contrast in self.contrasts]
        if self._pilot and (tables := self._pilot_tables(self._pilot)):
            return [_Wager(contrast, self._fitted(contrast, tables), 1.0) for contrast in self.contrasts]
        return [wager for contrast in self.contrasts for wager in self._unfitted(contrast)]

    def _unfitted(self, contrast: Contrast) -> list[_Wager]:
        """With settings that were fixed beforehand, or that a union bound pays for."""
        clip, against = self._clip, contrast.against_policy
        depth = clip + 2 if against else _DEPTH
        # A deep floor allows only small bets, so few rows may show more without it.
        plain, left = ([_Wager(contrast, None, 0.5)], 0.5) if against else ([], 1.0)
        if self.inputs.reward_model is not None:
            return [*plain, _Wager(contrast, Controlled(contrast, None, clip, depth), left)]
        constant = round(_CONSTANTS * self.audit.mean_reward) / _CONSTANTS
        share = (1 - _SHARE_OF_NO_CONTROL) / _CONSTANTS if constant else _SHARE_OF_NO_CONTROL
        control = _Wager(contrast, Controlled(contrast, constant, clip, depth), left * share)
        return (plain or [_Wager(contrast, None, _SHARE_OF_NO_CONTROL)]) + [control] * bool(
            against or constant
        )

    def _fitted(self, contrast: Contrast, tables: Tables) -> Controlled:
        constant = float(tables.reward.mean()) if tables.predicted is None else None
        clip, least = self._clip, 1.0
        if contrast.against_policy:
            p, excess = (
                tables.probs["logger"],
                tables.probs[contrast.minus] - tables.probs.get(contrast.plus, 0),
            )
            clip = float(np.clip(_CLIP_MARGIN * (excess / np.where(p > 0, p, np.inf)).max(), 1, clip))
            least = clip + 1
        control = Controlled(contrast, constant, clip, least)
        return control._replace(
            depth=max(least, float(np.quantile(control.needed_depths(tables), _DEPTH_QUANTILE)))
        )

    @functools.cached_property
    def _pilot(self) -> Pilot | None:
        if self.anytime or not self.controlled:
            return None
        if self.pilot or self.audit.groups < _FEWEST_TO_SPARE:
            return self.pilot
        wanted = _GROUPS_FOR_A_CONSTANT if self.inputs.reward_model is None else _GROUPS_FOR_A_DEPTH
        return Pilot(self.logs, self.inputs, min(wanted / self.audit.groups, _LARGEST_PILOT))

    def _pilot_tables(self, pilot: Pilot) -> Tables | None:
        parts = []
        for number, chunk in enumerate(own_chunks(pilot.logs, self.mesh)):
            rows = pilot.rows(self.seed, self.mesh, chunk, number)
            with _devices.failing_together(self.mesh):
                if rows.any():
                    inputs = pilot.inputs.take(rows)
                    on_logs = self._on_logs(chunk._take(rows), inputs)
                    parts.append(self._in_tables(on_logs, inputs.reward_model, lambda tables: tables))
        if not all(_devices.gathered(bool(parts), self.mesh)):
            return None
        parts = [part for own in parts for part in _devices.gathered(own, self.mesh)]
        return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)

    @functools.cached_property
    def _has_tables(self) -> bool:
        like = self.audit.like
        if not fits_a_table(like):
            return False
        given = [each for each in (self.inputs.target, self.inputs.baseline) if each is not None]
        with _devices.failing_together(self.mesh):
            own = all(has_table(each, like) for each in given)
        return all(_devices.gathered(own, self.mesh))

    @property
    def _clip(self) -> float:
        uniform = self.audit.rounding.uniform
        return LARGEST_CLIP if uniform is None else min(LARGEST_CLIP, float(len(uniform)))

    @property
    def _visits(self) -> int:
        return self.group_limit or default_limit(self.audit.largest_group)

    def _on_logs(self, logs: Logs, inputs: Inputs) -> dict[Role, TargetOnLogs]:
        found: dict[Role, TargetOnLogs] = {"target": TargetOnLogs.of(logs, inputs.target, self.mesh)}
        with labelled("baseline"):
            return found | (
                {}
                if inputs.baseline is None
                else {"baseline": TargetOnLogs.of(logs, inputs.baseline, self.mesh)}
            )

    def _in_tables(
        self, on_logs: dict[Role, TargetOnLogs], reward_model: Any, use: Callable[[Tables], Any]
    ) -> Any:
        """`use` of a few rows' tables at a time, joined."""
        logs, count = on_logs["target"].logs, self.audit.like.n_actions
        tables, reward = {role: each.table("a bound") for role, each in on_logs.items()}, logs._unit_reward()
        predict = (
            predictor(logs, reward_model, strict=True)
            if self.controlled and reward_model is not None
            else None
        )

        def of_rows(rows: Places) -> Any:
            probs: dict[Role, Terms] = {role: table(rows)[:, :count] for role, table in tables.items()}
            half_width, predicted = None, predict and predict(rows)
            if self.controlled:
                probs["logger"] = self.audit.logger(logs, rows)
                half_width = self.audit.rounding.half_width(probs["logger"])
            if predicted is not None:
                if predicted.shape[1:] not in (
                    (count,),
                    (logs.n_actions,),
                ):
                    raise ValueError(
                        f"the reward model must give shape {len(rows), count}, got {predicted.shape}"
                    )
                _checks.require(
                    "the reward model's predictions", predicted, np.isfinite(predicted), "must be finite"
                )
                predicted = predicted[:, :count].clip(0, 1)
            return use(Tables(logs.action[rows], reward[rows], probs, half_width, predicted))

        return on_logs["target"].in_chunks(of_rows, pad=all(each.pad for each in on_logs.values()))

    def _terms(self, chunk: Chunk) -> dict[str, Terms]:
        chunks: dict[Role, Chunk] = {"target": chunk} | (
            {"baseline": chunk.baseline} if chunk.baseline else {}
        )  # pyright: ignore[reportAssignmentType]
        if self.per == "group":
            return self._terms_of_groups(chunks)
        controls = {str(wager): wager.control for wager in self._wagers if wager.control}
        paired = chunk.baseline is not None and self._has_tables

        def from_tables(tables: Tables) -> dict[str, Terms]:
            found = {name: control.terms(tables) for name, control in controls.items()}
            return found | (
                {"shared": np.minimum(*(tables.probs[role] for role in chunks)).sum(axis=1)} if paired else {}
            )

        found = {}
        if controls or paired:
            on_logs: dict[Role, TargetOnLogs] = {role: each.on_logs for role, each in chunks.items()}
            found = self._in_tables(on_logs, chunk.reward_model, from_tables)
            found = {name: terms[chunk.kept] for name, terms in found.items()}
        shared, w = (
            found.pop("shared", None),
            {role: each.least_w for role, each in chunks.items()} | _FIXED_WEIGHTS,
        )
        return found | {
            str(wager): plain_terms(
                *map(w.__getitem__, wager.contrast),
                chunk.reward,
                shared if set(wager.contrast) == set(chunks) else None,
            )
            for wager in self._wagers
            if not wager.control
        }

    def _terms_of_groups(self, chunks: dict[Role, Chunk]) -> dict[str, Terms]:
        """A visit is weighed by all the group's actions so far. Its last stands for those that never came."""
        chunk, (low, high) = chunks["target"], self.limits
        logs, visits = chunk.on_logs.logs, self._visits
        place, size = logs._places()[chunk.kept], np.bincount(chunk.unit)[chunk.unit]
        missed = np.where(place == size - 1, visits - size, 0)
        reward, nothing = (visits * logs.reward[chunk.kept] - low) / (high - low), -low / (high - low)
        w = _FIXED_WEIGHTS | {
            role: np.exp(np.minimum(chained(each.least_log_w, chunk.unit, place), LOG_WEIGHT_CAP))
            for role, each in chunks.items()
        }

        def terms(plus: Role, minus: Role) -> Terms:
            earned, never = (plain_terms(w[plus], w[minus], r) for r in (reward.clip(0, 1), nothing))
            return (earned + missed * never) / visits

        return {str(wager): terms(*wager.contrast) for wager in self._wagers}


_FIXED_WEIGHTS: dict[Role, Any] = {"logger": 1.0, "nothing": 0.0}
