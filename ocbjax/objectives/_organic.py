"""BLO's loss: a bound on the evidence of a minibatch of sessions, with a prior on the items."""

import dataclasses
import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax.models import BLO
from ocbjax.organic import (
    Bags,
    Items,
    Negatives,
    Taste,
    Viewed,
    bag_sums,
    bouchard_normaliser,
    bound,
    drawn_normaliser,
    log_concave_normaliser,
    pairwise_wins,
)

OrganicBound = Literal["elbo", "log_concave", "bouchard", "one_vs_each"]

PSEUDO_VIEWS = 0.5  # of each item, by a user with a taste of 0


class Params(NamedTuple):
    """Bouchard's a and the log-concave bound's -log phi are both near a session's log normaliser.

    They must not depend on the negatives, so they are learned: as the mean over the session's views
    of their scores plus their `surprise` [P], plus `shared_surprise`.
    """

    model: BLO
    surprise: Array
    shared_surprise: Array


class Corpus(NamedTuple):
    views: Array
    proposal: Array  # [P], of the negatives
    n_sessions: float
    n_views: float


@dataclasses.dataclass(frozen=True)
class OrganicLoss:
    """Minus the bound for each view. A row is the span of a session with at least one."""

    bound: OrganicBound
    negatives: int | None

    def __call__(
        self, params: Params, spans: Array, key: Array, corpus: Corpus
    ) -> tuple[Array, dict[str, Array]]:
        items, encoder, bags = params.model.items, params.model._encoder, Bags(corpus.views, spans)
        viewed = bags.viewed(items)
        taste = encoder(bags, viewed.embedding)
        surprise = bag_sums((params.surprise[:, None],), bags)[0][:, 0]
        level = (
            jax.vmap(Viewed.score)(viewed, taste.mean) + surprise
        ) / viewed.length + params.shared_surprise

        negatives_key, view_key, key = jax.random.split(key, 3)
        negatives = None
        if self.negatives:
            negatives = Negatives.draw(
                negatives_key, len(corpus.proposal), self.negatives, probs=corpus.proposal
            )
        one_view = corpus.views[jax.random.randint(view_key, (len(spans), 1), spans[:, :1], spans[:, 1:])]
        of_sessions = jax.vmap(functools.partial(self._of_session, items, negatives))
        bounds = of_sessions(viewed, one_view, taste, level, jax.random.split(key, len(spans)))
        log_prior = -(jnp.sum(items.embeddings**2) + encoder.squared_norm()) / 2
        # Without it, the popularity of an item that nobody viewed would fall for as long as training ran.
        log_prior += PSEUDO_VIEWS * jax.nn.log_softmax(items.popularity).sum()
        return -(corpus.n_sessions * bounds.mean() + log_prior) / corpus.n_views, {}

    def _of_session(
        self,
        items: Items,
        negatives: Negatives | None,
        viewed: Viewed,
        one_view: Array,
        taste: Taste,
        level: Array,
        key: Array,
    ) -> Array:
        if self.bound == "one_vs_each":
            # The only bound that needs the views apart: a random one stands for all.
            return (
                viewed.length * pairwise_wins(one_view, items, taste._draw(key, 1), negatives) - taste._kl()
            )
        if self.bound == "elbo":
            normaliser = drawn_normaliser(items, taste, key, 1)
        elif self.bound == "bouchard":
            normaliser = bouchard_normaliser(items, taste, level, None, negatives)
        else:
            normaliser = log_concave_normaliser(items, taste, -level if negatives else None, negatives)
        return bound(viewed, taste, normaliser)
