"""From a session's views straight to a Gaussian over its user's taste."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from ocbjax.models._scorers import MLP
from ocbjax.organic import Bags, Taste, bag_sums

_DEEP_LAYERS = 3
_DEEP_WIDTH = 64


class SessionEncoder(nnx.Module):
    """The precision times the mean is linear in the views, and the precision grows with their number.

    So no views give the prior, and the mean settles as a session grows, as a true posterior's does.
    A view pulls by its own embedding, as it does in the likelihood, plus a learned correction.
    A deep encoder then corrects the mean and the log precision with a ReLU network.
    """

    def __init__(self, n_items: int, dim: int, *, deep: bool, rngs: nnx.Rngs) -> None:
        self.pull = nnx.Param(jnp.zeros((n_items, dim), jnp.float32))
        self.centre = nnx.Param(jnp.zeros(dim, jnp.float32))
        self.sharpness = nnx.Param(jnp.zeros((n_items, dim), jnp.float32))
        self.shared_sharpness = nnx.Param(jnp.zeros(dim, jnp.float32))
        hidden = (max(dim, _DEEP_WIDTH),) * _DEEP_LAYERS
        self.network = MLP(2 * dim, 2 * dim, hidden=hidden, rngs=rngs) if deep else None

    def squared_norm(self) -> Array:
        """Of the parameters that belong to single items."""
        return jnp.sum(self.pull[...] ** 2 + self.sharpness[...] ** 2)

    def __call__(self, bags: Bags, embedding_sum: Array) -> Taste:
        pull, sharpness = bag_sums((self.pull[...], self.sharpness[...]), bags)
        length = bags.lengths[:, None]
        per_view = jax.nn.softplus(sharpness / jnp.maximum(length, 1) + self.shared_sharpness[...][None])
        precision = 1 + length * per_view
        mean = (embedding_sum + pull - length * self.centre[...][None]) / precision
        if self.network is None:
            return Taste(mean, 1 / precision)
        correction = self.network(jnp.concatenate([mean, jnp.log(precision)], axis=1)) * (length > 0)
        shift, stretch = jnp.split(correction, 2, axis=1)
        return Taste(mean + shift, jnp.exp(stretch) / precision)
