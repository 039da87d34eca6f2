import jax
import numpy as np
import pytest

from ocbjax.retrieval import ExactIndex


@pytest.mark.parametrize("k", [1, 7, 600])
def test_matches_a_sort_across_uneven_chunks(k):
    rng = np.random.default_rng(k)
    items, queries = (
        rng.normal(size=(70_001, 3)).astype(np.float32),
        rng.normal(size=(130, 3)).astype(np.float32),
    )
    items[[0, 23_333, 46_667, 70_000]] *= 50  # at the ends, and where the last chunks overlap
    ids, scores = map(np.asarray, ExactIndex.build(items).search(queries, k))
    products = queries @ items.T
    np.testing.assert_allclose(scores, -np.sort(-products)[:, :k], atol=1e-4)
    np.testing.assert_allclose(scores, np.take_along_axis(products, ids, axis=1), atol=1e-4)
    assert all(len(set(row)) == k for row in ids)


def test_the_lowest_id_wins_a_tie():
    items = np.tile(np.arange(1000.0), 70)[:, None]
    assert ExactIndex.build(items).search([1.0], 40)[0].tolist() == list(range(999, 40_000, 1000))


def test_memory_does_not_grow_with_queries_times_items():
    index = ExactIndex(jax.ShapeDtypeStruct((2_000_000, 16), np.float32))
    queries = jax.ShapeDtypeStruct((5000, 16), np.float32)
    compiled = jax.jit(lambda index, queries: index.search(queries, 10)).lower(index, queries).compile()
    tiles = 2e9 if jax.default_backend() == "gpu" else 100e6
    assert compiled.memory_analysis().temp_size_in_bytes < tiles  # all the scores would take 40 GB
