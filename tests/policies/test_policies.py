import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import special

import ocbjax as ocb
from ocbjax.models._scorers import QueryTower
from ocbjax.policies import Greedy, Softmax, TwoTower

CONTEXT = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
KERNEL = np.random.default_rng(1).normal(size=(3, 4)).astype(np.float32)
SCORES = CONTEXT @ KERNEL
CASES = [
    (Softmax, 0.0, special.softmax(SCORES, axis=1)),
    (Softmax, 0.2, 0.8 * special.softmax(SCORES, axis=1) + 0.05),
    (Greedy, 0.0, np.eye(4)[SCORES.argmax(axis=1)]),
    (Greedy, 0.2, 0.8 * np.eye(4)[SCORES.argmax(axis=1)] + 0.05),
    (Greedy, 1.0, np.full((6, 4), 0.25)),
]


def linear():
    model = ocb.models.Linear(3, 4)
    model.kernel[...] = jnp.asarray(KERNEL)
    return model


@pytest.mark.parametrize(("kind", "explore", "expected"), CASES)
def test_probabilities_log_probabilities_and_draws_agree(kind, explore, expected):
    policy, action = kind(linear(), explore=explore), np.arange(6) % 4
    np.testing.assert_allclose(policy.probs(CONTEXT), expected, rtol=1e-5)
    np.testing.assert_allclose(policy.probs(CONTEXT[2:3]), expected[2:3], rtol=1e-5)
    np.testing.assert_allclose(
        np.exp(policy.log_prob(CONTEXT, action)), expected[np.arange(6), action], rtol=1e-5
    )
    draws = policy.sample(jax.random.key(0), np.tile(CONTEXT, (20_000, 1))).reshape(-1, 6)
    np.testing.assert_allclose(np.eye(4)[draws].mean(axis=0), expected, atol=0.015)


def test_a_policy_passes_through_jit_vmap_and_grad():
    policy, action = Softmax(linear()), jnp.zeros(6, int)
    probs = special.softmax(SCORES, axis=1)
    np.testing.assert_allclose(jax.jit(lambda policy, x: policy.probs(x))(policy, CONTEXT), probs, rtol=1e-5)
    np.testing.assert_allclose(jax.vmap(policy.probs)(CONTEXT), probs, rtol=1e-5)
    gradient = jax.grad(lambda policy: policy.log_prob(CONTEXT, action).sum())(policy)
    np.testing.assert_allclose(gradient.model.bias[...], (np.eye(4)[0] - probs).sum(axis=0), rtol=1e-4)


def test_later_updates_of_the_model_do_not_reach_the_policy():
    model = linear()
    policy = Greedy(model)
    model.kernel[...] *= -1
    np.testing.assert_array_equal(policy.probs(CONTEXT).argmax(axis=1), SCORES.argmax(axis=1))


def test_an_altered_copy_loses_the_certificate():
    certificate = ocb.Certificate(
        value=0.5, improvement=0.1, delta=0.05, bound="betting", rows=9, logger_value=0.3
    )
    policy = Greedy(linear())._certified(certificate)
    assert policy.certificate is certificate
    assert dataclasses.replace(policy, explore=0.1).certificate is None
    assert jax.tree.map(jnp.negative, policy).certificate is None
    assert pickle.loads(pickle.dumps(policy)).certificate == certificate
    policy.model.kernel[...] *= -1
    assert policy.certificate is None


def test_bad_input_is_named():
    policy = Greedy(linear())
    with pytest.raises(ValueError, match=r"context .* row 0, column 1 is nan"):
        policy.probs([[0, np.nan, 0]])
    with pytest.raises(ValueError, match=r"action .* row 1 is 4"):
        policy.log_prob(CONTEXT[:2], [0, 4])
    with pytest.raises(ValueError, match="explore"):
        Greedy(linear(), explore=1.5)
    assert np.isnan(jax.jit(policy.log_prob)(CONTEXT[:2], jnp.array([-1, 4]))).all()


def test_two_tower_recommends_the_best_items():
    embeddings = np.random.default_rng(2).normal(size=(50, 4))
    policy = TwoTower(linear(), ocb.retrieval.ExactIndex.build(embeddings))
    expected = np.argsort(-SCORES @ embeddings.T)[:, :3]
    np.testing.assert_array_equal(policy.recommend(CONTEXT, 3), expected)
    np.testing.assert_array_equal(
        jax.jit(lambda policy, x: policy.recommend(x, 3))(policy, CONTEXT), expected
    )


@pytest.mark.parametrize("hidden", [(), (8, 8)])
@jax.default_matmul_precision("highest")  # training lets a GPU round its products
def test_a_query_tower_starts_in_the_direction_of_its_kernel(hidden):
    queries = QueryTower(np.vstack([KERNEL, np.zeros(4)]), hidden=hidden, rngs=nnx.Rngs(0))(CONTEXT)
    length = np.sqrt((1 + (CONTEXT**2).sum(axis=1, keepdims=True)) / 4)
    np.testing.assert_allclose(queries, SCORES / length, rtol=1e-4)
