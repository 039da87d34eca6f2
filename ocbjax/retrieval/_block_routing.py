"""Which blocks a query probes, from each block's mean and variance."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from ocbjax.retrieval._block_planning import Plan, standing
from ocbjax.retrieval._top_k import highest_keys, pick, top_k

# About the expected maximum of a block's 128 standard normal draws.
_OPTIMISM = 2.5
_LEVELS = 256
_BLOCKS_AT_ONCE, _RUN = 4096, 32

# A GPU's default rounding would pick other blocks than a CPU, and so make another policy.
_einsum = functools.partial(jnp.einsum, precision="highest")


@jax.jit
def promise_of(queries: Array, mean: Array, variance: Array) -> Array:
    """An estimate [n, blocks] of the best score in each block."""
    product = functools.partial(jnp.matmul, precision="highest")
    if variance.shape[1] > 1:
        return product(queries, mean.T) + _OPTIMISM * jnp.sqrt(product(queries**2, variance.T))
    return product(queries, mean.T) + optimism(queries, variance.T)


def optimism(queries: Array, variance: Array) -> Array:
    """What the promise of blocks with `variance` [n, m] adds to the score of their mean."""
    return _OPTIMISM * jnp.linalg.norm(queries, axis=1, keepdims=True) * jnp.sqrt(variance)


def route(queries: Array, mean: Array, variance: Array, plan: Plan, gpu: bool) -> tuple[Array, Array]:
    """The promise and the number [n, probes] of each query's blocks. A promise of -inf is a probe to skip."""
    many = plan.reach - plan.shared >= max(_BLOCKS_AT_ONCE, 8 * _RUN * plan.probes)
    if many and plan.floor is None and variance.shape[1] == 1 and not gpu:
        return _few_of_many(queries, mean, variance, plan)
    promise = promise_of(queries, mean[plan.shared : plan.reach], variance[plan.shared : plan.reach])
    if plan.floor is None:
        leading, best = top_k(promise, plan.probes, gpu=gpu)
        return leading, plan.shared + best
    # Only the order of the last few probes rests on these levels, and a byte is soon selected on.
    above = standing(promise, promise) - plan.floor
    levels = jnp.clip(jnp.floor(_LEVELS * above) - 127, -128, 127).astype(jnp.int8)
    best = top_k(levels, plan.probes, gpu=gpu)[1] if gpu else highest_keys(levels, plan.probes)
    return jnp.where(pick(above, best) >= 0, pick(promise, best), -jnp.inf), plan.shared + best


def _few_of_many(queries: Array, mean: Array, variance: Array, plan: Plan) -> tuple[Array, Array]:
    """Keeps the best promise in each run of blocks while it is in the cache, and revisits the best runs."""
    rows, ranked = len(queries), plan.reach - plan.shared
    chunks = -(-ranked // _BLOCKS_AT_ONCE)
    size = ranked // chunks // _RUN * _RUN
    rest = plan.shared + chunks * size

    def maxima(start: Array) -> Array:
        means, variances = (lax.dynamic_slice_in_dim(table, start, size) for table in (mean, variance))
        promise = _einsum("bd,nd->bn", means, queries) + optimism(queries, variances.T).T
        return promise.reshape(size // _RUN, _RUN, rows).max(axis=1)

    runs = top_k(lax.collapse(lax.map(maxima, jnp.arange(plan.shared, rest, size)), 0, 2).T, plan.probes)[1]
    members = lax.collapse(plan.shared + _RUN * runs[:, :, None] + jnp.arange(_RUN)[None, None], 1, 3)
    revisited = _einsum("nd,nmd->nm", queries, mean[members]) + optimism(queries, variance[members, 0])
    others = promise_of(queries, mean[rest : plan.reach], variance[rest : plan.reach])
    leading, column = top_k(jnp.concatenate([revisited, others], axis=1), plan.probes)
    beyond = column - members.shape[1]
    return leading, jnp.where(beyond < 0, pick(members, column), rest + beyond).astype(jnp.int32)
