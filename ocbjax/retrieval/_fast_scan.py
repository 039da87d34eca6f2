"""FAISS's fast scan of 4-bit codes, which `build` takes where a CPU would have many blocks to probe."""

import bisect
import dataclasses
import functools
import math
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax._kinds import KINDS, kind
from ocbjax.retrieval._faiss import library
from ocbjax.retrieval._host import HostIndex
from ocbjax.retrieval._protocol import Traits
from ocbjax.retrieval._recall import Sample, Vectors, depths, reaches, recall_by_k, were_found

# A search rescores so many items for each that it returns, and a spare number that suits the codes.
_RESCORED_EACH, _SPARES = 4, (40, 80, 160, 320)
_RESCORING_COST = 100  # in scanned codes
TYPICAL_K = 10


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FastScanIndex:
    """Inverted lists on the host, with 4 bits for two coordinates, and exact rescoring.

    Source: Andre, Kermarrec and Le Scouarnec (2015), as FAISS implements it.
    """

    _faiss: Any
    _dim: int
    _seed: int
    _target: float
    _spare: int = 0
    _probes: tuple[int, ...] = ()  # for each of `depths`; 0 scans every item
    _recall: tuple[float, ...] = ()

    @classmethod
    def unplanned(cls, vectors: Vectors, seed: int, target: float) -> Self:
        padded, lists = _even(vectors), round(2 * len(vectors) ** 0.5)
        width = padded.shape[1]
        index = library().index_factory(
            width, f"IVF{lists},PQ{width // 2}x4fs,RFlat", library().METRIC_INNER_PRODUCT
        )
        clustering = library().extract_index_ivf(index).cp
        clustering.seed, clustering.min_points_per_centroid = seed % 2**31, 1
        index.train(padded)
        index.add(padded)
        return cls(index, vectors.shape[1], seed, target)

    def planned(self, sample: Sample) -> Self:
        """With the least work for each k that reaches the target on `sample`."""

        def cost(index: Self) -> float:
            probes = index._least_probes(sample, depth := min(TYPICAL_K, sample.max_k), depth)[0] or math.inf
            return probes * len(self) / self._lists + _RESCORING_COST * index._spare

        index = min((dataclasses.replace(self, _spare=spare) for spare in _SPARES), key=cost)
        probes, recall = [], ()
        for depth in depths(sample.max_k):
            lists, found = index._least_probes(sample, len(recall) + 1, depth)
            probes.append(lists)
            recall += tuple(recall_by_k(found)[len(recall) :].tolist())
        return dataclasses.replace(index, _probes=tuple(probes), _recall=recall)

    def calibrate(
        self, queries: ArrayLike, *, recall: float | None = None, max_k: int | None = None, seed: int = 0
    ) -> Self:
        """As `BlockIndex.calibrate`."""
        target = self._target if recall is None else float(recall)
        _checks.fraction("recall", target, closed=True)
        exact = dataclasses.replace(self, _probes=(), _recall=())
        depth = len(self._recall) if max_k is None else max_k
        sample = Sample.of(queries, exact.search, (len(self), self._dim), depth, np.random.default_rng(seed))
        return dataclasses.replace(self, _target=target).planned(sample)

    def search(self, queries: ArrayLike, k: int) -> tuple[Array, Array]:
        """The top `k` ids and scores [..., k] for queries [..., d]; see `Index.search`."""
        return self._host.search(queries, k)

    def recall(self, k: int) -> float:
        """The mean share of the true top `k` that `search` found for the sample queries."""
        return self._recall[k - 1] if _checks.count("k", k) <= len(self._recall) else 1.0

    def check(self) -> None:
        """As `HostIndex.check`."""
        self._host.check()

    @property
    def _traits(self) -> Traits:
        return Traits(max_k=len(self._recall), check=self.check)

    def __len__(self) -> int:
        return self._faiss.ntotal

    def __repr__(self) -> str:
        return f"FastScanIndex(shape={len(self), self._dim})"

    @property
    def _items(self) -> Vectors:
        return self._faiss.reconstruct_n()[:, : self._dim]

    @property
    def _lists(self) -> int:
        return library().extract_index_ivf(self._faiss).nlist

    @functools.cached_property
    def _host(self) -> HostIndex:
        return HostIndex(self._planned_top_k, (len(self), self._dim))

    def _change_on_loading(self, k: int) -> str | None:
        return (
            "its index's lists are built again on loading, and may then find other items, unlike an index "
            "from `retrieval.build(host=False)`"
        )

    def _effort(self, k: int) -> tuple[int, int]:
        """The lists to probe, and the largest k that is searched for alike."""
        plans = zip(self._probes, depths(len(self._recall)), strict=False)
        return next((plan for plan in plans if k <= plan[1]), (0, k))

    def _least_probes(self, sample: Sample, first: int, depth: int) -> tuple[int, NDArray[np.bool_]]:
        """For each k from `first` to `depth`, or 0 if half of the lists are too few; and what they find."""
        true = sample.neighbours_to(depth)

        def found(lists: int) -> NDArray[np.bool_]:
            # One more, since an item that stands in for a query finds itself.
            return were_found(true, self._top_k(sample.queries[: len(true)], depth + 1, lists, depth)[0])

        ladder = [*map(int, np.unique(np.geomspace(1, self._lists / 2 + 1, 200).round())), 0]
        step = bisect.bisect(ladder[:-1], False, key=lambda lists: reaches(found(lists), first, self._target))
        return ladder[step], found(ladder[step])

    def _planned_top_k(self, queries: Vectors, k: int) -> tuple[Any, Any]:
        return self._top_k(queries, k, *self._effort(k))

    def _top_k(self, queries: Vectors, k: int, lists: int, depth: int) -> tuple[Any, Any]:
        queries, exact = _even(queries), self._faiss.refine_index
        if not lists:
            return exact.search(queries, k)[::-1]
        probing = library().SearchParametersIVF(nprobe=lists)
        rescored = _RESCORED_EACH * depth + self._spare + 0.5  # FAISS rounds k times its factor down
        options = library().IndexRefineSearchParameters(k_factor=rescored / k, base_index_params=probing)
        scores, ids = self._faiss.search(queries, k, params=options)
        if (short := ids[:, -1] < 0).any():  # the lists held too few items, or the query is 0
            scores[short], ids[short] = exact.search(queries[short], k)
        return ids, scores


def _even(vectors: Vectors) -> Vectors:
    return np.pad(vectors, ((0, 0), (0, 1))) if vectors.shape[1] % 2 else np.ascontiguousarray(vectors)


def _loaded(
    *,
    items: Vectors,
    seed: int,
    target_recall: float,
    spare: int,
    probes: tuple[int, ...],
    recall: tuple[float, ...],
) -> FastScanIndex:
    index = FastScanIndex.unplanned(items, seed, target_recall)
    return dataclasses.replace(index, _spare=spare, _probes=probes, _recall=recall)


KINDS["fast_scan_index"] = kind(
    FastScanIndex,
    "",
    _loaded,
    items="_items",
    seed="_seed",
    target_recall="_target",
    spare="_spare",
    probes="_probes",
    recall="_recall",
)
