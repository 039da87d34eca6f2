"""The queries on which an index measures its recall."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.retrieval._protocol import checked_queries

SAMPLE_QUERIES = 384
MOST_QUERIES = 1024
RECALL = 0.97
_FEWEST_QUERIES = 100
_JITTER = 0.5

Vectors = NDArray[np.float32]


def sample_of(queries: ArrayLike, dim: int, rng: np.random.Generator) -> Vectors:
    """The directions of some of `queries`. Too few say too little, so noisy copies fill the sample."""
    given = _checks.finite_matrix("queries", queries)
    if len(given) == 0:
        raise ValueError("queries has no rows, so recall cannot be measured")
    rows = checked_queries(given[rng.permutation(len(given))[:MOST_QUERIES]], dim)
    sample = directions_of(np.asarray(rows))[0]
    if len(sample) >= _FEWEST_QUERIES:
        return sample
    copies = sample[rng.integers(len(sample), size=SAMPLE_QUERIES - len(sample))]
    return np.vstack([sample, copies + _JITTER / dim**0.5 * rng.normal(size=copies.shape)], dtype=np.float32)


def stand_ins(vectors: Vectors, rng: np.random.Generator) -> NDArray[np.intp]:
    """Items to use as queries when none are given, drawn in proportion to their norms."""
    norms = norms_of(vectors)
    return rng.choice(len(vectors), MOST_QUERIES, p=norms / norms.sum() if norms.any() else None)


def without_themselves(found: NDArray[np.integer], sources: NDArray[np.integer]) -> NDArray[np.integer]:
    """Each row's source moved to its end: an item would always find itself, which flatters the recall."""
    return np.take_along_axis(found, np.argsort(found == sources[:, None], axis=1, kind="stable"), axis=1)


def norms_of(vectors: Vectors) -> NDArray[np.float64]:
    return np.sqrt(np.einsum("id,id->i", vectors, vectors, dtype=np.float64))


def directions_of(queries: Vectors) -> tuple[Vectors, NDArray[np.float64]]:
    """Queries [n, d] at length 1, or 0, and their lengths [n, 1]."""
    lengths = np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True)
    lengths[lengths == 0] = 1
    return (queries / lengths).astype(np.float32), lengths
