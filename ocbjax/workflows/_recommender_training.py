"""The loss and the validation score of a query tower."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax.objectives import Gradient
from ocbjax.retrieval import Index
from ocbjax.workflows._recommender_task import Users

_TEMPERATURE_SAMPLE = 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Catalogue:
    """What training reads and leaves fixed."""

    embeddings: Array
    index: Index
    inverse_temperature: Array


@dataclasses.dataclass(frozen=True)
class TowerLoss:
    """A `Gradient` as a loss for `train`. Equal records share one compiled program."""

    gradient: Gradient
    slate_size: int

    def __call__(
        self, tower: Any, users: Users, key: Array, fixed: Catalogue
    ) -> tuple[Array, dict[str, Array]]:
        queries = fixed.inverse_temperature * tower(users.contexts)
        terms = self.gradient.surrogate(
            queries,
            users.reward,
            embeddings=fixed.embeddings,
            index=fixed.index,
            key=key,
            slate_size=self.slate_size,
        )
        return -terms.mean(), {}


@functools.partial(jax.jit, static_argnames="slate_size")
def mean_reward(tower: Any, users: Users, index: Index, slate_size: int) -> Array:
    """The reward of the slates that would be served."""
    return users.reward(index.search(tower(users.contexts), slate_size)[0]).mean()


@jax.jit
def inverse_temperature(tower: Any, users: Users, embeddings: Array, index: Index) -> Array:
    """The factor on the queries at which the best item's logit leads the average by 0.7 ln(items).

    The softmax is then neither flat nor stuck on one item, whatever the scale of the embeddings.
    """
    queries = tower(users.contexts[:_TEMPERATURE_SAMPLE])
    average = embeddings.mean(axis=0)
    best = index.search(queries, 1)[0][:, 0]
    lead = jnp.mean(jnp.sum(queries * (embeddings[best] - average[None]), axis=1))
    # A tower that starts at zero has no lead yet; suppose that it will reach unit scale.
    typical = 3 * jnp.sqrt(jnp.sum(embeddings.var(axis=0)))
    lead = jnp.where(lead > 0, lead, jnp.where(typical > 0, typical, 1))
    return 0.7 * math.log(len(embeddings)) / lead
