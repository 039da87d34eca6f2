"""BLOB's model of clicks: its prior, and the Gaussian posterior that trains."""

import dataclasses
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.nn import softplus

from ocbjax.organic import Items, at_full_precision
from ocbjax.pac_bayes import gaussian_kl

Normal = tuple[float, float]

_FIRST_DEVIATION = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClickPriors:
    """The (mean, deviation) of the normal priors on BLOB's five weights. A deviation of 0 fixes a weight.

    A click has probability sig(beta_a.w + kappa_a), where, with sp the softplus and L L' = Psi'Psi / P,

        beta  = sp(affinity) Psi + sp(mixing) Psi zeta L'
        kappa = base + popularity rho + sp(item_spread) k

    and zeta [K, K] and k [P] have N(0, 1) entries. Source: Sakhi (2023), section 6.3.2, which has no
    popularity term and fixes the spread.

    Attributes:
        affinity: how far an ad is clicked by those who would view its item (the thesis's w_a).
        mixing: how far tastes for ads may differ from tastes for views (w_b).
        base: the logit of a typical ad's click rate (w_c).
        popularity: how far the ads of much-viewed items are clicked.
        item_spread: how far each ad's logit may differ from all that.
    """

    affinity: Normal = (-2.0, 2.0)
    mixing: Normal = (-4.0, 2.0)
    base: Normal = (-4.5, 10.0)
    popularity: Normal = (0.0, 1.0)
    item_spread: Normal = (-2.0, 2.0)

    def __post_init__(self) -> None:
        for name, prior in vars(self).items():
            pair = tuple(map(float, prior)) if isinstance(prior, tuple | list) else ()
            if len(pair) != 2 or not (math.isfinite(pair[0]) and 0 <= pair[1] < math.inf):
                raise ValueError(
                    f"{name} must be (mean, deviation), finite with deviation >= 0, got {prior!r}"
                )
            object.__setattr__(self, name, pair)

    @classmethod
    def thesis(cls) -> Self:
        """The thesis's priors. They hold each ad's intercept within about 0.01 of all the others'."""
        spread = math.log(math.expm1(0.01))
        return cls(affinity=(-1, 1), mixing=(-6, 1), popularity=(0, 0), item_spread=(spread, 0))


class Basis(NamedTuple):
    """What the click model takes from the organic one: its items, and L."""

    items: Items
    root: Array

    @classmethod
    @at_full_precision
    def of(cls, items: Items) -> Self:
        gram = items.embeddings.T @ items.embeddings / len(items.embeddings)
        # Dimensions that the views do not need shrink to nothing, which leaves the matrix singular.
        return cls(items, jnp.linalg.cholesky(gram + (1e-5 * jnp.trace(gram) + 1e-20) * jnp.eye(len(gram))))


class ClickPosterior(nnx.Module):
    """Independent Gaussians over the weights, zeta and k. With `matrix_normal`, sd(zeta_ij) = r_i c_j."""

    def __init__(
        self, n_items: int, dim: int, priors: ClickPriors, *, matrix_normal: bool, level: float
    ) -> None:
        self.priors = priors
        centre, unit, _ = self._weight_priors()
        start = jnp.zeros(5).at[2].set((level - centre[2]) / unit[2] if priors.base[1] else 0)
        self.weight_mean = nnx.Param(start)
        self.weight_log_sd = nnx.Param(jnp.full(5, math.log(_FIRST_DEVIATION), jnp.float32))
        self.zeta_mean = nnx.Param(jnp.zeros((dim, dim)))
        self.zeta_log_sd = nnx.Param(jnp.zeros((dim, 1 if matrix_normal else dim)))
        self.zeta_column_log_sd = nnx.Param(jnp.zeros((1, dim))) if matrix_normal else None
        self.item_mean = nnx.Param(jnp.zeros(n_items))
        self.item_log_sd = nnx.Param(jnp.zeros(n_items))

    def kl(self) -> Array:
        return (
            gaussian_kl(
                self.weight_mean[...], jnp.exp(self.weight_log_sd[...]), 0.0, self._weight_priors()[2]
            )
            + gaussian_kl(self.zeta_mean[...], self._zeta_sd(), 0.0, 1.0)
            + gaussian_kl(self.item_mean[...], jnp.exp(self.item_log_sd[...]), 0.0, 1.0)
        )

    def draw_logits(self, basis: Basis, key: Array, taste: Array, ad: Array) -> Array:
        """Logits [n], each under its own draw of the parameters, by the local reparameterisation."""
        noise = jax.random.normal(key, (6, len(ad)))
        affinity, mixing, base, popularity, spread = self._weights(noise[:5])
        items, mixed = basis.items._take(ad), taste @ basis.root
        mean = (
            affinity * jnp.sum(items.embeddings * taste, axis=1)
            + mixing * jnp.sum(items.embeddings @ self.zeta_mean[...] * mixed, axis=1)
            + base
            + popularity * items.popularity
            + spread * self.item_mean[ad]
        )
        variance = mixing**2 * jnp.sum(items.embeddings**2 @ self._zeta_sd() ** 2 * mixed**2, axis=1)
        variance += (spread * jnp.exp(self.item_log_sd[ad])) ** 2
        return mean + jnp.sqrt(variance + 1e-20) * noise[5]

    @at_full_precision
    def embeddings(self, basis: Basis, key: Array | None = None) -> Array:
        """beta beside kappa, [P, K + 1], at the posterior's means or, with a key, at a draw from it."""
        zeta, offset, noise = self.zeta_mean[...], self.item_mean[...], jnp.zeros((5, 1))
        if key is not None:
            keys = jax.random.split(key, 3)
            zeta += self._zeta_sd() * jax.random.normal(keys[0], zeta.shape)
            offset += jnp.exp(self.item_log_sd[...]) * jax.random.normal(keys[1], offset.shape)
            noise = jax.random.normal(keys[2], noise.shape)
        affinity, mixing, base, popularity, spread = (weight[0] for weight in self._weights(noise))
        beta = basis.items.embeddings @ (affinity * jnp.eye(len(zeta)) + mixing * zeta @ basis.root.T)
        return jnp.column_stack([beta, base + popularity * basis.items.popularity + spread * offset])

    def _weight_priors(self) -> tuple[Array, Array, Array]:
        """Each weight is centre + unit z: the centres, the units, and the prior deviations of z.

        A unit of at most 1 suits one learning rate, and a unit of 0 fixes the weight.
        """
        centre, deviation = jnp.array(dataclasses.astuple(self.priors), jnp.float32).T
        return centre, jnp.minimum(deviation, 1), jnp.maximum(deviation, 1)

    def _weights(self, noise: Array) -> tuple[Array, ...]:
        """The five weights [n], for standard normal noise [5, n]."""
        centre, unit, _ = self._weight_priors()
        mean, deviation = centre + unit * self.weight_mean[...], unit * jnp.exp(self.weight_log_sd[...])
        affinity, mixing, base, popularity, spread = mean[:, None] + deviation[:, None] * noise
        return softplus(affinity), softplus(mixing), base, popularity, softplus(spread)

    def _zeta_sd(self) -> Array:
        columns = self.zeta_column_log_sd
        return jnp.exp(self.zeta_log_sd[...] + (0 if columns is None else columns[...]))
