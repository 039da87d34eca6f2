"""The rival of a certificate, and what its figures are of."""

import jax
import numpy as np
import pytest
from support import bandit_logs, betting_by_root_finding, click_rates, play, stream_of

import ocbjax as ocb

LOGS = bandit_logs(6000)
WEAK, TODAY, STRONG = (ocb.policies.Greedy(lambda x: x, explore=explore) for explore in (0.7, 0.4, 0.0))


def value(policy):
    return 0.8 - 0.4 * policy.explore


def fixed(policy):
    return ocb.Holdout(learner=lambda logs, key: policy)


CALLS = {
    "certify": lambda policy, **options: ocb.certify(policy, LOGS, **options),
    "one look": lambda policy, **options: ocb.certify(policy, LOGS, anytime=False, **options),
    "model": lambda policy, **options: ocb.certify(policy, LOGS, reward_model=click_rates, **options),
    "stream": lambda policy, **options: ocb.certify(policy, stream_of(LOGS, 3), anytime=False, **options),
    "select": lambda policy, **options: ocb.select(LOGS, [policy], **options).certificate,
    "learn": lambda policy, **options: ocb.learn(LOGS, method=fixed(policy), **options).certificate,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_beating_the_logger_is_not_beating_the_baseline(call):
    assert call(WEAK).deploy
    worse, better = (call(policy, baseline=TODAY) for policy in (WEAK, STRONG))
    assert "cannot certify a gain over the baseline. The policy looks no better" in worse.verdict
    assert better.deploy
    assert 0.1 < better.improvement < value(STRONG) - value(TODAY) + 0.01


def test_a_table_follows_its_rows_through_a_split():
    table = np.asarray(TODAY.probs(LOGS.context))
    by_table, by_policy = (CALLS["learn"](STRONG, baseline=each) for each in (table, TODAY))
    assert by_table.improvement == pytest.approx(by_policy.improvement, abs=1e-3)
    with pytest.raises(ValueError, match="baseline has 5999 rows"):
        CALLS["learn"](STRONG, baseline=table[1:])


@pytest.mark.slow
def test_pac_bayes_takes_a_baseline():
    method = ocb.PacBayes(prior=5 * np.eye(3), steps=20)
    over_weak, over_strong = (
        ocb.learn(LOGS, method=method, baseline=each).certificate for each in (WEAK, STRONG)
    )
    assert 0 < over_weak.improvement < over_weak.value - value(WEAK)
    assert not over_strong.deploy


def test_with_unknown_support_the_terms_are_those_of_the_formula():
    rng = np.random.default_rng(0)
    logger, target, baseline = rng.dirichlet(np.full(3, 3), (3, 800))
    logs = play(rng, None, rng.random((800, 3)), logger)
    pi, b = (table[np.arange(800), logs.action] for table in (target, baseline))
    d, r = (pi - b) / logs.propensity, logs.reward
    paired = d.clip(min=0) * r + (-d).clip(min=0) * (1 - r) + 1 - (baseline - target).clip(min=0).sum(axis=1)
    apart = (pi * r + b * (1 - r)) / logs.propensity
    for policies, terms in (((target, baseline), paired), ((pi, b), apart)):
        certificate = ocb.certify(policies[0], logs, baseline=policies[1])
        assert certificate.improvement == pytest.approx(betting_by_root_finding(terms, 0.05) - 1, abs=1e-7)


def test_a_baseline_gets_full_credit_for_actions_that_were_never_logged():
    logs = play(
        np.random.default_rng(0), None, np.tile([0.6, 0.2, 1], (5000, 1)), np.tile([0.5, 0.5, 0], (5000, 1))
    )
    for anytime in (True, False):
        certificate = ocb.certify(
            [[1.0, 0, 0]] * 5000, logs, baseline=[[0, 0.3, 0.7]] * 5000, anytime=anytime
        )
        assert certificate.improvement == pytest.approx(0.6 - 0.76 - 0.03, abs=0.03)


def test_one_action_is_given_by_its_id_or_its_name():
    fields = {name: getattr(LOGS, name) for name in ("context", "action", "reward", "propensity")}
    logs = ocb.Logs(**fields, action_names=["2", "mail", "sms"])
    expected = ocb.certify(STRONG, logs, baseline=np.tile([0, 1.0, 0], (6000, 1))).improvement
    for baseline in (1, np.int64(1), "mail"):
        certificate = ocb.certify(STRONG, logs, baseline=baseline)
        assert certificate.improvement == pytest.approx(expected)
        assert "beats always playing 'mail' by" in certificate.verdict
    for baseline, message in ((2, "id and another's name"), ("post", "'2', 'mail', 'sms'"), (-1, "got -1")):
        with pytest.raises(ValueError, match=message):
            ocb.certify(STRONG, logs, baseline=baseline)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"interval": "hedged"},
        {"interval": "betting"},
        {"interval": "bernstein", "weight_limit": 3},
        {"estimator": "snips"},
        {"estimator": "doubly_robust", "reward_model": lambda x: 10 + 5 * click_rates(x)},
        {"estimator": "doubly_robust", "reward_model": lambda x: 10 + 5 * click_rates(x), "weight_limit": 3},
    ],
)
def test_evaluate_gives_the_paired_difference(options):
    fields = {name: getattr(LOGS, name) for name in ("context", "action", "propensity", "n_actions")}
    logs = ocb.Logs(**fields, reward=10 + 5 * LOGS.reward, reward_range=(10, 15))
    report = ocb.evaluate(logs, WEAK, baseline=TODAY, **options)
    first, second = (ocb.evaluate(logs, policy, **options) for policy in (WEAK, TODAY))
    assert report.value == pytest.approx(first.value - second.value)
    assert report.lower < 5 * (value(WEAK) - value(TODAY)) < report.upper < 0
    assert str(report).startswith("gain over the baseline of -0.")


