"""Approximate search in plain JAX: one shared scan of the largest norms, then each query's best blocks."""

import dataclasses
import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax._devices import checked_mesh
from ocbjax.retrieval._exact import scan_items
from ocbjax.retrieval._head import Head, SharedItems
from ocbjax.retrieval._partition import BLOCK, partition
from ocbjax.retrieval._planning import Plan, cheapest_plans, plan_number, within_budget
from ocbjax.retrieval._platform import ITEMS_AT_ONCE, by_platform, queries_at_once
from ocbjax.retrieval._protocol import checked_embeddings, checked_queries, search_in_chunks
from ocbjax.retrieval._sampling import SAMPLE_QUERIES, sample_of
from ocbjax.retrieval._split import Part, Table, beside, on_each_part, placed
from ocbjax.retrieval._top_k import pick, top_k, unsorted_top_k

# About the expected maximum of BLOCK standard normal draws.
_OPTIMISM = 2.5
_RECALL = 0.97


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BlockIndex:
    """A sublinear index that is a pytree of arrays, with no host callback. Make one with `build`.

    Items lie in blocks of 128, grouped by norm and then by direction. All queries scan the blocks
    of largest norm in one matrix product. Each query q then ranks the other blocks by
    q.mean + 2.5 sqrt(q^2.variance) and scans the best. How many blocks of each kind a given k needs
    is decided from recall measured on sample queries; above `max_k` the search is exact.

    >>> embeddings = np.random.default_rng(0).normal(size=(2000, 8))
    >>> index = BlockIndex.build(embeddings)
    >>> ids, scores = index.search(embeddings[:3], 5)
    >>> ids.shape, index.recall(5) >= 0.95
    ((3, 5), True)
    """

    _items: Table  # [blocks * BLOCK, d]
    _ids: Array  # [blocks * BLOCK], -1 in empty slots
    _slot_of: Array  # [items]
    _mean: Array  # [blocks, d]
    _variance: Array  # [blocks, d]
    _recall: Array  # [max_k]
    _plans: tuple[Plan, ...] = dataclasses.field(metadata={"static": True})
    _target: float = dataclasses.field(metadata={"static": True})

    @classmethod
    def build(
        cls,
        embeddings: ArrayLike,
        *,
        queries: ArrayLike | None = None,
        recall: float = _RECALL,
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
        vectors, rng = checked_embeddings(embeddings), np.random.default_rng(seed)
        unplanned = cls._unplanned(vectors, rng, recall, mesh=mesh)
        if queries is not None:
            return unplanned.calibrate(queries, max_k=max_k, seed=seed)
        norms = _norms(vectors)
        drawn = rng.choice(len(vectors), SAMPLE_QUERIES, p=norms / norms.sum() if norms.any() else None)
        return unplanned._planned(vectors[drawn], drawn, recall, max_k)

    @classmethod
    def _unplanned(
        cls,
        vectors: NDArray[np.float32],
        rng: np.random.Generator,
        recall: float = _RECALL,
        *,
        mesh: Mesh | None = None,
    ) -> Self:
        """The blocks alone. Every search is exact until `calibrate` is given a `max_k`."""
        mesh, norms = checked_mesh(mesh), _norms(vectors)
        if norms.any() and not 1e-12 < norms.max() < 1e12:
            raise ValueError(
                f"the largest norm in embeddings is {norms.max():.3g}, too extreme for float32: rescale them"
            )
        ids = partition(vectors, norms, rng)
        real = ids >= 0
        items = vectors[ids]
        items[~real] = 0
        sizes = real.sum(axis=1, keepdims=True, dtype=np.float32)
        mean = items.sum(axis=1) / sizes
        variance = np.maximum(np.einsum("bid,bid->bd", items, items) / sizes - mean**2, 0)
        slot_of = np.empty(len(vectors), np.int32)
        slot_of[ids[real]] = np.flatnonzero(real)
        # Dealt a block at a time, the large norms of the shared scan spread over all devices.
        table = placed(items.reshape(ids.size, -1), mesh, run=BLOCK)
        arrays = (ids.ravel(), slot_of, mean, variance, np.ones(0, np.float32))
        return cls(table, *(beside(table, array) for array in arrays), _plans=(), _target=recall)

    def calibrate(
        self, queries: ArrayLike, *, recall: float | None = None, max_k: int | None = None, seed: int = 0
    ) -> Self:
        """An index on the same blocks, sized for other queries [n, d].

        The options are `build`'s, and by default stay as they were. Fewer than 100 queries say too
        little, so noisy copies of them fill the sample.
        """
        sample = sample_of(queries, self._items.shape[1], np.random.default_rng(seed))
        target = self._target if recall is None else recall
        return self._planned(sample, None, target, len(self._recall) if max_k is None else max_k)

    def search(self, queries: ArrayLike, k: int) -> tuple[Array, Array]:
        """The top `k` ids and scores [..., k] for queries [..., d]; see `Index.search`."""
        queries = beside(self._items, checked_queries(queries, self._items.shape[1]))
        return _search(self, queries, _checks.count("k", k))

    def recall(self, k: int) -> float:
        """The mean share of the true top `k` that `search` found for the sample queries."""
        return float(self._recall[k - 1]) if _checks.count("k", k) <= len(self._recall) else 1.0

    def _planned(
        self, sample: NDArray[np.floating], sources: NDArray[np.integer] | None, target: float, max_k: int
    ) -> Self:
        """Sized for queries `sample`, which are the items `sources` if those stand in for real ones."""
        _checks.fraction("recall", target, closed=True)
        queries = beside(self._items, checked_queries(sample, self._items.shape[1]))
        exact = dataclasses.replace(self, _plans=())
        neighbours = np.asarray(exact.search(queries, min(_checks.count("max_k", max_k) + 1, len(self)))[0])
        if sources is not None:  # an item would always find itself, which flatters the recall
            itself_last = np.argsort(neighbours == sources[:, None], axis=1, kind="stable")
            neighbours = np.take_along_axis(neighbours, itself_last, axis=1)
        plans, measured = cheapest_plans(
            np.asarray(self._slot_of)[neighbours[:, :max_k]] // BLOCK,
            np.asarray(_promise(self, queries)),
            (np.asarray(self._ids).reshape(-1, BLOCK) >= 0).sum(axis=1),
            target,
        )
        return dataclasses.replace(self, _plans=plans, _recall=jnp.asarray(measured), _target=float(target))

    def _on_a_budget(self) -> Self:
        """A copy whose searches stay sublinear, at whatever loss of recall; `recall` no longer applies."""
        blocks = len(self._ids) // BLOCK
        return dataclasses.replace(self, _plans=tuple(within_budget(plan, blocks) for plan in self._plans))

    def _search_unsorted(self, queries: Array, k: int) -> tuple[Array, Array]:
        return _search(self, queries, k, ordered=False)

    def _gradient_head(self, queries: Array, k: int) -> Head:
        """A superset of `search(queries, k)` that skips the sorting of the shared scan."""
        plan = self._plan(k)
        if plan.shared * BLOCK > ITEMS_AT_ONCE:
            return Head(self.search(queries, k)[0])
        own = _search(self, queries, k, shared=False)[0] if plan.probes else jnp.zeros((len(queries), 0), int)
        return Head(own, SharedItems(self._ids[: plan.shared * BLOCK], self._slot_of))

    def __len__(self) -> int:
        return len(self._slot_of)

    def __repr__(self) -> str:
        return f"BlockIndex(shape={jnp.shape(self._slot_of) + jnp.shape(self._items)[1:]})"

    def _plan(self, k: int) -> Plan:
        planned = self._plans and k <= len(self._recall)
        return self._plans[plan_number(k)] if planned else Plan(len(self._ids) // BLOCK)


def _norms(vectors: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.sqrt(np.einsum("id,id->i", vectors, vectors, dtype=np.float64))


@functools.partial(jax.jit, static_argnames=("start", "stop"))
def _promise(index: BlockIndex, queries: Array, start: int = 0, stop: int | None = None) -> Array:
    """An estimate [n, stop - start] of the best score in each block."""
    # A GPU's default rounding would pick other blocks than a CPU, and so make another policy.
    spread = jnp.sqrt(jnp.matmul(queries**2, index._variance[start:stop].T, precision="highest"))
    return jnp.matmul(queries, index._mean[start:stop].T, precision="highest") + _OPTIMISM * spread


def _scan_shared(
    index: BlockIndex, part: Part, queries: Array, k: int, plan: Plan, gpu: bool
) -> tuple[Array, Array]:
    """Ids and scores of the part's shared blocks: all of them, or the best `k` if they are many."""
    ids = part.share_of(index._ids[: plan.shared * BLOCK])
    if len(ids) > ITEMS_AT_ONCE:
        slots, scores = scan_items(queries, part.rows, k, count=len(ids), valid=ids >= 0, gpu=gpu)
        return ids[slots], scores
    scores = jnp.matmul(queries, part.rows[: len(ids)].T, precision="highest")
    return jnp.broadcast_to(ids, scores.shape), scores


def _probe(index: BlockIndex, part: Part, queries: Array, plan: Plan, gpu: bool) -> tuple[Array, Array]:
    """Ids and scores [n, probes * BLOCK] of each query's most promising blocks, if the part has them."""
    best = plan.shared + top_k(_promise(index, queries, plan.shared, plan.reach), plan.probes, gpu=gpu)[1]
    held, first = part.find(best * BLOCK)
    blocks, places = part.rows.reshape(-1, BLOCK, queries.shape[1]), first // BLOCK

    def score(block: Array) -> Array:
        return jnp.einsum("nd,nid->ni", queries, blocks[block], precision="highest")

    if gpu:  # the gather fuses with a sum, though not with a matrix product, so no block is copied
        scores = jnp.sum(queries[:, None, None] * blocks[places], axis=3)
    else:  # one probe at a time, so that the gathered blocks stay in the cache
        scores = lax.map(score, places.T).transpose(1, 0, 2)
    ids = jnp.where(held[:, :, None], index._ids.reshape(-1, BLOCK)[best], -1)
    shape = len(queries), plan.probes * BLOCK
    return ids.reshape(shape), scores.reshape(shape)


@functools.partial(jax.jit, static_argnames=("k", "ordered", "shared"))
def _search(
    index: BlockIndex, queries: Array, k: int, *, ordered: bool = True, shared: bool = True
) -> tuple[Array, Array]:
    """The best `k` of the probed blocks and, if `shared`, of the shared ones."""
    plan, select = index._plan(k), top_k if ordered else unsorted_top_k

    def search_part(part: Part, index: BlockIndex, queries: Array, *, gpu: bool) -> tuple[Array, Array]:
        def search(rows: Array) -> tuple[Array, Array]:
            found = [_probe(index, part, rows, plan, gpu)] if plan.probes else []
            found += [_scan_shared(index, part, rows, k, plan, gpu)] if shared else []
            ids, scores = (jnp.concatenate(side, axis=1) for side in zip(*found, strict=True))
            scores, column = select(jnp.where(ids >= 0, scores, -jnp.inf), min(k, ids.shape[1]), gpu=gpu)
            return part.merged(pick(ids, column), scores, k, gpu)

        width = BLOCK * (plan.shared + plan.probes) + plan.reach
        return search_in_chunks(search, queries, k, queries_at_once(width, gpu))

    rest = dataclasses.replace(index, _items=None)
    return by_platform(
        lambda gpu: on_each_part(functools.partial(search_part, gpu=gpu), index._items, rest, queries)
    )
