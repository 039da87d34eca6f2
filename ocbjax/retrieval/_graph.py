"""What the graph indexes share: an exact scan of the largest norms, and a host's graph for the rest."""

import dataclasses
import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax._kinds import KINDS, Kind, kind
from ocbjax.retrieval._exact import ExactIndex, scan_items
from ocbjax.retrieval._graph_planning import GRAPH_COST, Effort, cheapest_efforts, plan_number
from ocbjax.retrieval._host import HostIndex, TopK
from ocbjax.retrieval._platform import ITEMS_AT_ONCE
from ocbjax.retrieval._protocol import Traits, checked_embeddings, checked_queries, search_in_chunks
from ocbjax.retrieval._recall import (
    SAMPLE_QUERIES,
    Vectors,
    directions_of,
    norms_of,
    sample_of,
    without_themselves,
)
from ocbjax.retrieval._top_k import pick, top_k

# The few items far longer than the rest win most queries, and would be hubs that trap a graph's searches.
_OUTLYING_NORM = 1.3
_MOST_OUTLIERS = 2048


class Settings(NamedTuple):
    """A graph over the items from position `start` on. A file holds these in its place."""

    start: int
    neighbours: int
    seed: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GraphIndex:
    """Items in order of falling norm. A search scans the first of them, and may ask a graph for more."""

    _items: Array  # [items, d]
    _ids: Array  # [items]
    _recall: Array  # [max_k]
    _graph: HostIndex | None  # over the last items, numbered from 0
    _settings: Settings | None = dataclasses.field(metadata={"static": True})
    _efforts: tuple[Effort, ...] = dataclasses.field(metadata={"static": True})
    _beam: int | None = dataclasses.field(metadata={"static": True})
    _target: float = dataclasses.field(metadata={"static": True})

    def search(self, queries: ArrayLike, k: int) -> tuple[Array, Array]:
        """The top `k` ids and scores [..., k] for queries [..., d]; see `Index.search`."""
        return _search(self, checked_queries(queries, self._items.shape[1]), _checks.count("k", k))

    def recall(self, k: int) -> float:
        """The mean share of the true top `k` that `search` found for the sample queries."""
        if self._effort(_checks.count("k", k)).scanned == len(self):
            return 1.0
        if k > len(self._recall):
            raise ValueError(f"recall was measured up to max_k = {len(self._recall)}, not at k = {k}")
        return float(self._recall[k - 1])

    def calibrate(
        self, queries: ArrayLike, *, recall: float | None = None, max_k: int | None = None, seed: int = 0
    ) -> Self:
        """An index on the same graph, sized for other queries [n, d], as by `BlockIndex.calibrate`."""
        sample = sample_of(queries, self._items.shape[1], np.random.default_rng(seed))
        target = self._target if recall is None else recall
        depth = max(len(self._recall), 1) if max_k is None else max_k
        return self._planned(sample, target, depth, stand_ins=False)

    def check(self) -> None:
        """Raise the first failure that the graph has met in compiled code, as `HostIndex.check` does."""
        if self._graph is not None:
            self._graph.check()

    @property
    def _traits(self) -> Traits:
        return Traits(max_k=len(self._recall), check=self.check)

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={jnp.shape(self._items)})"

    @staticmethod
    def _connect(vectors: Vectors, *, neighbours: int, beam: int | None, seed: int) -> TopK:
        """Build the library's graph over vectors whose largest norm is 1, and return its search."""
        raise NotImplementedError

    @classmethod
    def _build(
        cls,
        embeddings: ArrayLike,
        *,
        queries: ArrayLike | None,
        recall: float,
        max_k: int,
        neighbours: int,
        beam: int | None,
        seed: int,
    ) -> Self:
        neighbours = _checks.count("neighbours", neighbours, minimum=2)
        vectors, rng = checked_embeddings(embeddings), np.random.default_rng(seed)
        _checks.fraction("recall", recall, closed=True)  # before the slow part
        _checks.count("max_k", max_k)
        beam = None if beam is None else _checks.count("beam", beam)
        sample = None if queries is None else sample_of(queries, vectors.shape[1], rng)
        norms = norms_of(vectors)
        # Items that stand in for queries go first, outside the graph, where they would be too easy to find.
        drawn = _stand_ins(norms, rng) if sample is None else np.zeros(0, int)
        by_norm = np.argsort(-norms, kind="stable")
        order = np.concatenate([drawn, by_norm[~np.isin(by_norm, drawn)]])
        items, norms = vectors[order], norms[order]
        outliers = np.count_nonzero(norms[len(drawn) :] > _OUTLYING_NORM * np.median(norms))
        start = 0 if beam else len(drawn) + min(outliers, _MOST_OUTLIERS)
        worth_a_graph = len(items) - start > (1 if beam else GRAPH_COST)
        settings = Settings(int(start), neighbours, int(seed) % 2**32) if worth_a_graph else None
        unplanned = cls._linked(items, jnp.asarray(order, jnp.int32), jnp.ones(0), settings, (), beam, recall)
        if sample is None:
            return unplanned._planned(items[: len(drawn)], recall, max_k, stand_ins=True)
        return unplanned._planned(sample, recall, max_k, stand_ins=False)

    @classmethod
    def _linked(
        cls,
        items: Array | Vectors,
        ids: Array,
        recall: Array,
        graph: Settings | None,
        efforts: tuple[Effort, ...],
        beam: int | None,
        target_recall: float,
    ) -> Self:
        """The index with its `graph` built, for the first time or on loading."""
        host = None
        if graph is not None:
            vectors = np.asarray(items)[graph.start :]
            largest = float(norms_of(vectors).max()) or 1.0
            scaled = np.divide(vectors, largest, dtype=np.float32)
            search = cls._connect(scaled, neighbours=graph.neighbours, beam=beam, seed=graph.seed)
            host = HostIndex(functools.partial(_at_unit_scale, search, largest), vectors.shape)
        return cls(jnp.asarray(items), ids, recall, host, graph, efforts, beam, target_recall)

    def _planned(self, queries: Vectors, target: float, max_k: int, *, stand_ins: bool) -> Self:
        """Sized for `queries`, which are the first items if those stand in for real ones."""
        _checks.fraction("recall", target, closed=True)
        depth = min(_checks.count("max_k", max_k) + 1, len(self))
        if (graph := self._graph) is None:  # the catalogue is small, and every search exact
            return self
        queries = directions_of(queries)[0]  # so that no product overflows or vanishes
        neighbours = np.asarray(ExactIndex(self._items).search(queries, depth)[0])
        if stand_ins:
            neighbours = without_themselves(neighbours, np.arange(len(queries)))

        def ask(count: int) -> NDArray[np.int32]:
            itself = stand_ins and self._start == 0  # then it is in the graph, and takes one place
            found = np.asarray(graph.search(queries, count + itself)[0])
            return np.where(found >= 0, found + self._start, -1)

        efforts, measured = cheapest_efforts(
            neighbours[:, :max_k], ask, items=len(self), start=self._start, target=target, beam=self._beam
        )
        return dataclasses.replace(
            self, _efforts=efforts, _recall=jnp.asarray(measured), _target=float(target)
        )

    @property
    def _start(self) -> int:
        """The position of the graph's first item."""
        return self._settings.start if self._settings else len(self)

    def _effort(self, k: int) -> Effort:
        if k <= len(self._recall) and k < len(self):
            return self._efforts[plan_number(k)]
        return Effort(0, k) if self._beam and k < len(self) else Effort(len(self))

    def _change_on_loading(self, k: int) -> str | None:
        if not self._effort(k).asked:  # a scan stays as it was
            return None
        return (
            "its index's graph is built again on loading, and may then find other items, unlike a BlockIndex"
        )


