"""The default gradient of a softmax over all items, at a sublinear cost."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from ocbjax import _checks, gradients
from ocbjax._numerics import among, log_total
from ocbjax.objectives._catalogue._protocol import Needs, item_rewards, item_scores
from ocbjax.retrieval import Index, excluded_by, head_of
from ocbjax.rewards import Reward


@dataclasses.dataclass(frozen=True, kw_only=True)
class Covariance:
    """The covariance gradient of a softmax over all items; see `gradients.covariance`.

    It sums exactly over the head (the top items) and the reward's support or logged action, and estimates
    the rest from uniform draws that the batch shares. It learns the best single item: with longer slates
    the reward is asked about that item in first place, before empty slots.
    Source: Sakhi (2023), chapter 7, whose Algorithm 4 is `SampledCovariance`.

    Attributes:
        log: maximise log E[r], which trains far more stably than E[r] but needs r >= 0. Each row is
            weighted by its largest reward, or the log would cancel a factor such as 1 / propensity.
            With no support, that is the largest among the items looked at.
        head: the least number of top items to sum over.
        draws: uniform draws for the tail, one from each of so many equal runs of ids.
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
        listed = reward.support if sparse else reward._salient
        support = jnp.zeros((len(queries), 0), int) if listed is None else jnp.asarray(listed)
        parts = self._disjoint_parts(queries, support, embeddings, index, key)
        if sparse:
            # The items outside the support all earn 0, so they act as one item with their total mass.
            ids, logits = support, [parts[0][1], *(log_total(logits)[:, None] for _, logits in parts[1:])]
        else:
            ids, logits = jnp.concatenate([ids for ids, _ in parts], axis=1), [logits for _, logits in parts]
        logits = jnp.concatenate(logits, axis=1)
        rewards = jnp.pad(
            item_rewards(reward, ids, slate_size), ((0, 0), (0, logits.shape[1] - ids.shape[1]))
        )
        if self.log:
            return rewards.max(axis=1) * gradients.log_covariance(logits, rewards)
        return gradients.covariance(logits, rewards)

    @property
    def _needs(self) -> Needs:
        return Needs(non_negative=self.log)

    def _disjoint_parts(
        self, queries: Array, support: Array, embeddings: Array, index: Index, key: Array
    ) -> list[tuple[Array, Array]]:
        """Ids and weighted logits [n, m] of the support, head and tail; -inf where already counted."""

        def part(ids: Array, counts: Array, log_weight: float = 0.0) -> tuple[Array, Array]:
            logits = item_scores(queries, embeddings, ids) + log_weight
            return jnp.broadcast_to(ids, logits.shape), jnp.where(counts, logits, -jnp.inf)

        own, shared = head_of(index, lax.stop_gradient(queries), min(self.head, len(embeddings)))
        parts = [part(support, support >= 0), part(own, (own >= 0) & ~among(own, support))]
        if shared is not None:
            parts.append(part(shared.ids, shared.apart_from(support)))
        # One draw from each run of ids, so that an id tells which draw alone could equal it.
        run = -(-len(embeddings) // self.draws)
        starts = jnp.arange(0, len(embeddings), run)
        draws = starts + jax.random.randint(key, starts.shape, 0, run)
        in_tail = draws < len(embeddings)
        draws = jnp.minimum(draws, len(embeddings) - 1)
        in_tail = jnp.tile(in_tail if shared is None else in_tail & ~shared.contain(draws), (len(queries), 1))
        counted = jnp.concatenate([support, own, excluded_by(index, len(queries))], axis=1)
        columns = jnp.where(draws[counted // run] == counted, counted // run, len(draws))
        in_tail = in_tail.at[jnp.arange(len(queries))[:, None], columns].set(False, mode="drop")
        return [*parts, part(draws, in_tail, math.log(run))]
