"""The thesis's estimators, beside the defaults of test_catalogue.py."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from support import PlainIndex, first_item_reward, query_gradient, reference_cases, relative_error

import ocbjax as ocb
from ocbjax.objectives import LGP, FullSoftmax, PLRank, Reinforce, SampledCovariance, SlateCovariance

KEY = jax.random.key(0)


def arrays(case):
    return {name: np.asarray(value, np.float32) for name, value in case["inputs"].items()}


def mean_gradient(estimator, given, rows, support=None):
    weights, embeddings = given.get("position_weights", np.ones(1)), given["embeddings"]
    earned = jnp.append(given["rewards"], 0)  # an empty slot reads the last entry
    reward = ocb.Reward(lambda slates, _: earned[slates] @ weights, None, support)
    queries, index = np.tile(given["query"], (rows, 1)), PlainIndex(embeddings)
    return query_gradient(estimator, queries, reward, embeddings, index, KEY, len(weights)).mean(axis=0)


@pytest.mark.parametrize("case", reference_cases("recommendation", "softmax_gradient")[-3:])
@jax.default_matmul_precision("highest")  # training lets a GPU round its products
def test_the_full_softmax_matches_the_reference(case):
    assert (
        relative_error(mean_gradient(FullSoftmax(log=False), arrays(case), 1), case["expected"])
        <= case["rtol"]
    )


@pytest.mark.parametrize("log", [True, False])
@jax.default_matmul_precision("highest")  # training lets a GPU round its products
def test_the_full_softmax_of_a_sparse_reward(log):
    rng = np.random.default_rng(0)
    embeddings, queries = rng.normal(size=(30, 3)), rng.normal(size=(2, 3))
    table = np.zeros((2, 30))
    table[0, [4, 29]] = 2, 0.5
    reward = ocb.Reward(first_item_reward, table, np.array([[4, -1, 29], [-1, -1, -1]]))
    probs = special.softmax(embeddings @ queries[0])
    expected = (probs * (table[0] - probs @ table[0])) @ embeddings * (2 / (probs @ table[0]) if log else 1)
    got = query_gradient(FullSoftmax(log=log), queries, reward, embeddings, None, KEY)
    np.testing.assert_allclose(got, [expected, [0, 0, 0]], atol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [
        SampledCovariance(head=8, draws=400_000),
        SampledCovariance(head=8, epsilon=0.2, draws=400_000, shared=False),
        SampledCovariance(epsilon=1, draws=400_000),
        Reinforce(draws=100_000),
    ],
)
def test_sampled_gradients_of_one_item_converge(estimator):
    case = reference_cases("recommendation", "softmax_gradient")[-3]
    assert relative_error(mean_gradient(estimator, arrays(case), 2), case["expected"]) < 0.03


@pytest.mark.slow
def test_a_few_draws_have_the_bias_of_the_published_algorithm():
    given = arrays(reference_cases("recommendation", "softmax_gradient")[-3])
    b, r = given["embeddings"].astype(float), given["rewards"]
    f = b @ given["query"]
    q = 0.5 / len(f) + 0.5 * special.softmax(np.where(f >= np.sort(f)[-4], f, -np.inf))
    a = np.random.default_rng(0).choice(len(f), (200_000, 3), p=q)
    w = special.softmax(f[a] - np.log(q[a]), axis=1)
    expected = np.einsum("ns,nsd->d", w * (r[a] - (w * r[a]).sum(axis=1, keepdims=True)), b[a]) / len(a)
    estimator = SampledCovariance(epsilon=0.5, head=4, draws=3, shared=False)
    assert relative_error(mean_gradient(estimator, given, 200_000), expected) < 0.03


@pytest.mark.parametrize("form", ["score function", "covariance", "rejection", "PL-Rank", "sparse PL-Rank"])
@pytest.mark.slow
def test_slate_gradients_are_unbiased_with_few_draws(form):
    case = next(
        case
        for case in reference_cases("recommendation", "plackett_luce_gradient")
        if len(case["inputs"]["position_weights"]) == 3
    )
    given, rows = arrays(case), 40_000
    estimator = {
        "score function": Reinforce(draws=3),
        "covariance": SlateCovariance(draws=3),
        "rejection": SlateCovariance(draws=3, head=3),
    }.get(form, PLRank(draws=3, position_weights=given["position_weights"]))
    support = np.tile(np.arange(-1, len(given["rewards"])), (rows, 1)) if "sparse" in form else None
    assert relative_error(mean_gradient(estimator, given, rows, support), case["expected"]) < 0.05


@pytest.mark.parametrize(
    ("options", "law"),
    [
        ({"baseline": "antithetic", "draws": 2}, stats.norm()),
        ({"baseline": "none", "draws": 1}, stats.norm()),
        ({"distribution": "logistic"}, stats.logistic(scale=3**0.5 / np.pi)),
        ({"distribution": "laplace"}, stats.laplace(scale=0.5**0.5)),
    ],
)
def test_lgp_with_any_noise_and_baseline(options, law):
    # The first item wins when the query's first coordinate, 0.6, stays positive under the noise.
    given = {
        "query": np.array([0.6, 0.8]),
        "embeddings": np.array([[1.0, 0], [-1, 0]]),
        "rewards": np.array([1.0, 0]),
    }
    sigma = 1.5 / 2**0.5
    expected = law.pdf(0.6 / sigma) / sigma * (np.array([1, 0]) - 0.6 * given["query"])
    assert relative_error(mean_gradient(LGP(noise=1.5, **options), given, 400_000), expected) < 0.02


@pytest.mark.parametrize(
    "estimator",
    [FullSoftmax(), SampledCovariance(), Reinforce(), PLRank(), SlateCovariance(), SlateCovariance(head=4)],
)
def test_gradients_are_finite_at_extremes(estimator):
    embeddings = np.random.default_rng(0).normal(size=(50, 3))
    queries = np.array([[0], [1e-6], [1e4], [1]]) * np.ones(3)
    reward = ocb.Reward.from_relevant([[1, 2], [3, -1], [4, 49], [-1, -1]])
    assert np.isfinite(
        query_gradient(estimator, queries, reward, embeddings, PlainIndex(embeddings), KEY, 2)
    ).all()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (SampledCovariance, {"epsilon": 0}, "epsilon"),
        (Reinforce, {"draws": 1}, "draws"),
        (PLRank, {"position_weights": (1, -1)}, "position_weights"),
        (LGP, {"baseline": "antithetic", "draws": 3}, "even"),
        (LGP, {"distribution": "uniform"}, "distribution"),
    ],
)
def test_bad_options_are_named(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind(**options)
