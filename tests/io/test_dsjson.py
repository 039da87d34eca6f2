import gzip
import json
import re

import numpy as np
import pytest

import ocbjax as ocb

ITEMS = [{"item": {"id": name}} for name in ("tea", "coffee", "juice")]


def event(shared=(), items=ITEMS, **changes):
    label = {"_label_cost": -1, "_label_probability": 0.7, "_label_Action": 3, "_labelIndex": 2}
    fields = label | {"a": [3, 1, 2], "p": [0.7, 0.1, 0.2], "c": dict(shared, _multi=items)} | changes
    return json.dumps({key: value for key, value in fields.items() if value is not None})


@pytest.fixture
def read(tmp_path):
    def read(*lines, **options):
        (tmp_path / "logs.json").write_text("\n".join(lines))
        return ocb.io.read_dsjson(tmp_path / "logs.json", **options)

    return read


def test_the_label_index_names_the_action_however_the_ids_are_counted_or_ordered(read):
    logs = read(event(), event(a=[2, 0, 1], _label_Action=2, _label_cost=0), event(items=ITEMS[::-1]))
    assert logs.action_names == ("item^id=tea", "item^id=coffee", "item^id=juice")
    assert (logs.action.tolist(), logs.reward.tolist()) == ([2, 2, 0], [1, 0, 1])
    np.testing.assert_allclose(logs.propensity, 0.7)
    assert logs.logging_probs.tolist() == [[0.1, 0.2, 0.7], [0.1, 0.2, 0.7], [0.7, 0.2, 0.1]]
    assert read(event(), event(p=None)).logging_probs is None


def test_shared_features_become_columns(read):
    user = {"age": 30, "city": "Oslo", "new": True, "paid": False, "job": None, "_id": 5, "_text": "a b a"}
    logs = read(event({"user": user, "taste": [0.5, 2], "seen": [{"n": 3}]}), event({"user": {"age": 4}}))
    oslo = ocb.Logs(context=[["Oslo"]], columns=["city"], action=[0], reward=[0], propensity=[1], n_actions=1)
    assert dict(zip(logs.columns, logs.context.T.tolist(), strict=True)) == {
        "seen^[0]^n": [3, 0],
        "taste^[0]": [0.5, 0],
        "taste^[1]": [2, 0],
        "user^_text=a": [2, 0],
        "user^_text=b": [1, 0],
        "user^age": [30, 4],
        "user^city": [oslo.context.item(), 0],
        "user^new": [1, 0],
    }


def test_a_bom_crlf_blank_lines_and_gzip_change_nothing(tmp_path):
    text = "\ufeff" + event({"x": 1}) + "\r\n\r\n" + event({"x": 2}) + "\r\n"
    (tmp_path / "logs.json.gz").write_bytes(gzip.compress(text.encode()))
    assert ocb.io.read_dsjson(tmp_path / "logs.json.gz").context.tolist() == [[1], [2]]


def test_events_that_vw_skips_are_counted_aloud(read):
    with pytest.warns(UserWarning, match="_skipLearn: 1, the first on line 2"):
        assert len(read(event(), event(_skipLearn=True), event(_skipLearn=False))) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (event()[:-9], "not valid JSON"),
        ("[1]", "an event must be a JSON object, got '[1]'"),
        ('{"RewardValue": 1}', "there is no _label_cost; found RewardValue"),
        (event(_label_probability=None), "there is no _label_probability"),
        (event(_label_probability=0, p=None), "the probability must be in (0, 1], got 0.0"),
        (event(_label_cost="high"), "_label_cost must be a finite number, got 'high'"),
        (event(_label_cost=2), "a cost of 2.0 is a reward of -2.0, which is outside reward_range"),
        (event(_labelIndex=3), "_labelIndex must be from 0 to 2, got 3"),
        (event(_labelIndex=0), "_label_probability is 0.7 but p gives 0.1"),
        (event(p=[0.7, 0.7, 0.2]), "p must hold probabilities that sum to 1"),
        (event(p=[0.7]), "a and p must be lists of one length"),
        (event(a=[3, 1], p=[0.7, 0.3]), "a must list each of 3 actions once, got [3, 1]; action sets that"),
        (event(items=[*ITEMS, {}]), "this event has 4 actions but the first has 3; action sets that vary"),
        (event(items=[*ITEMS[:2], {"id": 9}]), "this event has the action 'id:9.0', which the first lacks"),
        (event(c=[]), "c._multi must list an object for each action"),
        (event({"x": float("nan")}), "feature 'x' must be a finite number, got nan"),
        (event(pdrop=0.5), "pdrop is 0.5 but was 0.0"),
        (event(_label_ca={}), "_label_ca marks continuous actions"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_names_the_file_the_line_and_the_value(read, line, message):
    with pytest.raises(ValueError, match=re.escape(f"logs.json, line 3: {message}")):
        read(event(), "", line)
