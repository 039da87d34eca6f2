"""Tables with a line for each slot of a slate, or for each of its candidates."""

import numpy as np
import pandas as pd
import pytest

import ocbjax as ocb

SLOTS = """request,slot,action,propensity,reward
b,2,hat,0.5,1
a,1,mug,0.25,0
b,1,tea,0.2,1
a,2,tea,0.4,1
"""
CANDIDATES = """request,slot,action,propensity,reward,price
b,1,hat,1,1,9
a,0,mug,0.25,0,7
a,,hat,,,8
b,0,tea,0.2,1,2
a,1,tea,0.4,1,3
"""
SHORT = "c,1,hat,0.3,1\n"
PAGE = {"reward_per": "page"}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "slots.csv").write_text(text)
        options = {"request": "request", "position": "slot", "reward_per": "slot"} | options
        return ocb.read_logs(tmp_path / "slots.csv", **options)

    return read


def test_slots_become_slates_of_any_named_items(read):
    logs = read(SLOTS)
    assert (logs.space, logs.action_names) == (ocb.spaces.Slates(3, 2), ("hat", "mug", "tea"))
    assert (logs.action.tolist(), logs.reward.tolist()) == ([[1, 2], [2, 0]], [[0, 1], [1, 1]])
    np.testing.assert_allclose(logs.propensity, [[0.25, 0.4], [0.2, 0.5]])
    assert logs.eligible is None


def test_a_short_page_has_a_slot_with_nothing_eligible(read):
    logs = read(SLOTS + SHORT)
    assert (logs.action[2].tolist(), logs.reward[2].tolist()) == ([0, -1], [1, 0])
    np.testing.assert_allclose(logs.propensity[2], [0.3, 1])
    assert logs.eligible.sum(axis=2).tolist() == [[3, 3], [3, 3], [3, 0]]


@pytest.mark.parametrize("first", ["1", ""])
def test_a_pages_reward_is_on_one_line_or_on_all(read, first):
    assert read(SLOTS.replace("0.25,0", f"0.25,{first}"), **PAGE).reward.tolist() == [1, 1]


def test_candidates_that_were_not_shown_are_eligible(read):
    assert read(CANDIDATES).eligible.tolist() == [[True, True, True], [True, False, True]]
    logs = read(CANDIDATES, action_features=["price"])
    assert logs.action.tolist() == [[1, 2], [1, 0]]
    assert logs.action_features[..., 0].tolist() == [[8, 7, 3], [9, 2, 0]]


def test_a_ranking_of_all_the_candidates_lists_them_all(read):
    ranked = SLOTS.replace("0.5", "1").replace("0.4", "1")
    with pytest.warns(UserWarning, match="read as all its candidates"):  # a greedy last slot looks the same
        logs = read(ranked)
    assert logs.eligible.tolist() == [[False, True, True], [True, False, True]]
    assert read(ranked.replace("mug", "hat")).eligible.all()


def test_a_page_that_lost_its_other_candidates_is_refused(read):
    with pytest.raises(ValueError, match="must be 1 for the only candidate left in request 'b'"):
        read(CANDIDATES.replace("b,1,hat,1,", "b,1,hat,0.5,"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            SLOTS.replace("a,2,tea", "a,2,mug"),
            {},
            "repeat a candidate in request 'a', but data row 4 is 'mug'",
        ),
        (SLOTS.replace("a,2", "a,1"), {}, "must not repeat a slot in request 'a', but data row 4"),
        (SLOTS.replace("a,2", "a,1.5"), {}, "whole number from 0 in request 'a', but data row 4"),
        (SLOTS + "c,,hat,,\n", {}, "must mark a line in request 'c', but data row 5"),
        (SLOTS.replace("0.4,1", "0.4,"), {}, "'reward' must be a number, but data row 4"),
        (SLOTS, PAGE, 'one value in request .a., but data row 2 .* give reward_per="slot"'),
        (SLOTS + "c,1,hat,0.3,\n", PAGE, "'reward' must be a number, but data row 5"),
        (CANDIDATES.replace(",,,8", ",,1,8"), {}, "not shown in request 'a', but data row 3"),
        (CANDIDATES.replace("a,,hat,,,8\n", ""), {"action_features": "price"}, "lists only what was shown"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_the_chunks_of_a_stream_share_their_slots(read, tmp_path):
    whole, path = read(SLOTS + SHORT), tmp_path / "slots.parquet"
    pd.read_csv(tmp_path / "slots.csv").sort_values("request").to_parquet(path, index=False)
    chunks = list(ocb.stream_logs(path, request="request", position="slot", reward_per="slot", chunk_rows=1))
    assert [chunk.space for chunk in chunks] == [whole.space] * 3
    for name, array in whole._arrays().items():
        np.testing.assert_array_equal(np.concatenate([getattr(chunk, name) for chunk in chunks]), array)
