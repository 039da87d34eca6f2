"""One estimator's terms on the evidence, and the intervals around their mean. Call it in float64."""

import dataclasses
from typing import Self

import jax.numpy as jnp
import numpy as np

from ocbjax import _checks
from ocbjax.evaluation import _intervals
from ocbjax.evaluation._evidence import Evidence
from ocbjax.evaluation._intervals import NEEDS_MAXIMUM, Sides, Terms
from ocbjax.evaluation._pairing import is_regularised
from ocbjax.evaluation._predictions import Modelled
from ocbjax.evaluation._weights import LOG_WEIGHT_CAP
from ocbjax.objectives import IPS, Direct, DoublyRobust
from ocbjax.objectives._estimates import Predictions, Weighted

Interval = tuple[tuple[float, float], tuple[str, ...]]  # the ends, and notes

_FEW_GROUPS = 30
_NO_WIDTH = 1e-12


@dataclasses.dataclass(frozen=True)
class Estimation:
    record: Weighted | Direct
    evidence: Evidence
    w: Terms  # after any regulariser
    terms: Terms
    weight_limit: float

    @classmethod
    def of(
        cls,
        record: Weighted | Direct,
        evidence: Evidence,
        modelled: Modelled | None,
        weight_limit: float | None,
    ) -> Self:
        predictions = (
            Predictions._make(part[evidence.kept] for part in modelled.predictions) if modelled else None
        )
        if isinstance(record, Direct):
            assert predictions
            w, terms = evidence.w, predictions.direct
        else:
            w = np.asarray(record._weights(evidence.log_prob, evidence.log_propensity, LOG_WEIGHT_CAP))
            _checks.require("the regularised weights", w, np.isfinite(w), "must be finite")
            terms = np.asarray(record._combine(w, evidence.reward, predictions))
        return cls(record, evidence, w, terms, weight_limit or np.inf)

    def bounds(self, name: str, delta: float) -> Interval:
        """A finite-sample interval, for an estimator that `_pairing` allows."""
        if isinstance(self.record, IPS):
            sides = Sides.of_weights(
                self.w, self.evidence.reward, min(self.record.clip or np.inf, self.weight_limit)
            )
        else:
            sides = Sides.of_corrected(self.terms, self.weight_limit)
        if name in NEEDS_MAXIMUM and sides.maximum == np.inf:
            raise ValueError(
                f"the {name} bound needs a limit on the weights that was fixed beforehand: give "
                "weight_limit, or estimator=objectives.IPS(clip=...)"
            )
        return _intervals.finite_sample(name, sides, self.evidence, delta), self.evidence.extent.looseness

    def approximate(self, name: str, delta: float) -> Interval:
        """An asymptotic interval."""
        notes = self._caveats()
        if name == "empirical_likelihood":
            if is_regularised(self.record) or isinstance(self.record, Direct | DoublyRobust):
                raise ValueError("empirical_likelihood works from the true weights, with no reward model")
            return _intervals.empirical_likelihood(self.evidence, delta, self.weight_limit), notes
        low, high = _intervals.robust(name, jnp.asarray(self.terms), self.evidence, delta)
        if high - low < _NO_WIDTH and not isinstance(self.record, Direct):
            flat = (
                "The terms do not vary, so they give an asymptotic interval no width: it is the whole range."
            )
            return (0.0, 1.0), (*notes, flat)
        return (low, high), notes

    def _caveats(self) -> tuple[str, ...]:
        notes, changed = [], np.sum(~np.isclose(self.w, self.evidence.w, rtol=1e-3))
        if isinstance(self.record, Direct):
            notes.append("The interval leaves out the reward model's errors, which may be far larger.")
        if changed:
            notes.append(f"The interval leaves out the bias from regularising {changed:,} of the weights.")
        if self.evidence.groups < min(_FEW_GROUPS, len(self.w)):
            notes.append(f"The groups number {self.evidence.groups}: too few for an asymptotic interval.")
        return tuple(notes)
