"""The thesis's sublinear gradient for one item, as published."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import Tracer

from ocbjax import _checks, gradients
from ocbjax._numerics import among, log_total
from ocbjax.objectives._catalogue._protocol import item_rewards, item_scores
from ocbjax.retrieval import Index, excluded_by, unsorted_top
from ocbjax.rewards import Reward

_rank = functools.partial(jnp.searchsorted, method="scan_unrolled")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampledCovariance:
    """The covariance gradient of E[r] by self-normalised importance sampling; see `gradients.covariance`.

    Items are drawn from q = epsilon / P + (1 - epsilon) softmax over the retrieved head. As with
    `Covariance`, which has far less variance, it learns the best single item.
    Source: Sakhi (2023), Algorithm 4, whose step is printed with the wrong sign.

    Attributes:
        epsilon: in (0, 1]. At 1 the proposal is uniform and nothing is retrieved.
        head: K, the number of top items.
        draws: S, at least 2.
        shared: let the batch share its random numbers, so that one matrix product scores the uniform
            draws. Each row's estimate keeps its distribution.
    """

    epsilon: float = 0.8
    head: int = 256
    draws: int = 1000
    shared: bool = True

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        _checks.number(
            "epsilon", self.epsilon, lambda x: 0 < x <= 1, "must be in (0, 1], or some items are never seen"
        )
        _checks.count("head", self.head)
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
        item_key, share_key = jax.random.split(key)
        shape = (self.draws,) if self.shared else (len(queries), self.draws)
        ids = jax.random.randint(item_key, shape, 0, len(embeddings))
        scores = item_scores(queries, embeddings, ids)
        ids, log_weight = jnp.broadcast_to(ids, scores.shape), 0.0
        if isinstance(self.epsilon, Tracer) or self.epsilon < 1:
            head = unsorted_top(index, lax.stop_gradient(queries), min(self.head, len(embeddings)))
            scores = jnp.concatenate([item_scores(queries, embeddings, head), scores], axis=1)
            log_weight = self._log_weights(share_key, head, ids, lax.stop_gradient(scores), len(embeddings))
            ids = jnp.concatenate([head, ids], axis=1)
        if (excluded := excluded_by(index, len(queries))).size:
            log_weight = jnp.where(among(ids, excluded), -jnp.inf, log_weight)
            nothing = jnp.isneginf(log_weight).all(axis=1, keepdims=True)  # then the row earns 0
            ids, log_weight = jnp.where(nothing, -1, ids), jnp.where(nothing, 0, log_weight)
        return gradients.covariance(scores, item_rewards(reward, ids, slate_size), log_weight=log_weight)

    def _log_weights(self, key: Array, head: Array, uniform: Array, scores: Array, n_items: int) -> Array:
        """log(times drawn / q) [n, K + S] of the head's items and of the uniform candidates."""
        in_head = jnp.concatenate([head >= 0, among(uniform, head)], axis=1)
        scores = jnp.where(in_head, scores, -jnp.inf)
        total = log_total(scores[:, : head.shape[1]])[:, None]
        log_share = jnp.where(in_head, jnp.log1p(-self.epsilon) + scores - total, -jnp.inf)
        log_q = jnp.logaddexp(jnp.log(self.epsilon / n_items), log_share)

        # Draw s takes the head item whose share of [0, 1 - epsilon) holds u_s, or else uniform item s.
        edges = jnp.cumsum(jnp.exp(log_share[:, : head.shape[1]]), axis=1)
        u = jnp.sort(jax.random.uniform(key, (1 if self.shared else len(head), self.draws)), axis=1)
        below = jax.vmap(_rank)(jnp.broadcast_to(u, uniform.shape), edges)
        counts = jnp.concatenate([jnp.diff(below, axis=1, prepend=0), u >= edges[:, -1:]], axis=1)
        return jnp.where(counts > 0, jnp.log(counts) - log_q, -jnp.inf)
