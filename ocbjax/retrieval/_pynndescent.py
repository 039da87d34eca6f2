"""An index on pynndescent's nearest-neighbour graph."""

import dataclasses
import functools
import warnings
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from ocbjax._kinds import KINDS
from ocbjax.retrieval._graph import GraphIndex, graph_kind
from ocbjax.retrieval._host import TopK
from ocbjax.retrieval._recall import RECALL, Vectors

# Clusters that no edge joins are common, and a search stays in those where it starts, however wide its beam.
# So it starts in many small leaves of the search tree, instead of one.
_STARTING_LEAVES = 32
_LEAF_SIZE = 8


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PyNNDescentIndex(GraphIndex):
    """An exact scan of the largest norms, and a pynndescent graph on the host for the rest.

    Make one with `build`. The graph is built by NN-descent (Dong, Charikar and Li, 2011) on the points
    (b, sqrt(M^2 - |b|^2)), M being their largest norm, of which the nearest to (q, 0) has the largest q.b.
    The first graph after installation takes minutes more, while numba compiles and caches its code.
    """

    @classmethod
    def build(
        cls,
        embeddings: ArrayLike,
        *,
        queries: ArrayLike | None = None,
        recall: float = RECALL,
        max_k: int = 1024,
        neighbours: int = 20,
        beam: int | None = None,
        seed: int = 0,
    ) -> Self:
        """Index embeddings [items, d]. `queries`, `recall`, `max_k` and `seed` are as in `BlockIndex.build`.

        Args:
            neighbours: the number of nearest items found for each, before the graph is pruned.
            beam: search the graph alone, over all items, keeping at least this many candidates; recall is
                then measured but not aimed at.
        """
        return cls._build(
            embeddings,
            queries=queries,
            recall=recall,
            max_k=max_k,
            neighbours=neighbours,
            beam=beam,
            seed=seed,
        )

    @staticmethod
    def _connect(vectors: Vectors, *, neighbours: int, beam: int | None, seed: int) -> TopK:
        from pynndescent import NNDescent  # takes seconds

        # metric="mips" lifts the points alike, but costs more on every call, and we make one a row.
        lift = np.sqrt(np.maximum(1 - np.einsum("id,id->i", vectors, vectors), 0))
        with warnings.catch_warnings():
            # Recall is measured anyway.
            warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
            graph = NNDescent(
                np.column_stack([vectors, lift]),
                n_neighbors=min(neighbours, len(vectors) - 1),
                search_tree_leaf_budget=_STARTING_LEAVES,
                search_tree_leaf_size=_LEAF_SIZE,
                compressed=True,
                random_state=seed,
            )
            graph.prepare()
        return functools.partial(_top_k, graph, min(int(beam or 1), len(vectors)))


KINDS["pynndescent_index"] = graph_kind(PyNNDescentIndex)


def _top_k(graph: Any, beam: int, queries: Vectors, k: int) -> tuple[ArrayLike, ArrayLike]:
    # Row by row: a batch shares one stream of random numbers, so its rows would affect each other.
    # With varied norms, any epsilon above 0 can make the search exhaustive; a wider beam cannot.
    rows = [graph.query(row[None], max(k, beam), epsilon=0.0) for row in np.pad(queries, ((0, 0), (0, 1)))]
    ids, distances = (np.concatenate(side) for side in zip(*rows, strict=True))
    # A missing neighbour is a real id at an infinite distance, so its score is -inf.
    return ids, (1 + np.einsum("nd,nd->n", queries, queries)[:, None] - distances**2) / 2
