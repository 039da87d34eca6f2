"""A slate policy's scores, from a model of what single slots earn."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array

from ocbjax._candidates import scores_of


class Ranker(nnx.Module):
    """The logits of `model` over a `temperature`. Its last `padding` features are 0: an average slot."""

    def __init__(self, model: Any, padding: int, temperature: float) -> None:
        self.model, self.padding, self.temperature = model, padding, temperature

    def __call__(self, context: Array, *action_features: Array) -> Array:
        context = jnp.pad(context, [(0, 0)] * (context.ndim - 1) + [(0, self.padding)])
        return scores_of(self.model, context, *action_features or [None]) / self.temperature

    @property
    def __wrapped__(self) -> Any:
        """So that its signature is the model's, which says whether it reads action features."""
        return self.model

    @property
    def _pairwise(self) -> bool:
        return getattr(self.model, "_pairwise", False)
