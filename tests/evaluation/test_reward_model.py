import jax
import numpy as np
import pytest
from scipy import special
from support import play

import ocbjax as ocb

N = 1500
CONTEXT = np.random.default_rng(0).normal(size=(N, 3))
PI, Q = special.softmax(CONTEXT, axis=1), special.expit(3 * CONTEXT)
GROUP = np.arange(N) // 3
LOGS = play(np.random.default_rng(1), CONTEXT, Q, np.full((N, 3), 1 / 3), group=GROUP)


def rebuilt(**changes):
    names = ("context", "action", "reward", "propensity", "n_actions", "group")
    return ocb.Logs(**{name: getattr(LOGS, name) for name in names} | changes)


def test_predicts_each_action_from_raw_contexts_in_the_rewards_units():
    raw = 1000 * CONTEXT + 50
    model = ocb.fit_reward_model(rebuilt(context=raw, reward=10 * LOGS.reward - 2, reward_range=(-2, 8)))
    assert np.abs(model(raw) - (10 * Q - 2)).mean() < 0.6


def test_no_prediction_has_seen_its_own_groups_rewards():
    def direct_terms(logs):
        fixed = ocb.objectives.Fixed(reward_model=ocb.fit_reward_model(logs))
        return np.asarray(jax.jit(ocb.objectives.Direct().terms, static_argnums=0)(abs, logs.batch(), fixed))

    flipped = GROUP == 7
    changed = direct_terms(LOGS) != direct_terms(rebuilt(reward=np.abs(LOGS.reward - flipped)))
    assert not changed[flipped].any()
    assert changed.mean() > 0.5


def test_doubly_robust_works_from_logs_alone_and_beats_ips():
    report, plain = (
        ocb.evaluate(LOGS, PI, estimator=name, interval="dro_kl") for name in ("doubly_robust", "ips")
    )
    assert report.lower < (PI * Q).sum(axis=1).mean() < report.upper
    assert report.upper - report.lower < 0.7 * (plain.upper - plain.lower)


def test_a_bound_takes_a_model_from_other_logs_only():
    model = ocb.fit_reward_model(LOGS)
    options = {"estimator": "doubly_robust", "interval": "betting", "weight_limit": 3, "reward_model": model}
    policy = ocb.policies.Softmax(lambda x: x)
    with pytest.raises(ValueError, match="fitted on these logs"):
        ocb.evaluate(rebuilt(), policy, **options)
    fresh = play(np.random.default_rng(2), -CONTEXT, 1 - Q, np.full((N, 3), 1 / 3))
    assert ocb.evaluate(fresh, policy, **options).finite_sample


def test_too_few_groups_are_named():
    with pytest.raises(ValueError, match="needs 6 groups, got 2"):
        ocb.fit_reward_model(rebuilt(group=GROUP % 2))


def test_a_part_of_its_own_logs_is_refused():
    part = LOGS.split(0.9)[0]
    options = {"estimator": "doubly_robust", "reward_model": ocb.fit_reward_model(LOGS), "weight_limit": 3}
    with pytest.raises(ValueError, match="has seen some of these rows"):
        ocb.evaluate(part, ocb.policies.Softmax(lambda context: context), **options)
