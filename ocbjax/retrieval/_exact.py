"""Exact search, a chunk of items at a time."""

import dataclasses
import functools
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.typing import ArrayLike

from ocbjax import _checks
from ocbjax.retrieval._protocol import checked_embeddings, checked_queries, search_in_chunks
from ocbjax.retrieval._top_k import pick, top_k

ITEMS_AT_ONCE = 32_768


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ExactIndex:
    """Scores every item, holding the scores of 128 queries and max(32768, 32 k) items at a time.

    Make one with `build`.

    >>> index = ExactIndex.build([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
    >>> ids, scores = index.search([[1.0, 0.5]], 4)
    >>> ids.tolist(), scores.tolist()
    ([[2, 0, 1, -1]], [[3.0, 1.0, 0.5, -inf]])
    """

    _items: Array

    @classmethod
    def build(cls, embeddings: ArrayLike) -> Self:
        """Index embeddings [items, d]."""
        return cls(jnp.array(checked_embeddings(embeddings)))

    def search(self, queries: ArrayLike, k: int) -> tuple[Array, Array]:
        """The top `k` ids and scores [..., k] for queries [..., d]; see `Index.search`."""
        return _search(self._items, checked_queries(queries, self._items.shape[1]), _checks.count("k", k))

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"ExactIndex(shape={jnp.shape(self._items)})"


@functools.partial(jax.jit, static_argnames="k")
def _search(items: Array, queries: Array, k: int) -> tuple[Array, Array]:
    return search_in_chunks(lambda rows: scan_items(rows, items, k, count=len(items)), queries, k)


def scan_items(
    queries: Array, items: Array, k: int, *, count: int, valid: Array | None = None
) -> tuple[Array, Array]:
    """Positions and scores [n, min(k, count)] of the best valid items among the first `count`."""
    k = min(k, count)
    chunks = -(-count // max(ITEMS_AT_ONCE, 32 * k))  # each merge sorts k scores, so few for a large k
    size = -(-count // chunks)

    def score(start: Array | int) -> Array:
        scores = jnp.matmul(queries, lax.dynamic_slice_in_dim(items, start, size).T, precision="highest")
        if valid is None:
            return scores
        return jnp.where(lax.dynamic_slice_in_dim(valid, start, size), scores, -jnp.inf)

    def merge(best: tuple[Array, Array], unseen: Array) -> tuple[tuple[Array, Array], None]:
        start = jnp.minimum(unseen, count - size)  # the last chunk overlaps the one before it
        fresh = jnp.where(start + jnp.arange(size) >= unseen, score(start), -jnp.inf)
        scores, column = top_k(jnp.concatenate([best[1], fresh], axis=1), k)
        return (jnp.where(column < k, pick(best[0], column), start + column - k), scores), None

    scores, positions = top_k(score(0), k)
    return lax.scan(merge, (positions, scores), size * jnp.arange(1, chunks, dtype=jnp.int32))[0]
