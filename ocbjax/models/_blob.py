"""BLOB, the Bayesian latent organic bandit model, as it serves."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax import _checks
from ocbjax.models._blo import BLO, Inference
from ocbjax.models._clicks import Basis, ClickPosterior
from ocbjax.models._ranking import top_items
from ocbjax.organic import Items
from ocbjax.policies import Softmax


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
        taste = self.organic.posterior(sessions, inference=self._inference).mean
        return jnp.pad(taste, ((0, 0), (0, 1)), constant_values=1)

    def __call__(self, contexts: Any) -> Array:
        return jax.nn.sigmoid(self._logits(contexts))

    def recommend(self, sessions: Any, k: int, *, exclude: Any = None) -> Array:
        """The ids [n, k] of the ads likeliest to be clicked, best first. `exclude` is as for `BLO`."""
        taste = self.organic.posterior(sessions, inference=self._inference)
        return top_items(Items(self.embeddings[:, :-1], self.embeddings[:, -1]), taste, k, exclude)

    def draw(self, key: Array) -> "BLOB":
        """The model with `embeddings` drawn from the posterior."""
        return dataclasses.replace(self, embeddings=self._posterior.embeddings(self._basis, key))

    def thompson(self, key: Array, *, draws: int = 100, explore: float = 0.0) -> Softmax:
        """Thompson sampling as a policy on contexts: each row gets the best ad of one of `draws` draws.

        The draws are fixed by `key`, so its probabilities are exact, and can be logged as propensities.
        An ad that tops no draw is played only through `explore`. A call scores every item for each draw.
        """
        keys = jax.random.split(key, _checks.count("draws", draws))
        return Softmax(jax.tree_util.Partial(_log_wins, self, keys), explore=explore)

    def __repr__(self) -> str:
        return "BLOB(n_items={}, dim={})".format(*self.organic.items.embeddings.shape)

    def _logits(self, contexts: Any) -> Array:
        contexts, width = jnp.asarray(contexts), self.embeddings.shape[1]
        if contexts.shape[-1:] != (width,):
            raise ValueError(
                f"contexts must be [n, {width}], as from blob.contexts or in events.logs(blob.contexts), "
                f"got {contexts.shape}"
            )
        return jnp.matmul(contexts, self.embeddings.T, precision="highest")


@jax.jit
def _log_wins(model: BLOB, keys: Array, contexts: Array) -> Array:
    """The logarithm [n, n_items] of the number of draws in which each ad is the best."""
    best = jax.lax.map(lambda key: model.draw(key)._logits(contexts).argmax(axis=1), keys)
    return jnp.log(jax.vmap(lambda ads: jnp.bincount(ads, length=len(model.embeddings)))(best.T))
