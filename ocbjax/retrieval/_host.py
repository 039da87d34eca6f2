"""A NumPy top-K function as an index that compiled code can call."""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.custom_batching import custom_vmap
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.retrieval._protocol import Traits, checked_queries

# A callback that is sent 128 KiB can deadlock under `shard_map` on a CPU.
_BYTES_AT_ONCE = 32 * 1024
_USES_JAX = (
    "top_k uses JAX, which can deadlock when compiled code calls it on the host: write it in NumPy or, to "
    "search in JAX, give any pytree a method search(queries, k)"
)

TopK = Callable[[NDArray[np.float32], int], tuple[ArrayLike, ArrayLike]]
Found = tuple[NDArray[np.int32], NDArray[np.float32]]


@jax.tree_util.register_static
class HostIndex:
    """Any NumPy top-K function, as an index that works under `jit`, `scan`, `vmap` and `grad`.

    Args:
        top_k: maps finite float32 queries [n, d], n > 0, and k to integer ids and their scores, both
            [n, m] for any m. Larger scores are better. They may be unsorted and hold repeats; a
            negative id, or a score of -inf or NaN, is no item. One thread calls it at a time, and
            equal queries must get equal answers. Under `jit` it must not use JAX.
        shape: the embeddings' (items, d), if known. The index then has a length, checks queries
            and ids, and never asks for more items than there are.

    No gradient flows through the scores. A broken `top_k` raises a ValueError from a plain call, and
    from tracing, which tries it on one query. Compiled code cannot raise: a failure there gives
    padding, is logged, and is kept for `check`.

    >>> items = np.array([[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]])
    >>> def top_k(queries, k):
    ...     ids = np.argsort(-queries @ items.T)[:, :k]
    ...     return ids, np.take_along_axis(queries @ items.T, ids, axis=1)
    >>> index = HostIndex(top_k, shape=items.shape)
    >>> ids, scores = jax.jit(lambda index, queries: index.search(queries, 4))(index, np.array([[1.0, 0.5]]))
    >>> ids.tolist(), scores.tolist()
    ([[2, 0, 1, -1]], [[3.0, 1.0, 0.5, -inf]])
    """

    def __new__(cls, top_k: TopK, shape: tuple[int, ...] | None = None) -> Self:
        # Having a length is a property of the class, to `len` and to `isinstance(..., Sized)`.
        return object.__new__(_SizedHostIndex if cls is HostIndex and shape is not None else cls)  # pyright: ignore[reportReturnType]

    def __init__(self, top_k: TopK, shape: tuple[int, ...] | None = None) -> None:
        if not callable(top_k):
            raise ValueError(f"top_k must be a function (queries, k) -> (ids, scores), got {top_k!r}")
        if shape is not None and np.shape(shape) != (2,):
            raise ValueError(f"shape must be the embeddings' (items, d), got {shape!r}")
        self._top_k = top_k
        self._shape = tuple(_checks.count("each size in shape", n) for n in (() if shape is None else shape))
        self._lock = threading.Lock()
        self._failure: Exception | None = None

    def search(self, queries: ArrayLike, k: int) -> tuple[Array, Array]:
        """The top `k` ids and scores [..., k] for queries [..., d]; see `Index.search`."""
        k, array = _checks.count("k", k), jnp.asarray(queries, jnp.float32)
        if self._shape:
            checked_queries(array, self._shape[1])
        elif array.ndim == 0 or array.shape[-1] == 0:
            raise ValueError(f"queries must have shape [..., d] with d at least 1, got {array.shape}")
        if isinstance(array, Tracer):
            self._answer(np.ones((1, array.shape[-1]), np.float32), k)  # the last chance to raise
            return _staged(functools.partial(self._answer_or_pad, k=k), lax.stop_gradient(array), k)
        ids, scores = self._answer(np.asarray(array), k)
        return jnp.asarray(ids), jnp.asarray(scores)

    def check(self) -> None:
        """Raise the first failure that compiled code has met since the last check, if there was one.

        JAX runs ahead of its results, so wait for those that you want checked.
        """
        with self._lock:
            failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    @property
    def _traits(self) -> Traits:
        return Traits(check=self.check)

    def __repr__(self) -> str:
        name = getattr(self._top_k, "__name__", type(self._top_k).__name__)
        return f"HostIndex({name}, shape={self._shape or None})"

    def __reduce__(self) -> tuple[Any, ...]:
        return HostIndex, (self._top_k, self._shape or None)  # a lock cannot be pickled

    def _answer(self, queries: NDArray[np.float32], k: int) -> Found:
        ids, scores = _padding(queries, k)
        finite = np.isfinite(queries).all(axis=-1)
        if not finite.any():
            return ids, scores
        rows = queries[finite]  # a copy, which the function may overwrite
        size = self._shape[0] if self._shape else np.iinfo(np.int32).max
        with self._lock:  # until the result is copied: the function may reuse its buffers
            try:
                result = self._top_k(rows, min(k, size))
            except jax.errors.JAXTypeError:
                raise ValueError(_USES_JAX) from None
            except Exception as error:
                raise ValueError(
                    f"the index's top_k failed on queries {rows.shape} and k = {min(k, size)}: {error!r}"
                ) from error
            found = _checked(result, len(rows), size)
        best_ids, best_scores = _ranked(*found, k)
        ids[finite, : best_ids.shape[1]], scores[finite, : best_ids.shape[1]] = best_ids, best_scores
        return ids, scores

    def _answer_or_pad(self, queries: Array, k: int) -> Found:
        try:
            return self._answer(np.asarray(queries), k)
        except Exception as failure:
            with self._lock:
                first, self._failure = self._failure is None, self._failure or failure
            if first:  # logged, because a filter can turn a warning into an exception
                logging.getLogger("ocbjax").exception("A compiled search returned only padding: %s", failure)
            return _padding(queries, k)


