import numpy as np
import pytest
from support import betting_by_root_finding, leaving_users, play

import ocbjax as ocb

CLICK = np.array([0.3, 0.5, 0.6, 0.9])


def arms(rng, n, logger, **options):
    return play(rng, None, np.tile(CLICK, (n, 1)), np.tile(logger, (n, 1)), **options)


@pytest.mark.optimised
def test_bounds_match_the_formulas_in_the_users_units():
    rng = np.random.default_rng(0)
    reward, propensity, target = rng.uniform(-2, 8, 500), rng.uniform(0.1, 1, 500), rng.random(500)
    logs = ocb.Logs(
        action=np.zeros(500), reward=reward, propensity=propensity, n_actions=2, reward_range=(-2, 8)
    )
    certificate = ocb.certify(target, logs, delta=0.1)
    w, r = target / propensity, (reward + 2) / 10
    assert certificate.value == pytest.approx(-2 + 10 * betting_by_root_finding(w * r, 0.1), rel=1e-9)
    assert certificate.improvement == pytest.approx(
        10 * (betting_by_root_finding((w - 1) * r + 1, 0.1) - 1), abs=1e-8
    )
    assert certificate.logger_value == pytest.approx(reward.mean())


@pytest.mark.parametrize("logger", [[0.25] * 4, [0.6, 0.3, 0.098, 0.002]], ids=["mild", "heavy"])
@pytest.mark.slow
def test_coverage(logger):
    rng, target, delta = np.random.default_rng(1), np.array([0, 0.2, 0.6, 0.2]), 0.1
    runs = [arms(rng, 500, logger) for _ in range(400)]
    certificates = [ocb.certify(target[logs.action], logs, delta=delta) for logs in runs]
    value, improvement = np.array([(each.value, each.improvement) for each in certificates]).T
    assert np.mean(value > target @ CLICK) <= delta
    assert np.mean(improvement > (target - logger) @ CLICK) <= delta
    assert np.median(value) > 0.25


@pytest.mark.parametrize("group_limit", [None, 20])
@pytest.mark.slow
def test_coverage_with_users_who_leave_after_a_click(group_limit):
    rng, misses, values, averaged = np.random.default_rng(2), [], [], []
    for _ in range(200):
        logs, true = leaving_users(rng)
        certificate = ocb.certify(logs.action == 0, logs, group_limit=group_limit)
        misses.append((certificate.value > true[0], certificate.improvement > true[0] - true.mean()))
        values.append(certificate.value)
        terms = 2 * (logs.action == 0) * logs.reward
        averaged.append(
            betting_by_root_finding(np.bincount(logs.group, terms) / np.bincount(logs.group), 0.05)
        )
    assert (np.mean(misses, axis=0) <= 0.05).all()
    assert np.median(values) > 0.5 * true[0]
    assert np.mean(np.array(averaged) > true[0]) > 0.9  # the simulation does catch a wrong treatment


@pytest.mark.optimised
def test_groups_keep_their_first_rows_and_pay_for_an_unstated_limit():
    rng = np.random.default_rng(3)
    group = np.tile(np.arange(100), 3)
    logs = arms(rng, 300, [0.25] * 4, group=group)
    terms = (4.0 * (logs.action == 3) * logs.reward).reshape(3, 100)
    stated, unstated = (ocb.certify(logs.action == 3, logs, group_limit=limit) for limit in (2, None))
    assert stated.value == pytest.approx(betting_by_root_finding(terms[:2].sum(axis=0), 0.05, 2, 2))
    assert stated.rows == 200
    assert "first 2 rows, leaving out 100" in stated.verdict
    assert unstated.value == pytest.approx(betting_by_root_finding(terms.sum(axis=0), 0.05 / 12, 3, 4))
    assert (unstated.rows, unstated.group_limit) == (300, 4)


def test_a_few_large_groups_are_never_dropped_unasked():
    logs = arms(np.random.default_rng(4), 8000, [0.25] * 4, group=np.minimum(np.arange(8000), 4000))
    everyone = ocb.certify(logs.action == 3, logs)
    assert (everyone.rows, everyone.deploy) == (8000, False)
    assert "set group_limit" in everyone.verdict
    assert ocb.certify(logs.action == 3, logs, group_limit=1).deploy


def test_a_policy_that_looks_at_the_rest_of_the_batch_is_refused():
    rng = np.random.default_rng(7)
    logs = play(rng, rng.normal(size=(200, 4)), np.tile(CLICK, (200, 1)), np.full((200, 4), 0.25))
    with pytest.raises(ValueError, match="depends on the rest of the batch"):
        ocb.certify(ocb.policies.Softmax(lambda x: x - x.mean(axis=0, keepdims=True)), logs)


def test_the_logger_itself_is_never_deployed():
    logs = arms(np.random.default_rng(5), 20_000, [0.1, 0.2, 0.3, 0.4])
    certificate = ocb.certify(logs.propensity, logs)
    assert -0.001 < certificate.improvement < 0
    assert certificate.verdict.startswith("Do not deploy")


def test_any_object_with_log_prob_is_a_policy():
    class LastArm:
        def log_prob(self, context, action):
            return np.where(action == 3, 0, -np.inf)

    logs = arms(np.random.default_rng(6), 40_000, [0.25] * 4)  # more rows than one chunk
    assert ocb.certify(LastArm(), logs) == ocb.certify(logs.action == 3, logs)


@pytest.mark.optimised
def test_a_vanishing_propensity_gives_a_finite_certificate():
    logs = ocb.Logs(action=[0] * 50, reward=[1] * 50, log_propensity=[-5000.0] + [0] * 49, n_actions=2)
    assert 0 <= ocb.certify(np.ones(50), logs).value <= 1


def test_a_broken_policy_is_refused():
    logs = ocb.Logs(
        context=[[1.0, 1.0], [0.0, 1.0]], action=[0, 1], reward=[1, 1], propensity=[0.5, 0.5], n_actions=2
    )
    with pytest.raises(ValueError, match="row 1 is nan"):
        ocb.certify(ocb.policies.Greedy(lambda x: x / x), logs)
    with pytest.raises(ValueError, match="has 1 actions but the logs have n_actions=2"):
        ocb.certify(ocb.policies.Greedy(lambda x: x[:, :1]), logs)
    with pytest.raises(ValueError, match="must be a policy"):
        ocb.certify(ocb.models.Linear(2, 2), logs)
    with pytest.raises(ValueError, match="delta"):
        ocb.certify([1, 1], logs, delta=95)
