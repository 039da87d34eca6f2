import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import reference_cases, relative_error

import ocbjax as ocb
from ocbjax import gradients


def arrays(case):
    return {name: jnp.asarray(value) for name, value in case["inputs"].items()}


@pytest.mark.parametrize("case", reference_cases("recommendation", "softmax_gradient"))
@jax.default_matmul_precision("highest")  # training lets a GPU round its products
def test_covariance_matches_the_reference(case):
    given = arrays(case)
    gradient = jax.grad(lambda query: gradients.covariance(given["embeddings"] @ query, given["rewards"]))
    assert relative_error(jax.jit(gradient)(given["query"]), case["expected"]) <= case["rtol"]


@pytest.mark.parametrize("case", reference_cases("recommendation", "lgp_gradient"))
def test_latent_perturbation_matches_the_reference(case):
    given = arrays(case)
    query, sigma, weights = given["query"], given["sigma"], given["position_weights"]
    # A million draws in rows of four, so that a baseline that is not leave-one-out shows its bias.
    noise = jax.random.normal(jax.random.key(0), (250_000, 4, len(query)))
    index = ocb.retrieval.ExactIndex.build(given["embeddings"])
    reward = given["rewards"][index.search(query[None, None] + sigma * noise, len(weights))[0]] @ weights

    def value(query, noise, reward):
        queries = jnp.broadcast_to(query, (len(noise), len(query)))
        return gradients.latent_perturbation(queries, noise, reward, sigma=sigma).mean()

    got, gradient = jax.jit(jax.value_and_grad(value))(query, noise, reward)
    assert got == pytest.approx(float(reward.mean()), abs=1e-4)
    assert relative_error(gradient, case["expected"]) <= case["rtol"]


def test_log_weight_repeats_and_removes_items():
    scores, reward = jnp.array([0.3, -1.0, 2.0]), jnp.array([1.0, 0.5, 7.0])
    log_weight = jnp.log(jnp.array([2.0, 1.0, 0.0]))
    expected = (2 * np.exp(0.3) + 0.5 * np.exp(-1)) / (2 * np.exp(0.3) + np.exp(-1))
    assert gradients.covariance(scores, reward, log_weight=log_weight) == pytest.approx(expected)
    assert jnp.exp(gradients.log_covariance(scores, reward, log_weight=log_weight)) == pytest.approx(expected)


def test_log_covariance_learns_where_the_probability_underflows():
    value, gradient = jax.jit(jax.value_and_grad(gradients.log_covariance))(
        jnp.array([0.0, -500.0]), jnp.array([0.0, 1.0])
    )
    assert value == pytest.approx(-500)
    np.testing.assert_allclose(gradient, [-1, 1])


def test_log_covariance_skips_rows_without_reward_and_flags_negative_ones():
    scores, reward = jnp.array([[1.0, 2.0], [1.0, 2.0]]), jnp.array([[0.0, 0.0], [1.0, -1.0]])
    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(gradients.log_covariance)))(scores, reward)
    assert value[0] == 0
    assert (gradient[0] == 0).all()
    assert np.isnan(value[1])
