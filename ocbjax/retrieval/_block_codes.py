"""Items as one byte a coordinate, and a scan of them in which queries share the blocks that they probe."""

import dataclasses
import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax.retrieval._block_partition import BLOCK
from ocbjax.retrieval._split_table import Table, beside, own_rows, placed

# Neighbours in a block, which survive the scan or fall together.
GROUP = 8
# Queries in a tile. XLA's int8 kernel for a CPU takes five rows at a time.
_WIDTHS = (5, 10, 20, 30, 40)
MOST_LANES = _WIDTHS[-1]

_LARGEST_CODE = 127
_BLOCKS_AT_ONCE = 32
# The slot that each row of a block's codes holds. Folding the rows in half leaves the groups in order.
_SLOTS = np.arange(BLOCK, dtype=np.int32).reshape(-1, GROUP).T.ravel()
_NOTHING = np.iinfo(np.int32).min


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Codes:
    """An item of block b is about mean[b] + step[b] * unit * its row of `values`.

    Coding the difference from the block's mean, in each coordinate's own unit, keeps an offset or one
    large coordinate from using up the 255 levels.
    """

    values: Table  # int8 [blocks * BLOCK, d]
    step: Array  # [blocks]
    unit: Array  # [d]
    sizes: Array  # [blocks], the items in each

    @classmethod
    def of(
        cls,
        items: NDArray[np.float32],
        mean: NDArray[np.float32],
        real: NDArray[np.bool_],
        variance: NDArray[np.float32],
        mesh: Mesh | None = None,
    ) -> Self:
        """For items [blocks, BLOCK, d] in the slots that are `real`; the moments are [blocks, d]."""
        spread = np.sqrt(variance.mean(axis=0))
        unit = np.maximum(spread / (spread.max() or 1), 1e-6)
        values, step = np.empty(items.shape, np.int8), np.empty(len(items), np.float32)
        for start in range(0, len(items), _BLOCKS_AT_ONCE):
            some = slice(start, start + _BLOCKS_AT_ONCE)
            residual = (items[some] - mean[some, None]) / unit
            residual[~real[some]] = 0
            step[some] = np.maximum(np.abs(residual).max(axis=(1, 2)) / _LARGEST_CODE, 1e-30)
            values[some] = np.rint(residual / step[some, None, None])[:, _SLOTS]
        table = placed(values.reshape(real.size, -1), mesh, run=BLOCK)
        return cls(table, *(beside(table, array) for array in (step, unit, real.sum(axis=1, dtype=np.int32))))

    def group_maxima(self, queries: Array, places: Array, sizes: Array, gpu: bool) -> Array:
        """The largest score in each group [n, probes, BLOCK / GROUP], less the mean's, in steps.

        `places` [n, probes] are blocks of this device, which hold `sizes` items; 0 skips a probe. Products
        of integers are exact, so a query's result does not depend on those that share its blocks.
        """
        blocks = own_rows(self.values).reshape(-1, BLOCK, queries.shape[1])
        coded, step = self._coded(queries)
        maxima = (_probe_by_probe if gpu else _block_by_block)(blocks, coded, places, sizes)
        return jnp.where(maxima > _NOTHING, maxima * step[:, :, None], -jnp.inf)

    def scores(self, query: Array, slots: Array) -> Array:
        """What a scan makes of the items in `slots` [m] for one query [d], less the mean's score."""
        (coded, step), block = self._coded(query[None]), slots // BLOCK
        rows = self.values[block * BLOCK + jnp.asarray(np.argsort(_SLOTS))[slots % BLOCK]]
        return step[0] * self.step[block] * jnp.sum(coded.astype(jnp.int32) * rows, axis=1)

    def _coded(self, queries: Array) -> tuple[Array, Array]:
        queries = queries * self.unit[None]
        step = jnp.maximum(jnp.abs(queries).max(axis=1, keepdims=True) / _LARGEST_CODE, 1e-30)
        return jnp.rint(queries / step).astype(jnp.int8), step


def _probe_by_probe(blocks: Array, queries: Array, places: Array, sizes: Array) -> Array:
    """One kernel: the gather fuses with a sum, though not with a matrix product, so no block is copied."""
    scores = jnp.sum(queries[:, None, None].astype(jnp.int32) * blocks[places], axis=3, dtype=jnp.int32)
    return _fold(scores.reshape(-1, BLOCK), sizes.reshape(-1, 1)).reshape(*places.shape, BLOCK // GROUP)


def _fold(scores: Array, sizes: Array) -> Array:
    """Each group's best of scores [n, BLOCK], in blocks of `sizes` [n, 1]."""
    scores = jnp.where(sizes > _SLOTS[None], scores, _NOTHING)
    while scores.shape[1] > BLOCK // GROUP:  # a CPU reduces a short axis slowly
        scores = jnp.maximum(*jnp.split(scores, 2, axis=1))
    return scores


def _block_by_block(blocks: Array, queries: Array, places: Array, sizes: Array) -> Array:
    """A loop over tiles, in each of which one block meets several queries in a matrix product."""
    widths = _WIDTHS[: 2 + int(np.searchsorted(_WIDTHS, places.size / len(blocks)))]
    lanes = widths[-1]
    tiles, count = _tiles(places, sizes > 0, len(blocks), lanes)
    askers = jnp.minimum(tiles // places.shape[1], len(queries) - 1)
    place, size = (array.ravel().at[tiles[:, 0]].get(mode="clip") for array in (places, sizes))
    row = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)

    fitting = sum((tiles[:, width] < places.size).astype(jnp.int32) for width in widths[:-1])

    def product(width: int, tile: Array) -> Array:
        asking = queries.at[row(askers, tile)[:width]].get(mode="clip", wrap_negative_indices=False)
        block = row(blocks, row(place, tile))
        scores = jnp.einsum("qd,id->qi", asking, block, precision="highest", preferred_element_type=jnp.int32)
        return jnp.pad(_fold(scores, row(size, tile)[None, None]), ((0, lanes - width), (0, 0)))

    def scan_tile(tile: Array, maxima: Array) -> Array:
        best = lax.switch(row(fitting, tile), [functools.partial(product, width) for width in widths], tile)
        return maxima.at[row(tiles, tile)].set(best, mode="drop", wrap_negative_indices=False)

    nothing = jnp.full((places.size, BLOCK // GROUP), _NOTHING, jnp.int32)
    return lax.fori_loop(0, count, scan_tile, nothing).reshape(*places.shape, BLOCK // GROUP)


def _tiles(places: Array, wanted: Array, blocks: int, lanes: int) -> tuple[Array, Array]:
    """The `wanted` (query, probe) pairs in rows [tiles, lanes] that share a block, and the rows in use.

    A pair is its position in `places`, and padding lies past the end. No pair is ever dropped.
    """

    def join_queues(lengths: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        queues, joins = row
        return lengths.at[queues].add(joins.astype(jnp.int32)), lengths[queues]

    # Counting is ten times faster than a CPU's sort.
    lengths, turn = lax.scan(join_queues, jnp.zeros(blocks, jnp.int32), (places, wanted))
    needed = -(-lengths // lanes)
    first = jnp.cumsum(needed) - needed
    room = lanes * (places.size // lanes + min(blocks, places.size))
    seats = jnp.where(wanted, first[places] * lanes + turn, room).ravel()
    pairs = jnp.arange(places.size, dtype=jnp.int32)
    tiles = jnp.full(room, places.size, jnp.int32).at[seats].set(pairs, mode="drop")
    return tiles.reshape(-1, lanes), needed.sum()
