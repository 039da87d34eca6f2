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
        "seen^n": [3, 0],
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


def contents(logs):
    arrays = logs.context, logs.action, logs.reward, logs.propensity.round(9), logs.logging_probs
    return logs.columns, logs.action_names, *(array.tolist() for array in arrays)


NO_LABEL = dict.fromkeys(("_label_cost", "_label_probability", "_label_Action", "_labelIndex"))


def labelled_inside(**label):
    return event(items=[*ITEMS[:2], ITEMS[2] | label], **NO_LABEL)


@pytest.mark.parametrize(
    "line",
    [
        event(p=None, _p=[0.7, 0.1, 0.2]),
        event(p=[0.2, 0.4, 0.4], _p=[0.7, 0.1, 0.2]),
        '{"_p": [0.2, 0.4, 0.4], ' + event()[1:],
        event({"_p": [0.7, 0.1, 0.2]}, p=None),
        event(_label_cost=None, _label_probability=None, _label_Cost=-1, _label_PROBABILITY=0.7),
        labelled_inside(_label="0:-1:0.7"),
        labelled_inside(_label={"Action": 1, "Cost": -1, "Probability": 0.7}),
        labelled_inside(_label_cost=-1, _label_probability=0.7),
        event(pdrop=0.25),
        event(pdrop=0.25, _label_probability=0.525),
        event(pdrop=0.0005, _label_probability=0.69965),
        event(items=[{"item": [{"id": "tea"}, {"sale": 0, "new": False}]}, *ITEMS[1:]]),
        event(items=[item | {"_tag": f"line {place}"} for place, item in enumerate(ITEMS)]),
        event(_original_label_cost=-1.0),
    ],
    ids=range(14),
)
def test_other_spellings_of_an_event_give_the_same_logs(read, line):
    assert contents(read(line)) == contents(read(event()))


def test_objects_of_an_array_and_repeated_keys_share_a_namespace(read):
    parts = [{"city": "Oslo"}, 7, {"visits": 2, "likes": "tea"}, {"visits": 1, "likes": "jam"}]
    repeated = event({"user": {"city": "Oslo", "likes": "jam"}, "again": [{"visits": 3, "likes": "tea"}, 7]})
    logs = read(event({"user": parts}), event({"user": parts[::-1]}), repeated.replace("again", "user"))
    assert logs.columns == ("user^[0]", "user^city", "user^likes=jam", "user^likes=tea", "user^visits")
    assert logs.context.tolist() == [[7, logs.context[0, 1], 1, 1, 3]] * 3


def test_every_string_is_a_category_of_its_own_and_none_is_absent(read):
    texts = ["7", "007", "7.0", "0", "-0", "1", "true", "false", "", " ", "NA", "null", "a", "a ", "1e40"]
    texts += [str(2**60), str(2**60 + 1)]
    logs = read(event(), *(event({"code": text}) for text in texts))
    assert len(set(np.nan_to_num(logs.context[:, 0]).tolist())) == len(texts) + 1
    assert logs.context[1, 0] == 7  # as in a table


def test_actions_that_vary_have_features_and_probabilities_by_place(read):
    cake = {"item": {"id": "cake", "price": 4}}
    pair = event(items=[cake, ITEMS[0]], a=[2, 1], p=[0.7, 0.3], _labelIndex=1)
    logs = read(event(), pair, event(a=[3, 1], p=[0.7, 0.3]))
    assert (logs.action.tolist(), logs.action_columns) == ([2, 1, 2], ("item^id", "item^price"))
    assert logs.eligible.astype(int).tolist() == [[1, 1, 1], [1, 1, 0], [1, 0, 1]]
    assert logs.logging_probs.tolist() == [[0.1, 0.2, 0.7], [0.3, 0.7, 0], [0.3, 0, 0.7]]
    ids, prices = np.moveaxis(logs.action_features, -1, 0)
    assert (ids[1, 1], len(set(ids[:2, :2].ravel())), prices[1].tolist()) == (ids[0, 0], 3, [4, 0, 0])


def test_actions_that_a_leaves_out_are_ineligible_whatever_their_order(read):
    logs = read(event(), event(items=[*ITEMS[1:], ITEMS[0]], a=[3, 1], p=[0.7, 0.3]))
    assert (logs.action.tolist(), logs.eligible[1].tolist()) == ([2, 0], [True, True, False])
    assert logs.logging_probs[1].tolist() == [0.7, 0.3, 0]


