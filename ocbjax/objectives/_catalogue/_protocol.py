"""What a gradient estimator offers, and how the built-in ones read scores and rewards."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
from jax import Array

from ocbjax.retrieval import Index, SplitTable, Table, excluded_by
from ocbjax.rewards import Reward


@runtime_checkable
class Gradient(Protocol):
    """A gradient estimator for `learn_recommender`. It must be hashable, as a frozen dataclass is.

    If it searches for more than 16 items and the slate's size, an attribute `head` must say how many:
    the index is sized for that, and scans everything for a larger k. If users have excluded items, its
    searches leave them out, and must hold the same number of queries for each row, one row after another.
    """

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


class Needs(NamedTuple):
    """What a gradient may tell a learner, as its `_needs`. The defaults suit one with only `surrogate`."""

    non_negative: bool = False  # rewards, since it takes their logarithm
    position_weights: Callable[[int], Array] | None = None  # by slate size, if rewards must be such a sum
    fixed_items: bool = False  # it has no gradient in the embeddings
    candidates_suffice: bool = False  # its searches may be answered from items kept for each user


def gradient_needs(gradient: Gradient) -> Needs:
    return getattr(gradient, "_needs", Needs())


def item_rewards(reward: Reward, ids: Array, slate_size: int) -> Array:
    """The reward [n, m] of each of ids [n, m] alone at the top of a slate; 0 for padding."""
    slates = jnp.pad(ids[:, :, None], ((0, 0), (0, 0), (0, slate_size - 1)), constant_values=-1)
    return jnp.where(ids >= 0, reward(slates), 0)


def item_scores(queries: Array, embeddings: Table, ids: Array) -> Array:
    """The scores [n, m] of each row's ids [n, m] or, in one matrix product, of ids [m] that all share."""

    def score(vectors: Array, queries: Array) -> Array:
        return jnp.einsum("nd,md->nm" if ids.ndim == 1 else "nd,nmd->nm", queries, vectors)

    if isinstance(embeddings, SplitTable):
        return embeddings.map_rows(score, ids, queries)
    return score(jnp.asarray(embeddings)[ids], queries)


def all_scores(queries: Array, embeddings: Table, index: Index) -> Array:
    """The scores [n, items] of the whole catalogue; -inf for those that the index excludes."""
    scores = embeddings.products(queries) if isinstance(embeddings, SplitTable) else queries @ embeddings.T
    rows, excluded = jnp.arange(len(queries))[:, None], excluded_by(index, len(queries))
    return scores.at[rows, excluded].set(-jnp.inf, mode="drop", wrap_negative_indices=False)


def rewarding_items(reward: Reward, n_rows: int, n_items: int) -> Array:
    """The ids [n, m] that may earn anything: the support, or else the whole catalogue."""
    if reward.support is None:
        return jnp.broadcast_to(jnp.arange(n_items), (n_rows, n_items))
    return jnp.asarray(reward.support)
