"""A choice among estimators, by cross-validation against IPS. Source: Cief, Kveton and Kompan (2025)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ocbjax.evaluation._estimation import Estimation
from ocbjax.evaluation._fold import Chunk, Evidence, fold, labelled
from ocbjax.evaluation._reward_model import fit_reward_model
from ocbjax.evaluation._slots import require_slots, slot_weights
from ocbjax.intervals import Normal, Terms
from ocbjax.objectives import BySlot, Vouched


class Chosen(NamedTuple):
    key: Any
    estimation: Estimation
    mean: Callable[[str], float]  # as that of its `Evidence`
    note: str


def choose(candidates: dict[Any, tuple[Vouched, BySlot | None]], validator: Estimation) -> Chosen:
    """Each candidate is an estimator, and its record if it weighs slots. All share one weighing of the rows.

    The interval stays the validator's. That of the chosen one would have to pay for the choice, and may
    not exist.
    """
    if validator.audit.groups < 2:
        raise ValueError("a choice among estimators needs at least 2 rows, in different groups")
    chunk, means, errors = _weighed(validator), {}, {}
    shared_model = functools.cache(lambda: fit_reward_model(chunk.on_logs.logs, mesh=validator.mesh))
    unbiased = _by_group(
        _Candidate.like(validator, validator.estimator, None).terms(chunk, shared_model), chunk
    )
    estimations = {key: _Candidate.like(validator, *each) for key, each in candidates.items()}
    for key, estimation in estimations.items():
        with labelled(f"estimator {key!r}"):
            found = estimation.terms(chunk, shared_model)
        means[key] = {name: float(each.mean()) for name, each in found.items()}
        errors[key] = cross_validated(_by_group(found, chunk), unbiased)
    key = min(errors, key=errors.__getitem__)
    note = (
        f"Chose estimator {key!r} of {len(candidates)} by cross-validation against ips. The interval and the "
        "weights are those of ips whatever is chosen, so the choice costs no confidence."
    )
    return Chosen(key, estimations[key], means[key].__getitem__, note)


def cross_validated(terms: Terms, unbiased: Terms) -> float:
    """The mean squared gap between a candidate's estimate on k of n rows and the validator's on the rest.

    The two share out the rows in proportion to their variances. The mean is over all such splits, by the
    variance of a sum drawn without replacement: among a few random ones, a biased candidate can win by luck.
    """
    n, both = len(terms), terms.var() + unbiased.var()
    k = np.clip(int(n * (terms.var() / both if both else 0.5)), 1, n - 1)
    variance = k * (n - k) / (n - 1) * np.var(terms / k + unbiased / (n - k))
    return float((terms.mean() - unbiased.mean()) ** 2 + variance)


class _Candidate(Estimation):
    """An estimator's terms alone. Its bound is one that asks nothing of them."""

    @classmethod
    def like(cls, validator: Estimation, estimator: Vouched, by_slot: BySlot | None) -> "_Candidate":
        inputs = dataclasses.replace(validator.inputs, by_slot=by_slot)
        rest = validator.audit, validator.group_limit, validator.mesh
        return cls(estimator, Normal(), np.inf, validator.logs, inputs, *rest)

    def terms(self, chunk: Chunk, shared_model: Callable[[], Any]) -> dict[str, Terms]:
        if by_slot := self.inputs.by_slot:
            require_slots(by_slot, self.audit.like)
            chunk = self._with_slots(chunk, by_slot)
        elif self.declared.uses_reward_model and chunk.reward_model is None:
            own = self.estimator.own_reward_model(chunk.on_logs.logs)
            chunk = chunk._replace(reward_model=own or shared_model())
        return self._terms(self._reweighed(chunk))

    def _with_slots(self, chunk: Chunk, by_slot: BySlot) -> Chunk:
        slot_w = tuple(w[chunk.kept] for w in slot_weights(by_slot, chunk.on_logs, self.audit))
        rival = chunk.baseline and self._with_slots(chunk.baseline, by_slot)
        return chunk._replace(slot_w=slot_w, baseline=rival)


def _weighed(validator: Estimation) -> Chunk:
    """The one chunk of logs in memory."""
    chunks: list[Chunk] = []
    evidence = Evidence(validator.inputs, validator.audit, lambda chunk: chunks.append(chunk) or {}, {})
    fold(validator.logs, [evidence], validator.group_limit, validator.mesh)
    return chunks[0]


def _by_group(found: dict[str, Terms], chunk: Chunk) -> Terms:
    """The estimate's term for each group, as in `_numerics.pooled`: a split must not part a group's rows."""
    terms = found["estimate"]
    deviations = np.bincount(chunk.unit, terms - terms.mean())
    return terms.mean() + deviations * len(deviations) / len(terms)
