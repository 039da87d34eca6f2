"""Modules that score (context, candidate) pairs, and so take any number of candidates in any order."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from ocbjax.models._scorers import Linear


class Pairs(nnx.Module):
    """[1, x] W [1, a] + v . relu(x U + a V + b), for a context x and an action's features a.

    It maps contexts [n, n_features] and features [n, K, n_action_features], or one table [K, ...] for all
    rows, to scores [n, K]. These start at zero. With no `hidden` units it is bilinear.
    """

    _pairwise = True  # a score depends on no other candidate

    def __init__(
        self, n_features: int, n_action_features: int, *, hidden: int = 0, rngs: nnx.Rngs | None = None
    ) -> None:
        width = n_features + n_action_features
        self.query = Linear(n_features, 1 + n_action_features)
        self.layer = nnx.Linear(width, hidden, rngs=rngs or nnx.Rngs(0)) if hidden and width else None
        self.output = Linear(hidden, 1) if hidden and width else None

    def __call__(self, context: Array, action_features: Array) -> Array:
        query, shared = self.query(context), action_features.ndim == 2
        scores = query[..., :1] + jnp.einsum(
            "...f,kf->...k" if shared else "...f,...kf->...k", query[..., 1:], action_features
        )
        if self.layer is None or self.output is None:
            return scores
        of_context, of_action = jnp.split(self.layer.kernel[...], [context.shape[-1]])
        first = jnp.add(*jnp.broadcast_arrays(context @ of_context, self.layer.bias[...]))  # pyright: ignore[reportOptionalSubscript]
        hidden = jnp.add(*jnp.broadcast_arrays(first[..., None, :], action_features @ of_action))
        return scores + self.output(jax.nn.relu(hidden))[..., 0]


class WithKnown(nnx.Module):
    """`pairs`, plus its `own` score for each action of a `table` [K, f]. New actions have none."""

    _pairwise = True

    def __init__(self, pairs: Pairs, own: Linear, table: Array) -> None:
        self.pairs, self.own, self.table = pairs, own, nnx.Variable(table)

    def __call__(self, context: Array, action_features: Array) -> Array:
        pair = jnp.broadcast_arrays(action_features[..., None, :], self.table[...])
        same = jnp.isclose(*pair, rtol=0, atol=1e-5).all(axis=-1)
        # Only their places tell apart known actions that have equal features.
        in_place = jnp.broadcast_to(jnp.eye(*same.shape[-2:], dtype=bool), same.shape)
        scores = self.pairs(context, action_features)
        known, place = (
            jnp.broadcast_to(each, scores.shape)
            for each in (same.any(-1), (same * (1 + in_place)).argmax(-1))
        )
        return scores + jnp.where(known, jnp.take_along_axis(self.own(context), place, axis=-1), 0)
