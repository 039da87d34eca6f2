"""Logged slates. Small worlds are enumerated, so that an estimate on their logs is its exact expectation."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special
from support import slow, stream_of

import ocbjax as ocb
from ocbjax import models, objectives
from ocbjax.policies import InSpace
from ocbjax.spaces import Slates

KEY = jax.random.key(0)
ODDS, SCORES = np.array([1.0, 1, 2]), np.array([1.0, -0.5, 0.2])  # the logger's, and the target's
APPEAL, LOOKED_AT = np.array([0.9, 0.2, 0.5]), np.array([1.0, 0.4])
# What the two slots of (a, b) earn.
USERS = {
    "any": lambda a, b: [APPEAL[a] * (1 - APPEAL[b]), APPEAL[b] * APPEAL[a]],
    "cascade": lambda a, b: [APPEAL[a], APPEAL[b] * (1 - APPEAL[a])],
    "independent": lambda a, b: [APPEAL[a], 1 - APPEAL[b]],
    "position": lambda a, b: APPEAL[[a, b]] * LOOKED_AT,
}
ESTIMATORS = {
    "any": ["slate_ips", "snips"],
    "cascade": ["slate_cascade"],
    "independent": ["slate_independent"],
    "position": [objectives.PositionBased(5 * LOOKED_AT)],
}
SLATES = list(itertools.permutations(range(3), 2))


def conditionals(odds, slate):
    return np.array([odds[slate[0]] / odds.sum(), odds[slate[1]] / (odds.sum() - odds[slate[0]])])


def policy_of(scores, size=2, **options):
    space = Slates(len(scores), size)
    return InSpace(lambda context: np.tile(scores, (len(context), 1)), space=space, **options)


def logs_of(slates, rewards, **options):
    fields = {"propensity": [conditionals(ODDS, slate) for slate in slates], "space": Slates(3, 2)}
    fields |= {"logging_probs": np.tile(ODDS / 4, (len(slates), 1)), "exact_propensities": True}
    return ocb.Logs(action=slates, reward=rewards, **fields | options)


def enumerated(users, shift=0.0, **options):
    """Each slate as often as the logger plays it, with its expected rewards."""
    slates = [slate for slate in SLATES for _ in range(round(12 * conditionals(ODDS, slate).prod()))]
    return logs_of(slates, np.array([USERS[users](*slate) for slate in slates]) + shift, **options)


def true_slots(users, odds=None):
    odds = np.exp(SCORES) if odds is None else odds
    return sum(conditionals(odds, slate).prod() * np.array(USERS[users](*slate)) for slate in SLATES)


def sampled(users, rows, seed):
    rng = np.random.default_rng(seed)
    picks = rng.choice(6, rows, p=[conditionals(ODDS, slate).prod() for slate in SLATES])
    rates = np.array([USERS[users](*slate) for slate in SLATES])[picks]
    return logs_of(np.array(SLATES)[picks], rng.random(rates.shape) < rates)


ROWS = {"action": [[0, 1], [2, -1]], "reward": [[1, 0], [1, 0]], "propensity": [[0.5, 0.5], [0.5, 1]]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"action": [[0, 1], [2, 2]]}, "must not repeat an item, but row 1"),
        ({"action": [[0, 1], [3, -1]]}, "from -1 to 2, but row 1"),
        ({"propensity": [0.25, 0.5]}, "an entry for each slot"),
        ({"propensity": [[0.5, 0.5]] * 2}, "must be 1 in an empty slot, but row 1"),
        ({"reward": [[1, 0], [1, 1]]}, "must be 0 in an empty slot, but row 1"),
        ({"reward": [1, 2]}, "within reward_range"),
        ({"eligible": [[1, 1, 1], [1, 1, 0]]}, "must be eligible, but row 1"),
        ({"eligible": [[[1, 0, 0], [0, 0, 1]], [[1, 1, 1]] * 2]}, "must be eligible, but row 0"),
        ({"logging_probs": [[0.5, 0.4, 0.1], [0.25, 0.25, 0.5]]}, "must equal the propensity, but row 0"),
    ],
)
def test_bad_slates_are_refused_by_row(fields, message):
    with pytest.raises(ValueError, match=message):
        ocb.Logs(**ROWS | fields, space=Slates(3, 2))


def test_an_empty_slot_counts_for_nothing_whatever_the_range():
    logs = ocb.Logs(**ROWS | {"reward": [[1, 2], [3, 0]]}, space=Slates(3, 2), reward_range=(1, 5))
    assert logs.reward.shape == logs.propensity.shape == (2, 2)
    target = conditionals(np.exp(SCORES), (0, 1)).prod(), special.softmax(SCORES)[2]
    assert ocb.evaluate(logs, policy_of(SCORES)).value == pytest.approx(np.dot(target, [12, 6]) / 2)
    assert "would fill them" in ocb.certify(policy_of(SCORES), logs).verdict
    closed = ocb.Logs(**ROWS, space=Slates(3, 2), eligible=[[[1] * 3] * 2, [[1] * 3, [0] * 3]])
    assert "would fill them" not in ocb.certify(policy_of(SCORES), closed).verdict


@pytest.mark.parametrize("reward_range", [(0, 1), (-2, 3)])
@pytest.mark.parametrize("users", USERS)
def test_an_estimator_is_unbiased_under_its_assumption_and_no_weaker_one(users, reward_range):
    logs, kinds = enumerated(users, reward_range=reward_range), list(USERS)
    for kind, estimators in ESTIMATORS.items():
        for estimator in estimators:
            report = ocb.evaluate(logs, policy_of(SCORES), estimator=estimator)
            holds = kinds.index(kind) <= kinds.index(users)
            assert (report.value == pytest.approx(true_slots(users).sum(), abs=1e-4)) == holds
            assert (report.assumes is None) == (kind == "any")
            assert sum(report.slots) == pytest.approx(report.value)
            if holds:
                assert report.slots == pytest.approx(true_slots(users), abs=1e-4)


def test_a_greedy_policy_is_estimated_by_its_one_ranking():
    report = ocb.evaluate(
        enumerated("independent"), policy_of(SCORES, greedy=True), estimator="slate_independent"
    )
    assert report.slots == pytest.approx(USERS["independent"](0, 2), abs=1e-4)


@pytest.mark.parametrize("reward_range", [(0, 1), (-2, 3)])
def test_cascade_doubly_robust_is_unbiased_for_any_model_and_exact_for_the_true_one(reward_range):
    logs, policy = enumerated("cascade", reward_range=reward_range), policy_of(SCORES)
    options = {"estimator": "slate_cascade_doubly_robust"}
    wrong = np.broadcast_to(np.random.default_rng(0).random((2, 3)), (12, 2, 3))
    assert ocb.evaluate(logs, policy, reward_model=wrong, **options).slots == pytest.approx(
        true_slots("cascade")
    )
    odds = np.exp(SCORES)
    first = [
        APPEAL[a] + (1 - APPEAL[a]) * np.delete(odds * APPEAL, a).sum() / np.delete(odds, a).sum()
        for a in range(3)
    ]
    one = logs._take(slice(2))
    true = np.array([[first, APPEAL * (1 - APPEAL[slate[0]])] for slate in one.action])
    assert ocb.evaluate(one, policy, reward_model=true, **options).value == pytest.approx(
        true_slots("cascade").sum()
    )


def test_cascade_doubly_robust_fits_a_model_that_takes_out_noise():
    drawn = sampled("cascade", 600, 0)
    logs = logs_of(drawn.action, [USERS["cascade"](*slate) for slate in drawn.action])
    plain, robust = (
        ocb.evaluate(logs, policy_of(SCORES), estimator=name, interval="dro_kl")
        for name in ("slate_cascade", "slate_cascade_doubly_robust")
    )
    assert robust.lower < true_slots("cascade").sum() < robust.upper
    assert robust.upper - robust.lower < (plain.upper - plain.lower) / 3


def separate_slots(slates, rewards):
    """Items 0 and 1 compete for the first slot, and 2 and 3 for the second."""
    eligible = np.tile([[1, 1, 0, 0], [0, 0, 1, 1]], (len(slates), 1, 1))
    return ocb.Logs(
        action=slates,
        reward=rewards,
        propensity=np.full((len(slates), 2), 0.5),
        eligible=eligible,
        space=Slates(4, 2),
    )


def test_the_pseudo_inverse_takes_a_pages_reward_if_each_slot_has_its_own_items():
    slates, worth, scores = (
        np.array(list(itertools.product([0, 1], [2, 3]))),
        np.array([0.1, 0.4, 0.5, 0.2]),
        np.array([0, 2, 1.0, 0]),
    )
    truth = np.sum(special.softmax(scores.reshape(2, 2), axis=1) * worth.reshape(2, 2))
    for estimator, rewards in (
        ("slate_pseudo_inverse", worth[slates].sum(axis=1)),
        ("slate_independent", worth[slates]),
    ):
        report = ocb.evaluate(separate_slots(slates, rewards), policy_of(scores), estimator=estimator)
        assert report.value == pytest.approx(truth)
        assert report.finite_sample
        assert "draws the slots independently" in str(report)
    rng, misses = np.random.default_rng(0), 0
    for drawn in slates[rng.integers(4, size=(20, 300))]:
        logs = separate_slots(drawn, rng.random(300) < worth[drawn].sum(axis=1))
        report = ocb.evaluate(logs, policy_of(scores), estimator="slate_pseudo_inverse", delta=0.2)
        misses += not 0.3 < report.lower < truth < report.upper
    assert misses <= 4
    drawn = slates[rng.integers(4, size=5000)]
    logs = separate_slots(drawn, rng.random(5000) < worth[drawn].sum(axis=1))
    worse = np.sum(special.softmax(-scores.reshape(2, 2), axis=1) * worth.reshape(2, 2))
    for baseline, rival in ((None, 0.6), (policy_of(-scores), worse)):
        certificate = ocb.certify(policy_of(scores), logs, assume="additive", baseline=baseline)
        assert truth - 0.1 < certificate.value < truth
        assert truth - rival - 0.12 < certificate.improvement < truth - rival


def test_a_forced_last_slot_is_no_sign_of_rounding():
    rng = np.random.default_rng(0)
    odds = rng.uniform(1, 2, (5000, 2))
    slates, probs = np.argsort(-np.log(odds) - rng.gumbel(size=odds.shape)), odds / odds.sum(axis=1)[:, None]
    propensity = np.column_stack([probs[np.arange(5000), slates[:, 0]], np.ones(5000)])
    logs = ocb.Logs(
        action=slates, reward=slates, propensity=propensity, logging_probs=probs, space=Slates(2, 2)
    )
    assert "rounded" not in str(ocb.certify(policy_of(SCORES[:2]), logs, assume="independent"))
    with pytest.raises(ValueError, match="must be 1 in a last slot"):
        ocb.certify(probs, logs)


@pytest.mark.parametrize(
    ("estimator", "fields", "target", "message"),
    [
        ("slate_pseudo_inverse", {}, {}, "biased unless the logger draws the slots independently"),
        ("slate_independent", {"logging_probs": None}, {}, "needs the logger's marginals"),
        ("slate_independent", {}, {"explore": 0.1}, "policy that explores"),
        ("doubly_robust", {}, {}, "which slates lack"),
        (objectives.PositionBased([1, 1, 1]), {}, {}, "examination has 3 slots"),
    ],
)
def test_a_biased_pairing_is_refused(estimator, fields, target, message):
    with pytest.raises(ValueError, match=message):
        ocb.evaluate(enumerated("any", **fields), policy_of(SCORES, **target), estimator=estimator)


def test_an_assumption_needs_slates_with_a_reward_for_each_slot():
    with pytest.raises(ValueError, match="one for the page"):
        ocb.certify([0.5] * 6, logs_of(SLATES, [0] * 6), assume="cascade")
    with pytest.raises(ValueError, match="needs logs of slates"):
        ocb.certify([0.5], ocb.Logs(action=[0], reward=[0], propensity=[0.5], n_actions=2), assume="cascade")


def test_a_uniform_logger_has_known_marginals_on_short_pages_too():
    slates = np.array([*SLATES, *[(item, -1) for item in range(3)] * 2])
    rewards = np.where(slates < 0, 0, APPEAL[slates] * LOOKED_AT)
    logs = ocb.Logs(
        action=slates, reward=rewards, propensity=np.where(slates < 0, 1, [1 / 3, 0.5]), space=Slates(3, 2)
    )
    for estimator in ("ips", "slate_independent", objectives.PositionBased(LOOKED_AT)):
        value = ocb.evaluate(logs, policy_of(SCORES), estimator=estimator).value
        assert value == pytest.approx(true_slots("position") @ [1, 0.5], abs=1e-4)


def test_the_slots_probabilities_serve_as_a_target():
    logs = enumerated("cascade")
    target = policy_of(SCORES).slot_probs(logs.context, logs.action)
    np.testing.assert_allclose(
        target, [conditionals(np.exp(SCORES), slate) for slate in logs.action], rtol=1e-5
    )
    assert ocb.evaluate(logs, target, estimator="slate_cascade").slots == pytest.approx(true_slots("cascade"))


@pytest.mark.slow
@pytest.mark.parametrize("users", USERS)
def test_each_interval_covers_the_value_and_the_gain_over_a_baseline(users):
    truth, estimator, misses = true_slots(users).sum(), ESTIMATORS[users][0], 0
    policy, baseline, gain = (
        policy_of(SCORES),
        policy_of(-SCORES),
        truth - true_slots(users, np.exp(-SCORES)).sum(),
    )
    for seed in range(10):
        logs = sampled(users, 2000, seed)
        alone, paired = (
            ocb.evaluate(logs, policy, estimator=estimator, baseline=each) for each in (None, baseline)
        )
        assert alone.finite_sample
        assert alone.upper - alone.lower < 0.5
        misses += (not alone.lower < truth < alone.upper) + (not paired.lower < gain < paired.upper)
    assert misses <= 1


def test_an_assumption_tightens_a_certificate_and_is_stated():
    logs, policy, truth = (
        sampled("position", 3000, 0),
        policy_of(3 * SCORES),
        true_slots("position", np.exp(3 * SCORES)),
    )
    found = [ocb.certify(policy, logs, assume=assume) for assume in (None, "cascade", "independent")]
    assert found[0].value < found[1].value < found[2].value < truth.sum()
    assert 0 < found[2].improvement < truth.sum() - true_slots("position", ODDS).sum()
    assert ["a slot's reward" in str(each) for each in found] == [False, True, True]
    assert ocb.certify(policy, stream_of(logs, 3), assume="cascade").value == pytest.approx(found[1].value)


@pytest.mark.parametrize("assume", [None, "cascade"])
def test_rounded_slots_are_paid_for_one_by_one(assume):
    rng, odds = np.random.default_rng(0), np.array([1, 1.07, 1.07, 1.07, 1.07, 1.07, 1.07])
    slates = np.argsort(-np.log(odds) - rng.gumbel(size=(20_000, 7)), axis=1)[:, :2]
    true = np.array([conditionals(odds, slate) for slate in slates])  # 0.135 is logged as 0.13
    rewards = rng.random(slates.shape) < 0.9
    logs = ocb.Logs(action=slates, reward=rewards, propensity=true.round(2), space=Slates(7, 2))
    assert np.mean(np.prod(true / logs.propensity, axis=1)) != pytest.approx(1, abs=1e-3)
    certificate = ocb.certify(true, logs, assume=assume)
    exact = ocb.certify(true, logs._replace(log_propensity=np.log(true)), assume=assume)
    assert "rounded" in certificate.verdict
    assert 0.9 * exact.value < certificate.value < exact.value


def test_a_slot_that_is_left_no_item_stays_empty():
    eligible = np.tile([[1, 0, 0], [1, 0, 0], [0, 1, 1]], (2000, 1, 1))
    policy = policy_of(SCORES, size=3, explore=0.2)
    slates = np.asarray(policy.sample(KEY, np.zeros((2000, 0)), eligible=eligible))
    second = 0.8 * special.softmax(SCORES[1:])[0] + 0.1
    assert (slates[:, :2] == [0, -1]).all()
    assert np.mean(slates[:, 2] == 1) == pytest.approx(second, abs=0.04)
    found = policy.slot_probs(np.zeros((1, 0)), [[0, -1, 1]], eligible=eligible[:1])
    np.testing.assert_allclose(found, [[1, 1, second]], rtol=1e-5)


def test_the_losses_are_minus_the_estimates():
    logs = enumerated("any", shift=-1, reward_range=(-1, 1), eligible=np.ones((12, 2, 3)))
    model = models.linear_model(np.zeros((0, 3), np.float32), SCORES.astype(np.float32))
    for loss in (objectives.IPS(), objectives.Cascade()):
        value = ocb.evaluate(logs, policy_of(SCORES), estimator=loss).value
        assert loss(model, logs.batch(), KEY)[0] == pytest.approx(-(value + 2) / 4, rel=1e-5)


def pages(rows, seed, *, features=False):
    """A uniform logger shows 2 of 5 items. Returns the arguments of `Logs`, and each item's appeal."""
    rng = np.random.default_rng(seed)
    context, own = (
        rng.normal(size=(rows, 1)),
        rng.normal(size=(rows, 5)) if features else np.linspace(-1, 1, 5),
    )
    appeal, slates = special.expit(2 * context * own - 1), rng.random((rows, 5)).argsort(axis=1)[:, :2]
    clicks = rng.random((rows, 2)) < np.take_along_axis(appeal, slates, axis=1) * LOOKED_AT
    given = {
        "context": context,
        "action": slates,
        "reward": clicks,
        "propensity": np.tile([0.2, 0.25], (rows, 1)),
    }
    return given | {"space": Slates(5, 2)} | ({"action_features": own[..., None]} if features else {}), appeal


