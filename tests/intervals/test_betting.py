import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, strategies as st
from support import betting_by_root_finding

from ocbjax.intervals import betting_lower

RNG = np.random.default_rng(0)
SAMPLES = {
    "one row": np.array([0.7]),
    "constant": np.full(50, 0.3),
    "rare clicks": 10.0 * (RNG.random(20_000) < 0.002),
    "heavy tail": RNG.pareto(1.2, 1000),
    "one huge weight": np.append(RNG.random(99), 1e15),
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(("x64", "rtol"), [(False, 1e-4), (True, 1e-9)])
def test_matches_root_finding(name, x64, rtol):
    with jax.enable_x64(x64):
        got = float(betting_lower(SAMPLES[name], delta=0.05))
    assert got == pytest.approx(betting_by_root_finding(SAMPLES[name], 0.05), rel=rtol)


def test_groups_match_root_finding():
    rng = np.random.default_rng(1)
    sizes = rng.integers(1, 8, 300)
    sums = rng.binomial(sizes, 0.4)
    got = betting_lower(sums, delta=0.1, sizes=sizes, max_size=9)
    assert got == pytest.approx(betting_by_root_finding(sums, 0.1, sizes, 9), rel=1e-4)


def test_gradient_matches_finite_differences():
    terms, direction = np.random.default_rng(2).random((2, 40)) + 0.1
    above, below = (betting_by_root_finding(terms + step * direction, 0.05) for step in (1e-5, -1e-5))
    gradient = jax.grad(lambda terms: betting_lower(terms, delta=0.05))(jnp.asarray(terms))
    assert gradient @ direction == pytest.approx((above - below) / 2e-5, rel=1e-3)


def test_all_zeros_give_zero_with_a_finite_gradient():
    value, gradient = jax.value_and_grad(lambda terms: betting_lower(terms, delta=0.05))(jnp.zeros(10))
    assert value == 0
    assert np.isfinite(gradient).all()


def test_covers_with_heavy_weights_under_vmap():
    rng = np.random.default_rng(3)
    rare = rng.random((1000, 200)) < 0.002
    terms = np.where(rare, 100.0, 0.8 / 0.998) * (rng.random(rare.shape) < 0.5)
    bounds = jax.vmap(lambda terms: betting_lower(terms, delta=0.05))(terms)
    assert np.mean(bounds > 0.5) <= 0.05
    assert np.median(bounds) > 0.25


@given(st.lists(st.floats(0, 1e6, width=32), min_size=12, max_size=12))
def test_stays_below_the_mean_and_falls_with_delta(terms):
    cautious, bold = (betting_lower(np.array(terms), delta=delta) for delta in (0.001, 0.5))
    assert 0 <= cautious <= bold <= np.mean(terms)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ([1.0, -0.1], {"delta": 0.05}),
        ([1.0, np.inf], {"delta": 0.05}),
        ([1.0, 1.0], {"delta": 5.0}),
        ([1.0, 1.0], {"delta": 0.05, "sizes": np.array([1, 3]), "max_size": 2}),
    ],
)
def test_input_that_voids_the_bound_gives_nan(terms, options):
    assert np.isnan(betting_lower(np.array(terms), **options))


def test_sizes_need_their_limit():
    with pytest.raises(ValueError, match="max_size"):
        betting_lower(np.ones(2), delta=0.05, sizes=np.ones(2))
