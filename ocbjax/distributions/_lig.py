"""Linear Independent Gaussian (LIG) policies: the best of scores with Gaussian noise."""

import functools
import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special
from jax.typing import ArrayLike

_ROOT_2_PI = math.sqrt(2 * math.pi)
_ACCURATE_NODES = 64
# On a CPU, JAX 0.10 miscompiles (a[N, 1, n] * b[N, K, n]).sum(0) for n of about 4,000 or more.
_BLOCK = 512
_NEWTON_STEPS = 10
_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


def lig_probs(scores: ArrayLike, *, scale: ArrayLike | None = None, nodes: int = 64) -> Array:
    """The probability [..., K] that each action has the highest scores_a + scale_a e_a, for e ~ N(0, I).

    With F the distribution function of that maximum, it is the integral over t of F(t) pdf_a(t) / cdf_a(t).
    One grid serves every action. Source: Sakhi (2023), equation 4.6.

    Args:
        scores: [..., K].
        scale: the noise's standard deviations, which broadcast to that; by default 1. Multiply `nodes`
            by the ratio of a row's largest to its smallest.
        nodes: 64 give probabilities above 1e-12 a relative error under 1e-4. For training, 16 give an
            absolute error of about 0.01 at most. For far smaller probabilities see `lig_log_prob`.

    >>> round(float(lig_probs(jnp.array([0.0, 2**0.5]))[1]), 4)  # Phi(1)
    0.8413
    """
    if nodes < 8:
        raise ValueError(f"nodes must be at least 8, got {nodes}")
    scores = jnp.asarray(scores) * 1.0
    if scale is None:
        return _in_blocks(lambda scores: _unit_scale(scores, nodes), scores)
    scale = jnp.broadcast_to(scale, scores.shape)
    return _in_blocks(lambda scores, scale: _any_scale(scores, scale, nodes), scores, scale)


def _in_blocks(rule: Callable[..., Array], *tables: Array) -> Array:
    """Apply a rule for [K, rows], in which sums over actions and nodes vectorise, to tables [..., K]."""
    shape, rows = tables[0].shape, math.prod(tables[0].shape[:-1])
    flat = [table.reshape(rows, shape[-1]) for table in tables]
    if rows <= _BLOCK:
        return rule(*(table.T for table in flat)).T.reshape(shape)
    padded = [jnp.pad(table, ((0, -rows % _BLOCK), (0, 0)), mode="edge") for table in flat]
    blocks = lax.map(lambda block: rule(*block), [part.reshape(-1, _BLOCK, shape[-1]).mT for part in padded])
    return blocks.mT.reshape(-1, shape[-1])[:rows].reshape(shape)


def _window(n_actions: int, nodes: int) -> tuple[float, float]:
    """How many deviations the grid reaches below and above the best score. Fewer nodes reach less far."""
    share = min(nodes / _ACCURATE_NODES, 1)
    return 8 * share**0.5, math.sqrt(2 * math.log(n_actions) + 40 * share)


def _even_steps(nodes: int, like: Array) -> Array:
    """From 0 to 1, on a new first axis."""
    return jnp.linspace(0, 1, nodes, dtype=like.dtype).reshape(-1, *[1] * like.ndim)


def _pdf_and_cdf(z: Array, nodes: int) -> tuple[Array, Array]:
    # erf is much the faster, and a coarse grid stops before the tail in which it cancels.
    cdf = (1 + lax.erf(z * 0.5**0.5)) / 2 if nodes <= 16 else lax.erfc(-z * 0.5**0.5) / 2
    return jnp.exp(-(z**2) / 2) / _ROOT_2_PI, cdf


def _mass_and_hazard(scores: Array, nodes: int) -> tuple[Array, Array]:
    """F(t) dt [nodes, 1, ...] and pdf_a / cdf_a [nodes, K, ...]."""
    below, above = _window(len(scores), nodes)
    gap = jnp.minimum(scores.max(axis=0, keepdims=True) - scores, 50)
    pdf, cdf = _pdf_and_cdf((below + above) * _even_steps(nodes, scores) - below + gap[None], nodes)
    return cdf.prod(axis=1, keepdims=True) * ((below + above) / (nodes - 1)), pdf / cdf


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _unit_scale(scores: Array, nodes: int) -> Array:
    mass, hazard = _mass_and_hazard(scores, nodes)
    return (mass * hazard).sum(axis=0)