def graph_kind(source: type[GraphIndex]) -> Kind:
    fields = {name: f"_{name}" for name in ("items", "ids", "recall", "efforts", "beam")}
    return kind(source, "", source._linked, **fields, target_recall="_target", graph="_settings")


KINDS["graph_effort"] = kind(Effort, "scanned asked")
KINDS["graph_settings"] = kind(Settings, "start neighbours seed")


def _stand_ins(norms: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.intp]:
    """Distinct items, drawn in proportion to their norms."""
    return np.argsort(-norms / rng.exponential(size=len(norms)))[:SAMPLE_QUERIES]


def _at_unit_scale(search: TopK, largest: float, queries: Vectors, k: int) -> tuple[ArrayLike, ArrayLike]:
    """A query's length changes no ranking, but it would change the path of a Euclidean graph's search."""
    directions, lengths = directions_of(queries)
    ids, scores = search(directions, k)
    return ids, np.asarray(scores) * (largest * lengths)


def _scan(items: Array, queries: Array, k: int, count: int) -> tuple[Array, Array]:
    """Positions and scores of the first `count` items: all, or the best `k` if they are too many to hold."""
    if count > ITEMS_AT_ONCE:
        return scan_items(queries, items, k, count=count)
    scores = jnp.matmul(queries, items[:count].T, precision="highest")
    return jnp.broadcast_to(jnp.arange(count, dtype=jnp.int32), scores.shape), scores


def _walk(index: GraphIndex, queries: Array, k: int, effort: Effort) -> tuple[Array, Array]:
    """Positions and scores [n, k] of the graph's best items, but for those that the scan has."""
    assert index._graph is not None
    found, scores = (part[:, :k] for part in index._graph.search(queries, effort.asked))
    positions = index._start + found
    return positions, jnp.where(positions >= effort.scanned, scores, -jnp.inf)


@functools.partial(jax.jit, static_argnames="k")
def _search(index: GraphIndex, queries: Array, k: int) -> tuple[Array, Array]:
    effort = index._effort(k)

    def search(rows: Array) -> tuple[Array, Array]:
        parts = [_walk(index, rows, k, effort)] if effort.asked else []
        parts += [_scan(index._items, rows, k, effort.scanned)] if effort.scanned else []
        positions, scores = (jnp.concatenate(side, axis=1) for side in zip(*parts, strict=True))
        scores, column = top_k(scores, min(k, scores.shape[1]))
        return index._ids[pick(positions, column)], scores

    # The graph's scores have no gradient, and one through the scan's alone would mislead.
    return lax.stop_gradient(search_in_chunks(search, queries, k))
