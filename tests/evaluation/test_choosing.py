"""`evaluate` with several estimators to choose from."""

import dataclasses
import itertools

import numpy as np
import pytest
from support import bandit_logs, click_rates, play, stream_of

import ocbjax as ocb
from ocbjax.evaluation import _choosing, _estimation
from ocbjax.objectives import IPS, MIPS, DoublyRobust, OffCEM

LOGS, POLICY = bandit_logs(1000), ocb.policies.Softmax(lambda x: 3 * x)
HALVED = IPS(weight=lambda w: w / 2)


def assert_reports_the_choice(logs, target, candidates, **options):
    """Its estimate, in the interval of IPS. Returns its key."""
    report = ocb.evaluate(logs, target, estimator=candidates, **options)
    own = ocb.evaluate(logs, target, estimator=candidates[report.choice], **options | {"interval": "normal"})
    ips = ocb.evaluate(logs, target, **options)
    assert (report.value, *report.slots) == pytest.approx((own.value, *own.slots))
    assert (report.estimator, report.assumes) == (own.estimator, own.assumes)
    assert (report.lower, report.upper, report.finite_sample) == (ips.lower, ips.upper, ips.finite_sample)
    assert f"Chose estimator {report.choice!r} of {len(candidates)} by cross-validation" in str(report)
    return report.choice


@pytest.mark.parametrize(
    "change", [lambda x: x, lambda x: x.clip(0, 1), np.ones_like, lambda x: 100 * x[::-1]]
)
def test_the_error_is_the_mean_over_every_split(change):
    unbiased = np.random.default_rng(1).exponential(size=9)
    terms = change(unbiased)
    size = min(max(int(9 * terms.var() / (terms.var() + unbiased.var())), 1), 8)
    parts = [np.isin(np.arange(9), rows) for rows in itertools.combinations(range(9), size)]
    expected = np.mean([(terms[part].mean() - unbiased[~part].mean()) ** 2 for part in parts])
    assert _choosing.cross_validated(terms, unbiased) == pytest.approx(expected)


def test_the_first_is_chosen_if_nothing_varies():
    logs = ocb.Logs(action=[0, 1] * 5, reward=[0] * 10, propensity=[0.5] * 10, n_actions=2)
    assert ocb.evaluate(logs, np.full(10, 0.5), estimator=["snips", "ips"]).choice == 0


@pytest.mark.parametrize("options", [{}, {"baseline": 0}, {"interval": "normal"}, {"interval": "hedged"}])
def test_a_biased_estimator_loses(options):
    assert assert_reports_the_choice(LOGS, POLICY, [HALVED, "snips", IPS(clip=0.1)], **options) == 1


def test_a_wrong_model_that_is_chosen_does_not_void_the_interval():
    logs = bandit_logs(1000, seed=1)
    report = ocb.evaluate(logs, POLICY, estimator=["direct"], reward_model=np.full((1000, 3), 0.1))
    true = np.mean((POLICY.probs(logs.context) * click_rates(logs.context)).sum(axis=1))
    assert report.value == pytest.approx(0.1)
    assert report.finite_sample
    assert report.lower < true < report.upper


def test_a_lucky_weight_is_clipped():
    logs = play(np.random.default_rng(0), None, np.full((1000, 2), 0.5), np.full((1000, 2), 0.5))
    propensity = np.where(np.arange(1000) == logs.reward.argmax(), 1e-3, 0.5)
    logs = ocb.Logs(action=logs.action, reward=logs.reward, propensity=propensity, n_actions=2)
    candidates = {"none": "ips", "at 5": IPS(clip=5.0)}
    assert assert_reports_the_choice(logs, np.full(1000, 0.5), candidates) == "at 5"


