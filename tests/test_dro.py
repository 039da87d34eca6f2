import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special
from support import reference_cases

from ocbjax import dro

CURVATURES = {"chi2": 2, "kl": 1, "burg": 1, "hellinger": 0.5}
TERMS = np.random.default_rng(0).exponential(size=200)
each_divergence = pytest.mark.parametrize("divergence", CURVATURES)


@pytest.mark.parametrize(
    ("kind", "function"),
    [("robust_risk", dro.worst_case), ("optimistic_risk", dro.best_case), ("dro_interval", dro.interval)],
)
def test_float32_matches_the_reference(kind, function):
    cases = reference_cases("guarantees", kind)
    assert cases
    for case in cases:
        options = dict(case["inputs"])
        risk = -np.flip(np.array(function(-jnp.asarray(options.pop("losses")), **options)))
        assert risk.dtype == np.float32
        np.testing.assert_allclose(risk, case["expected"], rtol=case["rtol"], atol=case.get("atol", 0))


@each_divergence
def test_a_tiny_radius_gives_the_variance_penalty_in_float32(divergence):
    terms = np.random.default_rng(1).normal(size=50_000)
    terms -= terms.mean()
    penalty = (2e-7 * terms.var() / CURVATURES[divergence]) ** 0.5
    assert dro.worst_case(terms, divergence=divergence, radius=1e-7) == pytest.approx(-penalty, rel=2e-3)


@each_divergence
def test_the_gradient_matches_finite_differences(divergence):
    worst = functools.partial(dro.worst_case, divergence=divergence, radius=0.1)
    direction = np.random.default_rng(2).normal(size=len(TERMS))
    with jax.enable_x64(True):
        slope = float(worst(TERMS + 1e-3 * direction) - worst(TERMS - 1e-3 * direction)) / 2e-3
    assert jax.grad(worst)(jnp.asarray(TERMS)) @ direction == pytest.approx(slope, rel=2e-3)


@each_divergence
def test_the_duals_maximum_is_the_worst_case(divergence):
    options = {"divergence": divergence, "radius": 0.05}
    with jax.enable_x64(True):
        terms = jnp.asarray(TERMS)
        negative = jax.jit(lambda duals: -dro.dual_terms(terms, dro.Duals(*duals), **options).mean())
        start = np.array(dro.initial_duals(TERMS, **options))
        best = -optimize.minimize(lambda duals: float(negative(duals)), start, method="Nelder-Mead").fun
    assert dro.worst_case(TERMS, **options) == pytest.approx(best, rel=1e-5)


@each_divergence
def test_the_interval_covers_as_often_as_it_says(divergence):
    terms = np.random.default_rng(3).exponential(size=(1500, 300))
    low, high = jax.vmap(lambda terms: dro.interval(terms, divergence=divergence, delta=0.1))(terms)
    assert np.mean((low <= 1) & (high >= 1)) == pytest.approx(0.9, abs=0.025)


def test_everything_is_finite_at_extremes():
    def total(terms):
        options = {"divergence": "burg", "radius": 0.1}
        far = dro.dual_terms(terms, dro.Duals(jnp.array(5.0), jnp.array(-3.0)), **options).mean()
        soft = dro.soft_minimum(terms, temperature=dro.adaptive_temperature(terms, radius=0.1))
        return dro.worst_case(terms, **options) + far + soft + dro.variance_penalised(terms, lam=1.0)

    terms = jnp.array([[0, 0, 0], [1, 1, 1], [1e-30, 0, 0], [1e12, 0, 1]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(total)))(terms)
    assert np.isfinite(values).all()
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("temperature", [1e-3, 1.0, 1e5])
def test_the_soft_minimum_has_the_boltzmann_weights_as_its_gradient(temperature):
    value, gradient = jax.value_and_grad(dro.soft_minimum)(jnp.asarray(TERMS), temperature=temperature)
    assert value == pytest.approx(-temperature * special.logsumexp(-TERMS / temperature, b=1 / 200), rel=1e-5)
    np.testing.assert_allclose(gradient, special.softmax(-TERMS / temperature), atol=1e-6)


def test_the_closed_forms_approach_the_worst_case():
    radius = 1e-4
    penalty = TERMS.mean() - float(dro.worst_case(TERMS, divergence="kl", radius=radius))
    gamma = dro.adaptive_temperature(TERMS, radius=radius)
    adaptive = dro.soft_minimum(TERMS, temperature=gamma) - gamma * radius
    crm = dro.variance_penalised(TERMS, lam=(2 * 200 * radius) ** 0.5)
    assert TERMS.mean() - adaptive == pytest.approx(penalty, rel=1e-3)
    assert TERMS.mean() - crm == pytest.approx(penalty, rel=2e-2)


def test_an_unknown_divergence_lists_the_known():
    with pytest.raises(ValueError, match="chi2, kl, burg, hellinger"):
        dro.worst_case(TERMS, divergence="tv", radius=0.1)