def check_learned(learned, least, *, features=False):
    given, appeal = pages(20_000, 1, features=features)
    slates = learned.policy.sample(KEY, given["context"], action_features=given.get("action_features"))
    value = np.mean(np.take_along_axis(appeal, np.asarray(slates), axis=1) @ LOOKED_AT)
    start, best = appeal.mean() * LOOKED_AT.sum(), np.mean(np.sort(appeal, axis=1)[:, :-3:-1] @ LOOKED_AT)
    assert (value - start) / (best - start) > least
    assert 0 < learned.certificate.improvement < value - start
    assert learned.certificate.value < value


@pytest.mark.parametrize("features", [False, slow(True)])
def test_learn_gives_a_certified_slate_policy_that_saves(features, tmp_path):
    learned = ocb.learn(ocb.Logs(**pages(8000, 0, features=features)[0]))
    check_learned(learned, 0.85, features=features)
    ocb.save(tmp_path / "policy", learned.policy)
    loaded = ocb.load(tmp_path / "policy")
    assert loaded.certificate == learned.certificate
    check_learned(ocb.Learned(loaded, loaded.certificate), 0.85, features=features)
    if features:
        assert loaded.sample(KEY, [[1.0]], action_features=[[9.0]]).tolist() == [[0, -1]]


@pytest.mark.slow
def test_learn_takes_a_stream_with_one_reward_a_page():
    given = pages(12_000, 0)[0]
    logs = ocb.Logs(**given | {"reward": given["reward"].sum(axis=1)}, reward_range=(0, 2))
    check_learned(ocb.learn(stream_of(logs, 3), method=ocb.Holdout(model="linear")), 0.75)


