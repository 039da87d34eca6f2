import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ocbjax as ocb
from ocbjax.datasets import RecoGym, session_popularity
from ocbjax.datasets._recogym import _world

TASTES = np.random.default_rng(0).normal(size=(20_000, 10))

# Measured on the original simulator, with 400 users: seed, flips, views and ads for each user, then the
# click rates (%) of random ads, the logger, the best ad, the likeliest view and the best fixed ad.
ORIGINAL = [
    (0, 0, 23.7, 73.7, 1.10, 2.11, 2.65, 2.65, 2.44),
    (0, 50, 21.9, 75.4, 1.10, 1.27, 2.64, 1.32, 2.44),
    (1, 0, 26.0, 82.0, 1.13, 2.16, 2.69, 2.69, 2.22),
    (1, 50, 23.6, 83.4, 1.13, 1.35, 2.70, 1.47, 2.22),
    (2, 0, 24.5, 75.6, 1.11, 2.14, 2.68, 2.68, 2.41),
    (2, 50, 23.0, 77.4, 1.11, 1.38, 2.68, 1.52, 2.41),
]


@pytest.mark.parametrize("row", ORIGINAL)
@pytest.mark.slow
def test_it_matches_the_original_within_two_standard_errors(row):
    seed, flips, views, ads, random, logger, oracle, likeliest, fixed = row
    world = RecoGym(100, dim=10, flips=flips, drift=0, seed=seed)
    events = world.simulate(2000)
    assert np.sum(~events.is_ad) / 2000 == pytest.approx(views, rel=0.1)
    assert events.is_ad.sum() / 2000 == pytest.approx(ads, rel=0.1)
    assert 1 - events.is_ad.mean() == pytest.approx(views / (views + ads), abs=0.008)
    assert 100 * world.ab_test(session_popularity, 2000).expected_click_rate == pytest.approx(
        logger, abs=0.06
    )
    rates = 100 * np.asarray(world.click_probs(TASTES))
    assert rates.mean() == pytest.approx(random, abs=0.013)  # the figures are rounded too
    assert rates.max(axis=1).mean() == pytest.approx(oracle, abs=0.024)
    assert rates.mean(axis=0).max() == pytest.approx(fixed, abs=0.02)
    viewed = np.asarray(world.view_probs(TASTES)).argmax(axis=1)
    assert rates[np.arange(len(rates)), viewed].mean() == pytest.approx(likeliest, abs=0.1)


@pytest.mark.parametrize("flips", [1, 4, 10])
def test_flips_match_a_search_of_the_whole_matrix(flips):
    embeddings = np.random.default_rng(flips).normal(size=(20, 3))
    similarity, expected, used = embeddings @ embeddings.T * (1 - np.eye(20)), np.arange(20), set()
    for _ in range(flips):
        free = sorted(set(range(20)) - used)
        i, j = max(((i, j) for i in free for j in free), key=similarity.__getitem__)
        expected[[i, j]] = j, i
        used |= {i, j}
    assert _world._flipped(embeddings, flips).tolist() == expected.tolist()


@pytest.mark.slow
def test_organic_users_see_no_ads_and_view_as_the_model_says():
    world = RecoGym(6, dim=10)
    events = world.simulate(0, organic_users=8000)
    assert not events.is_ad.any()
    assert len(events) / 8000 == pytest.approx(1 / 0.26, abs=0.12)
    first = np.bincount([views[0] for views in events.sessions.tolist()], minlength=6) / 8000
    assert first == pytest.approx(np.asarray(world.view_probs(TASTES)).mean(axis=0), abs=0.02)


def test_logs_have_the_loggers_propensities_and_a_click_leads_to_a_view():
    events = RecoGym(8).simulate(700)
    logs = events.logs()
    probs = session_popularity(events.histories)
    assert logs.propensity == pytest.approx(probs[np.arange(len(logs)), logs.action])
    assert np.bincount(logs.action) / len(logs) == pytest.approx(probs.mean(axis=0), abs=0.006)
    after = np.flatnonzero(events.click) + 1
    assert not events.is_ad[after].any()
    assert (events.user[after] == events.user[after - 1]).all()


def test_the_logger_copes_with_all_items_seen_or_none():
    assert session_popularity(ocb.Sessions([[0, 1, 1, 1], []], n_items=2)).tolist() == [
        [0.25, 0.75],
        [0.5, 0.5],
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("drift", "always", "share"), [(0.0, True, 0), (0.5, False, 0.05), (0.5, True, 1)])
def test_tastes_drift_when_they_should(drift, always, share):
    world, users = RecoGym(drift=drift, drift_always=always)._world, 20_000
    start = jnp.arange(users), jnp.full(users, _world.BANDIT), jnp.zeros((users, 5))
    steps = _world.advance(world, jax.random.key(0), *start, jnp.zeros((users, _world.STEPS), int))[2]
    assert np.mean(steps.taste[:, 1] ** 2) == pytest.approx(share * drift**2, rel=0.12)


@pytest.mark.slow
def test_ab_intervals_cover_a_fixed_ads_true_rate():
    world = RecoGym(dim=10, drift=0)
    truth = float(world.click_probs(TASTES)[:, 3].mean())
    tests = [
        world.ab_test(lambda views: np.full(len(views), 3), 300, delta=0.2, seed=seed) for seed in range(30)
    ]
    assert 19 <= sum(test.lower <= truth <= test.upper for test in tests) <= 29
    assert np.mean([test.expected_click_rate for test in tests]) == pytest.approx(truth, rel=0.03)


def test_a_seed_fixes_the_events():
    first, again, other = (RecoGym().simulate(30, seed=seed).item.tolist() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda views: np.full(len(views), 10), "whole number from 0 to 9"),
        (lambda views: np.ones((len(views), 10)), "must be 1"),
        (lambda views: np.zeros((len(views), 2)), "must be ids"),
    ],
)
def test_a_bad_policy_is_named(policy, message):
    with pytest.raises(ValueError, match=f"the policy's result.*{message}"):
        RecoGym().ab_test(policy, 20)


def test_too_many_flips_are_refused():
    with pytest.raises(ValueError, match="at most 5"):
        RecoGym(flips=6)
