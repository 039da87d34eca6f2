import jax
import jax.numpy as jnp
import numpy as np
import pytest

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
