"""An index on FAISS's HNSW graph."""

import dataclasses
import functools
from typing import Any, Self

import jax
from numpy.typing import ArrayLike

from ocbjax._kinds import KINDS
from ocbjax.retrieval._graph import GraphIndex, graph_kind
from ocbjax.retrieval._host import TopK
from ocbjax.retrieval._recall import RECALL, Vectors


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FaissIndex(GraphIndex):
    """An exact scan of the largest norms, and FAISS's HNSW graph on the host for the rest.

    Make one with `build`. It needs the extra `faiss`. The graph is Malkov and Yashunin's
    (2018), linked and searched by inner product.
    """

    @classmethod
    def build(
        cls,
        embeddings: ArrayLike,
        *,
        queries: ArrayLike | None = None,
        recall: float = RECALL,
        max_k: int = 1024,
        neighbours: int = 32,
        beam: int | None = None,
        seed: int = 0,
    ) -> Self:
        """Index embeddings [items, d]. `queries`, `recall`, `max_k` and `seed` are as in `BlockIndex.build`.

        Args:
            neighbours: HNSW's M, the number of links from an item in the upper layers.
            beam: search the graph alone, over all items, with this efSearch; recall is then measured
                but not aimed at. The thesis's index (chapter 7) is `beam=16`.
        """
        library()  # even if this catalogue is too small for a graph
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
        faiss = library()
        graph = faiss.IndexHNSWFlat(vectors.shape[1], neighbours, faiss.METRIC_INNER_PRODUCT)
        graph.hnsw.rng = faiss.RandomGenerator(seed)
        graph.add(vectors)
        return functools.partial(_top_k, graph, beam)


KINDS["faiss_index"] = graph_kind(FaissIndex)


def library() -> Any:
    try:
        import faiss
    except ImportError as error:
        raise ImportError(f"this index needs FAISS: pip install faiss-cpu ({error})") from error
    return faiss


def _top_k(graph: Any, beam: int | None, queries: Vectors, k: int) -> tuple[ArrayLike, ArrayLike]:
    graph.hnsw.efSearch = int(beam or k)
    scores, ids = graph.search(queries, k)
    return ids, scores
