import math

import jax
import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import ocbjax as ocb
from ocbjax.metrics import dcg, ndcg, recall


def by_loops(slate, relevant):
    wanted = set(relevant) - {-1}
    ranks = [slate.index(item) + 1 for item in wanted if item in slate]
    gain = sum(1 / math.log2(1 + rank) for rank in ranks)
    best = sum(1 / math.log2(2 + place) for place in range(min(len(slate), len(wanted))))
    return len(ranks) / max(len(wanted), 1), gain, gain / best if best else 0


@pytest.mark.parametrize(("length", "width"), [(1, 1), (5, 3), (3, 12), (4, 0), (0, 4)])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.vmap], ids=["plain", "jit", "vmap"])
def test_metrics_match_loops_with_padding_repeats_and_empty_rows(length, width, transform):
    rng = np.random.default_rng(0)
    slates, relevant = rng.integers(-1, 7, (5000, length)), rng.integers(-1, 7, (5000, width))
    relevant[::10] = -1
    expected = np.array([by_loops(*row) for row in zip(slates.tolist(), relevant.tolist(), strict=True)])
    for metric, terms in zip((recall, dcg, ndcg), expected.T, strict=True):
        np.testing.assert_allclose(transform(metric)(slates, relevant), terms, rtol=1e-6)


def test_one_relevant_item_gives_the_definitions_of_the_thesis():
    rank = np.arange(1, 9)
    slates, relevant = np.tile(np.arange(5), (8, 1)), rank[:, None] - 1
    np.testing.assert_array_equal(recall(slates, relevant), rank <= 5)
    np.testing.assert_allclose(dcg(slates, relevant), (rank <= 5) / np.log2(1 + rank), rtol=1e-6)


def test_ndcg_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    scores, wanted = rng.random((50, 12)), rng.random((50, 12)) < 0.3
    terms = ndcg(np.argsort(-scores)[:, :4], np.where(wanted, np.arange(12), -1))
    np.testing.assert_allclose(terms.mean(), ndcg_score(wanted, scores, k=4), rtol=1e-5)


@pytest.mark.parametrize("metric", [recall, dcg, ndcg])
def test_leading_axes_are_rows(metric):
    slates, relevant = np.random.default_rng(0).integers(-1, 6, (2, 3, 4, 5))
    flat = metric(slates.reshape(12, 5), relevant.reshape(12, 5))
    np.testing.assert_allclose(metric(slates, relevant), flat.reshape(3, 4), rtol=1e-6)


@pytest.mark.parametrize("metric", [recall, dcg, ndcg])
@pytest.mark.parametrize(
    ("slates", "relevant", "cause"),
    [
        ([[1, 2], [3, 4]], [1, 3], "same rows"),
        ([[1, 2], [3, 4]], [[1]], "same rows"),
        ([1, 2], 1, "same rows"),
        ([[0.9, 0.1]], [[1]], "slates must hold integer"),
        ([[1, 0]], [[True, False]], "relevant must hold integer"),
    ],
)
def test_bad_input_names_its_cause(metric, slates, relevant, cause):
    with pytest.raises(ValueError, match=cause):
        metric(slates, relevant)


@pytest.mark.parametrize("dtype", ["<i8", ">i8", "u8"])
def test_long_ids_of_any_type_stay_apart(dtype):
    slates, relevant = (
        np.array([[7, 1], [2**62 + 1, 3]], dtype),
        np.array([[2**32 + 7, -1], [2**62 + 1, 2**62]]),
    )
    assert ocb.metrics.recall(slates, relevant).tolist() == [0, 0.5]


@pytest.mark.parametrize("dtype", [bool, int])
def test_a_matrix_of_users_by_items_is_nowhere_read_as_ids(dtype):
    matrix = np.eye(2, 8, 3, dtype)
    policy = ocb.policies.TwoTower(lambda x: x, ocb.retrieval.ExactIndex.build(np.eye(8)))
    for call in (
        lambda: ocb.metrics.ndcg([[3, 4], [5, 0]], matrix),
        lambda: policy.recommend(np.ones((2, 8)), 2, exclude=matrix),
        lambda: policy.recommend(np.ones((2, 8)), 2, exclude=5 * matrix),
        lambda: ocb.Sessions(matrix, n_items=8),
        lambda: ocb.Reward.from_relevant(matrix),
    ):
        with pytest.raises(ValueError, match=r"0/1 matrix|mask"):
            call()
