"""Approximate search in plain JAX: one shared scan of the largest norms, then each query's best blocks."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax._devices import checked_mesh
from ocbjax._kinds import KINDS, kind
from ocbjax.retrieval._block_codes import Codes
from ocbjax.retrieval._block_partition import BLOCK, partition
from ocbjax.retrieval._block_planning import Plan, Planner, cheapest_plans, within_budget
from ocbjax.retrieval._block_routing import promise_of
from ocbjax.retrieval._block_search import Blocks, ranks_by_codes, search_blocks
from ocbjax.retrieval._gradient_head import Head, SharedItems
from ocbjax.retrieval._platform import ITEMS_AT_ONCE
from ocbjax.retrieval._protocol import Traits, checked_embeddings, checked_queries
from ocbjax.retrieval._recall import RECALL, Sample, norms_of
from ocbjax.retrieval._split_table import SplitTable, beside, placed


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BlockIndex:
    """A sublinear index that is a pytree of arrays, with no host callback. Make one with `build`.

    Items lie in blocks of 128, grouped by norm and then by direction. All queries scan the blocks
    of largest norm in one matrix product. Each query q then ranks the other blocks by
    q.mean + 2.5 |q| deviation, scans the best as int8 codes, and scores the leading items exactly.
    How many blocks of each kind a given k needs is decided from recall measured on sample queries;
    above `max_k` the search is exact.

    >>> embeddings = np.random.default_rng(0).normal(size=(2000, 8))
    >>> index = BlockIndex.build(embeddings)
    >>> ids, scores = index.search(embeddings[:3], 5)
    >>> ids.shape, index.recall(5) >= 0.95
    ((3, 5), True)
    """

    _blocks: Blocks
    _recall: Array  # [max_k]
    _plans: tuple[Plan, ...] = dataclasses.field(metadata={"static": True})
    _target: float = dataclasses.field(metadata={"static": True})

    @classmethod
    def build(
        cls,
        embeddings: ArrayLike,
        *,
        queries: ArrayLike | None = None,
        recall: float = RECALL,
        max_k: int = 1024,
        seed: int = 0,
        mesh: Mesh | None = None,
    ) -> Self:
        """Index embeddings [items, d].

        Args:
            embeddings: the items' vectors, of any norms.
            queries: a sample [n, d] of the queries to come, on which recall is measured. By default
                items stand in for them, drawn in proportion to their norms. Queries that are unlike
                the sample may get a far lower recall, so give one if you can.
            recall: the share of the true top k that a search must find on average, for every k.
            max_k: the largest k to plan for. Measuring takes longer for a larger one.
            seed: fixes the clustering and the sample.
            mesh: deal the blocks to its devices, for a catalogue beyond one device's memory. The blocks,
                the recall and the results stay those of one device.
        """
        return cls._measured(checked_embeddings(embeddings), queries, recall, max_k, seed, mesh)[0]

    @classmethod
    def _measured(
        cls,
        vectors: NDArray[np.float32],
        queries: ArrayLike | None,
        recall: float,
        max_k: int,
        seed: int,
        mesh: Mesh | None = None,
    ) -> tuple[Self, Sample]:
        """The index that `build` returns, and the sample that sized it."""
        index = cls._unplanned(vectors, rng := np.random.default_rng(seed), mesh=mesh)
        if queries is None:
            sample = Sample.of_items(vectors, index.search, max_k, rng)
        else:
            sample = Sample.of(queries, index.search, vectors.shape, max_k, np.random.default_rng(seed))
        return index._planned(sample, recall), sample

    @classmethod
    def _unplanned(
        cls, vectors: NDArray[np.float32], rng: np.random.Generator, *, mesh: Mesh | None = None
    ) -> Self:
        """The blocks alone. Every search is exact until `calibrate` is given a `max_k`."""
        mesh, norms = checked_mesh(mesh), norms_of(vectors)
        if norms.any() and not 1e-12 < norms.max() < 1e12:
            raise ValueError(
                f"the largest norm in embeddings is {norms.max():.3g}, too extreme for float32: rescale them"
            )
        ids = partition(vectors, norms, rng)
        real = ids >= 0
        items = vectors[ids]
        items[~real] = 0
        sizes = real.sum(axis=1)
        mean, variance = np.empty((2, len(ids), vectors.shape[1]), np.float32)
        for block, rows in enumerate(items):
            mean[block], variance[block] = rows[: sizes[block]].mean(axis=0), rows[: sizes[block]].var(axis=0)
        slot_of = np.empty(len(vectors), np.int32)
        slot_of[ids[real]] = np.flatnonzero(real)
        codes = Codes.of(items, mean, real, variance, mesh)
        # Dealt a block at a time, the large norms of the shared scan spread over all devices.
        table = placed(items.reshape(ids.size, -1), mesh, run=BLOCK)
        arrays = ids.ravel(), slot_of, mean, variance.mean(axis=1, keepdims=True)
        unmeasured = beside(table, np.ones(0, np.float32))
        ids, slot_of, mean, variance = (beside(table, array) for array in arrays)
        return cls(Blocks(table, ids, slot_of, mean, variance, codes), unmeasured, (), RECALL)

    def calibrate(
        self, queries: ArrayLike, *, recall: float | None = None, max_k: int | None = None, seed: int = 0
    ) -> Self:
        """An index on the same blocks, sized for other queries [n, d].

        The options are `build`'s, and by default stay as they were. Fewer than 100 queries say too
        little, so noisy copies of them fill the sample.
        """
        exact, shape = dataclasses.replace(self, _plans=()), (len(self), self._blocks.items.shape[1])
        max_k = len(self._recall) if max_k is None else max_k
        sample = Sample.of(queries, exact.search, shape, max_k, np.random.default_rng(seed))
        return self._planned(sample, self._target if recall is None else recall)

    def search(self, queries: ArrayLike, k: int) -> tuple[Array, Array]:
        """The top `k` ids and scores [..., k] for queries [..., d]; see `Index.search`."""
        queries = beside(self._blocks.items, checked_queries(queries, self._blocks.items.shape[1]))
        return search_blocks(self._blocks, queries, k, self._plan(_checks.count("k", k)))

    def recall(self, k: int) -> float:
        """The mean share of the true top `k` that `search` found for the sample queries."""
        return float(self._recall[k - 1]) if _checks.count("k", k) <= len(self._recall) else 1.0

    def _planned(self, sample: Sample, target: float) -> Self:
        _checks.fraction("recall", target, closed=True)
        blocks = self._blocks._replace(variance=self._blocks.variance.mean(axis=1, keepdims=True))
        queries = beside(blocks.items, sample.queries)
        promise = np.asarray(promise_of(queries, blocks.mean, blocks.variance))
        sizes = np.asarray(blocks.codes.sizes)
        planners = []
        for ids in sample.neighbours:
            slots = np.asarray(blocks.slot_of)[ids]
            ranks = ranks_by_codes(blocks, beside(blocks.items, sample.queries[: len(ids)]), slots)
            planners.append(Planner(slots // BLOCK, ranks, promise[: len(ids)], sizes, target))
        plans, measured = cheapest_plans(planners, sample.max_k)
        return type(self)(blocks, jnp.asarray(measured, jnp.float32), plans, float(target))

    @property
    def _traits(self) -> Traits:
        return Traits(
            max_k=len(self._recall),
            on_a_budget=self._on_a_budget(),
            scanned=lambda k: np.inf if self._plan(k).probes else self._plan(k).cost,
            queries_at_once=1024,
        )

    def _on_a_budget(self) -> Self:
        """A copy whose searches stay sublinear, at whatever loss of recall; `recall` no longer applies."""
        blocks = len(self._blocks.mean)
        return dataclasses.replace(self, _plans=tuple(within_budget(plan, blocks) for plan in self._plans))

    def _search_unsorted(self, queries: Array, k: int) -> tuple[Array, Array]:
        return search_blocks(self._blocks, queries, k, self._plan(k), ordered=False)

    def _gradient_head(self, queries: Array, k: int) -> Head:
        """A superset of `search(queries, k)` that skips the sorting of the shared scan."""
        plan = self._plan(k)
        if plan.shared * BLOCK > ITEMS_AT_ONCE:
            return Head(self.search(queries, k)[0])
        own = jnp.zeros((len(queries), 0), int)
        if plan.probes:
            own = search_blocks(self._blocks, queries, k, plan, shared=False)[0]
        return Head(own, SharedItems(self._blocks.ids[: plan.shared * BLOCK], self._blocks.slot_of))

    def __len__(self) -> int:
        return len(self._blocks.slot_of)

    def __repr__(self) -> str:
        return f"BlockIndex(shape={jnp.shape(self._blocks.slot_of) + jnp.shape(self._blocks.items)[1:]})"

    def _plan(self, k: int) -> Plan:
        return next((plan for plan in self._plans if k <= plan.depth), Plan(len(self._blocks.mean)))

    def _change_on_loading(self, k: int) -> str | None:
        if not isinstance(self._blocks.items, SplitTable):
            return None
        return (
            "its index is loaded from a mesh onto one device, where ties between items may fall differently"
        )


def _loaded(
    *,
    items: Array,
    ids: Array,
    slots: Array,
    mean: Array,
    variance: Array,
    recall: Array,
    plans: tuple[Plan, ...],
    target_recall: float,
    codes: Codes | None = None,
) -> BlockIndex:
    """A file with no codes has a plan for each power of two. Those read no codes, but `calibrate` may."""
    if codes is None:
        plans = tuple(plan._replace(depth=min(2**n, len(recall))) for n, plan in enumerate(plans))
        by_block = np.asarray(items).reshape(len(mean), BLOCK, -1)
        real = np.asarray(ids).reshape(-1, BLOCK) >= 0
        codes = Codes.of(by_block, np.asarray(mean), real, np.asarray(variance))
    return BlockIndex(Blocks(items, ids, slots, mean, variance, codes), recall, plans, target_recall)


KINDS["block_index"] = kind(
    BlockIndex,
    "",
    _loaded,
    items="_blocks.items",
    ids="_blocks.ids",
    slots="_blocks.slot_of",
    mean="_blocks.mean",
    variance="_blocks.variance",
    codes="_blocks.codes",
    recall="_recall",
    plans="_plans",
    target_recall="_target",
)
KINDS["block_plan"] = kind(Plan, "shared probes reach kept depth floor")
KINDS["block_codes"] = kind(Codes, "step unit sizes", items="values")
