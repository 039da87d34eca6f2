"""Tables with a line for each candidate, against logs that are built by hand."""

import jax
import numpy as np
import pandas as pd
import pytest

import ocbjax as ocb
from ocbjax import _checks

LINES = """request,action,chosen,reward,propensity,age,price,topic
10,tea,0,,,30,2,drink
9,mug,0,,,41,7,ware
10,hat,1,1,0.5,30,9,wear
9,tea,1,0,0.25,41,3,drink
10,mug,0,,,30,8,ware
"""
FEATURES = {"request": "request", "context": "age", "action_features": ["price", "topic"]}
SMALL = ocb.Holdout(model="linear", objective=ocb.objectives.RewardRegression(), steps=100)


@pytest.fixture
def read(tmp_path):
    def read(text=LINES, **options):
        (tmp_path / "lines.csv").write_text(text)
        return ocb.read_logs(tmp_path / "lines.csv", **{"request": "request"} | options)

    return read


def lines(seed=0, requests=60):
    """The cheapest candidate earns 1. The logger's probabilities follow the prices."""
    rng, rows = np.random.default_rng(seed), []
    for request in range(requests):
        names = rng.choice(list("abcdefg"), 2 + (request > 40) * rng.integers(4), replace=False)
        price, age = rng.uniform(1, 2, len(names)), rng.normal()
        chosen = rng.choice(len(names), p=price / price.sum())
        rows += [
            {
                "request": f"r{request:03}",
                "user": request // 3,
                "at": 100 + request,
                "age": age,
                "action": name,
                "price": price[place],
                "chosen": place == chosen,
                "propensity": price[place] / price.sum(),
                "reward": float(chosen == price.argmin()),
            }
            for place, name in enumerate(names)
        ]
    return pd.DataFrame(rows)


def assert_same(logs, other):
    for name in {*vars(logs), *vars(other)} - {"_texts"}:  # it may hold more than the rows need
        np.testing.assert_array_equal(getattr(logs, name), getattr(other, name), name)


def test_candidates_with_ids_become_named_actions_and_a_mask(read):
    logs = read(context="age")
    assert logs.action_names == ("hat", "mug", "tea")
    assert logs.eligible.tolist() == [[False, True, True], [True, True, True]]
    assert (logs.action.tolist(), logs.reward.tolist()) == ([2, 0], [0, 1])
    assert logs.context.tolist() == [[41], [30]]
    np.testing.assert_allclose(logs.propensity, [0.25, 0.5])
    assert logs.logging_probs is None
    assert logs.action_features is None


def test_numbers_name_candidates_unless_their_count_is_stated(read):
    text = LINES.replace("tea", "70").replace("mug", "8.0").replace("hat", "5")
    assert read(text).action_names == ("5", "8", "70")
    assert read(text, n_actions=80).action.tolist() == [70, 5]


@pytest.mark.parametrize(
    "options",
    [{}, {"context": "all"}, {"action_features": "all"}, {"context": "all", "action_features": "all"}],
)
def test_candidates_with_features_fill_the_first_places(read, options):
    by_hand = ocb.Logs(
        context=[[41.0], [30.0]],
        columns=["age"],
        action=[1, 0],
        reward=[0, 1],
        propensity=[0.25, 0.5],
        eligible=[[True, True, False], [True, True, True]],
        action_features=[[[7, "ware"], [3, "drink"], [0, 0]], [[9, "wear"], [8, "ware"], [2, "drink"]]],
        action_columns=["price", "topic"],
    )
    assert_same(read(**FEATURES | options), by_hand)


def test_candidates_with_features_keep_their_names_if_asked(read):
    logs = read(**FEATURES, categorical="action")
    assert logs.action_names == ("hat", "mug", "tea")
    assert logs.action_features[..., 0].tolist() == [[0, 7, 3], [9, 8, 2]]


def test_the_candidates_id_may_be_a_feature(read):
    logs = read(LINES.replace("tea", "7"), action_features=["action"])
    assert (logs.action_names, logs._categorical) == (None, ("action",))
    assert logs.action_features[:, 0, 0].tolist() == [7, 7]