@pytest.mark.slow
def test_learn_takes_an_objective_and_an_assumption():
    method = ocb.Holdout(model="linear", objective=objectives.Cascade())
    check_learned(ocb.learn(ocb.Logs(**pages(8000, 0)[0]), method=method, assume="independent"), 0.8)


@pytest.mark.slow
def test_items_are_matched_by_name_and_an_unknown_one_is_never_shown():
    names = list("abcde")
    policy = ocb.learn(ocb.Logs(**pages(8000, 0)[0], action_names=names)).policy
    given = pages(500, 2)[0]
    same = ocb.Logs(**given, action_names=names)
    turned = ocb.Logs(**given | {"action": 4 - given["action"]}, action_names=names[::-1])
    for estimator in ("ips", "slate_independent"):
        values = [ocb.evaluate(logs, policy, estimator=estimator).value for logs in (same, turned)]
        assert values[0] == pytest.approx(values[1], rel=1e-4)
    w = np.exp(policy.log_prob(same.context, same.action)) * 20 * (same.action != 4).all(axis=1)
    renamed = ocb.Logs(**given, action_names=list("abcdz"))
    assert ocb.evaluate(renamed, policy).value == pytest.approx(
        np.mean(w * same.reward.sum(axis=1)), rel=1e-4
    )
