"""Running compiled code on any number of rows, in bounded memory and with few compilations."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_FEW_ROWS = 4
_ROWS_AT_ONCE = 256
_NUMBERS_AT_ONCE = 2**22
_NUMBERS_IN_A_CHUNK = 2**19


def coarse_size(size: int) -> int:
    """The next power of 16 above `size`: an array padded to it seldom has a new shape to compile."""
    return 16 ** -(-size.bit_length() // 4)


def rows_at_once(numbers_per_row: int) -> int:
    """How many rows a chunk can hold, and still stay in a core's cache."""
    return max(1, _NUMBERS_IN_A_CHUNK // max(numbers_per_row, 128))


def in_chunks(function: Callable[[Any], Any], rows: Any, size: int | None = None, *, pad: bool = True) -> Any:
    """`function` on chunks of a pytree's rows, by default of one of two sizes, joined in NumPy.

    With `pad`, copies of its last row fill up the last chunk, so that all share a compiled program.
    """
    count = len(jax.tree.leaves(rows)[0])
    size = size or (_FEW_ROWS if count <= 4 * _FEW_ROWS else _ROWS_AT_ONCE)

    def chunk(start: int, column: Any) -> Any:
        rows = np.asarray(column[start : start + size])
        if not pad or len(rows) == size:
            return rows
        return np.pad(
            rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1), "edge" if count else "constant"
        )

    starts = range(0, max(count, 1), size)
    parts = [function(jax.tree.map(functools.partial(chunk, start), rows)) for start in starts]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *parts)


def map_rows(function: Callable[[Any], Any], rows: Any, numbers_per_row: int) -> Any:
    """A `vmap` over a chunk, in batches that divide it."""
    size = 2 ** max((_NUMBERS_AT_ONCE // numbers_per_row).bit_length() - 1, 0)
    return jax.lax.map(function, rows, batch_size=min(size, len(jax.tree.leaves(rows)[0])))
