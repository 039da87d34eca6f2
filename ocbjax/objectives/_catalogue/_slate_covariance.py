"""The Plackett-Luce gradient that needs a sampler but no normaliser."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from ocbjax import _checks, gradients
from ocbjax.distributions import rejection_sample, slates_and_rivals
from ocbjax.objectives._catalogue._protocol import all_scores, item_scores
from ocbjax.retrieval import Index, excluded_by
from ocbjax.rewards import Reward


@dataclasses.dataclass(frozen=True, kw_only=True)
class SlateCovariance:
    """The covariance form of the Plackett-Luce gradient; see `gradients.slate_covariance`.

    Source: Sakhi (2023), section 8.7.1.

    Attributes:
        draws, leave_one_out: as in `Reinforce`.
        head: by default every item is scored, and the gradient is unbiased. With a number, so many
            are retrieved for `distributions.rejection_sample`, which is exact only if the index is. Keep
            it well above the slate's size: a draw can take items / (head - slate_size + 1) rounds.
    """

    draws: int = 16
    leave_one_out: bool = True
    head: int | None = None

    def __post_init__(self) -> None:
        _checks.count("draws", self.draws, minimum=2 if self.leave_one_out else 1)
        _checks.where_given(self, head=_checks.count)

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
        frozen = lax.stop_gradient(queries)
        if self.head is None:
            slates, rivals = slates_and_rivals(
                key, all_scores(frozen, embeddings, index), slate_size, self.draws
            )
        else:
            _checks.count("head", self.head, minimum=slate_size)
            head = index.search(frozen, min(self.head, len(embeddings)))[0]
            keys = jax.random.split(key, (len(queries), self.draws, slate_size, 2))
            excluded = excluded_by(index, len(queries))
            of_row = jax.vmap(_by_rejection, (0, None, None, None, None))
            slates, rivals = jax.vmap(of_row, (0, 0, None, 0, 0))(keys, frozen, embeddings, head, excluded)

        def scores(ids: Array) -> Array:
            found = item_scores(queries, embeddings, ids.reshape(len(ids), -1)).reshape(ids.shape)
            return jnp.where((slates >= 0) & (rivals >= 0), found, 0)

        return gradients.slate_covariance(
            scores(slates), scores(rivals), reward(slates), leave_one_out=self.leave_one_out
        )


def _by_rejection(
    keys: Array, query: Array, embeddings: Array, head: Array, excluded: Array
) -> tuple[Array, Array]:
    """A slate [L] and its rivals, from keys [L, 2]."""

    def place(slate: Array, position: Array) -> tuple[Array, Array]:
        taken = jnp.concatenate([slate, excluded])
        item, rival = jax.vmap(lambda key: rejection_sample(key, query, embeddings, head, exclude=taken)[0])(
            keys[position]
        )
        return slate.at[position].set(item), rival

    return lax.scan(place, jnp.full(len(keys), -1, int), jnp.arange(len(keys)))
