"""The probability that a Plackett-Luce slate holds each item in each slot."""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ocbjax.distributions._plackett_luce import MASKED, log_probs_and_normalisers

_NUMBERS_AT_ONCE = 2**16  # so that a block stays in a core's cache
# After this many expected arrivals an item has come, but for a chance of 2e-22.
_SURELY = 50.0


def plackett_luce_marginals(scores: ArrayLike, slate_size: int) -> Array:
    """The probability [..., L, K] that slot l holds item a, for the slates of `plackett_luce_sample`.

    They give the weights of `estimators.slate_independent`. Let items arrive at independent exponential
    times, with rates exp(scores): an item takes slot l if exactly l - 1 others came before it. That is an
    integral over the item's time, which quadrature gives in O(K L^2) a node, with 50 to 110 nodes up to
    L = 20. The error is under 1e-9 plus 1e-4 of the probability. Float64 takes twice the nodes, for an error
    under 1e-17 plus 1e-11 of the probability.

    Rows run in blocks, so memory stays bounded, gradients included. For that, pass them as leading axes:
    `vmap` works on all its rows at once.

    Args:
        scores: [..., K], the items' logits. An ineligible item has -inf or -1e30.
        slate_size: L, at most K. Slots beyond the number of eligible items get zeros.

    >>> marginals = plackett_luce_marginals(jnp.log(jnp.array([2.0, 1.0, 1.0])), 2)
    >>> [[round(p, 3) for p in slot] for slot in marginals.tolist()]
    [[0.5, 0.25, 0.25], [0.333, 0.333, 0.333]]
    """
    scores = jnp.asarray(scores) * 1.0
    chex.assert_scalar_in(slate_size, 1, scores.shape[-1])
    return _marginals(scores.astype(jnp.promote_types(scores.dtype, jnp.float32)), slate_size)


@jax.jit(static_argnames="slate_size")
def _marginals(scores: Array, slate_size: int) -> Array:
    items = scores.shape[-1]
    times, spacing = _grid(slate_size, scores.dtype)
    rows = jnp.where(scores <= MASKED, -jnp.inf, scores).reshape(-1, items)

    @jax.checkpoint
    def of_block(scores: Array) -> Array:
        # Slot l is filled by about time l, if the items outside the best l - 1 have a total rate of 1.
        fixed = lax.stop_gradient(scores)
        _, (top, ratio) = jax.vmap(log_probs_and_normalisers)(fixed, lax.top_k(fixed, slate_size)[1][:, None])

        @jax.checkpoint
        def of_slot(slot: Array) -> Array:
            log_rates = (scores - top[:, :, slot]) - jnp.log(ratio[:, :, slot])
            rates = jnp.exp(jnp.minimum(log_rates, math.log(_SURELY / times[0])))
            return spacing * _arrivals(rates.T, times, jnp.arange(slate_size) == slot).T

        weights = jnp.exp(scores - top[:, :, 0])
        total = weights.sum(axis=1, keepdims=True)
        first = weights / jnp.where(total == 0, 1, total)
        return jnp.concatenate([first[None], lax.map(of_slot, jnp.arange(1, slate_size))]).swapaxes(0, 1)

    block = max(1, min(len(rows), _NUMBERS_AT_ONCE // (items * slate_size * len(times))))
    blocks = jnp.pad(rows, ((0, -len(rows) % block), (0, 0))).reshape(-1, block, items)
    marginals = lax.map(of_block, blocks).reshape(-1, slate_size, items)[: len(rows)]
    return marginals.reshape(*scores.shape[:-1], slate_size, items)


def _grid(slate_size: int, dtype: np.dtype) -> tuple[np.ndarray, float]:
    """Times, evenly spaced in their logarithm, and that spacing: as few as the type's precision allows.

    The sharpest integrand is the density of the logarithm of a Gamma(L) variable. The rule's error is its
    Fourier transform at 2 pi / spacing, which falls as exp(-f^2 / 2 L) and then as exp(-pi f / 2).
    """
    digits = -math.log(jnp.finfo(dtype).eps)
    spacing = 2 * math.pi / math.hypot(math.sqrt(2 * slate_size * digits), 2 * digits / math.pi)
    last = math.log(slate_size + 6 * math.sqrt(slate_size) + digits)
    return np.exp(np.arange(-digits - 4, last + spacing, spacing)).astype(dtype), spacing


def _arrivals(rates: Array, times: np.ndarray, wanted: Array) -> Array:
    """For rates [K, rows], the density in log time that an item comes after a wanted count [L] of others.

    It is summed over the times. The counts among lower and among higher ids are built apart, since
    dividing an item out of the count of all would be unstable.
    """
    expected = jnp.minimum(rates[:, None, :, None] * times[None, None, None], _SURELY)
    waiting, come = jnp.exp(-expected), -jnp.expm1(-expected)
    shape = (len(wanted), rates.shape[1], len(times))
    nothing = jnp.zeros((1, *shape[1:]), rates.dtype)

    def count(lower: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        return lower * item[0] + jnp.concatenate([nothing, lower[:-1]]) * item[1], lower

    def complete(missing: Array, item: tuple[Array, ...]) -> tuple[Array, Array]:
        expected, waiting, come, lower = item
        density = (expected[0] * waiting[0] * sum(lower * missing)).sum(axis=-1)
        return missing * waiting + jnp.concatenate([missing[1:], nothing]) * come, density

    _, lower = lax.scan(count, jnp.zeros(shape, rates.dtype).at[0].set(1), (waiting, come))
    missing = jnp.broadcast_to(wanted[:, None, None], shape).astype(rates.dtype)
    return lax.scan(complete, missing, (expected, waiting, come, lower), reverse=True)[1]
