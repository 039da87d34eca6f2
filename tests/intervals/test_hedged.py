import zlib

import jax
import numpy as np
import pytest
from scipy import stats

from ocbjax.intervals import _hedged


def lower(terms, delta=0.05, seed=0):
    bound = _hedged.Hedged(seed)
    with jax.enable_x64(True):
        state = bound.update(bound.init(), terms, np.ones(len(terms)))
        return bound.lower(state, delta=delta, max_size=1, ceiling=np.inf)


def refuted(terms, m, delta):
    """The gambler, one row at a time."""
    wealth, squares = delta / 1.05, 0.25
    for t, term in enumerate(terms, 1):
        bold = stats.norm.pdf(stats.norm.ppf(wealth)) / wealth / np.sqrt((len(terms) - t + 1) * squares / t)
        wealth *= 1 + min(bold, 0.99 / m) * (term - m)
        if wealth >= 1 / 1.05:
            return True
        squares += (term - terms[: t - 1].mean()) ** 2 if t > 1 else 0
    return False


def test_it_is_the_largest_mean_that_the_gambler_refutes():
    terms = np.random.default_rng(0).integers(9, size=300) / 4
    salt = zlib.crc32(f"{terms.mean():.5g}".encode())
    order = np.random.default_rng(np.random.SeedSequence(0, spawn_key=(4, 0, salt)))
    order.multivariate_hypergeometric(np.unique(terms, return_counts=True)[1], 300)
    shuffled, bound = order.permutation(np.sort(terms)), lower(terms)
    assert refuted(shuffled, bound, 0.05)
    assert not refuted(shuffled, bound + 1e-3, 0.05)


@pytest.mark.parametrize(
    "draw", [lambda rng: rng.exponential(1, 200), lambda rng: 50.0 * (rng.random(200) < 0.02)]
)
def test_it_exceeds_the_mean_at_most_as_often_as_delta(draw, monkeypatch):
    monkeypatch.setattr(_hedged, "_SHUFFLED_AT_ONCE", 128)  # as for a long stream
    rng = np.random.default_rng(1)
    false = sum(lower(np.sort(draw(rng)), 0.2, seed) > 1 for seed in range(200))
    assert 0 < false <= stats.binom.isf(0.01, 200, 0.2)


def test_it_is_about_as_tight_as_a_z_test():
    samples = np.random.default_rng(2).uniform(0, 2, (20, 5000))
    widths = [terms.mean() - lower(terms) for terms in samples]
    assert np.mean(widths) == pytest.approx(stats.norm.isf(0.05) / (3 * 5000) ** 0.5, rel=0.15)


@pytest.mark.slow
def test_it_holds_for_rare_huge_terms_whatever_one_seed_is_kept():
    """A user keeps the default seed for all their logs, so no seed may be lucky for every sample."""
    rng = np.random.default_rng(1)
    samples = (rng.random((100, 3000)) < 0.004) * rng.lognormal(0, 0.5, (100, 3000))
    for seed in (2, 3):
        assert np.mean([lower(terms, 0.05, seed) > 0.004 * np.exp(0.125) for terms in samples]) < 0.1
