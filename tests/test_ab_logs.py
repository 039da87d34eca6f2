"""Logs as an A/B test leaves them, and parts of logs."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ocbjax as ocb


def ab(**options):
    return ocb.Logs(**{"action": [0, 1, 1, 2], "reward": [1, 0, 1, 0], "n_actions": 3} | options)


def test_one_number_is_every_rows_propensity():
    np.testing.assert_allclose(ab(propensity=1 / 3).propensity, [1 / 3] * 4)
    space = ocb.spaces.Slates(n_items=4, size=2)
    slates = ocb.Logs(action=[[0, 1], [2, -1]], reward=[1, 0], propensity=0.5, space=space)
    assert slates.propensity.tolist() == [[0.5, 0.5], [0.5, 1]]


@pytest.mark.parametrize(
    ("shares", "names"),
    [
        ({2: 0.3, 0: 0.5, 1: 0.2}, None),
        ({2: 0.3, 0: 0.5, 1: 0.2}, ["a", "b", "c"]),
        ({"c": 0.3, "a": 0.5, "b": 0.2}, ["a", "b", "c"]),
        ({0: 0.3, 2: 0.5, 1: 0.2}, [2, 1, 0]),
    ],
)
def test_each_arm_has_its_share_by_name_or_else_by_id(shares, names):
    logs = ab(propensity=shares, action_names=names)
    np.testing.assert_allclose(logs.propensity, [0.5, 0.2, 0.2, 0.3])
    np.testing.assert_allclose(logs.logging_probs, [[0.5, 0.2, 0.3]] * 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"propensity": 0}, r"must be in \(0, 1\]"),
        ({"propensity": {0: 0.5, 1: 0.5}}, "no share to the action 2"),
        ({"propensity": {0: 0.2, 1: 0.2, 2: 0.2}}, "sum to 0.6"),
        ({"propensity": {0: 0.5, 3: 0.5}}, "names the action '3'"),
        ({"propensity": 0.5, "estimate_propensities": True}, "have no propensities"),
        ({}, "estimate_propensities=True"),
        ({"propensity": 0.5, "action": list("abxc"), "action_names": list("abc")}, "row 2 is 'x'"),
    ],
)
def test_a_wrong_design_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ab(**options)


def test_actions_may_be_given_by_name():
    logs = ab(action=pd.Series(list("cabc")), action_names=list("abc"), propensity=1 / 3)
    assert logs.action.tolist() == [2, 0, 1, 2]


@pytest.fixture(scope="module")
def confounded():
    """The logger favours action 1 where rewards are high anyway. It earns 0.5, and action 0 earns 0.4."""
    rng, n = np.random.default_rng(0), 4000
    frame = pd.DataFrame({"x": rng.uniform(-1, 1, n), "city": rng.choice(["Oslo", "Rome"], n)})
    chance = special.expit(2 * frame.x + (frame.city == "Rome") - 0.5).to_numpy()
    action = (rng.random(n) < chance).astype(int)
    reward = rng.random(n) < 0.4 + 0.1 * action + 0.35 * frame.x
    logs = ocb.Logs(context=frame, action=action, reward=reward, n_actions=2, estimate_propensities=True)
    return logs, np.where(action, chance, 1 - chance)


def test_estimated_propensities_are_near_the_truth_and_give_an_estimate_that_says_so(confounded):
    logs, truth = confounded
    assert np.abs(logs.propensity - truth).mean() < 0.02
    report = ocb.evaluate(logs, np.tile([0.0, 1], (len(logs), 1)))
    assert abs(report.value - 0.5) < 0.04 < logs.reward[logs.action == 1].mean() - 0.5 - 0.04
    assert not report.finite_sample
    assert "estimated, not logged" in str(report)


def test_estimated_propensities_never_give_a_certificate(confounded):
    logs, _ = confounded
    good = ocb.policies.Greedy(lambda x: x[:, :1] * np.zeros((1, 2)) + np.array([[0.0, 1]]))
    table, part = (
        np.tile([0.0, 1], (len(logs), 1)),
        logs._replace(context=logs.context[:, :1], columns=("x",)),
    )
    known = part._replace(_estimated=False)
    assert ocb.certify(table, known, baseline=0).deploy
    for certificate in (
        ocb.certify(table, logs, baseline=0),
        ocb.certify(good, ocb.LogStream([lambda: part]), baseline=0),
        ocb.certify(good, ocb.Logs.concatenate([known[:2000], part[2000:]]), baseline=0),
        ocb.select(logs, [table], baseline=0).certificate,
        ocb.watch(table, logs, looks=2, baseline=0)[-1],
        ocb.learn(part, method=ocb.Holdout(learner=lambda logs, key: good), baseline=0).certificate,
    ):
        assert not certificate.deploy
        assert "no certificate" in certificate.verdict


def test_rows_learned_from_with_estimated_propensities_are_recognised_with_others(confounded):
    logs, truth = confounded
    policy = ocb.learn(logs, method=ocb.Holdout(model="tree", depth=1)).policy
    stated = logs._replace(log_propensity=np.log(truth), _estimated=False)
    with pytest.raises(ValueError, match="trained the policy"):
        ocb.certify(policy, stated[:2000])


def test_an_estimate_never_sees_its_own_group():
    # Each user always gets one action, which a classifier that saw the user would know.
    user = np.repeat(np.arange(60), 20)
    action = np.random.default_rng(0).integers(2, size=60)[user]
    frame = pd.DataFrame({"user": pd.Categorical(user)})
    logs = ocb.Logs(
        context=frame, action=action, reward=0 * user, n_actions=2, group=user, estimate_propensities=True
    )
    assert logs.propensity.mean() < 0.6


def day(names, action, columns, **options):
    frame = pd.DataFrame({"age": [20, 30, 40], "city": ["Oslo", "Rome", None]})[columns]
    return ocb.Logs(
        context=frame, action=action, action_names=names, reward=[0, 1, 0.5], propensity=0.5, **options
    )


@pytest.mark.parametrize("rows", [slice(1, None), [1, 2], [-2, -1], pd.Series([False, True, True])])
def test_rows_are_chosen_with_all_their_fields(rows):
    logs = day(["a", "b"], [0, 1, 0], ["age"], group=list("xyz"), time=[3, 2, 1])[rows]
    assert (logs.context.tolist(), logs.action.tolist()) == ([[30], [40]], [1, 0])
    assert (logs.group.tolist(), logs.time.tolist(), logs.columns) == (["y", "z"], [2, 1], ("age",))


@pytest.mark.parametrize(
    ("rows", "message"), [([], "no row"), (slice(9, None), "no row"), ([True], "mask"), ("age", "a slice")]
)
def test_a_wrong_choice_of_rows_is_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        ab(propensity=0.5)[rows]


def test_logs_are_joined_by_the_names_of_columns_and_actions():
    long, even = 2**62 + np.arange(3), [[0.5, 0.5]] * 3
    first = day(["a", "b"], [0, 1, 0], ["age", "city"], group=long, logging_probs=even)
    second = day(["c", "b"], [0, 1, 1], ["city", "age"], group=long.astype(np.uint64), logging_probs=even)
    both = ocb.Logs.concatenate([first, second])
    assert [both.action_names[action] for action in both.action] == list("abacbb")
    np.testing.assert_array_equal(both.context[3:], first.context)
    assert both.logging_probs[[0, 3]].tolist() == [[0.5, 0.5, 0], [0, 0.5, 0.5]]
    assert both._count_units() == 3


def test_logs_that_differ_otherwise_are_not_joined():
    with pytest.raises(ValueError, match="logs 1 have reward_range"):
        ocb.Logs.concatenate([ab(propensity=0.5), ab(propensity=0.5, reward_range=(0, 2))])
    with pytest.raises(ValueError, match="at least one"):
        ocb.Logs.concatenate([])


def test_a_design_by_arm_is_joined_with_a_constant_one():
    both = ocb.Logs.concatenate([ab(propensity={0: 0.5, 1: 0.2, 2: 0.3}), ab(propensity=1 / 3)])
    np.testing.assert_allclose(both.propensity, [0.5, 0.2, 0.2, 0.3] + [1 / 3] * 4)
    assert both.logging_probs is None


def test_rows_with_no_context_cannot_be_counted_twice():
    action, reward = np.random.default_rng(0).integers(2, size=(2, 100))
    logs = ocb.Logs(action=action, reward=reward, propensity=0.5, n_actions=2)
    with pytest.raises(ValueError, match="logs 2 hold the same rows as logs 0"):
        ocb.Logs.concatenate([logs, logs[:70], logs])
    with pytest.raises(ValueError, match="row 99 is chosen more than once"):
        logs[[0, 99, -1]]
