"""A table of vectors whose rows are dealt to the devices of a mesh."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from ocbjax._devices import by_rows, checked_mesh
from ocbjax.retrieval._top_k import pick, top_k

Result = TypeVar("Result")

_ALIGNMENT = 64


class Part(NamedTuple):
    """One device's rows. Runs of `run` rows go to the devices in turn; with no axes, it has them all."""

    rows: Array
    run: int = 1
    axes: tuple[str, ...] = ()

    @property
    def devices(self) -> int:
        return lax.axis_size(self.axes) if self.axes else 1

    def in_table(self, positions: Array) -> Array:
        """Which rows of the table are at these `positions` of the part."""
        if not self.axes:
            return positions
        turn = positions // self.run * self.devices + lax.axis_index(self.axes)
        return turn * self.run + positions % self.run

    def find(self, rows: Array) -> tuple[Array, Array]:
        """Whether the part holds these `rows` of the table, and at which positions; 0 if not."""
        if not self.axes:
            return jnp.ones(rows.shape, bool), rows
        turn = rows // self.run
        held = (rows >= 0) & (turn % self.devices == lax.axis_index(self.axes))
        return held, jnp.where(held, turn // self.devices * self.run + rows % self.run, 0)

    def share_of(self, ids: Array) -> Array:
        """From the ids of the table's first rows, those of the part's first rows, padded with -1."""
        if not self.axes:
            return ids
        padded = jnp.pad(ids, (0, -len(ids) % (self.run * self.devices)), constant_values=-1)
        return padded.reshape(-1, self.devices, self.run)[:, lax.axis_index(self.axes)].ravel()

    def merged(self, ids: Array, scores: Array, k: int, gpu: bool) -> tuple[Array, Array]:
        """The best `k` of all parts' ids and scores [n, m]."""
        if not self.axes:
            return ids, scores
        ids, scores = lax.all_gather((ids, scores), self.axes, axis=1, tiled=True)
        scores, column = top_k(scores, min(k, scores.shape[1]), gpu=gpu)
        return pick(ids, column), scores


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SplitTable:
    """Vectors [items, d] that no device holds whole. Make one with `placed`.

    An array will not do: JAX splits one only into equal parts, and its compiler is free to answer a
    gather by sending the whole array to every device.
    """

    _rows: Array  # the parts one after another, each filled up with zeros
    _count: int = dataclasses.field(metadata={"static": True})
    _run: int = dataclasses.field(metadata={"static": True})
    _mesh: Mesh = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return self._count, self._rows.shape[1]

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"SplitTable(shape={self.shape}, devices={self._mesh.size})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """The whole table, put together on the host."""
        runs = np.asarray(self._rows, dtype).reshape(self._mesh.size, -1, self._run, self.shape[1])
        return runs.swapaxes(0, 1).reshape(self._rows.shape)[: self._count]

    @jax.jit
    def __getitem__(self, ids: Array) -> Array:
        """The vectors [..., d] of ids [...]; zeros for padding."""
        return self.map_rows(lambda vectors: vectors, ids)

    def map_rows(self, linear: Callable[..., Array], ids: Array, *others: Array) -> Array:
        """`linear(table[ids], *others)`. Only its results pass between devices, and not the vectors."""

        def own_term(part: Part, ids: Array, *others: Array) -> Array:
            held, positions = part.find(ids)
            return lax.psum(linear(jnp.where(held[..., None], part.rows[positions], 0), *others), part.axes)

        return on_each_part(own_term, self, ids, *others)

    def products(self, queries: Array) -> Array:
        """The scores [n, items] of all items for queries [n, d]."""
        by_item = PartitionSpec(None, self._mesh.axis_names)
        scores = self._map(lambda part, queries: queries @ part.rows.T, (queries,), by_item)
        runs = scores.reshape(len(queries), self._mesh.size, -1, self._run)
        return runs.swapaxes(1, 2).reshape(scores.shape)[:, : self._count]

    def mean(self, axis: int) -> Array:
        """As an array's, over the items only."""
        if axis != 0:
            raise ValueError(f"a split table is averaged over its items, axis 0, got axis {axis}")
        return self._rows.sum(axis=0) / self._count

    def var(self, axis: int) -> Array:
        """As an array's, over the items only."""

        def own_term(part: Part, mean: Array) -> Array:
            real = part.in_table(jnp.arange(len(part.rows))) < self._count
            return lax.psum(jnp.sum((part.rows - mean[None]) ** 2, axis=0, where=real[:, None]), part.axes)

        return on_each_part(own_term, self, self.mean(axis)) / self._count

    def _map(self, function: Callable[..., Result], whole: Any, out_specs: PartitionSpec) -> Result:
        axes, whole = self._mesh.axis_names, jax.tree.map(_unsplit, whole)

        def spec(node: Any) -> PartitionSpec:
            return PartitionSpec(axes) if _is_split(node) else PartitionSpec()

        with jax.sharding.use_abstract_mesh(self._mesh.abstract_mesh):  # the caller's may have explicit axes
            return jax.shard_map(
                lambda rows, whole: function(Part(rows, self._run, axes), *whole),
                mesh=self._mesh,
                in_specs=(PartitionSpec(axes), jax.tree.map(spec, whole, is_leaf=_is_split)),
                out_specs=out_specs,
                check_vma=False,  # it cannot tell that all devices agree after an all-gather
            )(self._rows, whole)


Table = Array | SplitTable


def placed(vectors: NDArray[Any], mesh: Mesh | None, *, run: int | None = None) -> Table:
    """A copy of `vectors` on the default device, or dealt to a mesh: by default, one run to each device."""
    if (mesh := checked_mesh(mesh)) is None:
        return jax.device_put(_aligned_copy(vectors))
    run = run or -(-len(vectors) // mesh.size)
    share = -(-len(vectors) // (run * mesh.size)) * run

    def part(where: Any) -> NDArray[Any]:
        turns = np.arange(share // run) * mesh.size + (where[0].start or 0) // share
        rows = (turns[:, None] * run + np.arange(run)).ravel()
        own = vectors.take(rows, axis=0, mode="clip")
        own[rows >= len(vectors)] = 0
        return own

    rows = jax.make_array_from_callback((mesh.size * share, vectors.shape[1]), by_rows(mesh), part)
    return SplitTable(rows, len(vectors), run, mesh)


def mesh_of(tree: Any) -> Mesh | None:
    """The mesh over which an index, or any pytree, has split a table."""
    nodes = jax.tree.leaves(tree, is_leaf=_is_split)
    return next((node._mesh for node in nodes if isinstance(node, SplitTable)), None)


def beside(table: Table, array: Any) -> Array:
    """`array` where it can meet `table` in one program: whole on each of its devices, if it is split."""
    if not isinstance(table, SplitTable) or isinstance(array, Tracer):
        return jnp.asarray(array)
    everywhere = NamedSharding(table._mesh, PartitionSpec())
    if isinstance(array, Array) and not array.is_fully_addressable:
        return jax.device_put(array, everywhere)
    whole = np.asarray(array)
    return jax.make_array_from_callback(whole.shape, everywhere, lambda _: whole)


def on_each_part(function: Callable[..., Result], table: Table, *whole: Any) -> Result:
    """`function(part, *whole)` on every device of the table, which must all come to the same result."""
    if isinstance(table, SplitTable):
        return table._map(function, whole, PartitionSpec())
    return function(Part(table), *whole)


def own_rows(table: Table) -> Array:
    """Inside `on_each_part`, this device's rows of another table that is split alike."""
    return table._rows if isinstance(table, SplitTable) else table


def _aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    """On a CPU JAX adopts such memory, which NumPy gives huge pages: a large table fills far sooner."""
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = memory[-memory.ctypes.data % _ALIGNMENT :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _is_split(node: Any) -> bool:
    return isinstance(node, SplitTable)


def _unsplit(array: Array) -> Array:
    """Gather what a caller's explicit axes have split: `shard_map` over automatic ones cannot."""
    sharding = jax.typeof(array).sharding
    return jax.sharding.reshard(array, sharding.update(spec=PartitionSpec())) if any(sharding.spec) else array
