import jax
import numpy as np
import pytest
from scipy import optimize, stats

from ocbjax.intervals import empirical_likelihood


def lowest_by_the_primal(w, reward, delta, weight_limit):
    """Minimise E[w r] over laws on the rows and on unseen weights of 0 and the maximum, with reward 0."""
    n = len(w)
    support, gain = np.append(w, [0, weight_limit]), np.append(w * reward, [0, 0])
    is_law = {"type": "eq", "fun": lambda q: [q.sum() - 1, q @ support - 1]}
    options = {
        "bounds": [(1e-12, 1)] * (n + 2),
        "method": "SLSQP",
        "options": {"ftol": 1e-12, "maxiter": 999},
    }
    best = optimize.minimize(
        lambda q: -np.log(q[:n]).sum(), np.full(n + 2, 1 / (n + 2)), constraints=[is_law], **options
    )
    slack = best.fun + stats.chi2.isf(delta, 1) / 2
    is_likely = {"type": "ineq", "fun": lambda q: np.log(q[:n]).sum() + slack}
    return optimize.minimize(lambda q: q @ gain, best.x, constraints=[is_law, is_likely], **options).fun


@pytest.mark.parametrize("scale", [0.4, 1.0, 1.6])
def test_float32_matches_the_primal(scale):
    rng = np.random.default_rng(0)
    w, reward = scale * rng.exponential(size=15), rng.random(15)
    expected = lowest_by_the_primal(w, reward, 0.1, 20), 1 - lowest_by_the_primal(w, 1 - reward, 0.1, 20)
    assert empirical_likelihood(w, reward, delta=0.1, weight_limit=20) == pytest.approx(expected, abs=1e-4)


def test_covers_when_a_heavy_weight_is_mostly_unseen():
    rng = np.random.default_rng(1)
    rare = rng.random((300, 100)) < 0.002
    w, reward = np.where(rare, 100, 0.8 / 0.998), rare | (rng.random(rare.shape) < 0.3)
    low, high = jax.vmap(lambda w, r: empirical_likelihood(w, r, delta=0.05))(w, reward)
    assert np.mean((low <= 0.44) & (high >= 0.44)) >= 0.93
    assert np.median(high - low) < 0.45


@pytest.mark.parametrize("w", [[0, 0, 0], [1, 1, 1], [1e9, 0, 1], [3, 3, 3]])
def test_extremes_stay_within_the_range_with_finite_gradients(w):
    w, reward = np.array(w, float), np.array([1, 0, 0.5])
    low, high = empirical_likelihood(w, reward, delta=0.05)
    assert 0 <= low <= high <= 1
    assert np.isfinite(jax.grad(lambda w: empirical_likelihood(w, reward, delta=0.05)[0])(w)).all()


def test_a_weight_above_its_maximum_gives_nan():
    assert np.isnan(empirical_likelihood(np.array([0.0, 5]), np.ones(2), delta=0.05, weight_limit=4)).all()