@_unit_scale.defjvp
def _unit_scale_jvp(nodes: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Mass flows from b to a at the rate F hazard_a hazard_b, so the derivative needs no new function."""
    mass, hazard = _mass_and_hazard(primals[0], nodes)
    step, density = tangents[0][None], mass * hazard
    flow = step * hazard.sum(axis=1, keepdims=True) - (step * hazard).sum(axis=1, keepdims=True)
    return density.sum(axis=0), (density * flow).sum(axis=0)


def _any_scale(scores: Array, scale: Array, nodes: int) -> Array:
    below, above = _window(len(scores), nodes)
    scores = jnp.maximum(
        scores - lax.stop_gradient(scores.max(axis=0, keepdims=True)), -50 * lax.stop_gradient(scale.max())
    )
    low, high = (
        lax.stop_gradient((scores + reach * scale).max(axis=0, keepdims=True)) for reach in (-below, above)
    )
    t = low[None] + (high - low)[None] * _even_steps(nodes, scores)
    pdf, cdf = _pdf_and_cdf((t - scores[None]) / scale[None], nodes)
    others = jnp.exp(jnp.log(cdf).sum(axis=1, keepdims=True) - jnp.log(cdf))
    return (others * pdf).sum(axis=0) * (high - low) / (scale * (nodes - 1))


def lig_log_prob(scores: ArrayLike, action: ArrayLike) -> Array:
    """ln E prod_{b != a} Phi(e + scores_a - scores_b), for scores [..., K] and actions a [...].

    Newton's method finds the integrand's peak, and a Gauss-Hermite rule is centred there. So the
    probability's relative error is under 1e-4 however small it is. An action out of range gives NaN.
    Source: Sakhi (2023), equation 4.6.

    >>> round(float(lig_log_prob(jnp.array([0.0, 100.0]), 0)))
    -2505
    """
    scores, action = jnp.asarray(scores) * 1.0, jnp.asarray(action)
    chex.assert_shape(action, scores.shape[:-1])
    return jnp.vectorize(_log_prob, signature="(k),()->()")(scores, action)


def _log_prob(scores: Array, action: Array) -> Array:
    other = jnp.arange(len(scores)) != action
    masked = jnp.isneginf(scores[action])
    margin = jnp.minimum(jnp.where(masked, 0, scores[action] - scores), 1e6)  # the others may be masked too

    def slope_and_curvature(e: Array) -> tuple[Array, Array]:
        z = e + lax.stop_gradient(margin)
        tail, body = z < -10, jnp.maximum(z, -10)
        hazard = jnp.where(tail, -z - 1 / z, jnp.divide(*_pdf_and_cdf(body, _ACCURATE_NODES)))
        return hazard.sum(where=other) - e, 1 + jnp.where(tail, 1, hazard * (hazard + z)).sum(where=other)

    start = jnp.zeros((), scores.dtype)
    peak = lax.fori_loop(0, _NEWTON_STEPS, lambda _, e: e + jnp.divide(*slope_and_curvature(e)), start)
    width = lax.rsqrt(slope_and_curvature(peak)[1])
    e = peak + width * _HERMITE_NODES.astype(scores.dtype)
    log_weights = (np.log(_HERMITE_WEIGHTS / _ROOT_2_PI) + _HERMITE_NODES**2 / 2).astype(scores.dtype)
    log_terms = jnp.where(other[None], _log_cdf(e[:, None] + margin[None]), 0).sum(axis=1) - e**2 / 2
    log_prob = special.logsumexp(log_terms + log_weights) + jnp.log(width)
    return jnp.where(other.all(), jnp.nan, jnp.where(masked, -jnp.inf, jnp.minimum(log_prob, 0)))


def _log_cdf(z: Array) -> Array:
    """JAX's `log_ndtr` has a derivative that cancels far in the tail; this series does not."""
    tail, body = jnp.minimum(z, -10), jnp.maximum(z, -10)
    inverse = 1 / tail**2
    series = jnp.log1p(inverse * (-1 + inverse * (3 - 15 * inverse))) - jnp.log(-tail * _ROOT_2_PI)
    return jnp.where(z <= -10, series - tail**2 / 2, special.log_ndtr(body))
