"""The feature map of a learned prior. It is fixed before the certified rows are seen."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax._coded import Coded
from ocbjax.models import MLP
from ocbjax.policies import Model


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """The scaled context and a constant. With a `scorer`, that has norm 1 and follows the K scores.

    With a `network`, they come before its last hidden layer: together, all that its output is linear in.
    """

    scaler: Model | None
    scorer: Model | None = None
    network: MLP | None = None

    def __call__(self, context: Any) -> Any:
        scaled = context if self.scaler is None else self.scaler(context)
        return scaled.finished_by(self) if isinstance(scaled, Coded) else self.finish(scaled)

    def finish(self, scaled: Any) -> Array:
        return _joined(
            jnp.asarray(scaled, float) if self.scaler is None else scaled, self.scorer, self.network
        )


@jax.jit
def _joined(scaled: Array, scorer: Model | None, network: MLP | None) -> Array:
    features = jnp.concatenate([scaled, jnp.ones((*scaled.shape[:-1], 1), scaled.dtype)], axis=-1)
    if network is not None:
        return jnp.concatenate([features, network._hidden(scaled)], axis=-1)
    if scorer is None:
        return features
    # Only the contest at the top matters, however close the scores or many the poor actions.
    scores = scorer(scaled)
    odds = jax.nn.softmax(3 * scores / (scores.std(axis=-1, keepdims=True) + 1e-6))
    return jnp.concatenate([odds / odds.max(axis=-1, keepdims=True), _unit(features)], axis=-1)


def _unit(vectors: Array) -> Array:
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)
