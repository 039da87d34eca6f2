"""What every index promises, and the parts of that promise that the built-in ones share."""

from collections.abc import Callable, Sized
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.retrieval._platform import QUERIES_AT_ONCE


@runtime_checkable
class Index(Protocol):
    """The top-K hook: any pytree with this method can serve and train a recommender."""

    def search(self, queries: Array, k: int) -> tuple[Array, Array]:
        """Ids and scores, each [n, k], of the items with the largest products with queries [n, d].

        Best first, and no item twice. Padding is id -1 with score -inf. `k` is static, and the
        method must work under `jit`, `scan` and `vmap`.
        """
        ...


class Traits(NamedTuple):
    """What an index may tell a learner, as its `_traits`. The defaults suit one that only has `search`."""

    max_k: int | None = None  # the largest k that it is sized for, if `calibrate` sizes it anew
    check: Callable[[], None] = lambda: None  # raises a failure that compiled searches could only pad
    on_a_budget: Index | None = None  # a copy whose searches stay sublinear, at a loss of recall
    scanned: Callable[[int], float] | None = None  # the items scanned for a k; infinite if it does more
    queries_at_once: int | None = None  # if it gains from large batches, and is slow to compile for each


def traits_of(index: Index) -> Traits:
    return getattr(index, "_traits", Traits())


def size_of(index: Index) -> int | None:
    """The number of items, if the index tells. A named tuple's length is that of its fields."""
    return len(index) if isinstance(index, Sized) and not isinstance(index, tuple) else None


def checked_index(index: Index, n_items: int) -> Index:
    if isinstance(index, type) or not isinstance(index, Index):
        raise ValueError(f"index must be a built index, such as BlockIndex.build(embeddings), got {index!r}")
    if jax.tree_util.all_leaves([index]):
        raise ValueError("index must be a pytree, such as a NamedTuple, to enter the compiled step")
    if size_of(index) not in (None, n_items):
        raise ValueError(f"index holds {size_of(index)} items but embeddings has {n_items}")
    return index


def checked_embeddings(embeddings: ArrayLike) -> NDArray[np.float32]:
    array = _checks.finite_matrix("embeddings", embeddings)
    if array.size == 0:
        raise ValueError(f"embeddings must have at least one item and one column, got shape {array.shape}")
    return array.astype(np.float32, copy=False)


def checked_queries(queries: Any, dim: int) -> Array:
    array = jnp.asarray(queries, jnp.float32)
    if array.shape[-1:] != (dim,):
        raise ValueError(f"queries must have shape [..., {dim}] like the embeddings, got {array.shape}")
    return array


def in_batches(
    function: Callable[..., tuple[Array, Array]], at_once: int, *columns: Array
) -> tuple[Array, Array]:
    """`function` of at most `at_once` rows of each of `columns` [n, m] at a time."""
    if (count := len(columns[0])) <= at_once:
        return function(*columns)
    batches = -(-count // at_once)
    size = -(-count // (batches * QUERIES_AT_ONCE)) * QUERIES_AT_ONCE  # so that little is padding
    padded = [
        jnp.pad(rows, ((0, -count % size), (0, 0))).reshape(-1, size, rows.shape[1]) for rows in columns
    ]
    found = jax.lax.map(lambda batch: function(*batch), padded)
    ids, scores = (part.reshape(-1, part.shape[2])[:count] for part in found)
    return ids, scores


def search_in_chunks(
    search: Callable[[Array], tuple[Array, Array]], queries: Array, k: int, at_once: int = QUERIES_AT_ONCE
) -> tuple[Array, Array]:
    """Run `search` on at most `at_once` queries [..., d] at a time, and pad its results to [..., k]."""
    rows = queries.reshape(-1, queries.shape[-1])
    ids, scores = in_batches(search, at_once, rows)
    real = scores > -jnp.inf  # false for a NaN query too

    def fill(found: Array, padding: float) -> Array:
        missing = ((0, 0), (0, k - found.shape[1]))
        filled = jnp.pad(jnp.where(real, found, padding), missing, constant_values=padding)
        return filled.reshape(*queries.shape[:-1], k)

    return fill(ids, -1), fill(scores, -jnp.inf)