def test_groups_are_split_whole_and_within_their_limit(monkeypatch):
    seen, scores = [], _choosing.cross_validated
    monkeypatch.setattr(_choosing, "cross_validated", lambda *terms: seen.extend(terms) or scores(*terms))
    logs = bandit_logs(1000, group=np.arange(1000) // 5)
    assert_reports_the_choice(logs, POLICY, ["ips", "snips"], group_limit=3)
    terms = 3 * np.asarray(POLICY.probs(logs.context))[np.arange(1000), logs.action] * logs.reward
    expected = terms.reshape(200, 5)[:, :3].mean(axis=1)
    np.testing.assert_allclose(seen[:2], [expected, expected], atol=1e-5)


def test_one_reward_model_is_fitted_for_all(monkeypatch):
    fits, model = [], ocb.fit_reward_model(LOGS, model="linear")
    for module in (_choosing, _estimation):
        monkeypatch.setattr(module, "fit_reward_model", lambda logs, mesh: fits.append(logs) or model)
    candidates = ["doubly_robust", DoublyRobust(clip=2.0), "direct"]
    report = ocb.evaluate(LOGS, POLICY, estimator=candidates)
    assert len(fits) == 1
    assert report == ocb.evaluate(LOGS, POLICY, estimator=candidates, reward_model=model)


def test_more_candidates_do_not_run_the_policy_more():
    calls = []

    class Counted:
        def log_prob(self, context, action):
            calls[-1] += 1
            return POLICY.log_prob(context, action)

        def sample(self, key, context):
            return POLICY.sample(key, context)

    for count in (1, 8):
        calls.append(0)
        ocb.evaluate(LOGS, Counted(), estimator=[IPS(clip=1.0 + clip) for clip in range(count)])
    assert calls[0] == calls[1] > 0


@pytest.mark.parametrize("estimator", [MIPS(clusters=[0, 0, 1]), OffCEM(clusters=[0, 0, 1])])
def test_marginal_estimators(estimator):
    candidates, model = [IPS(clip=0.1), estimator], click_rates(LOGS.context)
    assert assert_reports_the_choice(LOGS, POLICY, candidates, reward_model=model) == 1


@pytest.mark.parametrize("baseline", [None, np.full((600, 2), [1 / 3, 1 / 2])])
def test_slate_estimators(baseline):
    rng = np.random.default_rng(0)
    slates = rng.permuted(np.tile(np.arange(3), (600, 1)), axis=1)[:, :2]
    space, propensity = ocb.spaces.Slates(3, 2), np.full((600, 2), [1 / 3, 1 / 2])
    reward = rng.random((600, 2)) < np.array([0.9, 0.1, 0.4])[slates]
    logs = ocb.Logs(action=slates, reward=reward, propensity=propensity, space=space)
    policy = ocb.policies.InSpace(lambda x: np.tile([3.0, 0, 1], (len(x), 1)), space=space)
    candidates = [IPS(clip=0.1), "slate_cascade"]
    assert assert_reports_the_choice(logs, policy, candidates, baseline=baseline) == 1


def test_one_estimator_is_no_choice():
    report = ocb.evaluate(LOGS, POLICY, estimator=("ips",))
    assert dataclasses.replace(report, choice=None, notes=report.notes[1:]) == ocb.evaluate(LOGS, POLICY)


@pytest.mark.parametrize(
    ("logs", "estimator", "message"),
    [
        (LOGS, [], "estimator is empty"),
        (LOGS, ["ips", "isp"], "got 'isp'"),
        (LOGS, {"slots": "slate_cascade"}, "estimator 'slots': slate_cascade needs logs of slates"),
        (stream_of(LOGS, 2), ["ips", "snips"], "a choice among estimators needs all the rows at once"),
        (bandit_logs(9, group=np.zeros(9, int)), ["ips", "snips"], "at least 2 rows, in different groups"),
    ],
)
def test_bad_choices_are_refused(logs, estimator, message):
    with pytest.raises(ValueError, match=message):
        ocb.evaluate(logs, POLICY, estimator=estimator)