@pytest.mark.parametrize("options", [{}, {"action_features": ["price"]}])
def test_neither_the_order_of_lines_nor_the_format_matters(tmp_path, options):
    options |= {"request": "request", "context": "age", "group": "user", "time": "at"}
    frame = lines()
    frame.sample(frac=1, random_state=0).to_parquet(tmp_path / "shuffled.parquet")
    frame.sort_values("chosen").to_json(tmp_path / "chosen_last.jsonl", orient="records", lines=True)
    logs = ocb.read_logs(frame, **options)
    assert_same(ocb.read_logs(tmp_path / "shuffled.parquet", **options), logs)
    assert ocb.read_logs(tmp_path / "chosen_last.jsonl", **options).action.tolist() == logs.action.tolist()
    played = frame[frame.chosen]
    for field, column in {"group": "user", "time": "at", "reward": "reward"}.items():
        assert getattr(logs, field).tolist() == played[column].tolist()


def test_a_groups_requests_keep_the_files_order_without_times():
    frame = lines()[::-1]
    logs = ocb.read_logs(frame, request="request", context="age", group="user")
    assert logs.context[:, 0].tolist() == frame[frame.chosen].age.tolist()


@pytest.mark.parametrize("others", ["empty", "zero", "repeated", "own", "rounded"])
def test_the_ways_to_write_outcomes_agree(others):
    frame = lines()
    played, whole = frame[frame.chosen], frame.pivot(index="at", columns="action", values="propensity")
    for column in ("reward", "propensity"):
        repeated = frame.request.map(played.set_index("request")[column])
        ways = {"empty": np.nan, "zero": 0, "repeated": repeated, "rounded": frame[column].round(2)}
        frame[column] = frame[column].where(frame.chosen, ways.get(others, frame[column]))
    logs = ocb.read_logs(frame, request="request")
    assert logs.reward.tolist() == played.reward.tolist()
    np.testing.assert_allclose(logs.propensity, played.propensity)
    if others == "own":
        np.testing.assert_array_equal(logs.logging_probs, whole.fillna(0))
    else:
        assert logs.logging_probs is None


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("9,tea,1", "9,tea,0", {}, "'chosen' must mark a line in request '9', but data row 2 "),
        ("10,mug,0", "10,mug,TRUE", {}, "only one line in request '10', but data row 5 is 'TRUE'"),
        ("10,mug,0", "10,mug,2", {}, "1 or 0, or true or false, in request '10', but data row 5"),
        ("10,mug", "10.0, tea", {}, "must not repeat a candidate in request '10', but data row 5 is 'tea'"),
        ("10,mug", "10,", {}, "must name each candidate in request '10', but data row 5 is empty"),
        ("10,mug", ",mug", {}, "must name each row's request, but data row 5 is empty"),
        ("10,mug", "NULL,mug", {}, "must name each row's request, but data row 5 is 'NULL'"),
        (",30,8", ",,8", {"context": "age"}, "'age' must have one value in request '10', but data row 5"),
        ("", "", {"context": "all"}, "'price' must have one .* row 3 .* name it in `action_features`"),
        ("", "", {"group": "topic"}, "'topic' must have one value in request '10', but data row 3"),
        ("", "", {"time": "price"}, "'price' must have one value in request '10', but data row 3"),
        (",41,", ",4%,", {"context": "age"}, "'age' must hold only percentages.* data row 2 "),
        (",8,", ",$8,", FEATURES, "'price' must hold plain, finite .* data row 5 "),
        ("9,mug,0,,", "9,mug,0,1,", {}, "'reward' must be empty, 0 or as on the chosen line in request '9'"),
        ("9,mug,0,,", "9,mug,0,,0.5", {}, "'propensity' must be empty, .* data row 2 .* sum to 1"),
        ("1,0,0.25", "1,,0.25", {}, "'reward' must be a number, but data row 4 is empty"),
        ("1,0,0.25", "1,0,0", {}, r"'propensity' must be in \(0, 1\], but data row 4"),
        ("", "", {"action_names": ["tea", "hat"]}, "must be one of 'tea', 'hat', but data row 2"),
        ("", "", {"action_features": ["chosen"]}, "action_features must be known before the action"),
        ("", "", {"request": None, "action_features": ["price"]}, "their ids in `request`"),
        ("", "", {"position": "chosen"}, 'slates need reward_per="slot"'),
        ("", "", {"reward_per": "slot"}, "`reward_per` is for slates"),
        ("", "", {"position": "age", "chosen": "chosen"}, "not both"),
    ],
)
def test_a_fault_is_named_with_its_line(read, old, new, options, message):
    with pytest.raises(ValueError, match=message):
        read(LINES.replace(old, new), **options)


