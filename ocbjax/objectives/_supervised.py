"""Losses that fit scores as supervised learning does. None is a ratio of probabilities to be maximised."""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax import _checks
from ocbjax._candidates import score_at
from ocbjax.batch import Batch
from ocbjax.objectives import _rows
from ocbjax.objectives._rows import Model, Result
from ocbjax.spaces import of_action


@dataclasses.dataclass(frozen=True, kw_only=True)
class WeightedLikelihood:
    """Reward-weighted log-likelihood: -mean(r / max(p, tau) log pi(a)).

    The loss is convex in the scores. With no floor its optimum is proportional to each action's
    expected reward, so the greedy policy is the best one.

    Attributes:
        tau: the floor on the propensities p. It trades variance for a bias towards the logger.
    """

    tau: float = 0.05

    _needs: ClassVar = frozenset()

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        _checks.positive("tau", self.tau)

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        inverse = jnp.exp(-jnp.maximum(batch.log_propensity, jnp.log(self.tau)))
        weight = _rows.in_unit_range(batch.reward, batch) * inverse
        return -jnp.mean(_rows.times_log(weight, _rows.log_prob(model, batch))), {}


@dataclasses.dataclass(frozen=True)
class RewardRegression:
    """The cross-entropy between sigmoid(scores)_a and the reward r, for the logged action a.

    Its optimum is each action's expected reward. It learns from failures as well as successes and
    divides by no propensity, so it has little variance, but is biased if the model is too simple.

    For sets of labels the loss is L Var(r - q), where q is the mean over labels of the policy's
    probability of the logged state. That suits a reward to which each label adds on its own. For slates it
    is the mean over slots, whose positions it ignores.
    """

    _needs: ClassVar = frozenset()

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        reward = _rows.in_unit_range(batch.reward, batch)
        if batch.action.ndim == 1:
            score = score_at(model, batch.context, batch.features, batch.action)
            score = of_action(batch.scores(model), batch.action) if score is None else score
            return jnp.mean(_cross_entropy(reward, score)), {}
        if batch.slot_log_propensity is not None:
            size, filled = batch.action.shape[1], batch.action >= 0
            each = (
                reward[:, None]
                if batch.slot_reward is None
                else _rows.in_unit_range(size * batch.slot_reward, batch)
            )
            scores = jnp.take_along_axis(batch.scores(model), batch.action.clip(min=0), axis=1)
            return jnp.mean(filled * _cross_entropy(each, jnp.where(filled, scores, 0))), {}
        scores = batch.scores(model)
        agreement = jnp.exp(_rows.space_of(batch, scores.shape[-1]).choice_log_probs(scores, batch.action))
        return agreement.shape[1] * jnp.var(reward - agreement.mean(axis=1)), {}


def _cross_entropy(reward: Array, score: Array) -> Array:
    return -_rows.times_log(reward, jax.nn.log_sigmoid(score)) - (1 - reward) * jax.nn.log_sigmoid(-score)


@dataclasses.dataclass(frozen=True)
class Imitation:
    """Fits the logger itself, which is where importance-weighted training should start.

    With `logging_probs` the loss is the cross-entropy with them. Otherwise it is mean(w - 1 - ln w),
    for the importance weights w: an estimate of KL(logger || policy) that uses the propensities, and
    has no noise at its optimum. Past ln w = 1 it goes on in a straight line, to spare the gradient.
    """

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        if (probs := batch.logging_probs) is not None and batch.slot_log_propensity is None:
            probs = _rows.space_of(batch, probs.shape[-1])._table_of(probs)
            return -jnp.sum(_rows.times_log(probs, _rows.log_table(model, batch))) / len(probs), {}
        log_w = _rows.log_prob(model, batch) - batch.log_propensity
        within = jnp.minimum(log_w, 1)
        return jnp.mean(jnp.expm1(within) - within + (math.e - 1) * jnp.maximum(log_w - 1, 0)), {}
