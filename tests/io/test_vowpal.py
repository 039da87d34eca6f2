import gzip
import re
import warnings

import numpy as np
import pytest
from hypothesis import given, seed, settings, strategies as st

import ocbjax as ocb
from ocbjax import _checks

CB = "2:-1:0.5 |user age:30 mobile | x:0.5\n1:0:0.25 'tag |user:2 age:10 city:oslo\n3:-0.5:1 tag| x x\n"
ADF = """shared |user age:30
|item tea
0:-1:0.5 |item coffee price:2

shared |user age:40 mobile
1:0:0.25 |item price:2 coffee
|item tea

0:-1:0.1 |item tea
|item coffee price:2
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vw")

    def read(content, name="logs.vw", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ocb.io.read_vw(folder / name, **options)

    return read


def contents(logs):
    arrays = logs.context, logs.action, logs.reward, logs.log_propensity
    return logs.columns, logs.action_names, *(array.tolist() for array in arrays)


def test_actions_count_from_one_and_rewards_are_minus_costs(read):
    logs = read(CB)
    assert (logs.action.tolist(), logs.action_names) == ([1, 0, 2], ("1", "2", "3"))
    assert logs.reward.tolist() == [1, 0, 0.5]
    np.testing.assert_allclose(logs.propensity, [0.5, 0.25, 1])
    assert logs.columns == ("user^age", "user^city=oslo", "user^mobile", "x")
    assert logs.context.tolist() == [[30, 0, 1, 0.5], [20, 2, 0, 0], [0, 0, 0, 2]]
    assert read(CB, n_actions=5).n_actions == 5


def test_an_adf_action_is_known_by_its_line_and_not_by_its_label(read):
    logs = read(ADF)
    assert logs.action_names == ("item^tea", "item^coffee item^price:2.0")
    assert logs.action.tolist() == [1, 1, 0]
    assert (logs.columns, logs.context.tolist()) == (("user^age", "user^mobile"), [[30, 0], [40, 1], [0, 0]])


def test_adf_actions_without_features_keep_their_places(read):
    logs = read("|\n|\n0:-1:0.5 |\n\n0:0:0.5 |\n|\n|\n")
    assert (logs.action.tolist(), logs.n_actions, logs.action_names) == ([2, 0], 3, None)


def test_a_list_of_all_actions_is_no_restriction(read):
    assert read("1:-1:0.5 2 3 | x\n1 2:0:0.5 3 | x\n1:0:0.5 | x").n_actions == 3


def test_a_list_of_some_actions_makes_the_rest_ineligible(read):
    logs = read("1:-1:0.5 3 | x\n2:0:0.25 | x\n2:7 4:-1:0.5 1:3:0 | x")
    assert (logs.action.tolist(), logs.reward.tolist()) == ([0, 1, 3], [1, 0, 1])
    assert logs.eligible.astype(int).tolist() == [[1, 0, 1, 0], [1, 1, 1, 1], [1, 1, 0, 1]]
    assert (logs.action_names, logs.action_features) == (("1", "2", "3", "4"), None)


def test_actions_that_vary_keep_their_places_and_their_features(read):
    logs = read(ADF + "\n|item juice price:3\n|item tea\n0:0:0.2 |item tea price:1\n\n0:-1:1 |item juice")
    assert logs.action_names is None
    assert logs.action_columns == ("item^coffee", "item^juice", "item^price", "item^tea")
    tea, coffee, none = [0, 0, 0, 1], [1, 0, 2, 0], [0] * 4
    assert logs.action_features.tolist() == [
        [tea, coffee, none],
        [coffee, tea, none],
        [tea, coffee, none],
        [[0, 1, 3, 0], tea, [0, 0, 1, 1]],
        [[0, 1, 0, 0], none, none],
    ]
    assert (logs.action.tolist(), logs.eligible.sum(axis=1).tolist()) == ([1, 0, 0, 2, 0], [2, 2, 2, 3, 1])


def test_action_features_picks_features_and_describes_fixed_actions_too(read):
    logs = read(ADF, action_features=["item^price", "item^new"])
    assert (logs.action_features.tolist(), logs.action.tolist()) == ([[0, 0], [2, 0]], [1, 1, 0])
    assert (logs.action_columns, logs.action_names) == (("item^price", "item^new"), None)


def test_a_zero_is_no_feature_of_an_action(read):
    logs = read("0:-1:0.5 |i size:0\n|i size:1 sale:0\n\n|i size\n0:0:0.5 |i x:1 x:-1")
    assert (logs.action_names, logs.action.tolist()) == (("(no features)", "i^size"), [0, 0])


def test_tags_tell_actions_apart_only_where_features_do_not(read):
    logs = read("0:0:0.5 red|i ad\n'blue |i ad\n\n0:0:0.5 blue|i ad\nred|i ad")
    assert (logs.action_names, logs.action.tolist()) == (("_tag=red i^ad", "_tag=blue i^ad"), [0, 1])
    assert read("0:0:0.5 1| a\n2| b\n\n0:0:0.5 3| b\n4| a").action_names == ("a", "b")
    # As a feature, the tag of the labelled line would give the logged action away.
    logs = read("0:0:0.5 event1|\n|\n\n|\n0:0:0.5 event2|")
    assert (logs.action.tolist(), logs.action_features) == ([0, 1], None)


@pytest.mark.parametrize("shared", ["shared", "shared ", "shared |", "shared 'tag"])
def test_a_line_needs_no_features(read, shared):
    logs = read(f"shared | x:3\n0:-1:0.5 \n| b\n\n{shared}\n| b\n0:0:0.5 |")
    assert (logs.action.tolist(), logs.context.tolist()) == ([0, 0], [[3], [0]])


@pytest.mark.parametrize(
    ("clean", "text", "line"),
    [
        (CB, "| x\n" + CB + "1 2 | new", 1),
        (CB, CB + "\n| x\n'tag | y", 5),
        (ADF, "|item juice\n\n" + ADF + "\nshared | new\n|item tea\n|item cake", 1),
    ],
)
def test_events_with_no_label_are_counted_and_change_nothing(read, clean, text, line):
    with pytest.warns(UserWarning, match=f"events with no label: 2, the first on line {line}\\."):
        assert contents(read(text)) == contents(read(clean))


@pytest.mark.parametrize("damage", [b"1:0 | new", b"1:0:7 | new", b"| x:1,5", b"text", b"1:0:1 | caf\xc3"])
def test_a_malformed_line_can_be_skipped_with_its_whole_event(read, damage):
    event = b"shared | new\n|item cake\n0:0:1 |item tea\n" + damage + b"\n\n"
    for clean, bad, line in ((CB, damage + b"\n", 1), (ADF, event, 4)):
        text = bad + clean.encode() + b"\n" + bad
        with pytest.warns(UserWarning, match=f"malformed events: 2, the first on line {line} "):
            assert contents(read(text, skip_malformed=True)) == contents(read(clean))
        with pytest.raises(ValueError, match=f"line {line}: .*skip_malformed=True"):
            read(text)


def test_a_reward_outside_the_range_is_never_skipped(read):
    with pytest.raises(ValueError, match=r"line 4: a cost of -2\.0 .* outside reward_range"):
        read(CB + "1:-2:0.5 | x", skip_malformed=True)


def test_a_probability_that_rounding_lifts_above_1_is_1(read):
    assert read("1:0:1.0000001 | x").propensity.tolist() == [1]


def test_too_many_features_of_actions_are_refused_before_the_end_of_the_file(read, monkeypatch):
    monkeypatch.setattr(_checks, "MOST_CELLS", 200)
    text = "".join(f"0:0:0.5 |id a{row} |item x:{row}\n|item y\n\n" for row in range(50))
    with pytest.raises(ValueError, match=r"line 28: .* 20 x 12 numbers, .*`action_features`"):
        read(text)
    assert read(text, action_features=["item^"]).action_features.shape == (50, 2, 2)


@pytest.mark.parametrize("text", [CB, ADF], ids=["cb", "adf"])
def test_other_spellings_of_a_file_give_the_same_logs(read, text):
    clean = contents(read(text))
    assert contents(read("\ufeff" + text.replace("\n", "\r\n"))) == clean
    assert contents(read("\n \n" + text.replace("\n\n", "\n\t\n\n").replace(" ", " \t") + "\n\n")) == clean
    assert contents(read(gzip.compress(text.encode()), "logs.vw.gz")) == clean


def test_context_picks_features_and_lines_a_later_file_up(read):
    later = read("1:0:0.5 | x:3 new |user age:7", context=["x", "user^mobile", "user^age"])
    assert (later.columns, later.context.tolist()) == (("x", "user^mobile", "user^age"), [[3, 0, 7]])
    assert read(CB, context=["user^"]).columns == ("user^age", "user^city=oslo", "user^mobile")
    assert read(CB, context=None).context.shape == (3, 0)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            "1:0:0.5 | x\n\n0:0:0.5 | x",
            {},
            "line 3: an action must be a whole number, counted from 1, got '0'",
        ),
        ("4:0:0.5 | x", {"n_actions": 3}, "line 1: the action is 4 but n_actions=3"),
        ("99999999999:0:0.5 | x", {}, "line 1: there are 99,999,999,999 actions"),
        ("1:0 | x", {}, "line 1: a label must be action:cost:probability, got '1:0'"),
        ("1:0:0 | x", {}, "line 1: the probability must be in (0, 1], got 0.0"),
        ("1:0:50 | x", {}, "got 50.0"),
        ("1:nan:0.5 | x", {}, "line 1: the cost must be a finite number, got 'nan'"),
        ("1:1:0.5 | x", {}, "line 1: a cost of 1.0 is a reward of -1.0, which is outside reward_range"),
        ("1:0:0.5 |a x:1,5", {}, "line 1: feature 'a^x' must be a finite number, got '1,5'"),
        ("1:0:0.5 | x:inf", {}, "feature 'x' must be a finite number, got 'inf'"),
        ("1:0:0.5 |a:1e30 x:1e30", {}, "line 1: feature 'a^x' must be finite"),
        ("1:0:0.5| x", {}, "line 1: '1:0:0.5' touches the |"),
        ("action,reward", {}, "line 1: expected a label, | and features, got 'action,reward'"),
        ("1:0:0.5 2:0:0.5 | x", {}, "only one action can have a cost"),
        ("1 2:0:0.5| x", {}, "line 1: '2:0:0.5' touches the |"),
        ("1:0:0.5 | x\n2:0:0.2", {}, "line 2: expected a label, | and features, got '2:0:0.2'"),
        ("1:0:0.5 4 | x", {"n_actions": 3}, "line 1: the action is 4 but n_actions=3"),
        (ADF + "\n\ufeff" + ADF, {}, "line 12: a shared line must start with exactly `shared`"),
        ("shared 0:0:1 | x\n0:0:1 | a", {}, "line 1: a shared line has no label"),
        ("| x\n| y", {}, "holds no decisions; left out the events with no label: 2"),
        (CB, {"action_features": "all"}, "numbers its actions, which have no features"),
        (ADF, {"action_features": ["price"]}, "holds none of the features 'price'"),
        (ADF.replace("\n\n", "\n"), {}, "line 4: `shared` is not its event's first line"),
        (ADF + "0:0:1 |item tea", {}, "line 11: this is a second label"),
        (ADF, {"n_actions": 3}, "lists 2 actions but n_actions=3"),
        (CB, {"context": ["age"]}, "holds none of the features 'age'"),
        ("1:0:0.5 | x X", {}, "has the features 'X' and 'x'"),
        ("\n\n", {}, "holds no decisions"),
        (CB.encode("utf-16"), {}, "must be UTF-8 text"),
        (gzip.compress(CB.encode(), mtime=0)[:-12], {"name": "logs.vw.gz"}, "cannot be read"),
    ],
)
def test_bad_input_names_the_file_the_line_and_the_value(read, text, options, message):
    with pytest.raises(ValueError, match=rf"logs\.vw.*{re.escape(message)}"):
        read(text, **options)


def test_too_many_features_are_refused_before_the_end_of_the_file(read, monkeypatch):
    monkeypatch.setattr(_checks, "MOST_CELLS", 100)
    text = "".join(f"1:0:0.5 |user id={row} |page x\n" for row in range(50))
    with pytest.raises(ValueError, match=r"line 10: .* 10 x 11 numbers, and the limit is 100: .*`context`"):
        read(text)
    assert read(text, context=["page^"]).context.shape == (50, 1)


NAMES = st.text("abz09_=.-é\u00a0", max_size=3).map(lambda middle: f"f{middle}_")
FEATURES = st.dictionaries(
    st.tuples(st.sampled_from(["", "user", "page"]), NAMES), st.just(1.0) | st.floats(-1e9, 1e9), max_size=5
)
ROWS = st.lists(
    st.tuples(st.integers(0, 3), st.floats(-5, 5), st.floats(1e-9, 1), FEATURES), min_size=1, max_size=6
)


def spell(features, gap):
    return (
        "".join(
            f"|{space}{gap}{name}{'' if value == 1 else f':{value!r}'}{gap}"
            for (space, name), value in features.items()
        )
        or "|"
    )


def assert_holds(logs, rows, action):
    named = [
        {f"{space}^{name}".lstrip("^"): value for (space, name), value in row[3].items()} for row in rows
    ]
    assert logs.columns == tuple(sorted(set().union(*named)))
    assert logs.context.tolist() == [[row.get(name, 0) for name in logs.columns] for row in named]
    assert [logs.action_names[played] for played in logs.action] == action
    assert logs.reward.tolist() == [-row[1] for row in rows]
    np.testing.assert_allclose(logs.propensity, [row[2] for row in rows], rtol=1e-14)


@seed(0)
@settings(max_examples=100)
@given(ROWS, st.sampled_from([" ", "\t", "  "]), st.sampled_from(["\n", "\r\n", "\n\n"]), st.data())
def test_any_cb_file_is_read_back(read, rows, gap, newline, data):
    tags = st.sampled_from(["", "tag", "'tag ", "'1:2:3"])
    text = newline.join(
        f"{action + 1}:{cost!r}:{probability!r}{gap}{data.draw(tags)}{spell(features, gap)}"
        for action, cost, probability, features in rows
    )
    assert_holds(read(text, reward_range=(-5, 5)), rows, [str(row[0] + 1) for row in rows])


@seed(0)
@settings(max_examples=100)
@given(ROWS, st.data())
def test_any_adf_file_is_read_back_whatever_the_order_of_its_actions(read, rows, data):
    events = []
    for action, cost, probability, features in rows:
        label = f"{data.draw(st.integers(0, 9))}:{cost!r}:{probability!r} "
        order = data.draw(st.permutations(range(4)))
        lines = [f"{label * (item == action)}|item id={item}" for item in order]
        events.append("\n".join([f"shared {spell(features, ' ')}", *lines]))
    assert_holds(read("\n\n".join(events), reward_range=(-5, 5)), rows, [f"item^id={row[0]}" for row in rows])


@seed(0)
@settings(max_examples=300)
@given(
    st.sampled_from([CB, ADF]), st.integers(0, 150), st.integers(0, 4), st.text("|: \n'-.019e²x", max_size=4)
)
def test_a_damaged_file_is_read_whole_or_refused_by_name(read, text, start, length, damage):
    text = text[:start] + damage + text[start + length :]
    try:
        with warnings.catch_warnings(action="ignore"):
            outcome = len(read(text))
    except ValueError as error:
        outcome = "refused" if "logs.vw" in str(error) else str(error)
    labelled = [line for line in text.split("\n") if re.search(r"(^| )[^' ]*:\S* ", line.split("|")[0])]
    assert outcome in (len(labelled), "refused")
