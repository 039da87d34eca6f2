"""Faster forms of `lax.top_k`: for a few entries of long rows, or for many in any order."""

import jax.numpy as jnp
from jax import Array, lax

_CPU_GROUP = 8
_GPU_WIDEST_SORT = 4096
_WORD = 32
_PARTS = 4
_WORTH_BISECTING = 64


def top_k(scores: Array, k: int, *, gpu: bool = False) -> tuple[Array, Array]:
    """The largest `k` scores of each row [n, m] and their columns. Of equal scores, the first comes first.

    A maximum is far cheaper than a sort. The top k lie in the k groups of columns with the largest
    maxima, so only those groups need sorting.
    """
    rows, width = scores.shape
    if (size := _group_size(width, k, gpu)) == 1:
        return lax.top_k(scores, k)
    padded = jnp.pad(scores, ((0, 0), (0, -width % size)), constant_values=-jnp.inf)
    groups = padded.reshape(rows, -(-width // size), size)
    best = jnp.sort(top_k(_maxima(groups, gpu), k, gpu=gpu)[1], axis=1)  # in order, for the ties
    members = jnp.take_along_axis(groups, best[:, :, None], axis=1, mode="clip")
    values, place = top_k(members.reshape(rows, k * size), k, gpu=gpu)
    return values, jnp.minimum(pick(best, place // size) * size + place % size, width - 1)


def _maxima(groups: Array, gpu: bool) -> Array:
    while not gpu and groups.shape[2] > 1:  # a CPU reduces a short last axis slowly
        groups = jnp.maximum(*jnp.split(groups, 2, axis=2))
    return groups.max(axis=2)


def _group_size(width: int, k: int, gpu: bool) -> int:
    if not gpu:
        return _CPU_GROUP if width >= 16 * k * _CPU_GROUP else 1
    if width <= _GPU_WIDEST_SORT or width < 16 * k:
        return 1
    return 2 ** ((width // k).bit_length() // 2)  # about as many maxima as members of the best groups


def unsorted_top_k(scores: Array, k: int, *, gpu: bool = False) -> tuple[Array, Array]:
    """As `top_k`, in any order. On a CPU it bisects for the k-th score, and so needs no heap and no sort."""
    if gpu or k < _WORTH_BISECTING or scores.dtype != jnp.float32:
        return top_k(scores, k, gpu=gpu)
    bits = lax.bitcast_convert_type(scores, jnp.int32)
    # These integers are in the order of the floats.
    columns = highest_keys(bits ^ ((bits >> 31) & jnp.iinfo(jnp.int32).max), k)
    return pick(scores, columns), columns


def highest_keys(keys: Array, k: int) -> Array:
    """The columns [n, k] of each row's largest signed integers, in any order, by a pass for each bit."""
    kind, least = keys.dtype.type, jnp.iinfo(keys.dtype).min
    keys = jnp.pad(keys, ((0, 0), (0, -keys.shape[1] % _WORD)), constant_values=least)
    parts, bits = jnp.split(keys, _PARTS, axis=1), jnp.iinfo(keys.dtype).bits

    def set_bit(step: Array, low: Array) -> Array:
        trial = low + (kind(1) << (bits - 1 - step).astype(kind))
        reach = jnp.sum(sum((part >= trial).astype(jnp.int32) for part in parts), axis=1, keepdims=True)
        return jnp.where(reach >= k, trial, low)

    kth = lax.fori_loop(0, bits, set_bit, jnp.full((len(keys), 1), least, kind))
    return _first_true(jnp.concatenate([keys > kth, keys == kth], axis=1), k) % keys.shape[1]


def _first_true(mask: Array, k: int) -> Array:
    """The columns [n, k] of each row's first `k` true entries. The width is a multiple of `_WORD`."""
    shifts = jnp.arange(_WORD, dtype=jnp.uint32)[None, None]
    words = jnp.sum(mask.reshape(len(mask), -1, _WORD).astype(jnp.uint32) << shifts, axis=2, dtype=jnp.uint32)
    counts = lax.population_count(words).astype(jnp.int32)
    before = jnp.cumsum(counts, axis=1) - counts
    # Output j lies in the last word with at most j true entries before it.
    starts = (
        jnp.zeros((len(mask), k), jnp.int32).at[jnp.arange(len(mask))[:, None], before].add(1, mode="drop")
    )
    place = jnp.cumsum(starts, axis=1) - 1
    word, skip, bit = pick(words, place), jnp.arange(k)[None] - pick(before, place), jnp.zeros_like(place)
    for half in (16, 8, 4, 2, 1):
        lower = word & ((jnp.uint32(1) << (bit + half).astype(jnp.uint32)) - 1)
        bit += half * (lax.population_count(lower).astype(jnp.int32) <= skip)
    return place * _WORD + bit


def pick(values: Array, columns: Array) -> Array:
    """Each row's entries at its `columns`."""
    return jnp.take_along_axis(values, columns, axis=1, mode="clip")
