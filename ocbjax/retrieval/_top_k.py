"""A faster `lax.top_k` for a few entries of long rows."""

import jax.numpy as jnp
from jax import Array, lax

_GROUP = 16


def top_k(scores: Array, k: int) -> tuple[Array, Array]:
    """The largest `k` scores of each row [n, m] and their columns, exactly, with ties in any order.

    On a CPU a maximum is vectorised and `lax.top_k` is not. The top k lie in the k groups of
    columns with the largest maxima, so only those groups need sorting.
    """
    rows, width = scores.shape
    if width < 8 * k * _GROUP:
        return lax.top_k(scores, k)
    stride = -(-width // _GROUP)
    scores = jnp.pad(scores, ((0, 0), (0, stride * _GROUP - width)), constant_values=-jnp.inf)
    _, groups = top_k(scores.reshape(rows, _GROUP, stride).max(axis=1), k)
    columns = (groups[:, None, :] + stride * jnp.arange(_GROUP, dtype=groups.dtype)[None, :, None]).reshape(
        rows, _GROUP * k
    )
    values, place = lax.top_k(pick(scores, columns), k)
    return values, jnp.minimum(pick(columns, place), width - 1)


def pick(values: Array, columns: Array) -> Array:
    """Each row's entries at its `columns`."""
    return jnp.take_along_axis(values, columns, axis=1, mode="clip")