def test_a_baseline_that_was_learned_on_these_rows_is_refused():
    learned = ocb.Holdout(model="linear", steps=5).fit(LOGS, jax.random.key(0))
    with pytest.raises(ValueError, match="trained the baseline"):
        ocb.certify(STRONG, LOGS, baseline=learned)


def visits(seed, *, stay, click, users=4000, low=0.0):
    """Uniform logs of up to four visits, in no order but that of `time`."""
    rng = np.random.default_rng(seed)
    action = rng.integers(2, size=(users, 4))
    present = np.cumprod(
        np.c_[np.ones(users), rng.random((users, 3)) < np.array(stay)[action[:, :3]]], axis=1
    )
    user, time = rng.permutation(np.argwhere(present)).T
    played = action[user, time]
    fields = {"action": played, "group": user, "time": time, "propensity": np.full(len(user), 0.5)}
    reward = low + rng.binomial(1, np.array(click)[played])
    return ocb.Logs(**fields, reward=reward, reward_range=(low, low + 1), n_actions=2)


def total(stay, click):
    return click * sum(stay**visit for visit in range(4))


def test_a_gain_per_row_that_drives_users_away_is_no_gain_per_user():
    logs = visits(0, stay=[0.95, 0.3], click=[0.5, 0.65])
    per_row, per_user = (ocb.certify(logs.action == 1, logs, per=per) for per in ("row", "group"))
    assert per_row.deploy
    assert per_row.verdict.endswith("per row.")
    assert 'give per="group"' in str(per_row)
    assert not per_user.deploy
    assert not ocb.certify(logs.action == 0, logs).deploy
    patient = ocb.certify(logs.action == 0, logs, per="group")
    assert patient.deploy
    assert "total reward per group" in str(patient)


@pytest.mark.parametrize("low", [0.0, 2.0, -0.75, -3.0])
def test_a_users_total_counts_nothing_for_visits_that_never_came(low):
    logs = visits(1, stay=[0.9, 0.5], click=[0.3, 0.6], users=20_000, low=low)
    value, other, logger = total(0.9, 0.3 + low), total(0.5, 0.6 + low), total(0.7, 0.45 + low)
    for baseline, rival in ((None, logger), (1, other)):
        certificate = ocb.certify(logs.action == 0, logs, per="group", baseline=baseline, group_limit=4)
        assert certificate.estimated_gain == pytest.approx(value - rival, abs=0.15 * (1 + abs(low)))
        assert certificate.improvement < value - rival
    assert value - 0.3 * (1 + abs(low)) < certificate.value < value
    assert certificate.logger_value == pytest.approx(logger, abs=0.05)


def test_a_total_per_group_needs_groups():
    with pytest.raises(ValueError, match="needs logs with a group"):
        ocb.learn(LOGS, per="group")
    with pytest.raises(ValueError, match="per must be one of row, group"):
        ocb.certify(STRONG, LOGS, per="user")
