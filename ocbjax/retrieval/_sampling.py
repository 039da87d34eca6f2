"""The queries on which an index measures its recall."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.retrieval._protocol import checked_queries

SAMPLE_QUERIES = 384
_FEWEST_QUERIES = 100
_JITTER = 0.5

Vectors = NDArray[np.float32]


def sample_of(queries: ArrayLike, dim: int, rng: np.random.Generator) -> Vectors:
    """The directions of some of `queries`. Too few say too little, so noisy copies fill the sample."""
    given = _checks.finite_matrix("queries", queries)
    if len(given) == 0:
        raise ValueError("queries has no rows, so recall cannot be measured")
    rows = checked_queries(given[rng.permutation(len(given))[:SAMPLE_QUERIES]], dim)
    sample = directions_of(np.asarray(rows))[0]
    if len(sample) >= _FEWEST_QUERIES:
        return sample
    copies = sample[rng.integers(len(sample), size=SAMPLE_QUERIES - len(sample))]
    return np.vstack([sample, copies + _JITTER / dim**0.5 * rng.normal(size=copies.shape)], dtype=np.float32)


def directions_of(queries: Vectors) -> tuple[Vectors, NDArray[np.float64]]:
    """Queries [n, d] at length 1, or 0, and their lengths [n, 1]."""
    lengths = np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True)
    lengths[lengths == 0] = 1
    return (queries / lengths).astype(np.float32), lengths
