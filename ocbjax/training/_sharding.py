"""Rows split over a mesh, and everything else copied to each of its devices.

Only the drawing of a minibatch is written for one device. The compiler splits the loss, so that one
which couples its rows, as a ratio or a robust penalty does, keeps its gradient.
"""

import dataclasses
import functools
import itertools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from ocbjax import _devices


@dataclasses.dataclass(frozen=True)
class Layout:
    """How many rows each device holds. Each is padded to the most."""

    mesh: Mesh
    counts: tuple[int, ...]

    @classmethod
    def of(cls, rows: int, mesh: Mesh) -> Self:
        """With the `rows` of each process dealt, in order, to its own devices."""
        owner = np.array([device.process_index for device in mesh.devices.flat])
        counts = np.zeros(mesh.size, int)
        for process, total in zip(np.unique(owner), _devices.gathered(rows, mesh), strict=True):
            devices = int(np.sum(owner == process))
            counts[owner == process] = np.diff(
                np.minimum(np.arange(devices + 1) * -(-total // devices), total)
            )
        return cls(mesh, tuple(counts.tolist()))

    def place_of(self, row: Any) -> Any:
        """Where a row is, in the padded arrays."""
        gaps = zip(itertools.accumulate(self.counts), max(self.counts) - np.array(self.counts), strict=True)
        return row + sum(int(gap) * (row >= end) for end, gap in gaps if gap)

    def split(self, data: Any) -> Any:
        """This process's rows, on its devices. No device gets more than its share."""
        size, devices = max(self.counts), self.mesh.local_devices
        counts = dict(zip(self.mesh.devices.flat, self.counts, strict=True))
        ends = np.cumsum([counts[device] for device in devices])

        def split(column: Any) -> Array:
            shares = [
                jax.device_put(padded(share, size), device)
                for share, device in zip(np.split(np.asarray(column), ends[:-1]), devices, strict=True)
            ]
            shape = (size * self.mesh.size, *column.shape[1:])
            return jax.make_array_from_single_device_arrays(shape, _devices.by_rows(self.mesh), shares)

        return jax.tree.map(split, data)

    def take(self, data: Any, places: Array) -> Any:
        """The rows at `places`, split over the devices again."""
        rows = _devices.by_rows(self.mesh).spec
        take = functools.partial(_take_from_shares, self.mesh.axis_names)
        take = jax.shard_map(take, mesh=self.mesh, in_specs=(rows, PartitionSpec()), out_specs=rows)
        evenly = jnp.pad(places, (0, -len(places) % self.mesh.size))
        return jax.tree.map(
            lambda column: (take(column, evenly) if column.size else column[evenly])[: len(places)], data
        )

    def without_padding(self, data: Any) -> Any:
        size = max(self.counts)

        def real(column: Array) -> Array:
            if self.place_of(sum(self.counts) - 1) < sum(self.counts):
                return column[: sum(self.counts)]
            shares = [column[place * size :][:count] for place, count in enumerate(self.counts)]
            return lax.with_sharding_constraint(jnp.concatenate(shares), _devices.by_rows(self.mesh))

        return jax.tree.map(real, data)


def padded(column: NDArray[Any], rows: int) -> NDArray[Any]:
    return np.pad(column, [(0, rows - len(column))] + [(0, 0)] * (column.ndim - 1))


def replicated(tree: Any, mesh: Mesh | None) -> Any:
    """On every device, as the first process has it. What is already on the mesh stays as it is."""
    if mesh is None:
        return jax.device_put(tree)

    def replicate(leaf: Any) -> Array:
        if isinstance(leaf, Array) and leaf.sharding.device_set == set(mesh.devices.flat):
            return jax.device_put(leaf, NamedSharding(mesh, getattr(leaf.sharding, "spec", PartitionSpec())))
        if _devices.is_key(leaf):
            bits = replicate(_devices.as_numpy(leaf))
            return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(leaf))
        everywhere = NamedSharding(mesh, PartitionSpec())
        if not mesh.is_multi_process:
            return jax.device_put(leaf, everywhere)
        first = np.asarray(multihost_utils.broadcast_one_to_all(np.asarray(leaf)), jnp.result_type(leaf))
        return jax.make_array_from_callback(first.shape, everywhere, first.__getitem__)

    return jax.tree.map(replicate, tree)


def plain(tree: Any, mesh: Mesh | None) -> Any:
    """Copies of replicated arrays that are tied to no device, and so mix with any others."""
    if mesh is None:
        return tree
    return jax.tree.map(
        lambda leaf: jnp.asarray(np.asarray(leaf)) if leaf.is_fully_replicated else leaf, tree
    )


def _take_from_shares(axes: tuple[str, ...], share: Array, places: Array) -> Array:
    """Each device offers the rows that it has and zeros for the others, so only the minibatch travels."""
    own = places - lax.axis_index(axes) * len(share)
    offered = share.at[own].get(mode="fill", fill_value=0, wrap_negative_indices=False)
    summable = offered.astype(jnp.uint8) if share.dtype == bool else offered
    return lax.psum_scatter(summable, axes, tiled=True).astype(share.dtype)
