"""Where arrays live: on the devices of a mesh, in several processes, or where there is float64."""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

Tree = TypeVar("Tree")

_BACKENDS_WITH_FLOAT64 = ("cpu", "gpu")


def checked_mesh(mesh: Mesh | None) -> Mesh | None:
    """The same devices with automatic axes, so that any loss runs unchanged."""
    if not isinstance(mesh, Mesh | None):
        raise ValueError(
            f'mesh must be a jax.sharding.Mesh, such as Mesh(jax.devices(), "rows"), got {mesh!r}'
        )
    if mesh is None:
        return None
    if mesh.is_multi_process and len({device.process_index for device in mesh.devices.flat}) != (
        jax.process_count()
    ):
        raise ValueError("mesh must hold devices of this process alone, or of every process")
    return Mesh(mesh.devices, mesh.axis_names)


def by_rows(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(mesh.axis_names))


def spans_processes(mesh: Mesh | None) -> bool:
    return mesh is not None and mesh.is_multi_process


def on_host() -> contextlib.AbstractContextManager[Any]:
    """New arrays go to the host's memory, unless `JAX_PLATFORMS` leaves out the CPU."""
    try:
        jax.devices("cpu")
    except RuntimeError:
        return contextlib.nullcontext()
    return jax.default_device("cpu")


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """Compute in float64: on the device if it has that type, and else on the host."""
    has_it = jax.default_backend() in _BACKENDS_WITH_FLOAT64
    with jax.enable_x64(True), contextlib.nullcontext() if has_it else jax.default_device("cpu"):
        yield


def gathered(tree: Tree, mesh: Mesh | None) -> list[Tree]:
    """Each process's own `tree`, as NumPy. The leaves may differ in length, but in nothing else."""
    if not spans_processes(mesh):
        return [tree]
    leaves, structure = jax.tree.flatten(tree)
    by_leaf = [_gathered(np.asarray(leaf)) for leaf in leaves]
    return [structure.unflatten([leaf[number] for leaf in by_leaf]) for number in range(jax.process_count())]


def in_turn(update: Callable[..., Tree], state: Tree, own: tuple[Any, ...], mesh: Mesh | None) -> Tree:
    """`state` after each process has called `update(state, *own)`, one after another."""
    if not spans_processes(mesh):
        return update(state, *own)
    for turn in range(jax.process_count()):
        state = gathered(update(state, *own) if turn == jax.process_index() else state, mesh)[turn]
    return state


def require_same(what: str, value: Any, mesh: Mesh | None) -> None:
    """Processes that disagree would wait for each other for ever, or add up unlike things."""
    if spans_processes(mesh) and len(set(map(int, gathered(checksum(value), mesh)))) > 1:
        raise ValueError(f"every process must have the same {what}")


@contextlib.contextmanager
def failing_together(mesh: Mesh | None) -> Iterator[None]:
    """Around work that each process does alone. If one raises, all do, or they would wait for it."""
    try:
        yield
    except Exception:
        gathered(False, mesh)
        raise
    if not all(fine := gathered(True, mesh)):
        raise ValueError(f"process {fine.index(False)} has failed: see its error")


def checksum(tree: Any) -> int:
    """Of a pytree's arrays, numbers and text."""
    total = 0
    for leaf in jax.tree.leaves(tree):
        array = as_numpy(leaf)
        if array.dtype != object:
            total = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, total)
    return total


def as_numpy(leaf: Any) -> NDArray[Any]:
    """A random key becomes its bits."""
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _gathered(array: NDArray[Any]) -> list[NDArray[Any]]:
    # As bytes, since JAX would narrow 64-bit numbers.
    mine = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    lengths = multihost_utils.process_allgather(np.int32(len(array) if array.ndim else 1)).ravel().tolist()
    row_bytes = array.itemsize * int(np.prod(array.shape[1:]))
    everyone = multihost_utils.process_allgather(np.pad(mine, (0, max(lengths) * row_bytes + 1 - len(mine))))
    return [
        theirs[: length * row_bytes]
        .copy()
        .view(array.dtype)
        .reshape((length, *array.shape[1:])[: array.ndim])
        for theirs, length in zip(everyone, lengths, strict=True)
    ]
