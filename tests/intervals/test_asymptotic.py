"""The normal and the bootstrap interval, as functions and in `evaluate`."""

import functools

import jax
import numpy as np
import pytest
from scipy import stats
from support import bandit_logs, stream_of

import ocbjax as ocb
from ocbjax import intervals

BOOTSTRAP = functools.partial(intervals.bootstrap, key=jax.random.key(0))
TERMS = np.random.default_rng(0).exponential(size=200)
POLICY = ocb.policies.Softmax(lambda x: x)


def test_normal_is_scipys():
    expected = stats.norm.interval(0.9, TERMS.mean(), stats.sem(TERMS))
    assert intervals.normal(TERMS, delta=0.1) == pytest.approx(expected, rel=1e-5)


def test_both_bootstraps_find_the_skewed_quantiles_of_a_binomial():
    clicks = np.arange(50) < 2
    expected = stats.binom.interval(0.95, 50, 0.04) / np.float64(50)  # 0 and 0.1, around a mean of 0.04
    assert BOOTSTRAP(clicks, delta=0.05, resamples=4000) == pytest.approx(expected)
    logs = ocb.Logs(action=np.arange(50) % 2, reward=clicks, propensity=np.full(50, 0.5), n_actions=2)
    report = ocb.evaluate(logs, np.full(50, 0.5), interval="bootstrap")
    assert (report.lower, report.upper) == pytest.approx(expected)


def test_the_bootstrap_follows_its_key():
    other = intervals.bootstrap(TERMS, delta=0.1, key=jax.random.key(1))
    assert BOOTSTRAP(TERMS, delta=0.1) == BOOTSTRAP(TERMS, delta=0.1) != other


@pytest.mark.parametrize("interval", [intervals.normal, BOOTSTRAP])
def test_they_map_over_delta_and_are_nan_outside_its_range(interval):
    low, high = jax.jit(jax.vmap(lambda delta: interval(TERMS, delta=delta)))(np.array([0.1, 0.01, 0, 1]))
    assert low[1] < low[0] < TERMS.mean() < high[0] < high[1]
    assert np.isnan([low[2:], high[2:]]).all()


def test_the_bootstrap_refuses_a_tail_that_it_cannot_see():
    assert np.isnan(BOOTSTRAP(TERMS, delta=1e-3)).all()
    with pytest.raises(ValueError, match="needs a delta of at least"):
        ocb.evaluate(bandit_logs(100), POLICY, interval="bootstrap", delta=1e-6)


@pytest.mark.parametrize(("interval", "tolerance"), [("normal", 0.01), ("bootstrap", 0.15)])
def test_snips_on_groups_gets_the_error_of_leaving_out_each_group(interval, tolerance):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(500), rng.integers(1, 9, 500))
    action, reward = rng.integers(2, size=len(group)), (0.7 + 0.3 * rng.random(500))[group]
    logs = ocb.Logs(
        action=action, reward=reward, propensity=np.full(len(group), 0.5), n_actions=2, group=group
    )
    target = np.array([0.1, 0.9])[action]
    above, below = (each.sum() - np.bincount(group, each) for each in (target * reward, target))
    margin = stats.norm.isf(0.025) * np.std(above / below) * 499**0.5
    report = ocb.evaluate(logs, target, estimator="snips", interval=interval)
    margins = report.value - report.lower, report.upper - report.value
    assert margins == pytest.approx((margin, margin), rel=tolerance)
    assert f"by {interval} (asymptotic)" in str(report)


@pytest.mark.parametrize("interval", ["normal", "bootstrap"])
def test_a_stream_gives_the_same_interval(interval):
    logs = bandit_logs(300)
    whole, streamed = (ocb.evaluate(each, POLICY, interval=interval) for each in (logs, stream_of(logs, 3)))
    assert (streamed.lower, streamed.upper) == pytest.approx((whole.lower, whole.upper), rel=1e-5)
