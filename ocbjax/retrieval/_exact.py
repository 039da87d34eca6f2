"""Exact search, a chunk of items at a time."""

import dataclasses
import functools
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from ocbjax import _checks
from ocbjax._kinds import KINDS, kind
from ocbjax.retrieval._platform import by_platform, items_at_once, queries_at_once
from ocbjax.retrieval._protocol import checked_embeddings, checked_queries, search_in_chunks
from ocbjax.retrieval._split_table import Part, Table, beside, on_each_part, placed
from ocbjax.retrieval._top_k import pick, top_k


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ExactIndex:
    """Scores every item, a tile at a time: 128 queries by max(32768, 32 k) items, or on a GPU 2^27 scores.

    Of items with equal scores, the lowest id comes first. Make one with `build`.

    >>> index = ExactIndex.build([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
    >>> ids, scores = index.search([[1.0, 0.5]], 4)
    >>> ids.tolist(), scores.tolist()
    ([[2, 0, 1, -1]], [[3.0, 1.0, 0.5, -inf]])
    """

    _items: Table

    @classmethod
    def build(cls, embeddings: ArrayLike, *, mesh: Mesh | None = None) -> Self:
        """Index embeddings [items, d]. With a `mesh`, each of its devices holds and scores a share."""
        return cls(placed(checked_embeddings(embeddings), mesh))

    def search(self, queries: ArrayLike, k: int) -> tuple[Array, Array]:
        """The top `k` ids and scores [..., k] for queries [..., d]; see `Index.search`."""
        queries = beside(self._items, checked_queries(queries, self._items.shape[1]))
        return _search(self._items, queries, _checks.count("k", k))

    def recall(self, k: int) -> float:
        """Always 1. With `calibrate`, it lets this index stand wherever an approximate one does."""
        _checks.count("k", k)
        return 1.0

    def calibrate(
        self, queries: ArrayLike, *, recall: float | None = None, max_k: int | None = None, seed: int = 0
    ) -> Self:
        """The index itself, which suits any queries."""
        return self

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"ExactIndex(shape={jnp.shape(self._items)})"

    def _change_on_loading(self, k: int) -> str | None:
        """Why a loaded copy might find another top `k`, which would void a certificate; None if it cannot."""
        return None


KINDS["exact_index"] = kind(ExactIndex, items="_items")


@functools.partial(jax.jit, static_argnames="k")
def _search(items: Table, queries: Array, k: int) -> tuple[Array, Array]:
    def search_part(part: Part, queries: Array, *, gpu: bool) -> tuple[Array, Array]:
        count = len(part.rows)
        valid = part.in_table(jnp.arange(count)) < len(items) if part.axes else None

        def search(rows: Array) -> tuple[Array, Array]:
            positions, scores = scan_items(rows, part.rows, k, count=count, valid=valid, gpu=gpu)
            return part.merged(part.in_table(positions), scores, k, gpu)

        return search_in_chunks(search, queries, k, queries_at_once(count, gpu))

    return by_platform(lambda gpu: on_each_part(functools.partial(search_part, gpu=gpu), items, queries))


def scan_items(
    queries: Array, items: Array, k: int, *, count: int, valid: Array | None = None, gpu: bool = False
) -> tuple[Array, Array]:
    """Positions and scores [n, min(k, count)] of the best valid items among the first `count`."""
    k = min(k, count)
    # Each merge sorts k scores, so a large k gets few of them.
    chunks = -(-count // max(items_at_once(len(queries), gpu), 32 * k))
    size = -(-count // chunks)
    size = min(size + -(size + k) % 512, count)  # spares `top_k` the padding of each merge

    def score(start: Array | int) -> Array:
        scores = jnp.matmul(queries, lax.dynamic_slice_in_dim(items, start, size).T, precision="highest")
        if valid is None:
            return scores
        return jnp.where(lax.dynamic_slice_in_dim(valid, start, size), scores, -jnp.inf)

    def merge(best: tuple[Array, Array], unseen: Array) -> tuple[tuple[Array, Array], None]:
        start = jnp.minimum(unseen, count - size)  # the last chunk overlaps the one before it
        fresh = jnp.where(start + jnp.arange(size) >= unseen, score(start), -jnp.inf)
        scores, column = top_k(jnp.concatenate([best[1], fresh], axis=1), k, gpu=gpu)
        return (jnp.where(column < k, pick(best[0], column), start + column - k), scores), None

    scores, positions = top_k(score(0), k, gpu=gpu)
    if chunks == 1:
        return positions, scores
    return lax.scan(merge, (positions, scores), size * jnp.arange(1, chunks, dtype=jnp.int32))[0]
