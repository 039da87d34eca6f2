"""Flax NNX modules that map contexts to action scores or to queries. They hold parameters only."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike


class Linear(nnx.Module):
    """x W + b, from [..., n_features] to [..., n_outputs]. It starts at zero: the uniform policy."""

    def __init__(self, n_features: int, n_outputs: int) -> None:
        self.kernel = nnx.Param(jnp.zeros((n_features, n_outputs), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(n_outputs, jnp.float32))

    def __call__(self, context: Array) -> Array:
        product = context @ self.kernel[...]
        return product + jnp.broadcast_to(self.bias[...], product.shape)


class MLP(nnx.Module):
    """A `Linear` model plus a ReLU network, from [..., n_features] to [..., n_outputs].

    Its output starts at zero too, and the network need only learn what is not linear.
    """

    def __init__(
        self, n_features: int, n_outputs: int, *, hidden: Sequence[int] = (128,), rngs: nnx.Rngs
    ) -> None:
        if not hidden or n_features < 1:
            raise ValueError(
                f"an MLP needs a feature and a hidden layer, got n_features={n_features}, hidden={hidden}"
            )
        sizes = itertools.pairwise((n_features, *hidden))
        self.linear = Linear(n_features, n_outputs)
        self.layers = nnx.List([nnx.Linear(n_in, n_out, rngs=rngs) for n_in, n_out in sizes])
        self.output = Linear(hidden[-1], n_outputs)

    def __call__(self, context: Array) -> Array:
        return self.linear(context) + self.output(self._hidden(context))

    def _hidden(self, features: Array) -> Array:
        for layer in self.layers:
            features = jax.nn.relu(layer(features))
        return features


class Gaussian(nnx.Module):
    """A distribution of linear models with independent Gaussian weights: a PAC-Bayes prior or posterior.

    It sees each context divided by its norm. Calling it gives the mean scores [..., K].

    Args:
        mean: [n_features, K].
        scale: the weights' standard deviation at the start.
        per_weight: let each weight train its own scale. Those of one feature stay within a ratio of 4,
            which keeps quadrature accurate.
    """

    def __init__(self, mean: ArrayLike, *, scale: float = 1.0, per_weight: bool = False) -> None:
        mean = jnp.asarray(mean, jnp.float32)
        if mean.ndim != 2 or not 0 < scale < math.inf:
            raise ValueError(f"mean must be [n_features, K] and scale positive, got {mean.shape} and {scale}")
        self.mean = nnx.Param(mean)
        self.log_scale = nnx.Param(
            jnp.full((len(mean) if per_weight else 1, 1), math.log(scale), jnp.float32)
        )
        self.tilt = nnx.Param(jnp.zeros_like(mean)) if per_weight else None

    @property
    def scale(self) -> Array:
        """The standard deviations, [1, 1] or [n_features, K]."""
        scale = jnp.exp(self.log_scale[...])
        return scale if self.tilt is None else scale * 2 ** jnp.tanh(self.tilt[...])

    def __call__(self, context: Array) -> Array:
        if context.shape[-1] != self.mean.shape[0]:
            raise ValueError(
                f"context has {context.shape[-1]} features but the model has {self.mean.shape[0]}"
            )
        # Held as [K, features], the mean's gradient needs no transpose of the contexts, which is slow.
        by_action = jax.lax.optimization_barrier(self.mean[...].T)
        scores = jax.lax.optimization_barrier(jnp.einsum("kf,...f->k...", by_action, context))
        return jnp.moveaxis(scores, 0, -1) * _inverse_norm(context)

    def deviation(self, context: Array) -> Array:
        """The scores' standard deviations, [..., 1] or [..., K]."""
        if self.tilt is None:
            return jnp.full((*context.shape[:-1], 1), self.scale[0, 0])
        variance = (context * _inverse_norm(context)) ** 2 @ self.scale**2
        return jnp.sqrt(jnp.where(variance > 0, variance, 1))  # at a context of 0 all actions tie


def _inverse_norm(context: Array) -> Array:
    squares = jnp.sum(context**2, axis=-1, keepdims=True)
    return jnp.where(squares > 0, jax.lax.rsqrt(jnp.where(squares > 0, squares, 1)), 0)


class QueryTower(nnx.Module):
    """Queries [..., d] from contexts [..., n_features] of about unit scale.

    The tower appends a constant 1 to the context, divides by the root mean square, and applies a
    matrix that starts at `kernel` [n_features + 1, d], plus an `MLP` if `hidden` names layers.
    With no hidden layer it ranks items exactly as an affine map does: the division only evens out
    the softmax's temperature between users with short and long contexts.
    """

    def __init__(
        self, kernel: ArrayLike, *, hidden: Sequence[int] = (), rngs: nnx.Rngs | None = None
    ) -> None:
        self.kernel = nnx.Param(jnp.asarray(kernel, jnp.float32))
        self.network = MLP(*self.kernel.shape, hidden=hidden, rngs=rngs or nnx.Rngs(0)) if hidden else None

    def __call__(self, context: Array) -> Array:
        features = jnp.concatenate([context, jnp.ones((*context.shape[:-1], 1), context.dtype)], axis=-1)
        features *= jax.lax.rsqrt(jnp.mean(features**2, axis=-1, keepdims=True))
        query = features @ self.kernel[...]
        return query if self.network is None else query + self.network(features)
