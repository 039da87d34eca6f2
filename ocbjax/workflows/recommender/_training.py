"""Training a query tower in stages, and keeping the one that serves best."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax.objectives import Gradient
from ocbjax.retrieval import BlockIndex, ExactIndex, HostIndex, Index
from ocbjax.retrieval._graph import GraphIndex
from ocbjax.retrieval._split import Table
from ocbjax.training import Loss, Runtime, Trained, annealed_adam, train
from ocbjax.workflows.evidence._overlap import Overlap
from ocbjax.workflows.recommender._task import Users

_SAMPLE_USERS = 512
_CHECKS = 10
_FEWEST_EARNERS = 30
_MOST_ITEMS_TO_SCAN = 4096


class Served(NamedTuple):
    """A tower, the items, their index sized for its queries, and what the validation users earn."""

    tower: Any
    embeddings: Any  # an array, or a table that is split as the index is
    search: Index
    reward: float

    @property
    def training_index(self) -> Index:
        return _for_training(self.search)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Catalogue:
    """What training reads and leaves fixed."""

    embeddings: Any
    index: Index
    inverse_temperature: Array
    reward_fixed: Any


@dataclasses.dataclass(frozen=True)
class Training:
    """The encoded users and the settings that all stages share."""

    fit: Users
    validation: Users
    slate_size: int
    learning_rate: float
    steps: int
    batch_size: int
    seed: int
    runtime: Runtime
    max_k: int  # the largest k that any stage searches for

    def default_index(self, embeddings: NDArray[np.float32]) -> Index:
        if len(embeddings) <= _MOST_ITEMS_TO_SCAN:
            return ExactIndex.build(embeddings)
        return BlockIndex._unplanned(embeddings, np.random.default_rng(self.seed))  # `serve` sizes it

    def start(self, towers: Sequence[Any], embeddings: Table, index: Index) -> Served:
        """The best of `towers`; the first wins a tie."""
        first = self.serve(towers[0], embeddings, index)
        best = max(towers, key=functools.partial(self._reward, index=first.training_index))
        return first if best is towers[0] else self.serve(best, embeddings, index)

    def improve(
        self, best: Served, gradient: Gradient, key: Array, *, first: bool
    ) -> tuple[Served, Trained[Any]]:
        last, index = best.tower, best.training_index

        def validate(tower: Any) -> float:
            nonlocal last
            last = tower
            return self._reward(tower, index)

        loss = TowerLoss(gradient, self.slate_size)
        trained = self.run(loss, best.tower, key, fixed=self.catalogue(best), validate=validate)
        if max(self._earners(tower, index) for tower in (best.tower, trained.params)) < _FEWEST_EARNERS:
            # A choice among so few hits is luck. Some training is a safer bet than none; more may not be.
            return self.serve(last, best.embeddings, best.search) if first else best, trained
        served = self.serve(trained.params, best.embeddings, best.search) if trained.step else best
        return served if served.reward > best.reward else best, trained

    def run(
        self, loss: Loss, params: Any, key: Array, *, check_every: int | None = None, **options: Any
    ) -> Trained[Any]:
        return train(
            loss,
            params,
            self.fit.sharing(None),
            key=key,
            optimizer=annealed_adam(self.learning_rate, self.steps),
            batch_size=self.batch_size,
            steps=self.steps,
            check_every=check_every or -(-self.steps // _CHECKS),
            **self.runtime.for_next_run(),
            **options,
        )

    def catalogue(self, served: Served) -> Catalogue:
        embeddings, index = served.embeddings, served.training_index
        sharpness = inverse_temperature(self.queries(served.tower), embeddings, index)
        return Catalogue(embeddings, index, sharpness, self.fit.reward.fixed)

    def queries(self, tower: Any) -> Array:
        """Those of some training users."""
        return _sample_queries(tower, self.fit)

    def serve(self, tower: Any, embeddings: Table, index: Index, *, max_k: int | None = None) -> Served:
        """Queries move in training, so an index that can be is sized anew for this tower's."""
        if isinstance(index, BlockIndex | GraphIndex):
            index = index.calibrate(self.queries(tower), max_k=max_k or self.max_k, seed=self.seed)
        return Served(tower, embeddings, index, self._reward(tower, index))

    def _earners(self, tower: Any, index: Index) -> float:
        """The effective number of validation users behind the mean reward."""
        return Overlap.of(
            np.abs(np.asarray(served_rewards(tower, self.validation, index, self.slate_size)))
        ).effective_sample_size

    def _reward(self, tower: Any, index: Index) -> float:
        reward = float(np.mean(np.asarray(served_rewards(tower, self.validation, index, self.slate_size))))
        if isinstance(index, HostIndex | GraphIndex):
            index.check()  # compiled code could only pad the searches that failed
        if not math.isfinite(reward):
            raise ValueError(f"the reward function must be finite, but its mean on some slates is {reward}")
        return reward


def _for_training(index: Index) -> Index:
    # Full recall for an untrained tower can take a scan of everything, and no gradient needs it.
    return index._on_a_budget() if isinstance(index, BlockIndex) else index


@jax.jit
def _sample_queries(tower: Any, users: Users) -> Array:
    return tower(users.contexts[:_SAMPLE_USERS])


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
            users.sharing(fixed.reward_fixed).reward,
            embeddings=fixed.embeddings,
            index=fixed.index,
            key=key,
            slate_size=self.slate_size,
        )
        return -terms.mean(), {}


@functools.partial(jax.jit, static_argnames="slate_size")
def served_rewards(tower: Any, users: Users, index: Index, slate_size: int) -> Array:
    """The rewards [n] of the slates that would be served."""
    return users.reward(index.search(tower(users.contexts), slate_size)[0])


@jax.jit
def inverse_temperature(queries: Array, embeddings: Table, index: Index) -> Array:
    """The factor on the queries at which the best item's logit leads the average by 0.7 ln(items).

    The softmax is then neither flat nor stuck on one item, whatever the scale of the embeddings.
    """
    average = embeddings.mean(axis=0)
    best = index.search(queries, 1)[0][:, 0]
    lead = jnp.mean(jnp.sum(queries * (embeddings[best] - average[None]), axis=1))
    # A tower that starts at zero has no lead yet; suppose that it will reach unit scale.
    typical = 3 * jnp.sqrt(jnp.sum(embeddings.var(axis=0)))
    lead = jnp.where(lead > 0, lead, jnp.where(typical > 0, typical, 1))
    return 0.7 * math.log(len(embeddings)) / lead