@pytest.mark.parametrize(("options", "cells"), [({}, "2 x 3"), (FEATURES, "2 x 6")])
def test_padding_beyond_the_limit_is_refused(read, monkeypatch, options, cells):
    monkeypatch.setattr(_checks, "MOST_CELLS", 5)
    with pytest.raises(ValueError, match=f"padded to 3 a request, would hold {cells} numbers"):
        read(**options)


@pytest.mark.parametrize("group", [None, "user"])
@pytest.mark.parametrize("options", [{"context": "age"}, {"context": "all", "action_features": "all"}])
def test_a_streams_chunks_hold_whole_requests_at_one_width(tmp_path, options, group):
    frame, path = lines(), tmp_path / "lines.parquet"
    frame["stock"] = np.where(frame["at"] > 150, frame.price, 0)  # it varies only in the last chunks
    frame.to_parquet(path, row_group_size=16)
    options = options | {"request": "request", "group": group, "time": "at"}
    whole, chunks = ocb.read_logs(path, **options), list(ocb.stream_logs(path, **options, chunk_rows=25))
    assert len(chunks) > 4
    arrays = {name: np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in whole._arrays()}
    assert_same(chunks[0]._replace(**arrays), whole)


def test_a_stream_refuses_a_request_that_comes_back(tmp_path):
    lines().iloc[[0, 2, 1, 3]].to_parquet(tmp_path / "lines.parquet")
    with pytest.raises(ValueError, match="keep each request's rows together, but data row 3 is 'r000'"):
        ocb.stream_logs(tmp_path / "lines.parquet", request="request")


def test_a_policy_with_features_ranks_candidates_that_it_never_saw():
    logs = ocb.read_logs(lines(1, 600), request="request", context="age", action_features=["price"])
    policy = ocb.learn(logs, method=SMALL).policy
    table = pd.DataFrame({"id": [2, 1, 2, 1, 1], "item": list("vwxyz"), "age": 0, "price": [2, 2, 1, 1, 3]})
    found = ocb.io.read_candidates(table, policy, request="id", action="item")
    ids = policy.sample(
        jax.random.key(0), found.context, eligible=found.eligible, action_features=found.action_features
    )
    assert found.request.tolist() == ["1", "2"]
    assert found.line.tolist() == [[1, 3, 4], [0, 2, -1]]
    assert found.action[np.arange(2), ids].tolist() == ["y", "x"]
    with pytest.raises(ValueError, match=r"ranks candidates by 'price', .* use read_candidates"):
        ocb.io.read_contexts(table, policy)


def test_a_policy_with_names_is_offered_only_what_it_knows():
    policy = ocb.learn(ocb.read_logs(lines(), request="request", context="age"), method=SMALL).policy
    table = pd.DataFrame({"request": [1, 1, 2, 2], "action": ["new", "c", "b", "a"], "age": 0})
    found = ocb.io.read_candidates(table, policy)
    assert [np.flatnonzero(row).tolist() for row in found.eligible] == [[2], [0, 1]]
    assert found.action_features is None
    with pytest.raises(ValueError, match="that the policy knows in request '1', but data row 1 is 'new'"):
        ocb.io.read_candidates(table.drop(1), policy)


def test_a_request_that_lost_its_other_candidates_is_refused(read):
    assert read(LINES + "11,tea,1,1,1,52,3,drink\n").eligible.sum(axis=1).tolist() == [2, 3, 1]
    with pytest.raises(ValueError, match="must be 1 for the only candidate left in request '11'"):
        read(LINES + "11,tea,1,1,0.5,52,3,drink\n")


def test_candidates_with_features_keep_the_order_in_which_they_are_served(read):
    assert read(**FEATURES, action_names=["cap", "hat", "mug", "tea"]).action.tolist() == [3, 1]
    with pytest.raises(ValueError, match="`action_names` must be sorted"):
        read(**FEATURES, action_names=["tea", "hat", "mug"])
