import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats
from support import reference_cases, slow

import ocbjax as ocb
from ocbjax.distributions import lig_log_prob, lig_probs, mixed_logit_probs
from ocbjax.policies import LIG, MixedLogit


def by_integration(scores, scale):
    def density(t):
        log_cdf = stats.norm.logcdf(t, scores, scale)
        return np.exp(log_cdf.sum() - log_cdf + stats.norm.logpdf(t, scores, scale))

    t = np.linspace(-30, 30, 1501) + scores.max()
    return integrate.trapezoid([density(node) for node in t], t, axis=0)


@pytest.mark.parametrize("case", reference_cases("pac_bayes", "lig_propensities"))
def test_the_reference_cases(case):
    scores, actions = jnp.asarray(case["inputs"]["scores"]), np.array(case["inputs"]["actions"])
    expected, tolerance = np.array(case["expected"]), {"rtol": case["rtol"], "atol": case["atol"]}
    log_probs = jax.jit(lig_log_prob)(np.tile(scores, (len(actions), 1)), actions)
    np.testing.assert_allclose(log_probs, expected, **tolerance)
    probs, rough = jax.jit(lambda s: (lig_probs(s)[actions], lig_probs(s, nodes=16)[actions]))(scores)
    np.testing.assert_allclose(probs, np.exp(expected), rtol=1e-4, atol=1e-16)
    np.testing.assert_allclose(rough, np.exp(expected), atol=0.01)


@pytest.mark.parametrize("n_actions", [2, 10, 1000])
@pytest.mark.parametrize("spread", [0, 1, 5])
def test_unequal_scales_match_integration(n_actions, spread):
    rng = np.random.default_rng(0)
    scores, scale = spread * rng.normal(size=n_actions), rng.choice([0.5, 2], n_actions)
    got = lig_probs(scores, scale=scale, nodes=256)
    np.testing.assert_allclose(got, by_integration(scores, scale), rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize(("nodes", "scaled"), [(16, False), (64, False), (64, True)])
@pytest.mark.optimised
def test_thousands_of_rows_compile_to_the_right_values_and_gradients(nodes, scaled):
    scores, weights = np.random.default_rng(0).normal(size=(2, 5000, 10))
    probs, pull_back = jax.vjp(
        jax.jit(lambda s: lig_probs(s, scale=1 + 0 * s if scaled else None, nodes=nodes)), scores
    )
    for row in (0, 2500, 4999):
        alone, expected = jax.vjp(lig_probs, scores[row])
        np.testing.assert_allclose(probs[row], alone, atol=1e-3)
        np.testing.assert_allclose(
            pull_back(jnp.asarray(weights))[0][row], expected(jnp.asarray(weights[row]))[0], atol=2e-3
        )


def test_every_rule_has_the_gradient_of_the_integral():
    scores, step = np.random.default_rng(0).normal(size=(2, 5))
    expected = (by_integration(scores + 1e-5 * step, 1) - by_integration(scores - 1e-5 * step, 1)) / 2e-5
    rules = (
        lig_probs,
        lambda s: lig_probs(s, scale=jnp.ones(5)),
        lambda s: jnp.exp(lig_log_prob(jnp.tile(s, (5, 1)), jnp.arange(5))),
    )
    for rule in rules:
        np.testing.assert_allclose(jax.jit(jax.jacrev(rule))(scores) @ step, expected, atol=1e-5)


@pytest.mark.parametrize(
    "rule",
    [
        lig_probs,
        lambda s: lig_probs(s, nodes=16),
        lambda s: lig_probs(s, scale=jnp.array([1.0, 2, 1])),
        lambda s: lig_log_prob(s, 1)[None],
        lambda s: mixed_logit_probs(s, scale=1.0),
    ],
)
@pytest.mark.optimised
def test_values_and_gradients_are_finite_at_extremes(rule):
    scores = jnp.array([[0, 0, 0], [1e4, 0, -1e4], [0, 1e4, 0], [0, 0, -jnp.inf]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(lambda s: rule(s)[0])))(scores)
    assert np.isfinite(values).all()
    assert np.isfinite(gradients).all()


def test_a_tiny_probability_has_the_right_slope_and_a_bad_action_has_none():
    assert jax.jit(jax.grad(lig_log_prob))(jnp.array([0.0, 1000]), 0)[0] == pytest.approx(500, rel=1e-2)
    assert np.isnan(lig_log_prob(jnp.zeros((2, 3)), jnp.array([-1, 3]))).all()


@pytest.mark.parametrize("scale", [[0, 0, 0], [1, 1, 1], [3, 3, 3], [0.1, 3, 1]])
def test_mixed_logit_matches_a_product_rule(scale):
    scores, (nodes, weights) = np.array([0.5, -4, 2]), np.polynomial.hermite_e.hermegauss(90)
    noise = np.stack(np.meshgrid(nodes, nodes, nodes), axis=-1)
    probs = special.softmax(scores + scale * noise, axis=-1)
    expected = np.einsum("i,j,k,ijka->a", *[weights / weights.sum()] * 3, probs)
    np.testing.assert_allclose(mixed_logit_probs(scores, scale=np.array(scale)), expected, atol=1e-5)
    assert np.isnan(mixed_logit_probs(scores, scale=3.1)).all()


@pytest.mark.parametrize("kind", [LIG, MixedLogit])
@pytest.mark.parametrize("per_weight", [False, slow(True)])
def test_a_policy_acts_as_drawn_weights_do(kind, per_weight):
    rng, draws = np.random.default_rng(0), 100_000
    mean, context = rng.normal(size=(2, 4)), np.array([[3.0, -4], [0, 0]])
    model = ocb.models.Gaussian(mean, scale=0.7, per_weight=per_weight)
    if per_weight:
        model.tilt[...] += 2 * rng.normal(size=(2, 4))
    scores = context[0] / 5 @ rng.normal(mean, np.asarray(model.scale), (draws, 2, 4))
    acts = np.eye(4)[scores.argmax(axis=1)] if kind is LIG else special.softmax(scores, axis=1)
    expected, policy = 0.8 * acts.mean(axis=0) + 0.05, kind(model, explore=0.2)
    np.testing.assert_allclose(policy.probs(context), [expected, [0.25] * 4], atol=0.005)
    np.testing.assert_allclose(jax.jit(jax.vmap(policy.probs))(context), policy.probs(context), atol=1e-6)
    sampled = policy.sample(jax.random.key(0), context[[0] * draws])
    np.testing.assert_allclose(np.bincount(sampled) / draws, expected, atol=0.007)
