"""A policy over a catalogue too large to score."""

import dataclasses
from typing import Any

import jax
from jax import Array

from ocbjax import _checks
from ocbjax.policies._serving import Model, frozen, run
from ocbjax.retrieval import Index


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

    def recommend(self, contexts: Any, k: int) -> Array:
        """Item ids [n, k], best first, padded with -1 if the catalogue is smaller than `k`."""
        return self.index.search(self.queries(contexts), _checks.count("k", k))[0]

    def __repr__(self) -> str:
        return f"TwoTower({type(self.tower).__name__}, {type(self.index).__name__})"
