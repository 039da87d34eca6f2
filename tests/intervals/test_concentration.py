import functools

import jax
import numpy as np
import pytest

from ocbjax import intervals

BOUNDS = [
    functools.partial(intervals.hoeffding_lower, maximum=4.0),
    functools.partial(intervals.bernstein_lower, maximum=4.0),
    intervals.log_smoothing_lower,
]


def test_each_bound_is_its_formula():
    x = 4 * np.random.default_rng(0).random(400) ** 3
    expected = [
        x.mean() - 4 * np.sqrt(np.log(20) / 800),
        x.mean() - np.sqrt(2 * x.var(ddof=1) * np.log(40) / 400) - 28 * np.log(40) / (3 * 399),
        20 * ((np.prod(1 + x / 20) / 20) ** (1 / 400) - 1),
    ]
    assert [bound(x, delta=0.05) for bound in BOUNDS] == pytest.approx(expected, rel=1e-5)


def test_a_grid_of_lambdas_is_paid_for():
    x, grid = np.random.default_rng(1).pareto(2, 300), np.array([0.01, 0.1, 1.0])
    best = max(float(intervals.log_smoothing_lower(x, delta=0.01, lambdas=lam)) for lam in grid)
    assert intervals.log_smoothing_lower(x, delta=0.03, lambdas=grid) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("bound", BOUNDS)
def test_covers_under_vmap_with_finite_gradients(bound):
    x = 4.0 * (np.random.default_rng(2).random((1000, 30)) < 0.1)
    values, gradients = jax.vmap(jax.value_and_grad(functools.partial(bound, delta=0.1)))(x)
    assert np.mean(values > 0.4) <= 0.1
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("bound", BOUNDS)
def test_input_that_voids_the_bound_gives_nan(bound):
    assert np.isnan(bound(np.array([1.0, -0.1]), delta=0.05))
    assert np.isnan(bound(np.array([1.0, np.inf]), delta=0.05))
    assert np.isnan(bound(np.array([1.0, 2.0]), delta=1.0))
