"""An estimator paired with a bound. Whether the two may go together follows from what they declare."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ocbjax import _checks, _devices
from ocbjax._chunks import in_chunks
from ocbjax.evaluation._audit import Audit
from ocbjax.evaluation._claims import Claims
from ocbjax.evaluation._fold import Chunk, Evidence, fold, labelled
from ocbjax.evaluation._inputs import Inputs
from ocbjax.evaluation._likelihood import LIKELIHOOD, likelihood_interval
from ocbjax.evaluation._marginals import marginalised
from ocbjax.evaluation._predictions import FITTED_HERE, Void, estimator_rows, flipped
from ocbjax.evaluation._reward_model import fit_reward_model
from ocbjax.evaluation._slot_rows import slot_rows
from ocbjax.evaluation._terms import Contrast
from ocbjax.intervals import Betting, Bound, Terms
from ocbjax.logs import Logs
from ocbjax.objectives import Declaration, Rows, Vouched
from ocbjax.streams import LogStream

_PROBES = np.stack(np.meshgrid(*2 * [np.log(np.geomspace(1e-9, 1, 28))])).reshape(2, -1)
_TERMS_AT_ONCE = 2**14
_FALSE_ALARMS = 1e-3
_ROUNDED_WEIGHTS, _ROUNDED_TERMS = 1e-5, 2e-3
_WRONG_LIKELIHOOD = (
    "The marginal weights average more than 1, so the interval is void: the likelihood, or the logger's "
    "probabilities, are not those that made these rows."
)


@dataclasses.dataclass(frozen=True)
class Estimation:
    """The bound gets "low" terms, whose mean is at most the value V, and "high" ones, for 1 - V.

    With a baseline, each side adds the baseline's other side, so that the two are compared row by row.
    """

    estimator: Vouched
    bound: Bound
    weight_limit: float
    logs: Logs | LogStream
    inputs: Inputs
    audit: Audit
    group_limit: int | None
    mesh: Mesh | None

    @functools.cached_property
    def declared(self) -> Declaration:
        return self.estimator.declare(self.weight_limit)

    def gather(self) -> Evidence:
        """Raises `Void` if the declarations, or then the rows, do not give the bound what it needs."""
        if self._strict:
            self._require_declarations()
        if self.bound is LIKELIHOOD and self.inputs.by_slot:
            raise ValueError("empirical_likelihood works from one weight a row, and not from a slot's")
        if self.bound is LIKELIHOOD and self._policies > 1:
            raise ValueError("empirical_likelihood takes no baseline: it bounds one policy's value")
        slacks = [f"slack {number}" for number in range(self._policies if self._needs_cover else 0)]
        bounds = {"low": self.bound, "high": self.bound} | dict.fromkeys(slacks, Betting())
        tests = dict.fromkeys((f"w {number}" for number in range(self._policies)), _WRONG_LIKELIHOOD)
        options = {"tests": tests if self._tests_weights else {}, "reweighed": self._reweighed}
        evidence = Evidence(self.inputs, self.audit, self._terms, bounds, **options)
        fold(self.logs, [evidence], self.group_limit, self.mesh)
        for slack, role in zip(slacks, ("target", "baseline"), strict=False):
            if self.weight_limit - evidence.lower(slack, _FALSE_ALARMS) < 1 - _ROUNDED_WEIGHTS:
                raise Void(
                    f"the weights average {self.weight_limit - evidence.mean(slack):.3g} instead of 1, so "
                    f"some of the {role}'s actions exceed weight_limit or were never explored"
                )
        return evidence

    def interval(self, evidence: Evidence, delta: float) -> tuple[float, float]:
        """In the rewards' units."""
        if self.bound is LIKELIHOOD:
            ends = likelihood_interval(evidence, delta, self.weight_limit)
        else:
            ranges = np.array(list(self._ranges.values()))
            ranges = ranges + ranges[::-1] if self._policies > 1 else ranges
            lower, upper = (
                evidence.lower(side, delta / 2, ceiling - floor) + floor - (self._policies - 1)
                for side, (floor, ceiling) in zip(self._ranges, ranges.tolist(), strict=True)
            )
            ends = lower, 2 - self._policies - upper
        low, high = self.audit.like.reward_range
        return tuple(low * (2 - self._policies) + (high - low) * end for end in ends)  # pyright: ignore[reportReturnType]

    @property
    def _policies(self) -> int:
        return 1 if self.inputs.baseline is None else 2

    @property
    def _strict(self) -> bool:
        return self.bound.finite_sample or self.bound.needs_floor or self.bound.needs_ceiling

    @property
    def _needs_cover(self) -> bool:
        """Whether the weights must average 1. A low bias counts any shortfall against the policy instead."""
        return self._strict and self.declared.bias == "none"

    @property
    def _tests_weights(self) -> bool:
        """Whether its weights are marginal, and of a likelihood that is said to be the true one."""
        return self.declared.marginal and self.declared.bias != "unknown"

    @property
    def _mirrored(self) -> bool:
        """Whether 1 - terms serves for 1 - V. If not, the estimator is run on 1 - reward."""
        return not self._strict or (self._needs_cover and self.declared.ceiling < np.inf)

    @property
    def _ranges(self) -> dict[str, tuple[float, float]]:
        floor, ceiling = (self.declared.floor, self.declared.ceiling) if self._strict else (0.0, np.inf)
        high = (1 - ceiling, 1 - floor) if self._strict and self._mirrored else (floor, ceiling)
        return {"low": (floor, ceiling), "high": high}

    def _require_declarations(self) -> None:
        declared = self.declared
        if not declared.rowwise:
            raise Void("for all that it declares, each of its terms depends on all the rows")
        if declared.bias not in ("low", "none"):
            raise Void(declared.doubt)
        if declared.uses_reward_model and self.inputs.reward_model is None:
            raise Void(FITTED_HERE)
        if declared.floor == -np.inf:
            raise Void("its terms have no known range; give weight_limit")
        if declared.bias == "none" and self.weight_limit == np.inf:
            raise Void("it is unbiased only if the logger covers the target; give weight_limit")
        if self.bound.needs_ceiling and declared.ceiling == np.inf:
            raise Void(
                "that bound needs a limit on the weights that was fixed beforehand; give weight_limit, or "
                "estimator=objectives.IPS(clip=...)"
            )

    def _reweighed(self, chunk: Chunk) -> Chunk:
        if not self.declared.marginal:
            return chunk
        return marginalised(chunk, self.estimator.likelihoods, self.audit, self.declared.name)

    def _terms(self, chunk: Chunk) -> dict[str, Terms]:
        if self.declared.uses_reward_model and chunk.reward_model is None and not chunk.slot_w:
            own = self.estimator.own_reward_model(logs := chunk.on_logs.logs)
            chunk = chunk._replace(reward_model=own or fit_reward_model(logs, mesh=self.mesh))
        found = self._terms_of_one(chunk, 0)
        if chunk.baseline is None:
            return found
        with labelled("baseline"):
            rival = self._terms_of_one(chunk.baseline._replace(reward_model=chunk.reward_model), 1)
        paired = {
            side: found[side] + rival[other]
            for side, other in (("low", "high"), ("high", "low"))
            if side in found
        }
        paired |= {
            **{name: found[name] - rival[name] for name in found if name.startswith("estimate")},
            "changed": found["changed"] | rival["changed"],
        }
        return found | rival | paired

    def _terms_of_one(self, chunk: Chunk, number: int) -> dict[str, Any]:
        if (largest := chunk.least_w.max()) > self.weight_limit * (1 + _ROUNDED_WEIGHTS):
            raise ValueError(
                f"weight_limit is {self.weight_limit}, but the logs hold a weight of {largest:.6g}"
            )
        rows, (low, high) = self._rows(chunk), self.audit.like.reward_range
        terms = self._row_terms(rows)
        found = {
            **self._estimates(chunk, rows, terms),
            "changed": np.abs(rows.w - chunk.w) > 1e-8 + 1e-3 * chunk.w,
        } | ({f"w {number}": chunk.least_w} if self._tests_weights else {})
        if self.bound is LIKELIHOOD:
            true = not found["changed"].any() and self.declared.marginal == self._tests_weights
            if self.declared.uses_reward_model or self.declared.uses_tables or not true:
                raise ValueError(
                    "empirical_likelihood works from the true weights, with no reward model or terms of yours"
                )
            return found | {"low": chunk.w * chunk.reward, "high": chunk.w * (1 - chunk.reward)}
        if self._strict:
            return found | self._strict_terms(chunk, rows, terms, number)
        mapped = (found["estimate"] - low) / (high - low)
        return found | {"low": mapped, "high": 1 - mapped}

    def _estimates(self, chunk: Chunk, rows: Rows, terms: Terms) -> dict[str, Terms]:
        """In the rewards' units: of the whole, and of each slot that has a reward."""
        logs, (low, high) = chunk.on_logs.logs, self.audit.like.reward_range

        def in_units(w: Terms, terms: Terms) -> Terms:
            return low * (w if self.declared.linear else 1) + (high - low) * terms

        if by_slot := self.inputs.by_slot:
            each = in_units(rows.slots.w, by_slot._slot_terms(rows.slots)).T
            whole = each.mean(axis=0)
        else:
            rewards = [] if logs._slot_reward is None else logs._unit_slot_reward()[chunk.kept].T
            each = [in_units(rows.w, self._row_terms(rows._replace(reward=reward))) for reward in rewards]
            whole = in_units(rows.w, terms)
        return {"estimate": whole} | {f"estimate {slot}": own / len(each) for slot, own in enumerate(each)}

    def _strict_terms(self, chunk: Chunk, rows: Rows, terms: Terms, number: int) -> dict[str, Terms]:
        """With rounded propensities, a strict bound gets the smaller of the terms at their two ends."""
        readings, most_w = [(rows, terms)], chunk.w
        if not self.audit.rounding.exact:
            ends = [
                chunk.at(np.maximum(end, chunk.log_prob - np.log(self.weight_limit)))
                for end in chunk.log_ends
            ]
            readings, most_w = [(each, self._row_terms(each)) for each in map(self._rows, ends)], ends[0].w
        sides = {
            "low": [own for _, own in readings],
            "high": [1 - own if self._mirrored else self._row_terms(flipped(each)) for each, own in readings],
        }
        found = {name: _shifted(np.min(side, axis=0), *self._ranges[name]) for name, side in sides.items()}
        return found | (
            {f"slack {number}": np.maximum(self.weight_limit - most_w, 0)} if self._needs_cover else {}
        )

    def _rows(self, chunk: Chunk) -> Rows:
        if chunk.slot_w:
            return slot_rows(chunk, self.declared)
        return estimator_rows(chunk, self._weights(chunk), self.declared, strict=self._strict)

    def _weights(self, chunk: Chunk) -> Terms:
        def weights(pairs: Terms) -> Terms:
            with _devices.float64():
                return np.asarray(self.estimator.row_weights(pairs[0], pairs[1]))

        rows = np.stack([chunk.log_prob, chunk.on_logs.logs.log_propensity[chunk.kept]])
        w = weights(rows)
        _checks.require("the regularised weights", w, np.isfinite(w), "must be finite")
        if not self._strict:
            return w
        # A function cannot be proved sound, so it is tried on these rows and on a grid, apart and together.
        some, probed = slice(_PROBES.shape[1]), weights(_PROBES)
        own, true = np.r_[w, probed], np.r_[chunk.w, np.exp(_PROBES[0] - _PROBES[1])]
        if self.declared.bias == "low" and np.any((own < 0) | (own > true * (1 + 1e-9))):
            raise Void("its regulariser can raise a weight above the true one, or make it negative")
        if not np.allclose(weights(np.hstack([rows[:, some], _PROBES])), np.r_[w[some], probed], 1e-9, 0):
            raise Void("its regulariser makes a row's weight depend on the other rows")
        return w

    def _row_terms(self, rows: Rows) -> Terms:
        name = f"the terms of {self.declared.name}"
        with _devices.float64(), jax.default_matmul_precision("highest"):
            if self.declared.rowwise and not self.declared.uses_tables:
                terms = in_chunks(self.estimator.row_terms, rows, _TERMS_AT_ONCE)
            else:
                terms = self.estimator.row_terms(rows)
        terms = _checks.numeric(name, terms, ndim=1).astype(np.float64)
        _checks.same_rows(name, len(terms), "the logs", len(rows.w))
        _checks.require(name, terms, np.isfinite(terms), "must be finite")
        return terms


