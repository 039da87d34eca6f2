"""Each user's best items, by scoring them all."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax import _checks
from ocbjax._chunks import coarse_size, in_chunks, map_rows
from ocbjax.organic import Items, Taste, next_item_probs
from ocbjax.sessions import Sessions, as_sessions


def top_items(
    items: Items, taste: Taste, k: int, exclude: Any, key: Array | None = None, draws: int = 1
) -> Array:
    """The ids [n, k] with the highest scores at the mean or, with a key, the highest probabilities."""
    k, rows, n_items = _checks.count("k", k), len(taste.mean), len(items.popularity)
    if exclude is None:
        exclude = Sessions._over(np.zeros(0, np.int32), np.zeros((rows, 2), np.intp), n_items)
    exclude = as_sessions(exclude, n_items)
    _checks.same_rows("exclude", len(exclude), "the users", rows)

    def of_chunk(chunk: tuple[Taste, Any]) -> Array:
        unwanted = Sessions._over(exclude._items, chunk[1], n_items)
        width = coarse_size(int(unwanted.lengths.max()))
        return _top_items(items, chunk[0], unwanted._padded(width), key, draws, k)

    return jnp.asarray(in_chunks(of_chunk, (taste, exclude._spans)))


@functools.partial(jax.jit, static_argnames=("draws", "k"))
@jax.default_matmul_precision("highest")
def _top_items(items: Items, taste: Taste, exclude: Array, key: Array | None, draws: int, k: int) -> Array:
    n_items = len(items.popularity)

    def best(row: tuple[Taste, Array]) -> Array:
        taste, exclude = row
        if key is None:  # the logits rank alike, and cannot underflow to ties
            ranked = items.scores(taste.mean)
        else:
            ranked = next_item_probs(items, taste, key=key, draws=draws)
        ranked = ranked.at[exclude].set(-jnp.inf, mode="drop", wrap_negative_indices=False)
        scores, ids = jax.lax.top_k(ranked, min(k, n_items))
        return jnp.pad(jnp.where(scores > -jnp.inf, ids, -1), (0, k - len(ids)), constant_values=-1)

    return map_rows(best, (taste, exclude), draws * n_items)
