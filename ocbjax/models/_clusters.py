"""Scores whose greedy policy picks a cluster of actions, and then an action within it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax._candidates import scores_of
from ocbjax._chunks import map_rows

_HELD_FOR_A_PAIR = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ClusterFirst:
    """Orders the actions by their clusters' scores and then by their own, so any mask leaves the right one.

    Attributes:
        first: scores the clusters.
        second: models whose mean scores the actions.
        clusters: [K], the cluster of each action.
        table: the actions' features [K, f], if `second` reads them.
    """

    first: Any
    second: tuple[Any, ...]
    clusters: Array
    table: Array | None

    def __call__(self, context: Array) -> Array:
        return map_rows(self._of_row, context, _HELD_FOR_A_PAIR * len(self.clusters))

    def _of_row(self, context: Array) -> Array:
        own = jnp.stack([scores_of(model, context, self.table) for model in self.second]).mean(axis=0)
        place = jnp.argsort(jnp.argsort(-(scores := self.first(context))))
        # The best cluster lies around 0, where floats are finest. A broken model's NaN must show.
        return jax.nn.soft_sign(own) / 4 - place[self.clusters] + 0 * scores.sum()
