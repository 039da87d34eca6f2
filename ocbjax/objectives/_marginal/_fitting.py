"""Small models that are stopped early, and cross-fitted so that no row's scores have seen that row."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._candidates import reads_features
from ocbjax._encoding import Encoding
from ocbjax.logs import Logs
from ocbjax.objectives._reward_model import RewardModel
from ocbjax.policies import Model, run
from ocbjax.training import Loss, Runtime, Schedule

_FOLDS = 3
_VALIDATES_EVERY = 5
_MOST_VALIDATED = 2**14


class Scores(RewardModel):
    """Models of folds whose scores go through no sigmoid, so that they add up."""

    def _predict(self, model: Model, context: Any, features: Any) -> Array:
        low, high = self._reward_range
        return low + (high - low) * run(model, self._encoder, context, action_features=features)


@dataclasses.dataclass(frozen=True)
class Folds:
    """Logs whose groups are dealt into folds, and the same logs `encoded` for a model."""

    logs: Logs
    encoding: Encoding
    encoded: Logs
    of_group: NDArray[np.intp]

    @classmethod
    def of(cls, logs: Logs, seed: int) -> Self:
        _checks.scorable(logs.n_actions, "pass a model or a likelihood of your own")
        place, encoding = logs._dealt(_FOLDS, seed), Encoding.fit(logs)
        return cls(logs, encoding, encoding.applied(logs), place % _FOLDS)

    @property
    def outside(self) -> list[NDArray[np.intp]]:
        """The rows that each fold's model may see."""
        fold = self.of_group[self.logs._units()]
        return [np.flatnonzero(fold != number) for number in range(_FOLDS)]

    def scores(self, models: Sequence[Model], reward_range: tuple[float, float]) -> Scores:
        return Scores._of(models, self.logs._replace(reward_range=reward_range), self.encoding, self.of_group)


def best_fit(
    loss: Loss, starts: Sequence[Any], examples: NDArray[Any], unit: NDArray[Any], data: Any, seed: int
) -> Any:
    """Of these models, trained on `examples`, the best on those of a fifth of the independent units.

    The `loss` gets `data` as its fixed part, whose first entry is the standardised contexts.
    """
    unit = np.unique(unit, return_inverse=True)[1]
    rng = np.random.default_rng(seed)
    validates = rng.permutation(unit.max() + 1)[unit] % _VALIDATES_EVERY == 0
    if validates.all():
        raise ValueError("one row or group is too few to fit a model on")
    training, validation = (
        _rounded_up(rng.permutation(examples[part])[:most])
        for part, most in ((~validates, None), (validates, _MOST_VALIDATED))
    )
    schedule = Schedule.for_scorer(len(training), data[0].shape[1], None, seed=seed, runtime=Runtime())
    return schedule.best_of(loss, starts, training, validation, data)


def scores_at(model: Any, context: Array, features: Any, rows: Array, actions: Array) -> Array:
    """The scores [m, j] of some actions in some rows. A model of pairs skips the other actions."""
    if not reads_features(model):
        return jnp.take_along_axis(model(context[rows]), actions, axis=1)
    return model(context[rows], features[actions] if features.ndim == 2 else features[rows[:, None], actions])


def _rounded_up(examples: NDArray[Any]) -> NDArray[Any]:
    """Repeating a few lets folds of about one size share a compiled program."""
    step = 2 ** max(len(examples).bit_length() - 4, 0)
    return examples[np.arange(-(-len(examples) // step) * step) % len(examples)]
