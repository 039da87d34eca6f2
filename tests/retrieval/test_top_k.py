import jax
import numpy as np
import pytest

from ocbjax._numerics import among
from ocbjax.retrieval import BlockIndex, ExactIndex
from ocbjax.retrieval._gradient_head import unsorted_top
from ocbjax.retrieval._top_k import top_k, unsorted_top_k


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize(("width", "k"), [(70_001, 3), (70_001, 500), (5000, 1)])
def test_the_top_is_that_of_a_stable_sort_in_either_form(gpu, width, k):
    normal = np.random.default_rng(width).normal(size=width)
    rows = [normal, np.sort(normal), np.round(normal + 9), np.ones(width), np.where(normal > 3, 1, -np.inf)]
    scores = np.array(rows, np.float32)
    values, columns = jax.jit(lambda scores: top_k(scores, k, gpu=gpu))(scores)
    np.testing.assert_array_equal(columns, np.argsort(-scores, kind="stable")[:, :k])
    np.testing.assert_array_equal(values, -np.sort(-scores)[:, :k])


@pytest.mark.parametrize(("width", "k"), [(128, 128), (131, 130), (1000, 256), (40, 3)])
def test_an_unsorted_selection_holds_the_largest_scores_once_each(width, k):
    normal = np.random.default_rng(width).normal(size=width)
    rows = [
        normal,
        -np.abs(normal) * 1e30,
        np.round(normal),
        np.zeros(width),
        np.where(normal > 1, normal, -np.inf),
        np.where(normal > 0, np.inf, normal),
        np.sort(normal),
    ]
    scores = np.array(rows, np.float32)
    values, columns = map(np.asarray, jax.jit(unsorted_top_k, static_argnums=1)(scores, k))
    np.testing.assert_array_equal(np.sort(values), np.sort(scores)[:, -k:])
    np.testing.assert_array_equal(np.take_along_axis(scores, columns, axis=1), values)
    assert all(len(set(row)) == k for row in columns)


@pytest.mark.parametrize("build", [BlockIndex.build, ExactIndex.build])
@pytest.mark.parametrize("n_items", [100, 3000])
def test_the_unsorted_top_is_the_set_that_search_finds(build, n_items):
    rng = np.random.default_rng(0)
    index, queries = build(rng.normal(size=(n_items, 4))), rng.normal(size=(5, 4)).astype(np.float32)
    found = unsorted_top(index, queries, 200)
    np.testing.assert_array_equal(np.sort(found), np.sort(index.search(queries, 200)[0]))


@pytest.mark.parametrize("width", [0, 1, 16, 17, 50])
def test_among_agrees_with_numpy(width):
    rng = np.random.default_rng(width)
    ids, others = np.tile(np.arange(200), (3, 1)), rng.integers(200, size=(3, width))
    np.testing.assert_array_equal(among(ids, others), [np.isin(ids[0], row) for row in others])
