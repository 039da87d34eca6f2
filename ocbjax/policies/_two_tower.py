"""A policy over a catalogue too large to score."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.core import Tracer

from ocbjax import _checks
from ocbjax.policies._serving import Model, frozen, run
from ocbjax.retrieval import Index, size_of, without


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TwoTower:
    """Recommends the items whose fixed embeddings have the largest products with tower(context).

    Args:
        tower: an NNX module, which is copied, or a pure function, from contexts to queries [n, d].
        index: searches the item embeddings.
        encoder: a pytree that is called on contexts before the tower.
    """

    tower: Model
    index: Index
    _: dataclasses.KW_ONLY
    encoder: Model | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tower", frozen(self.tower))

    def queries(self, contexts: Any) -> Array:
        """The queries [n, d] for contexts [n, features], to hand to any other search engine."""
        return run(self.tower, self.encoder, contexts)

    def recommend(self, contexts: Any, k: int, *, exclude: Any = None) -> Array:
        """Item ids [n, k], best first, padded with -1 if fewer are left.

        `exclude` is [n, m] ids padded with -1, such as the items that each user has seen. They are
        dropped from a search for k + m items, so keep m small.
        """
        queries, k = self.queries(contexts), _checks.count("k", k)
        if exclude is None:
            return self.index.search(queries, k)[0]
        exclude = checked_exclusions(exclude, len(queries), size_of(self.index))
        return without(self.index.search(queries, k + exclude.shape[1])[0], exclude)[:, :k]

    def __repr__(self) -> str:
        return f"TwoTower({type(self.tower).__name__}, {type(self.index).__name__})"


def checked_exclusions(exclude: Any, rows: int, n_items: int | None) -> Any:
    if not isinstance(exclude, Tracer):
        exclude = _checks.ids("exclude", exclude, ndim=2, low=-1, count=n_items or np.iinfo(np.int32).max)
        _checks.item_lists("exclude", exclude, n_items)
    if exclude.ndim != 2:
        raise ValueError(f"exclude must be [n, m] ids padded with -1, got shape {exclude.shape}")
    _checks.same_rows("exclude", len(exclude), "contexts", rows)
    return exclude
