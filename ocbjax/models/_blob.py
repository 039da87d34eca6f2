"""BLOB, the Bayesian latent organic bandit model, as it serves."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax.models._blo import BLO, Inference
from ocbjax.models._clicks import Basis, ClickPosterior
from ocbjax.retrieval import ExactIndex


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BLOB:
    """A fitted model of clicks, from `fit_blob`: an ad is clicked with probability sig(context.embedding).

    Called on contexts it gives those probabilities [n, n_items]. So it is a `reward_model` for
    `evaluate`, and a model for `policies.Greedy`. `ClickPriors` has the formula.

    Attributes:
        organic: the model of views, from which tastes come.
        embeddings: [n_items, dim + 1], beta beside kappa at the posterior's means. Any index can serve
            them, with contexts as queries.
    """

    organic: BLO
    embeddings: Array
    _posterior: ClickPosterior
    _basis: Basis
    _inference: Inference = dataclasses.field(metadata={"static": True})

    def contexts(self, sessions: Any) -> Array:
        """Each user's mean taste, then a 1 for the intercept: [n, dim + 1]. No views give a taste of 0."""
        taste = self.organic.posterior(sessions, method=self._inference).mean
        return jnp.pad(taste, ((0, 0), (0, 1)), constant_values=1)

    def __call__(self, contexts: Any) -> Array:
        contexts, width = jnp.asarray(contexts), self.embeddings.shape[1]
        if contexts.shape[-1:] != (width,):
            raise ValueError(
                f"contexts must be [n, {width}], as from blob.contexts or in events.logs(blob.contexts), "
                f"got {contexts.shape}"
            )
        return jax.nn.sigmoid(contexts @ self.embeddings.T)

    def recommend(self, sessions: Any, k: int) -> Array:
        """The ids [n, k] of the ads likeliest to be clicked, best first, by scoring every item."""
        return ExactIndex.build(self.embeddings).search(self.contexts(sessions), k)[0]

    def draw(self, key: Array) -> "BLOB":
        """The model with `embeddings` drawn from the posterior. Its best ad is Thompson sampling's choice."""
        return dataclasses.replace(self, embeddings=self._posterior.embeddings(self._basis, key))

    def __repr__(self) -> str:
        return "BLOB(n_items={}, dim={})".format(*self.organic.items.embeddings.shape)
