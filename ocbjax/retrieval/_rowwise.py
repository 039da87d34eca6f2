"""Indexes for one minibatch, in which each row may be offered items of its own.

They take queries [n * r, d], of which each run of r belongs to one row, as the draws of `LGP` do.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax.retrieval._gradient_head import Head
from ocbjax.retrieval._protocol import Index
from ocbjax.retrieval._split_table import Table
from ocbjax.retrieval._top_k import pick, top_k


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Excluding:
    """`index` without each row's `excluded` ids [n, m]. It searches for m more items to make up for them."""

    index: Index
    excluded: Array

    def search(self, queries: Array, k: int) -> tuple[Array, Array]:
        ids, scores = self.index.search(queries, k + self.excluded.shape[1])
        excluded = jnp.repeat(self.excluded, len(queries) // len(self.excluded), axis=0)
        ids, places = _kept(ids, excluded, k)
        return ids, jnp.where(ids >= 0, pick(scores, places), -jnp.inf)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Candidates:
    """The `ids` [n, c] that an earlier search found for each row, none of which it has `excluded`."""

    ids: Array
    embeddings: Table
    excluded: Array

    def search(self, queries: Array, k: int) -> tuple[Array, Array]:
        by_row = queries.reshape(len(self.ids), -1, queries.shape[1])
        scores = jnp.einsum("nrd,ncd->nrc", by_row, self.embeddings[self.ids])
        scores = jnp.where(self.ids[:, None] >= 0, scores, -jnp.inf).reshape(len(queries), -1)
        scores, column = top_k(scores, k)
        return pick(jnp.repeat(self.ids, by_row.shape[1], axis=0), column), scores

    def _gradient_head(self, queries: Array, k: int) -> Head:
        return Head(self.ids)


def excluded_by(index: Index, rows: int) -> Array:
    """The ids [rows, m] that a gradient must not count as rivals, wherever else it finds them."""
    return index.excluded if isinstance(index, Excluding | Candidates) else jnp.zeros((rows, 0), int)


@jax.jit
def without(ids: Array, excluded: Array) -> Array:
    """Each row of `ids` in order, less those in its row of `excluded`, and then -1."""
    return _kept(ids, excluded, ids.shape[1])[0]


def _kept(ids: Array, excluded: Array, k: int) -> tuple[Array, Array]:
    """The first `k` columns of `without`, and where each was in `ids`."""
    # A binary search spares long histories the [n, k, m] of comparing every pair.
    unwanted = jnp.sort(jnp.pad(excluded.astype(ids.dtype), ((0, 0), (1, 0)), constant_values=-1), axis=1)
    dropped = pick(unwanted, jax.vmap(jnp.searchsorted)(unwanted, ids)) == ids
    width = ids.shape[1]
    places = jnp.sort(jnp.where(dropped, width, jnp.arange(width)[None]), axis=1)[:, :k]
    return jnp.where(places < width, pick(ids, places), -1), places
