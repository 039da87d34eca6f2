"""Features of wide categories, kept as codes until a minibatch or a chunk of them is needed."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from numpy.typing import NDArray
from scipy import sparse

from ocbjax import _checks

_CELLS_AT_ONCE = 2**22
_FEWEST_ROWS_AT_ONCE = 256


class Finisher(Protocol):
    """A pytree that mixes the features of a row, and so can act only once they are dense."""

    def finish(self, features: Any, /) -> Array: ...


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Coded:
    """An array [..., width] in which each row is `base`, but for its `values` [..., k] at distinct `places`.

    Every leaf has the rows, so it is cut, padded and dealt to devices as an array is. Indexing keeps it
    coded, except under `jit`, where the rows come out dense. `np.asarray` makes all of it dense.
    """

    places: Any
    values: Any
    base: bytes = dataclasses.field(repr=False, metadata={"static": True})  # of float64
    width: int = dataclasses.field(metadata={"static": True})
    finisher: Finisher | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.values.shape[:-1], self.width)

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Any:
        """By the leading axes only."""
        taken = dataclasses.replace(self, places=self.places[rows], values=self.values[rows])
        return taken.dense(self.finisher) if isinstance(taken.values, Tracer) else taken

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self.dense(self.finisher), dtype)

    def astype(self, dtype: Any) -> Self:
        return dataclasses.replace(self, values=self.values.astype(dtype))

    def dense(self, finisher: Finisher | None) -> Any:
        """In NumPy, unless traced. The `finisher` is an argument, so that it is no constant under `jit`."""
        shape = (*self.shape[:-1], len(self._base))
        _checks.fits("the encoded features", math.prod(shape[:-1]), shape[-1], "use fewer rows at once")
        if isinstance(self.values, Tracer):
            rows = jnp.broadcast_to(self._base, shape)
            rows = jnp.put_along_axis(rows, self.places, self.values, axis=-1, inplace=False)
        else:
            rows = np.tile(self._base, (*shape[:-1], 1))
            np.put_along_axis(rows, np.asarray(self.places), np.asarray(self.values), axis=-1)
        with jax.default_matmul_precision("highest"):
            return rows if finisher is None else finisher.finish(rows)

    def by_feature(self, function: Any) -> Self:
        """After a `function` of each feature on its own: a pytree whose leaves have an entry for each."""
        at_places = jax.tree.map(lambda leaf: leaf[self.places.ravel()], function)
        return dataclasses.replace(
            self,
            values=at_places(self.values.ravel()).reshape(self.values.shape),
            base=function(self._base).astype(np.float64).tobytes(),
        )

    def finished_by(self, finisher: Finisher) -> Self:
        row = jax.eval_shape(type(finisher).finish, finisher, jax.ShapeDtypeStruct((1, self.width), "f4"))
        return dataclasses.replace(self, width=row.shape[1], finisher=finisher)

    def as_sum(self) -> tuple[NDArray[Any], Any]:
        """A row [width], and a sparse matrix [all rows, width] to add it to."""
        count, base = math.prod(self.shape[:-1]), self._base
        starts = np.arange(count + 1) * self.places.shape[-1]
        entries = (self.values - base[self.places]).ravel(), self.places.ravel(), starts
        return base, sparse.csr_array(entries, shape=(count, self.width))

    def __matmul__(self, matrix: NDArray[Any]) -> NDArray[Any]:
        base, rest = self.as_sum()
        return (base @ matrix + rest @ matrix).reshape(*self.shape[:-1], matrix.shape[1])

    @property
    def _base(self) -> NDArray[Any]:
        return np.frombuffer(self.base).astype(self.dtype)


def joined(features: Any, more: NDArray[Any]) -> Any:
    """`np.column_stack` of two matrices, of which the first may be coded."""
    if not isinstance(features, Coded):
        return np.column_stack([features, more])
    width = features.width + more.shape[1]
    places = np.broadcast_to(np.arange(features.width, width, dtype=np.int32), more.shape)
    base = features.base + np.zeros(more.shape[1]).tobytes()
    return Coded(np.hstack([features.places, places]), np.hstack([features.values, more]), base, width)


def expanded(rows: Any, finisher: Finisher | None = None) -> Any:
    """A pytree with all that is coded in it made dense. Pass `finisher_of` it through `jit`."""
    return jax.tree.map(
        lambda part: part.dense(part.finisher and finisher) if _is_coded(part) else part,
        rows,
        is_leaf=_is_coded,
    )


def finisher_of(rows: Any) -> Finisher | None:
    parts = filter(_is_coded, jax.tree.leaves(rows, is_leaf=_is_coded))
    return next((part.finisher for part in parts if part.finisher), None)


def dense_cells(*columns: Any) -> int:
    """How many numbers a row of all these stands for, counting only those that are coded."""
    return sum(math.prod(column.shape[1:]) for column in columns if isinstance(column, Coded))


def dense_rows_at_once(cells: int, count: int) -> int:
    """Of `count` rows, each of which expands to so many `cells`."""
    return min(count, max(_CELLS_AT_ONCE // cells, _FEWEST_ROWS_AT_ONCE)) if cells else count


def mean_of_blocks(function: Callable[[Any], Array], rows: Any, cells: int) -> Array:
    """Under `jit`: `function` of a pytree of rows or, if those `cells` are too many, its mean over blocks.

    The blocks are equal, so up to one row for each is left out.
    """
    count = len(jax.tree.leaves(rows)[0])
    if (blocks := -(-count // dense_rows_at_once(cells, count))) == 1:
        return function(rows)

    def dealt(leaf: Array) -> Array:  # in turn, so that a block is like the whole even if that is sorted
        return leaf[: count - count % blocks].reshape(count // blocks, blocks, *leaf.shape[1:]).swapaxes(0, 1)

    return jax.lax.map(function, jax.tree.map(dealt, rows)).mean()


def _is_coded(part: Any) -> bool:
    return isinstance(part, Coded)
