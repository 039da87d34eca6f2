"""Arguments that could be read in two ways, and estimates that could mislead."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import play

import ocbjax as ocb

N = 900
CLICK = np.tile([0.1, 0.3, 0.8], (N, 1))
LOGS, NAMED = (
    play(np.random.default_rng(0), None, CLICK, np.full((N, 3), 1 / 3), action_names=names)
    for names in (None, ["post", "mail", "sms"])
)
TARGET = np.tile([0.1, 0.2, 0.7], (N, 1))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(("logs", "labels"), [(NAMED, ["post", "mail", "sms"]), (LOGS, ["0", "1", "2"])])
def test_a_frames_columns_are_matched_by_their_labels(frame, logs, labels):
    def shuffled(table):
        return frame({labels[action]: table[:, action] for action in (2, 0, 1)})

    other = TARGET[:, ::-1]
    assert ocb.certify(shuffled(TARGET), logs, baseline=shuffled(other)) == ocb.certify(
        TARGET, logs, baseline=other
    )
    expected = ocb.evaluate(logs, TARGET, estimator="direct", reward_model=CLICK).value
    for model in (shuffled(CLICK), lambda context: shuffled(CLICK[: len(context)])):
        assert ocb.evaluate(logs, TARGET, estimator="direct", reward_model=model).value == pytest.approx(
            expected
        )


def test_a_frame_with_no_labels_is_read_in_order():
    for frame in (pd.DataFrame(TARGET), pl.DataFrame(TARGET)):
        assert ocb.certify(frame, NAMED) == ocb.certify(TARGET, NAMED)
    assert ocb.certify(pd.DataFrame(TARGET, columns=["a", "b", "c"]), LOGS).deploy


@pytest.mark.parametrize(
    ("logs", "target", "warning"),
    [
        (NAMED, pd.DataFrame(TARGET, columns=["p_sms", "p_mail", "p_post"]), "may not be matched"),
        (LOGS, pd.DataFrame(TARGET, columns=[1, 2, 3]), "may not be matched"),
        (LOGS, (LOGS.action == 2).astype(np.uint8), "chosen actions"),
        (LOGS, (LOGS.action == 2).astype(int).tolist(), "chosen actions"),
        (LOGS, pd.Series(LOGS.action == 2).astype("Int64"), "chosen actions"),
    ],
)
def test_an_ambiguous_target_still_runs_but_warns_and_is_not_deployed(logs, target, warning):
    with pytest.warns(UserWarning, match=warning):
        certificate = ocb.certify(target, logs)
    assert certificate.improvement == ocb.certify(np.asarray(target, float), logs).improvement > 0
    assert not certificate.deploy
    assert warning in certificate.verdict
    with pytest.warns(UserWarning, match=warning):
        assert not ocb.select(logs, [target]).certificate.deploy


def test_ids_above_1_are_refused_with_the_way_to_pass_them():
    with pytest.raises(ValueError, match=r"np\.eye"):
        ocb.evaluate(LOGS, LOGS.action)


@pytest.mark.parametrize("reward_range", [(0, 6), (5, 6), (-500, 500)])
@pytest.mark.parametrize("clip", [None, 1.5])
def test_ips_is_the_mean_of_weight_times_reward_whatever_the_range(reward_range, clip):
    fields = {"action": LOGS.action, "propensity": LOGS.propensity, "n_actions": 3}
    logs = ocb.Logs(**fields, reward=5 + LOGS.reward, reward_range=reward_range)
    w = np.minimum(3 * TARGET[0, logs.action], clip or np.inf)
    assert ocb.evaluate(logs, TARGET, estimator=ocb.objectives.IPS(clip=clip)).value == pytest.approx(
        np.mean(w * logs.reward)
    )


@pytest.mark.parametrize("earned", [0, 1])
def test_an_estimate_beyond_the_range_gets_a_note_and_an_interval_with_a_width(earned):
    action = np.repeat([0, 1], [30, 570])
    logs = ocb.Logs(
        action=action, reward=np.full(600, earned), propensity=np.where(action, 0.98, 0.02), n_actions=2
    )
    options = {"estimator": "doubly_robust", "reward_model": np.full((600, 2), 0.5)}
    report = ocb.evaluate(logs, np.tile([1.0, 0], (600, 1)), **options)
    assert report.value == pytest.approx(0.5 + 2.5 * (earned - 0.5))
    assert (report.lower, report.upper) == (0, 1)
    assert "outside the possible range" in str(report)


def test_probs_that_are_not_those_of_log_prob_are_never_used():
    class Contrary:
        def log_prob(self, context, action):
            return np.log(TARGET[0, ::-1][action])

        def probs(self, context):
            return TARGET[: len(context)]

    assert ocb.certify(Contrary(), LOGS).improvement == pytest.approx(
        ocb.certify(TARGET[0, ::-1][LOGS.action], LOGS).improvement
    )


def test_booleans_for_two_actions_are_doubted_unless_they_follow_the_logged_action():
    rng = np.random.default_rng(0)
    regular = rng.random(N) < 0.5
    logs = ocb.Logs(action=rng.integers(2, size=N), reward=regular, propensity=np.full(N, 0.5), n_actions=2)
    with pytest.warns(UserWarning, match="chosen actions"):
        assert not ocb.certify(regular, logs).deploy
    assert not ocb.certify(logs.action == 1, logs).faults
