"""How an index measures its recall: the sample queries, and the share of their neighbours that it finds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.retrieval._protocol import checked_queries

SAMPLE_QUERIES = 384
RECALL = 0.97
_MOST_QUERIES = 1024
LARGE_K, _QUERIES_FOR_LARGE_K = 100, 256
_FEWEST_QUERIES = 100
_JITTER = 0.5
_COMMON_K = (1, 2, 5, 10, 20, 50, LARGE_K)

Vectors = NDArray[np.float32]
Integers = NDArray[np.integer]
Search = Callable[[Vectors, int], tuple[Any, Any]]


class Sample(NamedTuple):
    """Queries [n, d], and the ids of their true neighbours, best first."""

    queries: Vectors
    # One array for k up to LARGE_K. Another for larger k has fewer rows: it is slow to find, and steadier.
    neighbours: list[Integers]
    max_k: int

    @classmethod
    def of(
        cls, queries: ArrayLike, exact: Search, shape: tuple[int, int], max_k: int, rng: np.random.Generator
    ) -> "Sample":
        """From `queries`, for a catalogue of this `shape` that `exact` searches."""
        return cls._searched(sample_of(queries, shape[1], rng), None, exact, shape[0], max_k)

    @classmethod
    def of_items(cls, vectors: Vectors, exact: Search, max_k: int, rng: np.random.Generator) -> "Sample":
        """Items stand in for queries, drawn in proportion to their norms."""
        norms = norms_of(vectors)
        drawn = rng.choice(len(vectors), _MOST_QUERIES, p=norms / norms.sum() if norms.any() else None)
        return cls._searched(directions_of(vectors[drawn])[0], drawn, exact, len(vectors), max_k)

    @classmethod
    def _searched(
        cls, queries: Vectors, sources: Integers | None, exact: Search, items: int, max_k: int
    ) -> "Sample":
        def neighbours(rows: int, k: int) -> Integers:
            # The runners-up show whether rounding would let them overtake.
            found = np.asarray(exact(queries[:rows], min(k + k // 4 + 16, items))[0])
            return found if sources is None else without_themselves(found, sources[:rows])

        max_k = min(_checks.count("max_k", max_k), items)
        deep = [neighbours(_QUERIES_FOR_LARGE_K, max_k)] if max_k > LARGE_K else []
        return cls(queries, [neighbours(len(queries), min(max_k, LARGE_K)), *deep], max_k)

    def neighbours_to(self, depth: int) -> Integers:
        return self.neighbours[depth > LARGE_K][:, :depth]


def sample_of(queries: ArrayLike, dim: int, rng: np.random.Generator) -> Vectors:
    """The directions of some of `queries`. Too few say too little, so noisy copies fill the sample."""
    given = _checks.finite_matrix("queries", queries)
    if len(given) == 0:
        raise ValueError("queries has no rows, so recall cannot be measured")
    rows = checked_queries(given[rng.permutation(len(given))[:_MOST_QUERIES]], dim)
    sample = directions_of(np.asarray(rows))[0]
    if len(sample) >= _FEWEST_QUERIES:
        return sample
    copies = sample[rng.integers(len(sample), size=SAMPLE_QUERIES - len(sample))]
    return np.vstack([sample, copies + _JITTER / dim**0.5 * rng.normal(size=copies.shape)], dtype=np.float32)


def without_themselves(found: Integers, sources: Integers) -> Integers:
    """Each row's source moved to its end: an item would always find itself, which flatters the recall."""
    return np.take_along_axis(found, np.argsort(found == sources[:, None], axis=1, kind="stable"), axis=1)


def depths(max_k: int) -> list[int]:
    """The values of k that get a plan of their own, which also serves those just below."""
    return [*(k for k in (*_COMMON_K, *(2**n for n in range(8, max_k.bit_length()))) if k < max_k), max_k]


def were_found(neighbours: Integers, ids: Integers) -> NDArray[np.bool_]:
    """Whether each true neighbour [queries, depth] is among its query's `ids`."""
    return np.array([np.isin(true, got) for true, got in zip(neighbours, ids, strict=True)])


def recall_by_k(found: NDArray[np.bool_]) -> NDArray[np.float64]:
    """From whether each true neighbour [queries, depth] was found."""
    return found.mean(axis=0).cumsum() / np.arange(1, found.shape[1] + 1)


def reaches(found: NDArray[np.bool_], first: int, target: float) -> bool:
    """At both ends of the range of k that starts at `first`."""
    return _cautious_recall(found[:, :first]) >= target and _cautious_recall(found) >= target


def _cautious_recall(found: NDArray[np.bool_]) -> float:
    """Two standard errors below the mean, so that the plan picked on these queries holds on others."""
    per_query = np.count_nonzero(found, axis=1) / found.shape[1]
    return float(per_query.mean() - 2 * per_query.std() / len(per_query) ** 0.5)


def norms_of(vectors: Vectors) -> NDArray[np.float64]:
    return np.sqrt(np.einsum("id,id->i", vectors, vectors, dtype=np.float64))


def directions_of(queries: Vectors) -> tuple[Vectors, NDArray[np.float64]]:
    """Queries [n, d] at length 1, or 0, and their lengths [n, 1]."""
    lengths = np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True)
    lengths[lengths == 0] = 1
    return (queries / lengths).astype(np.float32), lengths
