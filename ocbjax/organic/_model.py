"""The organic model's items and tastes, and all that it needs to know of a session."""

import functools
from collections.abc import Callable
from typing import NamedTuple, ParamSpec, Self, TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Items(NamedTuple):
    """The organic model's parameters: `embeddings` [P, K] and `popularity` [P]."""

    embeddings: Array
    popularity: Array

    def scores(self, taste: Array) -> Array:
        """The logits [..., P] of the next view, for tastes [..., K]."""
        products = taste @ self.embeddings.T
        return products + jnp.broadcast_to(self.popularity, products.shape)

    def _take(self, ids: Array) -> Self:
        return self._make(jnp.asarray(part)[ids] for part in self)


class Taste(NamedTuple):
    """A Gaussian over a user's taste: `mean` [..., K], and `cov` [..., K, K] or its diagonal [..., K]."""

    mean: Array
    cov: Array

    @property
    def _diagonal(self) -> bool:
        return self.cov.ndim == self.mean.ndim

    def _draw(self, key: Array, draws: int) -> Array:
        chex.assert_scalar_positive(draws)
        noise = jax.random.normal(key, (draws, len(self.mean)), self.mean.dtype)
        spread = (
            noise * jnp.sqrt(self.cov)[None] if self._diagonal else noise @ jnp.linalg.cholesky(self.cov).T
        )
        return self.mean[None] + spread

    def _variances(self, embeddings: Array) -> Array:
        """Of the scores [P]."""
        if self._diagonal:
            return embeddings**2 @ self.cov
        return jnp.sum(embeddings @ self.cov * embeddings, axis=-1)

    def _kl(self) -> Array:
        chex.assert_rank(self.mean, 1)
        variances = self.cov if self._diagonal else jnp.diag(self.cov)
        log_det = jnp.log(self.cov).sum() if self._diagonal else jnp.linalg.slogdet(self.cov)[1]
        return (jnp.sum(self.mean**2 + variances - 1) - log_det) / 2


class Viewed(NamedTuple):
    """A session's sufficient statistics: T, and the sums of its views' embeddings and popularities."""

    length: Array
    embedding: Array
    popularity: Array

    @classmethod
    def of(cls, views: ArrayLike, items: Items) -> Self:
        views = checked_views(views, items)
        real, viewed = (views >= 0).astype(items.embeddings.dtype), items._take(views)
        return cls(real.sum(), real @ viewed.embeddings, real @ viewed.popularity)

    def score(self, taste: Array) -> Array:
        return self.embedding @ taste + self.popularity


def checked_views(views: ArrayLike, items: Items) -> Array:
    views = jnp.asarray(views, int)
    chex.assert_rank([views, items.embeddings], [1, 2])
    chex.assert_shape(items.popularity, items.embeddings.shape[:1])
    return views


def jaakkola(xi: Array) -> Array:
    """tanh(xi / 2) / (4 xi), and its limit 1/8 at 0."""
    small = jnp.abs(xi) < 1e-3
    safe = jnp.where(small, 1, xi)
    return jnp.where(small, 1 / 8 - xi**2 / 96, jnp.tanh(safe / 2) / (4 * safe))


def at_full_precision(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """An accelerator's default products keep three digits or fewer: too few for a bound or a linear solve."""

    @functools.wraps(function)
    def precise(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return precise
