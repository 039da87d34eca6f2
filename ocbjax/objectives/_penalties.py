"""Regularisers, which wrap any loss on logs."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from ocbjax import _checks
from ocbjax.batch import Batch
from ocbjax.objectives import _rows
from ocbjax.objectives._robust import without_duals
from ocbjax.objectives._rows import Model, Result

_NEVER = 1e-30


@dataclasses.dataclass(frozen=True)
class Penalised:
    objective: Callable[..., Any]
    _: dataclasses.KW_ONLY
    strength: float

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        require_loss(self.objective)
        _checks.non_negative("strength", self.strength)

    @property
    def _needs(self) -> frozenset[str]:
        return _rows.needs_of(self.objective)

    def _start(self, model: Model, batch: Batch, fixed: Any) -> Any:
        return _rows.start_of(self.objective, model, batch, fixed)


class EntropyBonus(Penalised):
    """`objective` - strength * the policy's mean entropy.

    On `Direct` the optimum for single actions is softmax(q / strength), for predicted rewards q.
    """

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        loss, metrics = self.objective(model, batch, key, fixed)
        table = _rows.log_table(model, batch)
        entropy = -jnp.sum(_rows.times_log(jnp.exp(table), table)) / len(table)
        return loss - self.strength * entropy, {**metrics, "entropy": entropy}


class KLPenalty(Penalised):
    """`objective` + strength * the mean of KL(policy || logger) over contexts.

    With `logging_probs` it sums over all actions, and takes a probability of 0 as 1e-30 to stay finite.
    Otherwise it is mean(w ln w - w + 1), for the importance weights w, which is unbiased if the logger covers
    the policy. A slate adds each slot's divergence, times the weight of the slots above it.

    On `Direct` the optimum for single actions is proportional to logger exp(q / strength).
    """

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        loss, metrics = self.objective(model, batch, key, fixed)
        kl = _divergences(model, batch).mean()
        return loss + self.strength * kl, {**metrics, "kl": kl}


def _divergences(model: Model, batch: Batch) -> Array:
    """[n], from the log-weights [n, steps] of the steps that have a propensity: a slot, or all the action."""
    scores, by_slot = batch.scores(model), batch.slot_log_propensity
    space, action = _rows.space_of(batch, scores.shape[-1]), batch.action
    if by_slot is None:
        log_w, filled = (space.log_prob(scores, action) - batch.log_propensity)[:, None], True
    else:
        log_w, filled = space.choice_log_probs(scores, action, eligible=batch.eligible) - by_slot, action >= 0
    if batch.logging_probs is None:
        capped = jnp.minimum(log_w, _rows.LARGEST_LOG_WEIGHT)
        each = _rows.times_log(jnp.exp(capped), capped) - jnp.expm1(capped)
    else:
        logger = space._scores_of(jnp.log(jnp.maximum(space._table_of(batch.logging_probs), _NEVER)))
        own, other = _rows.log_table(lambda _: scores, batch), _rows.log_table(lambda _: logger, batch)
        each = _rows.times_log(jnp.exp(own), _rows.difference(own, other))
        each = each.reshape(*log_w.shape, -1).sum(axis=-1)
    above = jnp.cumsum(jnp.pad(log_w[:, :-1], ((0, 0), (1, 0))), axis=1)
    return jnp.sum(filled * jnp.exp(jnp.minimum(above, _rows.LARGEST_LOG_WEIGHT)) * each, axis=1)


class NearLogger(Penalised):
    """`objective` + strength * the squared distance between the parameters and `Fixed.logger`.

    Source: London and Sandler (2019), "Bayesian counterfactual risk minimization".
    """

    @property
    def _needs(self) -> frozenset[str]:
        return super()._needs | {"logger"}

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        loss, metrics = self.objective(model, batch, key, fixed)
        gap = _rows.difference(without_duals(model), _rows.needed(fixed, "logger", self))
        squared_distance = jnp.asarray(optax.tree.norm(gap, squared=True))
        return loss + self.strength * squared_distance, {**metrics, "squared_distance": squared_distance}


def require_loss(objective: Any) -> None:
    if isinstance(objective, type) or not (callable(objective) and isinstance(objective, Hashable)):
        raise ValueError(
            f"objective must be a loss, hashable for jit, such as WeightedLikelihood(), got {objective!r}"
        )
