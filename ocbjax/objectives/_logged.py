"""Losses for `train` on a `Batch` of logs with rewards in [0, 1]. The parameters are a scoring model."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ocbjax import _checks
from ocbjax.logs import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class WeightedLikelihood:
    """Reward-weighted log-likelihood: -mean(r / max(p, floor) log softmax(scores)_a).

    Rewards must be in [0, 1]. The loss is convex in the scores. With no floor its optimum is
    proportional to each action's expected reward, so the greedy policy is the best one.

    Attributes:
        floor: on the propensities p. It trades variance for a bias towards the logger.
    """

    floor: float = 0.05

    def __post_init__(self) -> None:
        _checks.positive("floor", self.floor)

    def __call__(
        self, model: Callable[[Array], Array], batch: Batch, key: Array, fixed: Any = None
    ) -> tuple[Array, dict[str, Array]]:
        log_prob = _at_logged_action(jax.nn.log_softmax(model(batch.context)), batch)
        weight = batch.reward * jnp.exp(-jnp.maximum(batch.log_propensity, math.log(self.floor)))
        return -jnp.mean(weight * log_prob), {}


@dataclasses.dataclass(frozen=True)
class RewardRegression:
    """The cross-entropy between sigmoid(scores)_a and the reward r, for the logged action a.

    Rewards must be in [0, 1]. Its optimum is each action's expected reward. It learns from failures
    as well as successes and divides by no propensity, so it has little variance, but is biased if
    the model is too simple.
    """

    def __call__(
        self, model: Callable[[Array], Array], batch: Batch, key: Array, fixed: Any = None
    ) -> tuple[Array, dict[str, Array]]:
        logit = _at_logged_action(model(batch.context), batch)
        return optax.sigmoid_binary_cross_entropy(logit, batch.reward).mean(), {}


def _at_logged_action(values: Array, batch: Batch) -> Array:
    return jnp.take_along_axis(values, batch.action[:, None], axis=1)[:, 0]
