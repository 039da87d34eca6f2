"""How good a slate is, given the items that are relevant. Each metric returns one term for each row.

Throughout, `slates` [..., L] holds item ids, best first, and `relevant` [..., m] the ids to be found.
For a metric at K, pass `slates[..., :K]`.

- An id of -1 is padding and matches nothing. In a slate it still takes up its position.
- An item counts once, at its first position, however often either array repeats it.
- A row with nothing relevant scores 0. To leave such rows out, average where `(relevant >= 0).any(-1)`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike

from ocbjax import _checks

__all__ = ["dcg", "ndcg", "recall"]


def recall(slates: ArrayLike, relevant: ArrayLike) -> Array:
    """The share [...] of the relevant items that are in the slate: hits / relevant items.

    With one relevant item, at rank n from 1, it is [n <= L]. Source: Sakhi (2023), chapter 6.

    >>> recall(jnp.array([[7, 1, 3]]), jnp.array([[3, 9, -1]])).tolist()
    [0.5]
    """
    ranks, counted = _ranks(*_checked(slates, relevant))
    return jnp.isfinite(ranks).sum(axis=-1) / jnp.maximum(counted.sum(axis=-1), 1)


def dcg(slates: ArrayLike, relevant: ArrayLike) -> Array:
    """Discounted cumulative gain [...]: the sum of 1 / log2(1 + n) over the hits, at ranks n from 1.

    It is not normalised, so several hits can exceed 1. With one relevant item it is
    [n <= L] / log2(1 + n). Source: Sakhi (2023), chapter 6.

    >>> dcg(jnp.array([[7, 1, 3]]), jnp.array([[3, 7, -1]])).tolist()
    [1.5]
    """
    ranks, _ = _ranks(*_checked(slates, relevant))
    return jnp.sum(1 / jnp.log2(1 + ranks), axis=-1)


def ndcg(slates: ArrayLike, relevant: ArrayLike) -> Array:
    """`dcg` [...] over that of the best slate, which has hits at ranks 1 to min(L, relevant items).

    It is from 0 to 1. Source: scikit-learn's `ndcg_score`, for relevances of 0 and 1.

    >>> ndcg(jnp.array([[7, 1, 3], [7, 1, 3]]), jnp.array([[3, -1], [1, 7]])).tolist()
    [0.5, 1.0]
    """
    slates, relevant = _checked(slates, relevant)
    ranks, counted = _ranks(slates, relevant)
    rank = jnp.broadcast_to(jnp.arange(1.0, slates.shape[-1] + 1), slates.shape)
    best = jnp.sum(1 / jnp.log2(1 + rank), axis=-1, where=rank <= counted.sum(axis=-1, keepdims=True))
    return jnp.minimum(jnp.sum(1 / jnp.log2(1 + ranks), axis=-1) / jnp.maximum(best, 1), 1)


def _checked(slates: ArrayLike, relevant: ArrayLike) -> tuple[Array, Array]:
    slates, relevant = (ids if isinstance(ids, Array) else np.asarray(ids) for ids in (slates, relevant))
    if min(slates.ndim, relevant.ndim) == 0 or slates.shape[:-1] != relevant.shape[:-1]:
        raise ValueError(
            "slates [..., L] and relevant [..., m] must have the same rows, "
            f"got shapes {slates.shape} and {relevant.shape}"
        )
    for name, ids in (("slates", slates), ("relevant", relevant)):
        if ids.size and not jnp.issubdtype(ids.dtype, jnp.integer):
            raise ValueError(f"{name} must hold integer item ids, got {ids.dtype}, and no mask")
    if not isinstance(slates, Tracer) and not isinstance(relevant, Tracer):
        slates, relevant = np.asarray(slates), np.asarray(relevant)
        if slates.size and slates.max() < relevant.shape[-1]:
            _checks.item_lists("relevant", relevant, None)
    return _in_32_bits(slates, relevant)


def _in_32_bits(slates: Any, relevant: Any) -> tuple[Array, Array]:
    """JAX would wrap a longer id onto another item. Only equality matters, so such ids are numbered anew."""
    parts = slates, relevant
    if any(isinstance(ids, np.ndarray) and ids.size and ids.max() >= 2**31 for ids in parts):
        if any(isinstance(ids, Tracer) for ids in parts):
            raise ValueError("under jit, the ids in slates and relevant must be below 2^31")
        known = np.unique(np.concatenate([ids.astype(np.uint64).ravel() for ids in parts]))
        parts = [np.where(ids < 0, -1, np.searchsorted(known, ids.astype(np.uint64))) for ids in parts]
    slates, relevant = (
        ids if isinstance(ids, Tracer) else jnp.asarray(ids.astype(np.int32)) for ids in parts
    )
    return slates, relevant


@jax.jit  # Fused, the [..., m, L] comparisons need not be stored.
def _ranks(slates: Array, relevant: Array) -> tuple[Array, Array]:
    """Each relevant item's rank from 1, and whether it counts. Misses, repeats and padding rank infinite."""
    relevant = jnp.sort(relevant, axis=-1)
    counted = (relevant >= 0).at[..., 1:].min(relevant[..., 1:] != relevant[..., :-1])
    hits = (relevant[..., :, None] == slates[..., None, :]) & counted[..., None]
    rank = jnp.broadcast_to(jnp.arange(1.0, slates.shape[-1] + 1), hits.shape)
    return jnp.min(rank, axis=-1, where=hits, initial=jnp.inf), counted