class Certified(Estimation):
    """The estimator's estimate, between the bounds that a certificate would give."""

    _strict = False  # pyright: ignore[reportAssignmentType, reportIncompatibleMethodOverride]

    @functools.cached_property
    def claims(self) -> Claims:
        rival = "nothing" if self.inputs.baseline is None else "baseline"
        contrasts = Contrast("target", rival), Contrast(rival, "target")
        inputs = (
            self.inputs
            if self.declared.uses_reward_model
            else dataclasses.replace(self.inputs, reward_model=None)
        )
        anytime = isinstance(self.bound, Betting)
        return Claims(contrasts, self.logs, inputs, self.audit, self.group_limit, self.mesh, anytime)

    def gather(self) -> Evidence:
        evidence = self.claims.evidence(self._terms)
        fold(self.logs, [evidence], self.group_limit, self.mesh, self.claims.rows_of)
        return evidence

    def interval(self, evidence: Evidence, delta: float) -> tuple[float, float]:
        lower, upper = (
            self.claims.lower(evidence, contrast, delta / 2) for contrast in self.claims.contrasts
        )
        return lower, -upper


def _shifted(terms: Terms, floor: float, ceiling: float) -> Terms:
    """From 0 up. Rounded probabilities may carry a term a little outside its range, and no further."""
    within = terms.clip(floor, ceiling)
    if not np.allclose(terms, within, _ROUNDED_TERMS, _ROUNDED_TERMS):
        raise ValueError(f"the estimator's terms leave the range that it declares, from {floor} to {ceiling}")
    return within - floor
