"""A reward model made of several, each of which left one fold of the logs out."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax.batch import Batch
from ocbjax.objectives import _rows
from ocbjax.policies import Model, run


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RewardModel:
    """What `fit_reward_model` returns: a pytree that maps contexts to predicted rewards.

    On the logs that it was fitted on, `evaluate` and the objectives ask each row's prediction of the
    model that never saw the row's group.
    """

    _models: tuple[Model, ...]
    _encoder: Model
    _fold: Array  # [groups], the model that left each group out
    _digest: Array  # of exactly its logs, in their order
    _fingerprint: Array  # which recognises a part of them too
    _reward_range: tuple[float, float] = dataclasses.field(metadata={"static": True})
    _multi_label: bool = dataclasses.field(metadata={"static": True})

    def __call__(self, context: Any) -> Array:
        """The models' mean prediction [n, K] in the rewards' units; [n, L, 2] for sets of labels."""
        return sum((self._predict(model, context) for model in self._models), jnp.zeros(())) / len(
            self._models
        )

    def __repr__(self) -> str:
        return f"RewardModel(folds={len(self._models)})"

    def _out_of_fold(self, context: Any, group: Any) -> Array:
        fold = jnp.asarray(self._fold)[group].reshape(-1, *(1, 1) if self._multi_label else (1,))
        predicted = self._predict(self._models[0], context)
        for number, model in enumerate(self._models[1:], 1):
            predicted = jnp.where(fold == number, self._predict(model, context), predicted)
        return predicted

    def _on(self, batch: Batch) -> Array:
        # Compiled code cannot compare digests. On other logs of this size any fold's model will do.
        if batch.group is not None and _rows.source(batch).groups == len(self._fold):
            return self._out_of_fold(batch.context, batch.group)
        return self(batch.context)

    def _predict(self, model: Model, context: Any) -> Array:
        low, high = self._reward_range
        scores = run(model, self._encoder, context)
        table = scores.reshape(len(scores), -1, 2) if self._multi_label else scores
        return low + (high - low) * jax.nn.sigmoid(table)
