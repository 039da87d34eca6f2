"""Control variates, one look and every look."""

import numpy as np
import pytest
from scipy import stats
from support import bandit_logs, click_rates, play, stream_of

import ocbjax as ocb


def spending(seed, rows, gain=0.02):
    """Everyone spends, mostly by a known habit. Returns logs, the better arm's table and the mean rewards."""
    rng = np.random.default_rng(seed)
    habit, action = rng.uniform(0.4, 0.7, (rows, 1)), rng.integers(2, size=rows)
    means = habit + 2 * gain * np.arange(2)[None]
    reward = means[np.arange(rows), action] + rng.uniform(-0.1, 0.1, rows)
    logs = ocb.Logs(context=habit, action=action, reward=reward, propensity=np.full(rows, 0.5), n_actions=2)
    return logs, np.tile([0, 1.0], (rows, 1)), means


def test_each_tool_tightens_the_bound_until_it_is_near_a_z_tests():
    found = []
    for seed in range(5):
        logs, target, means = spending(seed, 4000)
        calls = ((logs.action == 1, {}), (target, {}), (target, {"reward_model": means}))
        calls += ((target, {"reward_model": means, "anytime": False}),)
        found.append([ocb.certify(policy, logs, **options).improvement for policy, options in calls])
    widths = 0.02 - np.mean(found, axis=0)
    assert (np.diff(widths) < 0).all()
    assert widths[0] > 3 * widths[2]
    assert 0 < widths[3] < 1.6 * stats.norm.isf(0.05) * 0.1 / 3**0.5 / 4000**0.5


@pytest.mark.slow
@pytest.mark.parametrize("modelled", [False, True])
def test_one_look_is_seldom_false_even_in_a_file_sorted_by_its_terms(modelled):
    false = []
    for seed in range(200):
        logs, target, means = spending(seed, 300, gain=0)
        order = np.argsort((1 - 2 * logs.action) * (logs.reward - 0.55))
        model = means[order] if modelled else None
        certificate = ocb.certify(
            target, logs._take(order), anytime=False, delta=0.2, reward_model=model, seed=seed
        )
        false.append((certificate.deploy, certificate.value > 0.55))
    assert (np.sum(false, axis=0) <= stats.binom.isf(0.01, 200, 0.2)).all()
    assert np.any(false)  # it spends its delta


def test_a_control_gives_no_credit_for_an_action_that_is_never_played():
    logger = np.tile([0.5, 0.5, 0], (3000, 1))
    for options in ({}, {"logging_probs": logger}):
        logs = play(np.random.default_rng(0), None, np.tile([0.5, 0.5, 0], (3000, 1)), logger, **options)
        for anytime in (True, False):
            certificate = ocb.certify(
                [[0.25, 0.25, 0.5]] * 3000, logs, reward_model=np.ones((3000, 3)), anytime=anytime
            )
            assert certificate.improvement == pytest.approx(-0.27, abs=0.04)


def test_the_certificate_names_its_bound_and_says_when_it_may_be_rerun():
    logs, target, means = spending(0, 500)
    assert "by the betting bound on 500 rows, valid at every look" in str(ocb.certify(target, logs))
    once = ocb.certify(target, logs, anytime=False)
    assert f"by the hedged bound on {once.rows} rows, valid for one look" in str(once)
    assert "reward model is not used" in ocb.certify(logs.action == 1, logs, reward_model=means).verdict


def test_doubly_robust_gets_a_finite_sample_interval_from_a_known_logger():
    logs, target, means = spending(0, 2000)
    plain, robust = (
        ocb.evaluate(logs, target, **options)
        for options in ({}, {"estimator": "doubly_robust", "reward_model": means})
    )
    assert robust.finite_sample
    assert plain.lower < robust.lower < 0.59 < robust.upper < plain.upper


def test_a_rare_reward_gets_a_useful_upper_end():
    logs = play(np.random.default_rng(0), None, np.full((20_000, 4), 0.02), np.full((20_000, 4), 0.25))
    default, plain = (
        ocb.evaluate(logs, [[1.0, 0, 0, 0]] * 20_000, interval=each) for each in (None, "betting")
    )
    assert 0.02 < default.upper < 0.034 < plain.upper


@pytest.mark.slow
@pytest.mark.parametrize("anytime", [True, False])
def test_the_rows_that_a_verdict_asks_for_mostly_suffice(anytime):
    def certified(seed, rows):
        logs, target, _ = spending(seed, rows, gain=0.004)
        return ocb.certify(target, logs, anytime=anytime)

    short = next(
        c
        for seed in range(50)
        if not (c := certified(seed, 1000)).deploy and abs(c.estimated_gain - 0.004) < 4e-4
    )
    assert f"roughly {short.rows_needed:,} rows" in short.verdict
    enough, fewer = (
        sum(certified(seed, short.rows_needed // part).deploy for seed in range(10)) for part in (1, 4)
    )
    assert fewer < 6 <= enough


@pytest.mark.parametrize("group", [None, np.arange(1200) // 3])
def test_watch_gives_what_certify_would_have_given_at_each_look(group):
    policy, time = ocb.policies.Softmax(lambda x: x), np.arange(1200.0)
    logs = bandit_logs(1200, group=group, time=time)
    options = {"reward_model": click_rates, "baseline": 0}
    expected = [ocb.certify(policy, logs._take(time < rows), **options) for rows in (300, 600, 900, 1200)]
    for source in (logs._take(np.arange(1200)[::-1]), stream_of(logs, 5)):
        looks = ocb.watch(policy, source, looks=4, **options)
        np.testing.assert_allclose(
            *([(each.rows, each.value, each.improvement) for each in side] for side in (looks, expected)),
            atol=1e-6,
        )


@pytest.mark.slow
def test_watching_a_useless_policy_seldom_ever_deploys():
    deployed = 0
    for seed in range(60):
        logs, target, _ = spending(seed, 600, gain=0)
        deployed += any(look.deploy for look in ocb.watch(target, logs, looks=8, delta=0.2))
    assert deployed <= 12


def test_what_was_fitted_on_the_logs_is_recognised_although_only_some_rows_are_counted():
    logs = play(
        np.random.default_rng(0), np.arange(600)[:, None] % 2, np.full((600, 2), 0.5), np.full((600, 2), 0.5)
    )
    policy, model = ocb.learn(logs).policy, ocb.fit_reward_model(logs, model="linear")
    for call in (lambda *arguments, **options: ocb.certify(*arguments, anytime=False, **options), ocb.watch):
        with pytest.raises(ValueError, match="trained the policy"):
            call(policy, logs)
        with pytest.raises(ValueError, match="reward model was fitted on these logs"):
            call([[0.3, 0.7]] * 600, logs, reward_model=model)
    with pytest.raises(ValueError, match="hedged bound would not hold"):
        ocb.evaluate(
            logs, [[0.3, 0.7]] * 600, estimator="doubly_robust", reward_model=model, interval="hedged"
        )


def test_a_few_huge_weights_do_not_deepen_the_floor_until_no_bet_is_left():
    rng = np.random.default_rng(0)
    chance = np.where(rng.random(3000) < 0.2, 1e-4, 0.5) * rng.uniform(0.9, 1, 3000)
    logger = np.c_[chance, 1 - chance]
    logs = play(rng, None, np.tile([0.8, 0.4], (3000, 1)), logger, logging_probs=logger)
    assert 0.55 < ocb.certify([[1.0, 0]] * 3000, logs, anytime=False).value < 0.8
