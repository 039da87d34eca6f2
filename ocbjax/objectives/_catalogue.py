"""Gradient estimators that retrieve inside the step, and so never touch the whole catalogue."""

import dataclasses
import math
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ocbjax import _checks, gradients
from ocbjax.retrieval import Index
from ocbjax.retrieval._head import among, head_of
from ocbjax.rewards import Reward


@runtime_checkable
class Gradient(Protocol):
    """A gradient estimator for `learn_recommender`. It must be hashable, as a frozen dataclass is."""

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
        """Terms [n] whose gradient in queries [n, d] is to be ascended; `reward` has the same rows."""
        ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Covariance:
    """The covariance gradient of a softmax over all items; see `gradients.covariance`.

    It sums exactly over the head (the top items) and the reward's support, and estimates the rest
    from uniform draws that the batch shares. It learns the best single item: with longer slates the
    reward is asked about that item in first place, before empty slots.
    Source: Sakhi (2023), chapter 7, whose Algorithm 4 samples the head too.

    Attributes:
        log: maximise log E[r], which trains far more stably than E[r] but needs r >= 0. Each row is
            weighted by its largest reward, or the log would cancel a factor such as 1 / propensity.
        head: the least number of top items to sum over.
        draws: uniform draws for the tail.
    """

    log: bool = True
    head: int = 16
    draws: int = 256

    def __post_init__(self) -> None:
        _checks.count("head", self.head)
        _checks.count("draws", self.draws)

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
        sparse = reward.support is not None
        support = jnp.asarray(reward.support) if sparse else jnp.zeros((len(queries), 0), int)
        parts = self._disjoint_parts(queries, support, jnp.asarray(embeddings), index, key)
        if sparse:
            # The items outside the support all earn 0, so they act as one item with their total mass.
            ids, logits = support, [parts[0][1], *(_log_total(logits) for _, logits in parts[1:])]
        else:
            ids, logits = jnp.concatenate([ids for ids, _ in parts], axis=1), [logits for _, logits in parts]
        logits = jnp.concatenate(logits, axis=1)
        rewards = jnp.pad(
            item_rewards(reward, ids, slate_size), ((0, 0), (0, logits.shape[1] - ids.shape[1]))
        )
        if self.log:
            return rewards.max(axis=1) * gradients.log_covariance(logits, rewards)
        return gradients.covariance(logits, rewards)

    def _disjoint_parts(
        self, queries: Array, support: Array, embeddings: Array, index: Index, key: Array
    ) -> list[tuple[Array, Array]]:
        """Ids and weighted logits [n, m] of the support, head and tail; -inf where already counted."""

        def part(ids: Array, counts: Array, log_weight: float = 0.0) -> tuple[Array, Array]:
            rule = "nd,md->nm" if ids.ndim == 1 else "nd,nmd->nm"
            logits = jnp.einsum(rule, queries, embeddings[ids]) + log_weight
            return jnp.broadcast_to(ids, logits.shape), jnp.where(counts, logits, -jnp.inf)

        own, shared = head_of(index, lax.stop_gradient(queries), min(self.head, len(embeddings)))
        parts = [part(support, support >= 0), part(own, (own >= 0) & ~among(own, support))]
        draws = jax.random.randint(key, (self.draws,), 0, len(embeddings))
        in_tail = ~among(draws[None], jnp.concatenate([support, own], axis=1))
        if shared is not None:
            parts.append(part(shared.ids, shared.apart_from(support)))
            in_tail &= ~shared.contain(draws[None])
        return [*parts, part(draws, in_tail, math.log(len(embeddings) / self.draws))]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LGP:
    """Latent Gaussian perturbation with a leave-one-out baseline; see `gradients.latent_perturbation`.

    The policy retrieves the top slate for a noisy query. The gradient is unbiased for the slates that
    the index returns, whatever the reward. Source: Sakhi (2023), chapter 8.

    Attributes:
        noise: the noise's length relative to the query's, sigma sqrt(d) / ||h||. Only this ratio
            affects the policy.
        draws: slates for each row, at least 2.
    """

    noise: float = 0.35
    draws: int = 4

    def __post_init__(self) -> None:
        _checks.positive("noise", self.noise)
        _checks.count("draws", self.draws, minimum=2)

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
        rows, dim = queries.shape
        sigma = self.noise / math.sqrt(dim)
        length = optax.safe_norm(queries, 0.0, axis=1, keepdims=True)
        direction = queries / jnp.where(length > 0, length, 1)
        noise = jax.random.normal(key, (rows, self.draws, dim), queries.dtype)
        perturbed = lax.stop_gradient(direction)[:, None] + sigma * noise
        slates, _ = index.search(perturbed.reshape(-1, dim), slate_size)
        rewards = reward(slates.reshape(rows, self.draws, slate_size))
        return gradients.latent_perturbation(direction, noise, rewards, sigma=sigma)


def item_rewards(reward: Reward, ids: Array, slate_size: int) -> Array:
    """The reward [n, m] of each of ids [n, m] alone at the top of a slate; 0 for padding."""
    slates = jnp.pad(ids[:, :, None], ((0, 0), (0, 0), (0, slate_size - 1)), constant_values=-1)
    return jnp.where(ids >= 0, reward(slates), 0)


def _log_total(logits: Array) -> Array:
    """logsumexp [n, 1], with a zero gradient where a row is all -inf."""
    empty = ~(logits > -jnp.inf).any(axis=1, keepdims=True)
    return jnp.where(empty, -jnp.inf, jax.nn.logsumexp(jnp.where(empty, 0, logits), axis=1, keepdims=True))
