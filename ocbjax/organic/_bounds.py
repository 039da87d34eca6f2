"""Lower bounds on a session's log evidence. They differ in how they bound E_q logsumexp(scores)."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ocbjax.organic._model import Items, Taste, Viewed, at_full_precision, checked_views, jaakkola


class Negatives(NamedTuple):
    """Sampled items `ids` [S] with `weights` [S], whose weighted sum stands for a sum over all items.

    A bound with negatives is an unbiased estimate of the full one, and costs S, not P.
    """

    ids: Array
    weights: Array

    @classmethod
    def draw(cls, key: Array, n_items: int, size: int, *, probs: Array | None = None) -> Self:
        """`size` items with replacement: uniform with weights P / S, or from `probs` [P] with 1 / (S p)."""
        ids = jax.random.choice(key, n_items, (size,), p=probs)
        return cls(ids, jnp.full(size, n_items / size) if probs is None else 1 / (size * probs[ids]))


@at_full_precision
def elbo(views: ArrayLike, items: Items, taste: Taste, *, key: Array, draws: int = 1) -> Array:
    """B - T E_q logsumexp(Psi w + rho), estimated from `draws` reparameterised draws of w.

    It is the tightest of the four. Source: Sakhi (2023), section 6.3.1.
    """
    return bound(Viewed.of(views, items), taste, drawn_normaliser(items, taste, key, draws))


@at_full_precision
def bouchard(
    views: ArrayLike,
    items: Items,
    taste: Taste,
    *,
    a: ArrayLike,
    xi: ArrayLike | None = None,
    negatives: Negatives | None = None,
) -> Array:
    """B - T [a + sum_p ((x_p - a - xi_p) / 2 + lam(xi_p) ((x_p - a)^2 + s_p - xi_p^2) + softplus(xi_p))].

    Here lam(xi) = tanh(xi / 2) / (4 xi). It holds for any scalar `a` and any `xi` [P], which defaults
    to the best, sqrt(s_p + (x_p - a)^2). `a` must not depend on the negatives.
    Source: Bouchard (2007); Sakhi (2023), section 6.6.1.
    """
    return bound(Viewed.of(views, items), taste, bouchard_normaliser(items, taste, a, xi, negatives))


@at_full_precision
def log_concave(
    views: ArrayLike,
    items: Items,
    taste: Taste,
    *,
    log_phi: ArrayLike | None = None,
    negatives: Negatives | None = None,
) -> Array:
    """B - T [phi sum_p exp(x_p + s_p / 2) - log phi - 1], for any scalar phi > 0.

    At the default, the best phi, it is B - T logsumexp(x + s / 2). With negatives give a `log_phi`
    that does not depend on them. Source: Sakhi (2023), section 6.6.2, whose expected bound lacks
    the factor T on log phi + 1.

    >>> items, taste = Items(jnp.zeros((4, 1)), jnp.zeros(4)), Taste(jnp.zeros(1), jnp.ones(1))
    >>> round(float(jnp.exp(log_concave([0, 3], items, taste))), 4)  # two views of four equal items
    0.0625
    """
    return bound(Viewed.of(views, items), taste, log_concave_normaliser(items, taste, log_phi, negatives))


@at_full_precision
def one_vs_each(
    views: ArrayLike,
    items: Items,
    taste: Taste,
    *,
    key: Array,
    draws: int = 1,
    negatives: Negatives | None = None,
) -> Array:
    """sum_t sum_{p != v_t} E_q log sigmoid((Psi_{v_t} - Psi_p).w + rho_{v_t} - rho_p) - KL, from draws of w.

    It is by far the loosest of the four, and costs T P a draw. Source: Titsias (2016).
    """
    views = checked_views(views, items)
    return pairwise_wins(views, items, taste._draw(key, draws), negatives) - taste._kl()


def bound(viewed: Viewed, taste: Taste, normaliser: Array) -> Array:
    return viewed.score(taste.mean) - taste._kl() - viewed.length * normaliser


def drawn_normaliser(items: Items, taste: Taste, key: Array, draws: int) -> Array:
    return jax.nn.logsumexp(items.scores(taste._draw(key, draws)), axis=-1).mean()


def bouchard_normaliser(
    items: Items, taste: Taste, a: ArrayLike, xi: ArrayLike | None, negatives: Negatives | None
) -> Array:
    items, weights = _summed(items, negatives)
    gap = items.scores(taste.mean) - a
    square = gap**2 + taste._variances(items.embeddings)
    if xi is None:
        xi = jnp.sqrt(lax.stop_gradient(square))  # at its best, xi's own gradient is 0
    else:
        xi = jnp.asarray(xi) if negatives is None else jnp.asarray(xi)[negatives.ids]
    return jnp.dot(weights, (gap - xi) / 2 + jaakkola(xi) * (square - xi**2) + jax.nn.softplus(xi)) + a


def log_concave_normaliser(
    items: Items, taste: Taste, log_phi: ArrayLike | None, negatives: Negatives | None
) -> Array:
    if log_phi is None and negatives is not None:
        raise ValueError("with negatives give log_phi: the best one for the sample would bias the bound")
    items, weights = _summed(items, negatives)
    exponents = items.scores(taste.mean) + taste._variances(items.embeddings) / 2
    if log_phi is None:
        return jax.nn.logsumexp(exponents)
    return weights @ jnp.exp(exponents + log_phi) - log_phi - 1


def pairwise_wins(views: Array, items: Items, tastes: Array, negatives: Negatives | None) -> Array:
    """The double sum of `one_vs_each`, averaged over tastes [draws, K]."""
    others, weights = _summed(items, negatives)
    ids = jnp.arange(len(weights)) if negatives is None else negatives.ids
    margins = items._take(views).scores(tastes)[:, :, None] - others.scores(tastes)[:, None, :]
    counted = (views[:, None] >= 0) & (views[:, None] != ids[None, :])
    return jnp.sum(jnp.where(counted, jax.nn.log_sigmoid(margins).mean(axis=0), 0) @ weights)


def _summed(items: Items, negatives: Negatives | None) -> tuple[Items, Array]:
    if negatives is None:
        return items, jnp.ones_like(items.popularity)
    return items._take(negatives.ids), negatives.weights
