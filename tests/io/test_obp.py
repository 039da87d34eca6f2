import gzip
import re

import numpy as np
import pytest

import ocbjax as ocb

OBD_NAMES = {"action": "item_id", "reward": "click", "propensity": "propensity_score"}
OBD_HEADER = (
    ",timestamp,item_id,position,click,propensity_score,user_feature_0,user_feature_1,user_feature_2,"
    "user_feature_3,user-item_affinity_0,user-item_affinity_1,user-item_affinity_2"
)
FEEDBACK = {
    "n_rounds": 3,
    "n_actions": 2,
    "context": np.array([[1], [0], [1]], np.uint8),
    "action_context": np.eye(2),
    "action": np.array([1, 0, 1]),
    "position": np.array([0, 2, 1]),
    "reward": np.array([0, 1, 1]),
    "pscore": np.array([0.9, 0.3, 0.8]),
    "pi_b": np.tile([[0.1, 0.2, 0.3], [0.9, 0.8, 0.7]], (3, 1, 1)),
}


def test_positions_join_the_context_and_choose_the_loggers_probabilities():
    logs = ocb.io.from_obp(FEEDBACK)
    assert logs.context.tolist() == [[1, 1, 0, 0], [0, 0, 0, 1], [1, 0, 1, 0]]
    assert logs.logging_probs.tolist() == [[0.1, 0.9], [0.3, 0.7], [0.2, 0.8]]
    assert (logs.action.tolist(), logs.reward.tolist()) == ([1, 0, 1], [0, 1, 1])
    np.testing.assert_allclose(logs.propensity, FEEDBACK["pscore"])


def test_synthetic_feedback_has_no_position():
    one_slot = {"position": None, "pi_b": FEEDBACK["pi_b"][:, :, :1], "pscore": [0.9, 0.1, 0.9]}
    logs = ocb.io.from_obp(FEEDBACK | one_slot)
    assert (logs.context.tolist(), logs.logging_probs.tolist()) == ([[1], [0], [1]], [[0.1, 0.9]] * 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pscore": None}, "has no 'pscore'; found 'n_rounds'"),
        ({"pscore": [0.9, 50, 0.8]}, "pscore must be in (0, 1], but row 1 is 50"),
        ({"position": [1, 3, 2]}, "position must be a whole number from 0 to 2, but row 1 is 3"),
        ({"position": [0, 1]}, "position has 2 rows but action has 3"),
        ({"position": [0, 1, 2**30], "pi_b": None}, "number the positions from 0"),
        ({"slate_id": [0, 0, 1]}, "no 'n_unique_action'"),
    ],
)
def test_bad_feedback_names_the_key(change, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ocb.io.from_obp(FEEDBACK | change)


def test_a_file_in_the_open_bandit_layout(tmp_path):
    (tmp_path / "men.csv").write_text(
        f"{OBD_HEADER}\n"
        "0,2020-01-02 00:00:09.000001+00:00,1,3,0,0.25,aa,bb,cc,dd,0.0,2.0,0.0\n"
        "1,2020-01-02 00:00:01.500000+00:00,0,1,1,0.5,aa,ee,cc,dd,1.0,0.0,0.0\n"
    )
    logs = ocb.io.read_obd(tmp_path / "men.csv", n_actions=3)
    assert (logs.action.tolist(), logs.reward.tolist(), logs.n_actions) == ([1, 0], [0, 1], 3)
    np.testing.assert_allclose(logs.propensity, [0.25, 0.5])
    assert logs.columns == ("position", *(f"user_feature_{number}" for number in range(4)))
    assert logs.context[:, 0].tolist() == [3, 1]
    assert (logs.context[0] == logs.context[1]).tolist() == [False, True, False, True, True]
    chosen = ocb.io.read_obd(tmp_path / "men.csv", context=["user-item_affinity_1"])
    assert chosen.context.tolist() == [[2], [0]]


def test_the_rows_of_a_page_are_a_group_with_its_time(tmp_path):
    seconds = [9, 9, 1]
    lines = (f"0,2020-01-02 00:00:0{second}+00:00,30,1,0,0.5,a,b,c,d,0,0,0" for second in seconds)
    (tmp_path / "men.csv").write_text("\n".join([OBD_HEADER, *lines]))
    logs = ocb.io.read_obd(tmp_path / "men.csv")
    assert (logs._units().tolist(), logs.n_actions) == ([1, 1, 0], 31)
    assert [time.second for time in logs.time.tolist()] == seconds
    plain = ocb.io.read_obd(tmp_path / "men.csv", time=None)
    assert plain.time is plain.group is None
    assert ocb.Logs.concatenate([logs[:2], logs[2:]])._count_units() == 2
    (tmp_path / "bare.csv").write_text("item_id,click,propensity_score\n1,0,0.5")
    assert ocb.io.read_obd(tmp_path / "bare.csv", context=None).time is None


@pytest.mark.parametrize(
    "read",
    [ocb.io.read_obd, lambda path: ocb.read_logs(path, **OBD_NAMES, context=["position"])],
    ids=["read_obd", "read_logs"],
)
def test_a_campaign_gives_the_estimates_of_its_columns(read, tmp_path):
    rng = np.random.default_rng(0)
    logger, target = rng.dirichlet(np.ones(5), (2, 3))  # each [position, item]
    slot = rng.integers(3, size=200)
    item, click = np.array([rng.choice(5, p=logger[at]) for at in slot]), rng.integers(2, size=200)
    with gzip.open(tmp_path / "men.csv.gz", "wt") as file:
        print(OBD_HEADER, file=file)
        for row, cells in enumerate(zip(item, slot + 1, click, logger[slot, item], strict=True)):
            print(row, "2020-01-02 00:00:09+00:00", *cells, "aa,bb,cc,dd,0.0,2.0,0.0", sep=",", file=file)
    logs = read(tmp_path / "men.csv.gz")
    played = target[logs.context[:, 0].astype(int) - 1, logs.action]
    ips, snips = (ocb.evaluate(logs, played, estimator=name) for name in ("ips", "snips"))
    w = target[slot, item] / logger[slot, item]
    np.testing.assert_allclose(
        [ips.value, snips.value, ips.mean_weight, ips.max_weight, ips.effective_sample_size],
        [np.mean(w * click), w @ click / w.sum(), w.mean(), w.max(), w.sum() ** 2 / (w @ w)],
        rtol=1e-9,
    )


def test_slate_feedback_gives_each_slots_conditional_propensity():
    slates = {"n_unique_action": 3, "slate_id": [0, 0, 1, 1], "position": [0, 1, 0, 1], "context": [[1], [2]]}
    slates |= {"action": [2, 0, 1, 2], "reward": [1, 0, 0, 1], "pscore_cascade": [0.5, 0.125, 0.2, 0.1]}
    logs = ocb.io.from_obp(slates)
    assert (logs.action.tolist(), logs.reward.tolist()) == ([[2, 0], [1, 2]], [[1, 0], [0, 1]])
    np.testing.assert_allclose(logs.propensity, [[0.5, 0.25], [0.2, 0.5]])
    with pytest.raises(ValueError, match="in every slate, but row 1"):
        ocb.io.from_obp(slates | {"slate_id": [0, 1, 1, 0]})
