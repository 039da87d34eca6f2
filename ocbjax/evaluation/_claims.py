"""Finite-sample bounds on differences in value, from the terms that the logs allow."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray
from scipy import special

from ocbjax import _checks, _devices
from ocbjax.evaluation._audit import Audit, fits_a_table, refuted_propensities
from ocbjax.evaluation._counts import default_limit
from ocbjax.evaluation._fold import Chunk, Evidence, labelled
from ocbjax.evaluation._inputs import Inputs
from ocbjax.evaluation._slots import assumption_of, require_logger
from ocbjax.evaluation._tables import Pilot, in_tables
from ocbjax.evaluation._targets import has_table
from ocbjax.evaluation._terms import Contrast, Role, Tables, chained, plain_terms
from ocbjax.evaluation._wagers import Wager, fitted_wager, fixed_wagers
from ocbjax.intervals import Betting, Bound, Drifting, Hedged, Terms
from ocbjax.logs import Logs
from ocbjax.objectives import capped_weights
from ocbjax.streams import LogStream

Per = Literal["row", "group"]

_GROUPS_FOR_A_CONSTANT, _GROUPS_FOR_A_DEPTH = 200, 40
_LARGEST_PILOT, _FEWEST_TO_SPARE = 0.1, 100
_SPARE_STAKES = 7  # the betting bound spreads its wealth, and about a seventh is on stakes that win
_FOUR_IN_FIVE = 0.9  # standard errors
_FIXED_WEIGHTS: dict[Role, Any] = {"logger": 1.0, "nothing": 0.0}

_UNPLAYED = refuted_propensities("Some actions were played less often than the logs say")
_STICKY = (
    "The weights of whole groups average more than 1, so the bounds are void. A total per group needs an "
    "action that was drawn afresh at each visit, and no copied rows. If each group kept one action, give it "
    "one row."
)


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
        if self.inputs.by_slot:
            require_logger(self.inputs.by_slot, self.audit)
        if self.per == "group" and self.inputs.by_slot:
            raise ValueError('per="group" takes no assume: any slot may change whether a user returns')

    @property
    def controlled(self) -> bool:
        return self.per == "row" and self.audit.knows_logger and self._has_tables

    @property
    def allows_learning(self) -> bool:
        """Whether the bounds hold under a logger that learned from these very rows."""
        return self.anytime and self.audit.like.time is not None and self.audit.like.group is None

    @property
    def assumptions(self) -> tuple[str, ...]:
        by_slot = self.inputs.by_slot
        own = () if by_slot is None else (assumption_of(by_slot, self.audit),)
        return *own, *self.audit.assumptions(allows_learning=self.allows_learning, per=self.per)

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the most that a value can be. A visit that never happens earns 0."""
        low, high = self.audit.like.reward_range
        return (low, high) if self.per == "row" else (self._visits * min(low, 0), self._visits * max(high, 0))

    @property
    def rows_of(self) -> Callable[[Logs, int], NDArray[np.bool_]] | None:
        """For `fold`: all but a pilot of the logs' own."""
        pilot = None if self.pilot else self._pilot
        return pilot and (lambda chunk, number: ~pilot.rows(chunk, number))

    def evidence(self, more_terms: Callable[[Chunk], Mapping[Any, Terms]], label: str = "") -> Evidence:
        with labelled(label):
            bounds: dict[Hashable, Bound] = {wager: self._bound(wager) for wager in self._wagers}
        tests: dict[Hashable, str] = {("idle", wager): _UNPLAYED for wager in self._wagers if wager.control}
        if self.per == "group":
            tests = {("chain", role): _STICKY for role in self.inputs.policies}

        def terms_of(chunk: Chunk) -> dict[Any, Terms]:
            found = {**more_terms(chunk), **self._terms(chunk.by_role)}
            if self._pays_in_full:
                logged = self._terms({role: each.unrounded() for role, each in chunk.by_role.items()})
                found |= {("logged", wager): logged[wager] for wager in self._wagers}
            return found

        return Evidence(self.inputs, self.audit, terms_of, bounds, label, self.per == "group", tests)

    def lower(self, evidence: Evidence, contrast: Contrast, delta: float) -> float:
        wagers = (wager for wager in self._wagers if wager.contrast == contrast)
        best = max(evidence.lower(wager, delta * wager.share) - wager.floor for wager in wagers)
        (low, high), ceiling = self.limits, float(contrast.plus != "nothing")
        return (high - low) * min(max(best, -contrast.floor), ceiling) + low * (ceiling - contrast.floor)

    def estimate(self, evidence: Evidence, contrast: Contrast, delta: float) -> tuple[float, ...]:
        """A gain by the steadiest terms: as logged, as the bound sees it, and as needed for 80% power."""
        errors = {
            each: evidence.states[each].standard_error for each in self._wagers if each.contrast == contrast
        }
        wager, (low, high) = min(errors, key=errors.__getitem__), self.limits
        names = ("logged", wager) if self._pays_in_full else wager, wager
        means = [evidence.mean(name) - wager.floor for name in names]
        level = delta * wager.share * evidence.counts.delta_share
        width = np.sqrt(2 * np.log(_SPARE_STAKES / level)) if self.anytime else -special.ndtri(level)
        return tuple(
            (high - low) * float(figure) for figure in (*means, (width + _FOUR_IN_FIVE) * errors[wager])
        )

    @property
    def _pays_in_full(self) -> bool:
        """For rounding. A control cancels most of it."""
        return not (self.audit.rounding.exact or self.controlled)

    @property
    def _visits(self) -> int:
        return self.group_limit or default_limit(self.audit.largest_group)

    @functools.cached_property
    def _has_tables(self) -> bool:
        like = self.audit.like
        with _devices.failing_together(self.mesh):
            own = fits_a_table(like) and all(has_table(each, like) for each in self.inputs.policies.values())
        return all(_devices.gathered(own, self.mesh))

    @functools.cached_property
    def _pilot(self) -> Pilot | None:
        if self.anytime or not self.controlled:
            return None
        if self.pilot or self.audit.groups < _FEWEST_TO_SPARE:
            return self.pilot
        wanted = _GROUPS_FOR_A_CONSTANT if self.inputs.reward_model is None else _GROUPS_FOR_A_DEPTH
        return Pilot(
            self.logs, self.inputs, min(wanted / self.audit.groups, _LARGEST_PILOT), self.seed, self.mesh
        )

    @functools.cached_property
    def _wagers(self) -> list[Wager]:
        if not self.controlled:
            depth = -self.inputs.by_slot.declare(np.inf).floor if self.inputs.by_slot else 0.0
            return [Wager(each, lift=depth * len(set(each) - set(_FIXED_WEIGHTS))) for each in self.contrasts]
        if self._pilot and (tables := self._pilot.tables(self.audit)):
            return [fitted_wager(contrast, self.audit, tables) for contrast in self.contrasts]
        modelled = self.inputs.reward_model is not None
        return [
            wager for each in self.contrasts for wager in fixed_wagers(each, self.audit, modelled=modelled)
        ]

    def _bound(self, wager: Wager) -> Bound:
        if not self.anytime:
            return Hedged(self.seed)
        drifts = self.allows_learning and wager.contrast.minus == "logger"
        return Drifting(wager.floor) if drifts else Betting()

    def _terms(self, chunks: dict[Role, Chunk]) -> dict[Any, Terms]:
        if self.per == "group":
            return self._terms_of_groups(chunks)
        chunk, found = chunks["target"], {}
        if by_slot := self.inputs.by_slot:
            w = _FIXED_WEIGHTS | {role: by_slot._multipliers(each.slot_w[1]) for role, each in chunks.items()}
            reward = chunk.on_logs.logs._unit_slot_reward()[chunk.kept]
            return {
                wager: plain_terms(w[wager.contrast.plus], w[wager.contrast.minus], reward).mean(axis=1)
                + wager.lift
                for wager in self._wagers
            }
        if any(wager.control for wager in self._wagers) or ("baseline" in chunks and self._has_tables):
            policies: dict[Role, Any] = {role: each.on_logs for role, each in chunks.items()}
            model = chunk.reward_model if self.controlled else None
            shared, columns = in_tables(policies, model, self.audit, self._from_tables)
            names = [name for wager in self._wagers if wager.control for name in (wager, ("idle", wager))]
            found = {
                name: column[chunk.kept]
                for name, column in zip(["shared", *names], [shared, *columns], strict=True)
            }
        shared = found.pop("shared", None)
        w = _FIXED_WEIGHTS | {role: each.least_w for role, each in chunks.items()}
        for wager in self._wagers:
            if not wager.control:
                (plus, minus), paired = wager.contrast, set(wager.contrast) == {"target", "baseline"}
                found[wager] = plain_terms(w[plus], w[minus], chunk.reward, shared if paired else None)
        return found

    def _from_tables(self, tables: Tables) -> tuple[Terms, list[Terms]]:
        target = tables.probs["target"]
        shared = np.minimum(target, tables.probs.get("baseline", target)).sum(axis=1)
        return shared, [
            terms for wager in self._wagers if wager.control for terms in wager.control.terms(tables)
        ]

    def _terms_of_groups(self, chunks: dict[Role, Chunk]) -> dict[Any, Terms]:
        """A visit is weighed by all the group's actions so far. Its last stands for those that never came."""
        chunk, (low, high) = chunks["target"], self.limits
        logs, visits = chunk.on_logs.logs, self._visits
        place, size = logs._places()[chunk.kept], np.bincount(chunk.unit)[chunk.unit]
        last = place == size - 1
        reward, nothing = (visits * logs.reward[chunk.kept] - low) / (high - low), -low / (high - low)
        w = _FIXED_WEIGHTS | {
            role: capped_weights(chained(each.least_log_w, chunk.unit, place))
            for role, each in chunks.items()
        }

        def terms(plus: Role, minus: Role) -> Terms:
            earned, never = (plain_terms(w[plus], w[minus], r) for r in (reward.clip(0, 1), nothing))
            return (earned + last * (visits - size) * never) / visits

        chains = {("chain", role): last * w[role] for role in chunks}
        return {**chains, **{wager: terms(*wager.contrast) for wager in self._wagers}}
