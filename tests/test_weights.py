import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate
from support import reference_cases

from ocbjax import weights

W = np.array([0, 1e-30, 0.3, 1, 2, 50, 1e30])
P = np.array([1e-30, 0.01, 0.4, 1])
CASES = [
    (weights.clip, W, 2.0, np.minimum(W, 2)),
    (weights.switch, W, 2.0, W * (W <= 2)),
    (weights.shrink, W, 4.0, 4 * W / (W**2 + 4)),
    (weights.power_mean, W, 0.1, W / (0.9 + 0.1 * W)),
    (weights.power_mean, W, 0.0, W),
    (weights.log_smoothing, W, 0.5, np.log1p(0.5 * W) / 0.5),
    (weights.log_smoothing, W, 0.0, W),
    (weights.floor, P, 0.05, np.maximum(P, 0.05)),
    (weights.exponential_smoothing, P, 0.7, P**0.7),
    (weights.implicit_exploration, P, 0.1, P + 0.1),
]


@pytest.mark.parametrize(("regulariser", "values", "strength", "expected"), CASES)
def test_float32_matches_the_formula_with_finite_gradients(regulariser, values, strength, expected):
    got, slope = jax.jit(jax.vmap(jax.value_and_grad(regulariser), (0, None)))(jnp.asarray(values), strength)
    np.testing.assert_allclose(got, expected, rtol=1e-5)
    assert np.isfinite(slope).all()


def test_the_power_mean_at_full_strength_is_1_even_for_a_weight_of_0():
    assert weights.power_mean(jnp.array([0.0, 3.0]), 1.0).tolist() == [1, 1]


@pytest.mark.parametrize(
    "case",
    [case for kind in ("marginal", "balanced", "kernel") for case in reference_cases("weights", kind)],
    ids=lambda case: f"{case['kind']}: {case['scenario']}",
)
def test_weights_match_the_reference_in_float32_under_jit_and_vmap(case):
    function = getattr(weights, case["kind"])
    inputs = {name: jnp.asarray(value, jnp.float32) for name, value in case["inputs"].items()}
    twice = jax.jit(jax.vmap(function))(**{name: jnp.stack([each, each]) for name, each in inputs.items()})
    for got in (function(**inputs), *twice):
        np.testing.assert_allclose(got, case["expected"], case["rtol"], case["atol"])
    slopes = jax.jit(jax.grad(lambda inputs: function(**inputs).sum()))(inputs)
    assert all(np.isfinite(slope).all() for slope in slopes.values())


@pytest.mark.parametrize("tiny", [0.0, 1e-30])
def test_a_logger_of_almost_nothing_gives_finite_weights_and_gradients(tiny):
    for function in (
        lambda t, p: weights.marginal(t[:, None], p[:, None], jnp.ones((1, 1))),
        lambda t, p: weights.balanced(t, p[:, None], jnp.ones(1)),
        lambda t, p: weights.kernel(t, t, p / 1e-30, 0.375),
    ):
        got, slopes = jax.value_and_grad(lambda pair, function=function: function(*pair)[0])(
            (jnp.array([2e-30]), jnp.array([tiny]))
        )
        assert got == pytest.approx(2 if tiny else 0)
        assert np.isfinite(slopes).all()


def test_balanced_weights_are_unbiased_when_the_loggers_cover_the_target_only_together():
    loggers, shares = np.array([[0.6, 0.4, 0], [0, 0.1, 0.9]]), np.array([0.3, 0.7])
    target, rate = np.array([0.5, 0.2, 0.3]), np.array([0.9, 0.1, 0.4])
    terms = np.asarray(weights.balanced(target, loggers.T, shares)) * rate
    assert shares @ loggers @ terms == pytest.approx(target @ rate)


def test_kernel_weights_are_unbiased_for_the_smoothed_policy():
    action = np.linspace(0.001, 1, 2000)
    density = 2 * action
    w = np.asarray(weights.kernel(np.full(2000, 0.6), action, density, 0.3))
    # The kernel's variance is a fifth of the squared bandwidth.
    assert integrate.trapezoid(density * w * action**2, action) == pytest.approx(0.36 + 0.09 / 5, rel=1e-4)


def test_tables_of_different_shapes_are_refused():
    for call in (
        lambda: weights.marginal(np.ones((2, 3)), np.ones((2, 3)), np.ones((1, 3))),
        lambda: weights.balanced(np.ones(2), np.ones((2, 3)), np.ones(2)),
        lambda: weights.kernel(np.ones(2), np.ones((2, 1)), np.ones(2), 1.0),
    ):
        with pytest.raises(AssertionError, match="shape"):
            call()
