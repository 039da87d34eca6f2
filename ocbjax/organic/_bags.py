"""Sums of a table's rows over sessions of any lengths, at the cost of their real views."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ocbjax.organic._model import Items, Viewed

_VIEWS_AT_ONCE = 1024


class Bags(NamedTuple):
    """Session i is `views[spans[i, 0] : spans[i, 1]]`."""

    views: Array
    spans: Array

    @property
    def lengths(self) -> Array:
        return self.spans[:, 1] - self.spans[:, 0]

    def viewed(self, items: Items) -> Viewed:
        embedding, popularity = bag_sums((items.embeddings, items.popularity[:, None]), self)
        return Viewed(self.lengths.astype(embedding.dtype), embedding, popularity[:, 0])


@jax.custom_vjp
def bag_sums(tables: tuple[Array, ...], bags: Bags) -> tuple[Array, ...]:
    """For each table [P, d], the sums [n, d] of its rows at each session's views."""
    zeros = tuple(jnp.zeros((len(bags.spans), table.shape[1]), table.dtype) for table in tables)
    return _add_views(zeros, tables, bags, lambda row, item: (row, item))


def _forward(tables: tuple[Array, ...], bags: Bags) -> tuple[tuple[Array, ...], tuple]:
    return bag_sums(tables, bags), (tables, bags)


def _backward(saved: tuple, cotangents: tuple[Array, ...]) -> tuple[tuple[Array, ...], None]:
    # JAX cannot transpose a loop of unknown length, but the transpose is the same loop the other way.
    tables, bags = saved
    return _add_views(
        tuple(map(jnp.zeros_like, tables)), cotangents, bags, lambda row, item: (item, row)
    ), None


bag_sums.defvjp(_forward, _backward)


def _add_views(
    totals: tuple[Array, ...],
    sources: tuple[Array, ...],
    bags: Bags,
    route: Callable[[Array, Array], tuple[Array, Array]],
) -> tuple[Array, ...]:
    """For each view, add a row of each source to a row of its total. `route` gives (to, from)."""
    ends = jnp.cumsum(bags.lengths)

    def add(stretch: Array, totals: tuple[Array, ...]) -> tuple[Array, ...]:
        place = stretch * _VIEWS_AT_ONCE + jnp.arange(_VIEWS_AT_ONCE)
        row = jnp.minimum(jnp.searchsorted(ends, place, side="right", method="scan_unrolled"), len(ends) - 1)
        to, origin = route(row, bags.views[bags.spans[row, 1] - ends[row] + place])
        return tuple(
            total.at[jnp.where(place < ends[-1], to, len(total))].add(source[origin], mode="drop")
            for total, source in zip(totals, sources, strict=True)
        )

    return lax.fori_loop(0, -(-ends[-1] // _VIEWS_AT_ONCE), add, totals)