@jax.tree_util.register_static
class _SizedHostIndex(HostIndex):
    def __len__(self) -> int:
        return self._shape[0]


def _staged(answer: Callable[[Array], Found], queries: Array, k: int) -> tuple[Array, Array]:
    """Call `answer` from compiled code, on a bounded number of queries [..., d] at a time."""
    dim = queries.shape[-1]
    most = max(1, _BYTES_AT_ONCE // (4 * dim))

    def call(rows: Array) -> tuple[Array, Array]:
        shapes = tuple(jax.ShapeDtypeStruct((len(rows), k), dtype) for dtype in (np.int32, np.float32))
        return jax.pure_callback(answer, shapes, rows)

    @custom_vmap
    def search(batch: Array) -> tuple[Array, Array]:
        rows = batch.reshape(-1, dim)
        if len(rows) <= most:
            found = call(rows)
        else:  # NaN rows never reach the function
            padded = jnp.pad(rows, ((0, -len(rows) % most), (0, 0)), constant_values=jnp.nan)
            found = lax.map(call, padded.reshape(-1, most, dim))
        ids, scores = (part.reshape(-1, k)[: len(rows)].reshape(*batch.shape[:-1], k) for part in found)
        return ids, scores

    # The callback's own rules would send a mapped batch whole, or row by row.
    search.def_vmap(lambda size, mapped, batch: (search(batch), (True, True)))
    return search(queries)


def _padding(queries: Array | NDArray[np.float32], k: int) -> Found:
    shape = (*queries.shape[:-1], k)
    return np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)


def _checked(result: Any, rows: int, size: int) -> Found:
    """A copy of what a top-K function returned, with whatever is no item as padding."""
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ValueError(f"top_k must return a pair (ids, scores), got {type(result).__name__}")
    if any(isinstance(part, Tracer) for part in jax.tree.leaves(result)):
        raise ValueError(_USES_JAX)
    ids = _checks.numeric("the ids from top_k", result[0], ndim=2)
    scores = _checks.numeric("the scores from top_k", result[1], ndim=2)
    if ids.shape != scores.shape or len(ids) != rows:
        raise ValueError(
            f"top_k must return ids and scores of one shape [{rows}, m], got {ids.shape} and {scores.shape}"
        )
    if ids.size and ids.dtype.kind not in "iu":
        raise ValueError(f"top_k must return integer ids first and scores second, got ids of {ids.dtype}")
    with np.errstate(over="ignore"):
        scores = scores.astype(np.float32)
    real = (ids >= 0) & (scores > -np.inf)
    _checks.require("the ids from top_k", ids, ~real | (ids < size), f"must be below {size}")
    return np.where(real, ids.astype(np.int32), -1), np.where(real, scores, -np.inf)


def _ranked(ids: NDArray[np.int32], scores: NDArray[np.float32], k: int) -> Found:
    """The best `k` of each row, each item once at its best score."""
    row = np.arange(len(ids))[:, None]
    in_order = np.sort(ids)
    if ((in_order[:, 1:] == in_order[:, :-1]) & (in_order[:, 1:] >= 0)).any():
        order = np.lexsort((-scores, ids))
        ids, scores = ids[row, order], scores[row, order]
        repeated = np.diff(ids, prepend=-1) == 0
        ids[repeated], scores[repeated] = -1, -np.inf
    best = np.argsort(-scores, kind="stable")[:, :k]
    return ids[row, best], scores[row, best]
