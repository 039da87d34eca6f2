import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from support import betting_by_root_finding, leaving_users, play

import ocbjax as ocb
from ocbjax import _chunks, objectives as obj

N, WEIGHT_LIMIT = 500, 3.0
RNG = np.random.default_rng(0)
CONTEXT = RNG.normal(size=(N, 3))
PI, Q = special.softmax(CONTEXT, axis=1), special.expit(2 * CONTEXT)
LOGS = play(RNG, CONTEXT, Q, np.full((N, 3), 1 / 3))
ROW = np.arange(N), LOGS.action
W, R, D = 3 * PI[ROW], LOGS.reward, (PI * Q).sum(axis=1)
DR = D + W * (R - Q[ROW])
FINITE_SAMPLE = ["betting", "log_smoothing", "hoeffding", "bernstein"]
ASYMPTOTIC = ["empirical_likelihood", "dro_chi2", "dro_kl", "dro_burg", "dro_hellinger"]
SNIPS = W @ R / W.sum()


@pytest.mark.parametrize(
    ("estimator", "terms"),
    [
        ("ips", W * R),
        ("snips", SNIPS + W * (R - SNIPS) / W.mean()),
        ("control_variate", W * (R - R.mean()) + R.mean()),
        ("direct", D),
        ("doubly_robust", DR),
    ],
)
def test_chi2_gives_each_estimator_its_normal_interval_in_the_rewards_units(estimator, terms):
    columns = {"action": LOGS.action, "propensity": LOGS.propensity, "n_actions": 3}
    logs = ocb.Logs(**columns, reward=4 * R - 1, reward_range=(-1, 3))
    report = ocb.evaluate(logs, PI, estimator=estimator, interval="dro_chi2", reward_model=4 * Q - 1)
    expected = 4 * (terms.mean() + np.array([0, -1, 1]) * stats.norm.isf(0.025) * terms.std() / N**0.5) - 1
    if estimator == "ips":  # it is of the rewards as they were logged
        expected = (own := W * logs.reward).mean() + np.array([0, -1, 1]) * stats.norm.isf(
            0.025
        ) * own.std() / N**0.5
    np.testing.assert_allclose([report.value, report.lower, report.upper], expected, atol=1e-6)
    assert f"by {estimator}," in str(report)
    assert "chi2 (asymptotic)" in str(report)


def test_hoeffding_takes_its_range_from_the_clip():
    report = ocb.evaluate(LOGS, PI, estimator=obj.IPS(clip=2.0), interval="hoeffding")
    w, margin = np.minimum(W, 2), 2 * np.sqrt(np.log(40) / (2 * N))
    assert (report.lower, report.upper) == pytest.approx(
        (np.mean(w * R) - margin, 1 - np.mean(w * (1 - R)) + margin)
    )
    assert (report.estimator, report.finite_sample) == ("regularised ips", True)


def test_doubly_robust_is_finite_sample_with_a_fixed_model_and_a_known_range():
    report = ocb.evaluate(LOGS, PI, estimator="doubly_robust", reward_model=Q, weight_limit=WEIGHT_LIMIT)
    assert (report.interval, report.finite_sample) == ("betting", True)
    assert report.lower == pytest.approx(betting_by_root_finding(DR + 3, 0.025) - 3, abs=1e-5)
    assert report.upper == pytest.approx(4 - betting_by_root_finding(4 - DR, 0.025), abs=1e-5)


@pytest.mark.parametrize("estimator", ["doubly_robust", obj.ControlVariate(baseline=0.5)])
def test_a_limit_that_the_mean_weight_refutes_gives_no_bound(estimator):
    logs = play(np.random.default_rng(2), None, Q, np.tile([0.5, 0.5, 0], (N, 1)))
    target, options = [[0.3, 0.3, 0.4]] * N, {"estimator": estimator, "reward_model": Q, "weight_limit": 2}
    with pytest.raises(ValueError, match="exceed weight_limit or were never explored"):
        ocb.evaluate(logs, target, interval="betting", **options)
    assert "Overlap is poor" in str(ocb.evaluate(logs, target, **options))


def test_a_far_zero_does_not_magnify_rounded_probabilities():
    columns = {"action": LOGS.action, "propensity": LOGS.propensity, "n_actions": 3}
    logs = ocb.Logs(**columns, reward=np.full(N, 1000.5), reward_range=(1000, 1001))
    options = {"estimator": "doubly_robust", "reward_model": np.full((N, 3), 1000.5), "weight_limit": 2}
    report = ocb.evaluate(logs, [[0.3336] * 3] * N, **options)
    assert report.value == pytest.approx(1000.5, abs=1e-3)
    assert f"[{report.lower:.2f}," in str(report)


