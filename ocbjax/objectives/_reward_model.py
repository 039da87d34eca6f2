"""A reward model made of several, each of which left one fold of the logs out."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax._candidates import Candidates
from ocbjax._encoding import Encoding
from ocbjax._provenance import Fingerprint, ordered_digest
from ocbjax.batch import Batch
from ocbjax.logs import Logs
from ocbjax.objectives import _rows
from ocbjax.policies import Model, candidates_of, run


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
    _action_encoder: Model | None = None  # if its models read action features

    _pairwise = True

    @classmethod
    def _of(cls, models: Sequence[Model], logs: Logs, encoding: Encoding, fold: Any) -> Self:
        seen = Fingerprint.of(logs, actions=encoding.actions).to_array()
        fold, digest, seen = map(jnp.asarray, (fold, ordered_digest(logs), seen))
        labels = logs.action.ndim > 1
        return cls(
            tuple(models), encoding.encoder, fold, digest, seen, logs.reward_range, labels, encoding.actions
        )

    def __call__(self, context: Any, action_features: Any = None, *, eligible: Any = None) -> Array:
        """The models' mean prediction [n, K] in the rewards' units; [n, L, 2] for sets of labels."""
        features = self._features(context, Candidates(eligible, action_features))
        total = sum((self._predict(model, context, features) for model in self._models), jnp.zeros(()))
        return total / len(self._models)

    def __repr__(self) -> str:
        return f"RewardModel(folds={len(self._models)})"

    def _out_of_fold(self, context: Any, group: Any, action_features: Any = None) -> Array:
        features = self._features(context, Candidates(None, action_features))
        fold = jnp.asarray(self._fold)[group].reshape(-1, *(1, 1) if self._multi_label else (1,))
        predicted = self._predict(self._models[0], context, features)
        for number, model in enumerate(self._models[1:], 1):
            predicted = jnp.where(fold == number, self._predict(model, context, features), predicted)
        return predicted

    def _on(self, batch: Batch) -> Array:
        # Compiled code cannot compare digests. On other logs of this size any fold's model will do.
        if batch.group is not None and _rows.source(batch).groups == len(self._fold):
            return self._out_of_fold(batch.context, batch.group, batch.features)
        return self(batch.context, batch.features)

    def _features(self, context: Any, given: Candidates) -> Any:
        return self._action_encoder and candidates_of(self._action_encoder, given, context).action_features

    def _predict(self, model: Model, context: Any, features: Any) -> Array:
        low, high = self._reward_range
        scores = run(model, self._encoder, context, action_features=features)
        table = scores.reshape(len(scores), -1, 2) if self._multi_label else scores
        return low + (high - low) * jax.nn.sigmoid(table)
