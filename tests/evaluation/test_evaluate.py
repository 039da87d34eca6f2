import numpy as np
import pytest
from support import betting_by_root_finding, leaving_users

import ocbjax as ocb


def uniform_logs(n=400, **options):
    rng = np.random.default_rng(0)
    columns = {"action": rng.integers(2, size=n), "reward": rng.random(n), "propensity": np.full(n, 0.5)}
    return ocb.Logs(**columns | {"context": rng.normal(size=(n, 3)), "n_actions": 3} | options)


@pytest.mark.optimised
def test_every_form_of_target_gives_the_formulas():
    logs = uniform_logs(reward_range=(-1, 3))
    policy = ocb.policies.Softmax(lambda x: x)
    probs = np.asarray(policy.probs(logs.context))
    logged = probs[np.arange(400), logs.action]
    w, r = logged / 0.5, (logs.reward + 1) / 4
    for target in (policy, probs, logged.tolist()):
        report = ocb.evaluate(logs, target, interval="betting")
        assert report.value == pytest.approx(np.mean(w * logs.reward), abs=1e-5)
        assert report.lower == pytest.approx(-1 + 4 * betting_by_root_finding(w * r, 0.025), abs=1e-5)
        assert report.upper == pytest.approx(3 - 4 * betting_by_root_finding(w * (1 - r), 0.025), abs=1e-5)
        assert report.effective_sample_size == pytest.approx(w.sum() ** 2 / (w**2).sum(), rel=1e-5)
        assert (report.mean_weight, report.max_weight) == pytest.approx((w.mean(), w.max()), rel=1e-5)


def test_the_interval_covers_with_users_who_leave():
    rng, covered = np.random.default_rng(1), []
    for _ in range(60):
        logs, true = leaving_users(rng)
        report = ocb.evaluate(logs, logs.action == 1)
        covered.append(report.lower <= true[1] <= report.upper)
    assert np.mean(covered) >= 0.95


def test_no_overlap_leaves_the_whole_range_and_says_so():
    report = ocb.evaluate(uniform_logs(reward_range=(-1, 3)), [[0, 0, 1]] * 400)
    assert (report.lower, report.upper, report.effective_sample_size) == (-1, 3, 0)
    assert "no overlap" in str(report)


@pytest.mark.parametrize(
    ("logs", "target", "note"),
    [
        (uniform_logs(), [0.1, 0.1, 0.8], "Overlap is poor"),
        (uniform_logs(propensity=np.full(400, 0.05)), [0.5, 0.5, 0], "propensities are wrong"),
        (uniform_logs(20), [0.5, 0.5, 0], "Evidence is thin"),
    ],
)
def test_weak_logs_are_explained(logs, target, note):
    report = ocb.evaluate(logs, [target] * len(logs))
    assert note in report.notes[0]
    assert 0 <= report.lower <= report.upper <= 1


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ([0.5, -0.1], r"target .* row 1 is -0\.1"),
        ([np.nan, 0.5], "target .* row 0 is nan"),
        ([0.5], "target has 1 rows"),
        ([[0.5, 0.5]] * 2, "has 2 actions"),
        ([[1, 0, 0], [1, 1, 0]], r"sum of each row of target .* row 1 is 2\.0"),
    ],
)
def test_bad_targets_are_named(target, message):
    with pytest.raises(ValueError, match=message):
        ocb.evaluate(uniform_logs(2), target)