def test_a_policy_and_a_reward_model_are_asked_in_chunks(monkeypatch):
    monkeypatch.setattr(_chunks, "_NUMBERS_IN_A_CHUNK", 128 * 64)
    asked = []

    def reward_model(context):
        asked.append(len(context))
        return special.expit(2 * context)

    policy = ocb.policies.Softmax(lambda x: x)
    report = ocb.evaluate(
        LOGS, policy, estimator="doubly_robust", reward_model=reward_model, interval="dro_kl"
    )
    assert report.value == pytest.approx(DR.mean(), abs=1e-6)
    assert (max(asked), sum(asked)) == (64, N)


@pytest.mark.parametrize("interval", FINITE_SAMPLE + ASYMPTOTIC)
def test_every_interval_covers_with_users_who_leave(interval):
    rng, covered, widths = np.random.default_rng(1), [], []
    for _ in range(12):
        logs, true = leaving_users(rng, users=600, longest=8)
        report = ocb.evaluate(logs, logs.action == 1, interval=interval, weight_limit=2, group_limit=8)
        covered.append(report.lower <= true[1] <= report.upper)
        widths.append(report.upper - report.lower)
    assert report.finite_sample == (interval in FINITE_SAMPLE)
    assert sum(covered) >= (12 if report.finite_sample else 10)
    assert max(widths) < (0.5 if report.finite_sample else 0.1)


@pytest.mark.parametrize("interval", FINITE_SAMPLE + ASYMPTOTIC)
def test_copies_of_a_row_add_no_evidence(interval):
    copies = np.repeat(np.arange(N), 4)
    columns = {name: getattr(LOGS, name)[copies] for name in ("action", "reward", "propensity")}
    options = {"interval": interval, "weight_limit": WEIGHT_LIMIT}
    once = ocb.evaluate(LOGS, PI, **options)
    copied = ocb.evaluate(
        ocb.Logs(**columns, n_actions=3, group=copies), PI[copies], group_limit=4, **options
    )
    assert (copied.lower, copied.upper) == pytest.approx((once.lower, once.upper), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"estimator": "snips"}, "depends on all the rows"),
        ({"estimator": "control_variate"}, "depends on all the rows"),
        ({"estimator": "self_normalised_doubly_robust"}, "depends on all the rows"),
        ({"estimator": "direct"}, "its model's bias"),
        ({"estimator": "doubly_robust", "reward_model": 2 * Q}, "outside reward_range"),
        ({"estimator": "doubly_robust", "weight_limit": None}, "no known range"),
        ({"estimator": obj.DoublyRobust(clip=2.0)}, "unknown direction"),
        ({"estimator": obj.IPS(weight=lambda w: ocb.weights.power_mean(w, 0.1))}, "can raise a weight"),
        ({"estimator": obj.IPS(weight=lambda w: jnp.minimum(w, w.mean()))}, "depend on the other rows"),
    ],
)
def test_a_pairing_that_would_void_a_bound_raises_and_is_never_the_default(options, reason):
    options = {"reward_model": Q, "weight_limit": WEIGHT_LIMIT} | options
    for interval in FINITE_SAMPLE:
        with pytest.raises(ValueError, match=reason):
            ocb.evaluate(LOGS, PI, interval=interval, **options)
    if options["weight_limit"]:  # without one, the uniform logger allows a control variate
        assert not ocb.evaluate(LOGS, PI, **options).finite_sample


@pytest.mark.parametrize(
    ("target", "options", "note"),
    [
        (PI, {"estimator": "direct", "reward_model": Q}, "reward model's errors"),
        (PI, {"estimator": obj.IPS(clip=2.0)}, f"regularising {np.sum(W > 2.002)} of the weights"),
        (PI, {"reward_model": Q}, "ips ignores the reward model"),
        (np.zeros(N), {"estimator": "snips"}, "it is the whole range"),
    ],
)
def test_the_report_says_what_it_leaves_out(target, options, note):
    assert note in str(ocb.evaluate(LOGS, target, interval="dro_kl", **options))


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (PI, {"estimator": "dr"}, "one of ips, snips"),
        (PI, {"interval": "jackknife"}, "one of betting"),
        (PI, {"interval": "bernstein"}, "fixed beforehand"),
        (PI, {"weight_limit": 2}, "logs hold a weight of"),
        (PI, {"estimator": obj.IPS(clip=2.0), "interval": "empirical_likelihood"}, "true weights"),
        (PI[ROW], {"estimator": "direct", "reward_model": Q}, "probability of every action"),
        (PI, {"estimator": "direct", "reward_model": Q[:5]}, "reward_model has 5 rows"),
        (PI, {"estimator": "direct", "reward_model": Q[:, :2]}, "must give shape"),
        (PI, {"estimator": "direct", "reward_model": Q * np.nan}, "must be finite"),
    ],
)
def test_mistakes_are_explained(target, options, message):
    with pytest.raises(ValueError, match=message):
        ocb.evaluate(LOGS, target, **options)