def test_tags_separate_actions_with_the_same_features(read):
    ads = [{"_tag": tag, "kind": "ad"} for tag in ("red", "green", "blue")]
    logs = read(event(items=ads), event(items=ads[::-1]))
    assert [logs.action_names[id_] for id_ in logs.action] == ["_tag=blue kind=ad", "_tag=red kind=ad"]


def test_lines_with_no_label_or_no_actions_are_counted_and_change_nothing(read):
    unlabelled = event({"new": 1}, items=ITEMS[:1], pdrop=0.5, **NO_LABEL)
    late = '{"RewardValue": 1, "EventId": "e"}', '{"_label_cost": -1, "c": {"_multi": []}}'
    counts = "no label: 1, the first on line 1; .*no actions in c._multi: 2, the first on line 3"
    with pytest.warns(UserWarning, match=counts):
        assert contents(read(unlabelled, event(), *late)) == contents(read(event()))


def test_malformed_lines_can_be_skipped_but_uneven_sampling_cannot(read):
    bad = event(items=[{}] * 4, a=[3], pdrop=0.5), event()[:-9], "a heading", event({"x": 1e99}), "[" * 10**5
    with pytest.warns(UserWarning, match=r"malformed events: 5, the first on line 1 \(a and p must"):
        assert contents(read(*bad, event(), skip_malformed=True)) == contents(read(event()))
    with pytest.raises(ValueError, match=r"line 2: pdrop is 0\.5 but was 0\.0"):
        read(event(), event(pdrop=0.5), skip_malformed=True)


def uniform_event(index, cost, original):
    ranking = [index + 1, *(id_ for id_ in (1, 2, 3) if id_ != index + 1)]
    label = {"_labelIndex": index, "_label_cost": cost, "_original_label_cost": original}
    return event(a=ranking, p=[1 / 3] * 3, _label_probability=1 / 3, **label)


@pytest.mark.parametrize("online_rows", [0, 590])
def test_apprentice_mode_voids_every_bound_even_in_part_of_the_logs(read, online_rows):
    drawn = np.random.default_rng(0).integers(3, size=600).tolist()
    online = [uniform_event(index, -(index == 0), -(index == 0)) for index in drawn]
    apprentice = [uniform_event(index, -(index == 0), -0.25) for index in drawn]
    first = np.tile([1.0, 0, 0], (600, 1))
    assert ocb.certify(first, read(*online)).deploy
    with pytest.warns(UserWarning, match=f"line {online_rows + 1}: .*apprentice mode"):
        logs = read(*online[:online_rows], *apprentice[online_rows:])
    certificate = ocb.certify(first, logs)
    assert not certificate.deploy
    assert "apprentice" in certificate.faults[0]
    half = logs.split(0.5)[0]
    assert "apprentice" in ocb.evaluate(half, first[: len(half)]).faults[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (event()[:-9], "not valid JSON"),
        ("[1]", "an event must be a JSON object, got '[1]'"),
        (event(_label_cost=None), "there is no _label_cost; found _label_probability"),
        (event(_label_probability=None), "there is no _label_probability"),
        (event(_label_probability=0, p=None), "the probability must be in (0, 1], got 0.0"),
        (event(_label_cost="high"), "_label_cost must be a finite number, got 'high'"),
        (event(_label_cost=2), "a cost of 2.0 is a reward of -2.0, which is outside reward_range"),
        (event(_labelIndex=3), "_labelIndex must be from 0 to 2, got 3"),
        (event(_labelIndex=0), "_label_probability is 0.7 but p gives 0.1"),
        (event(p=[0.7, 0.7, 0.2]), "p must hold probabilities that sum to 1"),
        (event(p=[0.7]), "a and p must be lists of one length"),
        (event(a=[3, 1, 1]), "a must list actions from 1 to 3, each once, got [3, 1, 1]"),
        (event(a=[3, 1, 4]), "a must list actions from 1 to 3, each once, got [3, 1, 4]"),
        (event(items=[{"_label": "0:0:1"}, *ITEMS[1:]]), "more than one action has a label"),
        (event(pdrop=1), "pdrop must be at least 0 and below 1, got 1.0"),
        (event(pdrop=-0.1), "pdrop must be at least 0 and below 1, got -0.1"),
        (event(pdrop=0.5, _label_probability=0.5), "_label_probability is 0.5 but p gives 0.7"),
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
