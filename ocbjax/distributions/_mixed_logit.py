"""Mixed logit policies: a softmax, averaged over Gaussian noise on its scores."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

_LARGEST_SCALE = 3.0
_NODES = 64
_NOISE = np.linspace(-5.5, 5.5, 37)
_NOISE_WEIGHTS = np.exp(-(_NOISE**2) / 2) / np.exp(-(_NOISE**2) / 2).sum()


def mixed_logit_probs(scores: ArrayLike, *, scale: ArrayLike) -> Array:
    """E softmax(scores + scale e) [..., K], for e ~ N(0, I), with an absolute error under 1e-5.

    A softmax plays the best of scores with Gumbel noise. So this is the integral of `lig_probs`, for
    Gaussian plus Gumbel noise, whose law a second quadrature gives. Source: London and Sandler (2019).

    Args:
        scores: [..., K].
        scale: standard deviations that broadcast to that shape. Above 3 the result is NaN.
    """
    scores = jnp.asarray(scores) * 1.0
    scale = jnp.broadcast_to(scale, scores.shape).astype(scores.dtype)
    scores = jnp.maximum(scores - lax.stop_gradient(scores.max(axis=-1, keepdims=True)), -60)
    noise, weights = (
        jnp.asarray(values, scores.dtype).reshape(-1, *[1] * scores.ndim)
        for values in (_NOISE, _NOISE_WEIGHTS)
    )
    widest = scale.max(axis=-1, keepdims=True)
    low = lax.stop_gradient((scores - 4.5 * scale).max(axis=-1, keepdims=True) - 3)
    total = jnp.log(jnp.exp(scores).sum(axis=-1, keepdims=True))
    step = lax.stop_gradient(total + 14 + 2 * widest - low) / (_NODES - 1)

    def add_node(probs: Array, node: Array) -> tuple[Array, None]:
        log_rate = jnp.minimum((scores - low - node * step)[None] + scale[None] * noise, 4)
        rate = jnp.exp(log_rate)
        beyond = -jnp.sum(weights * jnp.expm1(-rate), axis=0)
        log_cdf = jnp.log1p(-jnp.minimum(beyond, 1 - 1e-7))
        pdf = jnp.sum(weights * jnp.exp(log_rate - rate), axis=0)
        return probs + step * pdf * jnp.exp(log_cdf.sum(axis=-1, keepdims=True) - log_cdf), None

    probs, _ = lax.scan(add_node, jnp.zeros_like(scores), jnp.arange(_NODES))
    return jnp.where(widest <= _LARGEST_SCALE, probs, jnp.nan)
