"""Flax NNX modules that map contexts to action scores or to queries. They hold parameters only."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

__all__ = ["MLP", "Linear"]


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
        features = context
        for layer in self.layers:
            features = jax.nn.relu(layer(features))
        return self.linear(context) + self.output(features)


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
