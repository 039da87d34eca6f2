"""Flawed logs get no Deploy, and honest logs no alarm."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import betting_by_root_finding, idle_fields, stream_of

import ocbjax as ocb


def logs_of(seed, logger, rows=4000, **options):
    return ocb.Logs(**idle_fields(np.random.default_rng(seed), logger, rows, **options))


def repeated(fields, rows):
    return ocb.Logs(**{name: value[rows] if np.ndim(value) else value for name, value in fields.items()})


@pytest.mark.parametrize("stored", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("logger", "logged", "upper"),
    [
        ([0.034, 0.966], [0.03, 0.97], [0.035, 0.975]),
        ([0.00344, 0.31, 0.68656], [0.0034, 0.31, 0.69], [0.00345, 0.315, 0.695]),  # two significant digits
        ([0.13, 0.87], [0.1, 0.9], [0.15, 0.95]),  # a design, but not played as one
        ([1 / 6] * 6, [0.17] * 6, [1 / 6] * 6),
        ([1 / 32] * 32, [0.03] * 32, [1 / 32] * 32),
        ([0.1, 0.9], [0.1, 0.9], [0.1, 0.9]),
        ([0.1, 0.1, 0.1, 0.7], [0.1, 0.1, 0.1, 0.7], [0.1, 0.1, 0.1, 0.7]),
        ([0.02] * 50 + [1e-30] * 10, [0.02] * 60, [0.02] * 60),  # the logger plays 50 of the 60
    ],
)
def test_a_bound_takes_the_largest_propensity_that_the_decimals_allow(logger, logged, upper, stored):
    fields = idle_fields(np.random.default_rng(0), logger, 8000)
    action = fields["action"]
    logs = ocb.Logs(**fields | {"propensity": np.array(logged, stored)[action]})
    target = np.array(logger)[action] / 2
    expected = betting_by_root_finding(target / np.array(upper)[action] * logs.reward, 0.05)
    certificate = ocb.certify(target, logs)
    assert certificate.value == pytest.approx(expected, rel=1e-5)
    assert ("look rounded" in certificate.verdict) == (sum(upper) > 1.001 and len(logger) < 50)
    assert not certificate.faults


def test_an_exact_tenth_is_not_taken_for_a_rounded_fifteenth():
    rng = np.random.default_rng(0)
    offered = rng.random((3000, 15)).argsort(axis=1) < 10
    logs = ocb.Logs(**idle_fields(rng, offered / 10 + 1e-30, 3000))
    assert ocb.evaluate(logs, np.full(3000, 0.1)).mean_weight == pytest.approx(1)


def test_the_users_word_spares_the_rounding():
    logs = logs_of(0, [0.03, 0.97], exact_propensities=True)
    expected = betting_by_root_finding((logs.action == 0) * logs.reward / 0.03, 0.05)
    assert ocb.certify(logs.action == 0, logs).value == pytest.approx(expected)


@pytest.mark.parametrize("stated", [False, True], ids=["propensities", "logging_probs"])
def test_no_call_deploys_a_useless_policy_on_rounded_logs(stated):
    table = {"logging_probs": np.tile([0.03, 0.97], (60_000, 1))} if stated else {}
    fields = idle_fields(np.random.default_rng(1), [0.034, 0.966], 60_000, rate=0.9, **table)
    fields["propensity"], target = fields["propensity"].round(2), np.tile([0.1, 0.9], (60_000, 1))
    logs, trusting = ocb.Logs(**fields), ocb.Logs(**fields, exact_propensities=True)
    assert ocb.certify(target[0, logs.action], trusting).improvement > 0
    assert ocb.certify(target, logs).improvement < 0
    assert ocb.certify(target, logs, anytime=False).improvement < 0
    assert ocb.certify(target, logs, baseline=1).improvement < 0
    assert ocb.select(logs, [target]).certificate.improvement < 0
    for options in ({}, {"interval": "bernstein", "weight_limit": 4}):
        report = ocb.evaluate(logs, target, **options)
        assert report.lower < 0.9 < report.upper
        assert not report.faults


def test_a_signed_estimator_takes_the_worse_end_of_each_propensity():
    logs = logs_of(0, [0.13, 0.87])
    options = {"estimator": ocb.objectives.ControlVariate(baseline=0.5), "weight_limit": 5}
    ends = [0.5 + 0.5 / (logs.propensity + half) * (logs.reward - 0.5) for half in (-0.005, 0.005)]
    expected = betting_by_root_finding(np.minimum(*ends) + 5, 0.025) - 5
    assert ocb.evaluate(logs, np.full(4000, 0.5), **options).lower == pytest.approx(expected, abs=1e-6)


def test_wrong_propensities_void_every_result():
    rng = np.random.default_rng(0)
    chance = rng.uniform(0.15, 0.85, 3000)
    fields = idle_fields(rng, np.c_[chance, 1 - chance], 3000, context=chance[:, None])
    logs, always = (
        ocb.Logs(**fields | {"propensity": chance}),
        ocb.policies.Greedy(lambda x: x * np.arange(2)[None]),
    )
    certificates = (
        ocb.certify(always, logs),
        ocb.certify(always, stream_of(logs, 3)),
        ocb.select(logs, [always]).certificate,
        ocb.watch(always, logs, looks=2)[-1],
        ocb.learn(logs, method=ocb.Holdout(learner=lambda logs, key: always)).certificate,
    )
    for certificate in certificates:
        assert certificate.improvement > 0
        assert not certificate.deploy
        assert certificate.verdict.startswith("Do not deploy")
        assert "propensities are wrong" in certificate.verdict
        assert "(void)" in str(certificate)
    assert "propensities are wrong" in ocb.evaluate(logs, always).faults[0]


def test_the_targets_own_weights_can_refute_what_the_uniform_policys_cannot():
    fields = idle_fields(np.random.default_rng(0), [0.5, 0.5], 4000)
    logs = ocb.Logs(**fields | {"propensity": np.where(fields["action"], 0.4012345, 0.9012345)})
    assert not ocb.certify(logs.action == 0, logs).faults
    assert "weights average 1.2" in ocb.certify(logs.action == 1, logs).faults[0]


@pytest.mark.parametrize(("logged", "void"), [(0.26, True), (1 / 3, False)])
def test_pac_bayes_is_void_when_its_weights_are_too_large(logged, void):
    rng = np.random.default_rng(0)
    fields = idle_fields(rng, [1 / 3] * 3, 2000, rate=0.95, context=rng.normal(size=(2000, 2)))
    # With actions that are never played, the uniform policy's weights show nothing.
    logs = ocb.Logs(**fields | {"propensity": np.full(2000, logged), "n_actions": 5})
    prior = np.outer([0, 0, 1], [9, 0, 0, 0, 0])
    certificate = ocb.learn(logs, method=ocb.PacBayes(prior=prior, steps=20)).certificate
    assert (bool(certificate.faults), certificate.deploy) == (void, False)


@pytest.mark.parametrize(
    ("contexts", "rows"),
    [
        (None, np.repeat(np.arange(3000), 2)),
        (None, np.r_[:3000, :150]),
        (4, np.tile(np.arange(3000), 2)),
        (4, np.repeat(np.arange(3000), 3)),
        (300, np.tile(np.arange(3000), 5)),
    ],
)
def test_copied_rows_withhold_deploy(contexts, rows):
    rng = np.random.default_rng(0)
    context = rng.normal(size=(3000, 2)) if contexts is None else rng.integers(contexts, size=(3000, 1))
    fields = idle_fields(rng, [0.25] * 4, 3000, context=context)
    logs = repeated(fields | {"reward": fields["reward"] * (fields["action"] < 3)}, rows)
    certificate = ocb.certify(logs.action == 0, logs)
    assert certificate.improvement > 0
    assert not certificate.deploy
    assert "Remove the copies" in certificate.verdict


def test_copies_are_found_across_the_chunks_of_a_file_and_the_two_sides_of_a_split():
    rng = np.random.default_rng(0)
    logs = repeated(idle_fields(rng, [0.5] * 2, 500, context=rng.normal(size=(500, 2))), np.r_[:500, :500])
    policy = ocb.policies.Softmax(lambda x: x)
    assert "copies" in ocb.certify(policy, stream_of(logs, 4)).verdict
    assert (
        "copies" in ocb.learn(logs, method=ocb.Holdout(learner=lambda logs, key: policy)).certificate.verdict
    )


def test_copies_within_a_group_are_no_fault():
    rng = np.random.default_rng(0)
    fields = idle_fields(rng, [0.5] * 2, 500, context=rng.normal(size=(500, 2)), group=np.arange(500))
    logs = repeated(fields, np.r_[:500, :500])
    assert not ocb.certify(logs.action == 0, logs).faults


@pytest.mark.parametrize("contexts", [1, 3, 100, 2000])
def test_honest_repeats_of_a_context_raise_no_alarm_even_in_a_sorted_file(contexts):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        context = rng.integers(contexts, size=(3000, 1))
        logger = special.softmax(rng.normal(size=(contexts, 3)), axis=1)[context[:, 0]]
        fields = idle_fields(rng, logger, 3000, context=context)
        logs = repeated(fields, np.argsort(fields["action"]))
        certificate = ocb.certify(logs.action == 0, logs)
        assert not certificate.faults
        assert "rounded" not in str(certificate)


def test_a_long_tail_of_actions_inferred_from_a_table_refutes_nothing():
    rng = np.random.default_rng(0)
    table = {"action": [f"item {id_}" for id_ in rng.integers(30_000, size=3000)], "propensity": 1 / 30_000}
    logs = ocb.read_logs(pd.DataFrame(table | {"reward": rng.integers(2, size=3000)}))
    assert not ocb.certify(logs.propensity, logs).faults


@pytest.mark.parametrize("export", ["one precise row", "float32 complements", "half precise"])
def test_precise_rows_do_not_excuse_rounded_ones(export):
    fields = idle_fields(np.random.default_rng(0), [0.0343217, 0.9656783], 5000)
    first, logged = fields["action"] == 0, fields["propensity"].round(2)
    precise = np.arange(5000) < {"one precise row": 1, "half precise": 2500}.get(export, 0)
    if export == "float32 complements":
        logged = np.where(first, 1 - np.float32(0.97), np.float32(0.97))
    logs = ocb.Logs(**fields | {"propensity": np.where(precise, fields["propensity"], logged)})
    expected = betting_by_root_finding(first * logs.reward / np.where(precise, 0.0343217, 0.035), 0.05)
    assert ocb.certify(first, logs).value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("other", [[0.1, 0.9], [0.2, 0.8], [1, 1e-30], [1 / 3, 2 / 3]])
def test_a_test_whose_split_changed_is_not_taken_for_rounded(other):
    logs = logs_of(0, np.repeat([[0.5, 0.5], other], 2000, axis=0))
    expected = betting_by_root_finding((logs.action == 0) * logs.reward / logs.propensity, 0.05)
    assert ocb.certify(logs.action == 0, logs).value == pytest.approx(expected)


def test_a_gain_that_rounding_hides_is_still_estimated_as_logged():
    fields = idle_fields(np.random.default_rng(0), [0.01, 0.99], 50_000, rate=0.7)
    logs = ocb.Logs(**fields | {"reward": np.maximum(fields["reward"], fields["action"] == 0)})
    certificate = ocb.certify(logs.action == 0, logs)
    assert certificate.estimated_gain == pytest.approx(np.mean(((logs.action == 0) / 0.01 - 1) * logs.reward))
    assert "More rows would not show it. The propensities look rounded" in certificate.verdict


@pytest.mark.parametrize("by_segment", [False, True])
def test_a_control_earns_nothing_from_actions_that_were_played_too_seldom(by_segment):
    rng = np.random.default_rng(0)
    segment = rng.integers(2, size=40_000) * by_segment
    fields = idle_fields(rng, np.array([[0.58, 0.42], [0.42, 0.58]])[segment], 40_000, rate=0.07)
    logs = ocb.Logs(**fields | {"propensity": np.full(40_000, 0.5)})
    certificate = ocb.certify(np.eye(2)[1 - segment], logs, reward_model=np.full((40_000, 2), 0.3))
    assert certificate.improvement > 0
    assert ("played less often" if by_segment else "where about 20,000 are expected") in certificate.verdict
    assert not certificate.deploy


def test_a_losing_candidate_can_refute_the_propensities():
    fields = idle_fields(np.random.default_rng(0), [0.5, 0.5], 4000)
    changes = {"propensity": np.where(fields["action"], 0.4012345, 0.7012345), "reward": 1 - fields["action"]}
    logs = ocb.Logs(**fields | changes)
    selected = ocb.select(logs, [logs.action == 0, logs.action == 1])
    assert (selected.choice, selected.certificate.improvement > 0, selected.certificate.deploy) == (
        0,
        True,
        False,
    )


def test_a_total_per_group_is_void_if_each_group_kept_one_action():
    fields = idle_fields(np.random.default_rng(0), [0.5, 0.5], 1000, group=np.arange(1000))
    logs = repeated(fields, np.arange(3000) // 3)
    certificate = ocb.certify(logs.action == 1, logs, per="group")
    assert certificate.improvement > 0
    assert "drawn afresh" in certificate.faults[0]
