import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import PlainIndex, first_item_reward, query_gradient, reference_cases, relative_error

import ocbjax as ocb
from ocbjax.objectives import LGP, Covariance
from ocbjax.retrieval import BlockIndex, ExactIndex


@pytest.mark.parametrize("case", reference_cases("recommendation", "softmax_gradient"))
@jax.default_matmul_precision("highest")  # training lets a GPU round its products
def test_covariance_is_exact_when_the_head_is_the_catalogue(case):
    query, embeddings, rewards = (
        jnp.asarray(case["inputs"][name]) for name in ("query", "embeddings", "rewards")
    )
    reward, index = ocb.Reward(first_item_reward, rewards[None]), ExactIndex.build(embeddings)
    got = query_gradient(
        Covariance(log=False, head=100), query[None], reward, embeddings, index, jax.random.key(0)
    )
    assert relative_error(got[0], case["expected"]) <= case["rtol"]


@pytest.fixture(scope="module")
def catalogue():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(20, 8))
    embeddings = (centres[rng.integers(20, size=12_000)] + 0.3 * rng.normal(size=(12_000, 8))).astype(
        np.float32
    )
    queries = (0.5 * centres[:4]).astype(np.float32)
    # Relevant items from the very top, from the rest of the head and from the tail, then padding.
    support = np.argsort(-queries @ embeddings.T)[:, [0, 3, 100, 900, 9000]]
    table = np.zeros((4, 12_000), np.float32)
    np.put_along_axis(table, support, rng.uniform(0.5, 2, support.shape), axis=1)
    indexes = {"block": BlockIndex.build(embeddings, max_k=16), "plain": PlainIndex(jnp.asarray(embeddings))}
    assert indexes["block"]._plan(16).probes > 0
    return embeddings, queries, table, np.pad(support, ((0, 0), (0, 1)), constant_values=-1), indexes


@pytest.mark.parametrize("index", ["block", "plain"])
@pytest.mark.parametrize(("log", "sparse"), [(True, True), (False, True), (False, False)])
def test_covariance_converges_to_the_full_sum(catalogue, index, log, sparse):
    embeddings, queries, table, support, indexes = catalogue
    if not sparse:
        table, support = table + embeddings[:, 0], None
    probs = special.softmax(queries.astype(float) @ embeddings.T, axis=1)
    mean = (probs * table).sum(axis=1, keepdims=True)
    expected = (probs * (table - mean)) @ embeddings
    if log:
        expected *= table.max(axis=1, keepdims=True) / mean
    reward, estimator = ocb.Reward(first_item_reward, table, support), Covariance(log=log, draws=100_000)
    keys = jax.random.split(jax.random.key(0), 20)
    got = np.mean(
        [query_gradient(estimator, queries, reward, embeddings, indexes[index], key) for key in keys], axis=0
    )
    assert relative_error(got, expected) < 0.015


@pytest.mark.parametrize("build", [ExactIndex.build, BlockIndex.build])
def test_covariance_counts_each_item_once(build):
    embeddings = jnp.array([[1.0], [2.0], [3.0]])
    value = jax.jit(Covariance(log=False).surrogate)(
        jnp.ones((2, 1)),
        ocb.Reward.from_relevant([[2, 0, 2], [-1, -1, -1]]),
        embeddings=embeddings,
        index=build(embeddings),
        key=jax.random.key(0),
    )
    np.testing.assert_allclose(value, [1 - special.softmax([1, 2, 3])[1], 0], rtol=1e-6)


@pytest.mark.parametrize("case", reference_cases("recommendation", "lgp_gradient")[1:4])
def test_lgp_follows_the_reference_on_the_sphere(case):
    given = {name: np.asarray(value, np.float32) for name, value in case["inputs"].items()}
    query, weights, rows = given["query"], given["position_weights"], 250_000
    length = np.linalg.norm(query)
    # The noise is relative, so the query's length does not matter and that part of the gradient goes.
    expected = case["expected"] - query * (query @ case["expected"]) / length**2
    estimator = LGP(noise=float(given["sigma"] * len(query) ** 0.5 / length))
    reward = ocb.Reward(lambda slates, _: jnp.asarray(given["rewards"])[slates] @ weights, None)
    embeddings, key = given["embeddings"], jax.random.key(0)
    got = query_gradient(
        estimator, np.tile(query, (rows, 1)), reward, embeddings, PlainIndex(embeddings), key, len(weights)
    )
    assert np.linalg.norm(got.mean(axis=0) - expected) <= case["rtol"] * np.linalg.norm(case["expected"])


@pytest.mark.parametrize("estimator", [Covariance(), Covariance(log=False), LGP()])
def test_gradients_are_finite_at_extremes(catalogue, estimator):
    embeddings, queries, _, support, indexes = catalogue
    queries = queries * np.array([[0], [1e-6], [1e4], [1]], np.float32)
    reward = ocb.Reward.from_relevant(np.where(np.arange(4)[:, None] == 3, -1, support))
    assert np.isfinite(
        query_gradient(estimator, queries, reward, embeddings, indexes["block"], jax.random.key(0))
    ).all()


@pytest.mark.parametrize(
    ("record", "field", "value"),
    [
        (LGP(), "draws", 1),
        (LGP(), "noise", 0),
        (Covariance(), "head", 0),
    ],
)
def test_bad_options_are_named(record, field, value):
    with pytest.raises(ValueError, match=field):
        dataclasses.replace(record, **{field: value})
