"""Gradients that score the whole catalogue at every step."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from ocbjax import _checks, gradients
from ocbjax._numerics import log_total
from ocbjax.distributions import plackett_luce_sample
from ocbjax.objectives._catalogue._protocol import (
    Needs,
    all_scores,
    item_rewards,
    item_scores,
    rewarding_items,
)
from ocbjax.retrieval import Index
from ocbjax.rewards import Reward


@dataclasses.dataclass(frozen=True, kw_only=True)
class FullSoftmax:
    """The exact gradient that `Covariance` estimates. Source: Sakhi (2023), section 7.3.

    Attributes:
        log: as in `Covariance`.
    """

    log: bool = True

    def surrogate(
        self,
        queries: Array,
        reward: Reward,
        *,
        embeddings: Array,
        index: Index,
        key: Array,
        slate_size: int = 1,
    ) -> Array:
        """See `Gradient.surrogate`."""
        scores = all_scores(queries, embeddings, index)
        ids = rewarding_items(reward, len(queries), len(embeddings))
        rewards = item_rewards(reward, ids, slate_size)
        estimate = gradients.log_covariance if self.log else gradients.covariance
        if reward.support is None:
            terms = estimate(scores, rewards)
        else:
            # Working within the support, and then paying for its mass, needs no dense array of rewards.
            inside = jnp.where(ids >= 0, item_scores(queries, embeddings, ids), -jnp.inf)
            empty = (ids < 0).all(axis=1)
            log_mass = jnp.where(empty, 0, log_total(inside) - log_total(scores))
            terms = estimate(jnp.where(empty[:, None], 0, inside), rewards)
            terms = terms + log_mass if self.log else terms * jnp.exp(log_mass)
        return rewards.max(axis=1) * terms if self.log else terms

    @property
    def _needs(self) -> Needs:
        return Needs(non_negative=self.log)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reinforce:
    """The score function of a softmax, or for slates of Plackett-Luce; see `gradients.score_function`.

    It is unbiased for any reward of a slate. Source: Sakhi (2023), sections 7.3 and 8.2.

    Attributes:
        draws: slates for each row. For several items a slate, memory grows with its square.
        leave_one_out: subtract the mean reward of the row's other slates. The thesis does not.
    """

    draws: int = 16
    leave_one_out: bool = True

    def __post_init__(self) -> None:
        _checks.count("draws", self.draws, minimum=2 if self.leave_one_out else 1)

    def surrogate(
        self,
        queries: Array,
        reward: Reward,
        *,
        embeddings: Array,
        index: Index,
        key: Array,
        slate_size: int = 1,
    ) -> Array:
        """See `Gradient.surrogate`."""
        scores = all_scores(queries, embeddings, index)
        slates = plackett_luce_sample(key, scores, slate_size=slate_size, draws=self.draws)
        return gradients.score_function(scores, slates, reward(slates), leave_one_out=self.leave_one_out)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PLRank:
    """The Plackett-Luce gradient for a reward that is a weighted sum over items; see `gradients.pl_rank`.

    A reward with no support is asked about every item, and a step then holds batch x draws x items numbers.

    Attributes:
        draws: slates for each row.
        position_weights: what an item's reward counts for at each position; by default 2^-k, as for
            relevant items. `learn_recommender` tries them against the reward on some slates.
    """

    draws: int = 16
    position_weights: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        _checks.count("draws", self.draws)
        if self.position_weights is not None:
            weights = _checks.numeric("position_weights", self.position_weights, ndim=1)
            _checks.positive("the first of position_weights", weights[0] if len(weights) else 0)
            _checks.non_negative("the least of position_weights", weights.min())
            object.__setattr__(self, "position_weights", tuple(map(float, weights)))

    def surrogate(
        self,
        queries: Array,
        reward: Reward,
        *,
        embeddings: Array,
        index: Index,
        key: Array,
        slate_size: int = 1,
    ) -> Array:
        """See `Gradient.surrogate`."""
        scores = all_scores(queries, embeddings, index)
        ids = rewarding_items(reward, len(queries), len(embeddings))
        return gradients.pl_rank(
            scores,
            plackett_luce_sample(key, scores, slate_size=slate_size, draws=self.draws),
            item_rewards(reward, ids, slate_size),
            position_weights=self._relative_weights(slate_size),
            items=ids,
        )

    @property
    def _needs(self) -> Needs:
        return Needs(position_weights=self._relative_weights)

    def _relative_weights(self, slate_size: int) -> Array:
        weights = self.position_weights or tuple(0.5**k for k in range(slate_size))
        if len(weights) != slate_size:
            raise ValueError(f"position_weights has {len(weights)} entries but slate_size is {slate_size}")
        return jnp.array(weights) / weights[0]
