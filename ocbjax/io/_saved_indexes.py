"""What a file does not hold of an index: a graph on the host, a mesh and, in older files, the codes."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax.policies import Shortlist
from ocbjax.retrieval import BlockIndex, FaissIndex, HostIndex, _faiss, _pynndescent
from ocbjax.retrieval._codes import Codes
from ocbjax.retrieval._fast_scan import FastScanIndex
from ocbjax.retrieval._graph import GraphIndex, _at_unit_scale
from ocbjax.retrieval._graph_planning import Effort
from ocbjax.retrieval._partition import BLOCK
from ocbjax.retrieval._planning import Plan
from ocbjax.retrieval._probing import Blocks


def block_index(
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
        by_block, real = (
            np.asarray(items).reshape(len(mean), BLOCK, -1),
            np.asarray(ids).reshape(-1, BLOCK) >= 0,
        )
        codes = Codes.of(by_block, np.asarray(mean), real, np.asarray(variance))
    return BlockIndex(Blocks(items, ids, slots, mean, variance, codes), recall, plans, target_recall)


def fast_scan_index(
    *,
    items: NDArray[np.float32],
    seed: int,
    target_recall: float,
    spare: int,
    probes: tuple[int, ...],
    recall: tuple[float, ...],
) -> FastScanIndex:
    return dataclasses.replace(
        FastScanIndex.unplanned(items, seed, target_recall), _spare=spare, _probes=probes, _recall=recall
    )


class GraphSettings(NamedTuple):
    """A graph over the items from position `start` on."""

    start: int
    neighbours: int
    seed: int


def graph_settings(index: GraphIndex) -> GraphSettings | None:
    if index._graph is None:
        return None
    # The index keeps its settings only in the library's own object, which its search is a partial of.
    search: Any = index._graph._top_k
    graph = search.args[0].args[0]
    if isinstance(index, FaissIndex):
        return GraphSettings(index._start, graph.hnsw.nb_neighbors(1), seed=0)  # FAISS forgets its seed
    return GraphSettings(index._start, graph.n_neighbors, graph.random_state)


def graph_index(
    kind: type[GraphIndex],
    *,
    items: Array,
    ids: Array,
    recall: Array,
    efforts: tuple[Effort, ...],
    beam: int | None,
    target_recall: float,
    graph: GraphSettings | None,
) -> GraphIndex:
    host = None
    if graph is not None:
        vectors = np.asarray(items)[graph.start :]
        largest = float(np.sqrt(np.einsum("id,id->i", vectors, vectors, dtype=np.float64).max())) or 1.0
        connect = _faiss._connect if kind is FaissIndex else _pynndescent._connect
        scaled = np.divide(vectors, largest, dtype=np.float32)
        search = connect(scaled, neighbours=graph.neighbours, beam=beam, seed=graph.seed)
        host = HostIndex(functools.partial(_at_unit_scale, search, largest), vectors.shape)
    return kind(items, ids, recall, host, efforts, beam, target_recall)


def change_on_loading(policy: Any) -> str | None:
    """Why the loaded index might give the policy other items, and the way round."""
    if not isinstance(policy, Shortlist):
        return None
    index = policy.recommender.index
    asks_graph = isinstance(index, GraphIndex) and index._effort(policy.size).asked  # a scan stays as it was
    if asks_graph or isinstance(index, FastScanIndex):
        return (
            "its index's graph or lists are built again on loading, and may then find other items. Certify "
            "the loaded policy on fresh logs, or learn with a BlockIndex or an ExactIndex"
        )
    if isinstance(index, BlockIndex) and not isinstance(index._blocks.items, Array):
        return (
            "its index is loaded onto one device, where ties between items may fall differently. Certify "
            "the loaded policy on fresh logs, or learn with an index that has no mesh"
        )
    return None
