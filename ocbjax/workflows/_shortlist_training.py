"""Training two-tower recommenders on logs: first to imitate the logger, then to earn more."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax.logs import Logs
from ocbjax.objectives import Covariance
from ocbjax.policies import TwoTower
from ocbjax.retrieval import Index
from ocbjax.rewards import Reward
from ocbjax.workflows._recommender_start import Tower, default_learning_rate
from ocbjax.workflows.recommender import learn_recommender

_RANKS_WATCHED = 16
_MOST_IMITATION_STEPS = 1000
_BLENDS = (1.0, 0.5, 1.5, 2.5)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShortlistTraining:
    """The options of `Holdout` that apply to a catalogue."""

    embeddings: NDArray[np.float32]
    index: Index | None
    tower: Tower
    whiten: bool
    imitate: bool
    steps: int | None
    learning_rate: float | None
    seed: int
    progress: bool | None

    def candidates(self, logs: Logs) -> list[TwoTower]:
        """Recommenders to choose from, with the best guess first."""
        # No rarer action can be certified, so a larger weight would only lure the tower off the logs.
        reward = Reward.from_logs(
            logs._replace(reward=logs._unit_reward(), reward_range=(0.0, 1.0)), clip=len(logs) ** 0.5
        )
        weight = reward.data[1]
        earns = weight > 0
        if earns.any() and not self.imitate:
            return [self._fit(logs._take(earns), weight[earns], self.steps)]
        steps = self.steps or int(np.clip(len(logs) // 16, 500, _MOST_IMITATION_STEPS))
        imitation = self._fit(logs, np.ones(len(logs)), steps)
        if not earns.any():
            return [imitation]
        improved = self._fit(logs._take(earns), weight[earns], self.steps, start=imitation)
        return [*_blends(imitation, improved), imitation]

    def _fit(
        self, logs: Logs, weight: NDArray[np.floating], steps: int | None, start: TwoTower | None = None
    ) -> TwoTower:
        """Maximise the weighted log-likelihood of the logged actions under a softmax over all items."""
        rows = np.resize(np.arange(len(logs)), max(len(logs), 2))  # one is needed to validate on
        action, weight = logs.action[rows], (weight / weight.mean())[rows].astype(np.float32)
        encoder = start.encoder if start else None if logs.context.shape[1] else _NO_FEATURES
        contexts = np.asarray(encoder(logs.context[rows])) if encoder else logs.context[rows]
        # Left to itself, `learn_recommender` would take a tower that it made for a user's delicate module.
        learning_rate = self.learning_rate or default_learning_rate(
            self.tower, *contexts.shape, self.embeddings.shape[1]
        )
        policy = learn_recommender(
            contexts,
            self.embeddings,
            Reward(_reciprocal_rank, (action, weight), action[:, None]),
            slate_size=min(_RANKS_WATCHED, len(self.embeddings)),
            gradient=Covariance(),
            index=start.index if start else self.index,
            tower=start.tower if start else self.tower,
            whiten=self.whiten and encoder is None,
            steps=steps,
            learning_rate=learning_rate,
            seed=self.seed,
            progress=self.progress,
        ).policy
        return dataclasses.replace(policy, encoder=encoder or policy.encoder)


def _blends(imitation: TwoTower, improved: TwoTower) -> Iterator[TwoTower]:
    """Towers on the line from one to the other, which trade reward against overlap with no more training."""
    for share in _BLENDS:
        tower = jax.tree.map(
            lambda old, new, share=share: old + share * (new - old), imitation.tower, improved.tower
        )
        yield dataclasses.replace(improved, tower=tower)


def _reciprocal_rank(slates: Array, logged: tuple[Array, Array]) -> Array:
    """The gradient asks only about first place. The rest steadies early stopping, as exact hits are rare."""
    action, weight = logged
    return weight * jnp.sum((slates == action[:, None]) / jnp.arange(1, slates.shape[1] + 1)[None], axis=1)


def _constant_feature(context: Any) -> Array:
    if context.shape[1]:
        raise ValueError(f"context has {context.shape[1]} features but the policy was fitted on 0")
    return jnp.zeros((len(context), 1), jnp.float32)


_NO_FEATURES = jax.tree_util.Partial(_constant_feature)
