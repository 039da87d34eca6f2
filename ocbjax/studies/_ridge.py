"""A reward model that is cheap enough to fit anew in every compiled run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def cross_fitted(batch: Any) -> Array:
    """Predictions [n, K] in [0, 1]. The even rows' come from the odd rows, and the reverse.

    Each half's mean reward is corrected by a ridge regression on the standardised context: one for each
    action or, if all rows share features of the actions, one on the products of the two.
    """
    size, (low, high) = batch.source.space.n_scores, batch.source.reward_range
    context = _standardised(batch.context)
    features = _standardised(batch.features) if np.ndim(batch.features) == 2 else None

    def from_half(half: slice) -> Array:
        x, action, reward = context[half], batch.action[half], (batch.reward[half] - low) / (high - low)
        if features is None:
            block = jax.nn.one_hot(action, size)
        else:
            x, block = jax.vmap(jnp.kron)(x, features[action]), jnp.ones((len(x), 1))
        gram = jnp.einsum("nb,ni,nj->bij", block, x, x) + jnp.eye(x.shape[1])[None]
        moments = block.T @ (x * (reward - reward.mean())[:, None])
        slopes = _solved(gram, moments)
        slopes = slopes.T if features is None else slopes.reshape(context.shape[1], -1) @ features.T
        return reward.mean() + context @ slopes

    even = jnp.arange(len(context))[:, None] % 2 == 0
    return jnp.where(even, from_half(slice(1, None, 2)), from_half(slice(0, None, 2))).clip(0, 1)


def _solved(gram: Array, moments: Array) -> Array:
    """Gauss-Jordan on positive definite matrices. On two cores, large batches of `linalg.solve` can hang."""

    def eliminate(at: Array, system: Array) -> Array:
        pivot = system[:, at] / system[:, at, at, None]
        return (system - system[:, :, at, None] * pivot[:, None]).at[:, at].set(pivot)

    system = jnp.concatenate([gram, moments[..., None]], axis=-1)
    return jax.lax.fori_loop(0, gram.shape[-1], eliminate, system)[..., -1]


def _standardised(columns: Array) -> Array:
    """With a column of ones."""
    spread = columns.std(axis=0, keepdims=True)
    scaled = (columns - columns.mean(axis=0, keepdims=True)) / jnp.where(spread > 1e-6, spread, 1)
    return jnp.column_stack([jnp.ones(len(columns)), scaled])
