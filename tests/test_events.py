import numpy as np
import pytest
from hypothesis import given, strategies as st

import ocbjax as ocb

COLUMNS = {
    "user": ["bo", "al", "bo", "bo", "al", "bo"],
    "item": [2, 1, 0, 1, 0, 2],
    "time": [5, 1, 3, 4, 0, 4],
    "is_ad": [True, False, False, True, True, False],
    "click": [0, None, np.nan, 1, 0, 0],
    "propensity": [0.5, None, 0, 0.25, 1, np.nan],
    "n_items": 3,
}
ROWS = st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(0, 6), st.booleans())


@given(st.lists(ROWS, min_size=1, max_size=30))
def test_a_history_holds_exactly_the_users_earlier_views(rows):
    user, item, time, is_ad = zip(*rows, strict=True)
    events = ocb.Events(user=user, item=item, time=time, is_ad=is_ad, click=[0] * len(rows), n_items=5)
    views = sorted((row for row in rows if not row[3]), key=lambda row: row[2])
    ads = list(zip(events.user[events.is_ad], events.time[events.is_ad], strict=True))
    assert len(ads) == sum(is_ad)
    assert events.histories.tolist() == [
        [v[1] for v in views if v[0] == who and v[2] < when] for who, when in ads
    ]
    assert events.sessions.tolist() == [[v[1] for v in views if v[0] == who] for who in sorted(set(user))]


@pytest.mark.parametrize("kind", [int, float, "datetime64[ns]"])
def test_events_become_logs(kind):
    logs = ocb.Events(**COLUMNS | {"time": np.array(COLUMNS["time"]).astype(kind)}).logs()
    assert logs.context.tolist() == [[0, 0, 0], [1, 0, 0], [1, 0, 1]]
    assert (logs.action.tolist(), logs.reward.tolist()) == ([0, 1, 2], [0, 1, 0])
    assert logs.propensity == pytest.approx([1, 0.25, 0.5])
    assert logs.group.tolist() == ["al", "bo", "bo"]


def test_views_alone_need_no_times():
    assert ocb.Events(user=[7, 3, 7], item=[2, 1, 0], n_items=3).sessions.tolist() == [[1], [2, 0]]


def test_hashed_users_and_nanoseconds_are_not_rounded():
    time = np.array([2**60, 2**60 + 1, 2**60, 0], object)
    user = [2**63 + 1, 2**63 + 1, 2**63 + 2, 5]
    events = ocb.Events(user=user, item=[0, 1, 2, 2], time=time, is_ad=[0, 1, 0, 0], click=[0] * 4, n_items=3)
    assert (len(events.sessions), events.histories.tolist()) == (3, [[0]])


def test_a_split_keeps_users_whole():
    parts = sorted(ocb.Events(**COLUMNS).split(0.5), key=len)
    assert [part.user.tolist() for part in parts] == [["al"] * 2, ["bo"] * 4]
    assert parts[1].histories.tolist() == [[0], [0, 2]]
    assert parts[1].logs().propensity == pytest.approx([0.25, 0.5])
    assert parts[1].logs(exact_propensities=True).exact_propensities


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item": [2, 1, 0, 1, 3, 2]}, "item must be a whole number from 0 to 2, but row 4 is 3"),
        ({"item": list("abcabc")}, "item must hold numbers, but row 0 is 'a'"),
        ({"user": ["bo", None, "bo", "bo", "al", "bo"]}, "user must not be missing, but row 1"),
        ({"time": [5, 1, np.nan, 4, 0, 4]}, "time must be finite, but row 2"),
        ({"time": ["2026-01-01"] * 6}, "Pass dates as NumPy datetime64"),
        ({"time": None}, "ads need time"),
        ({"user": np.ma.masked_equal([1, 2, 1, 1, 2, 1], 2)}, "user must not be missing, but row 1"),
        ({"time": [5, 1]}, "time has 2 rows but item has 6"),
        ({"click": [np.nan, 0, 0, 1, 0, 0]}, "click must be 0 or 1 for an ad, but row 0"),
        ({"click": [0, 1, 0, 1, 0, 0]}, "click must be 0 or NaN for a view, but row 1"),
        ({"click": None}, "both is_ad and click"),
        ({"propensity": [0.5, 1, 1, 0, 1, 1]}, r"propensity must be in \(0, 1\] for an ad, but row 3"),
        ({"propensity": None}, "logs need ads and their propensities"),
    ],
)
def test_bad_events_name_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        ocb.Events(**COLUMNS | change).logs()


def test_sessions_select_rows_and_count_views():
    sessions = ocb.Sessions([[2, 0, 2], [], np.array([1, -1])], n_items=3)
    assert sessions[[2, 0]].counts().tolist() == [[0, 1, 0], [1, 0, 2]]
    assert sessions[sessions.lengths > 0].tolist() == [[2, 0, 2], [1]]
    assert [views.tolist() for views in sessions] == [[2, 0, 2], [], [1]]
    with pytest.raises(ValueError, match="by row only"):
        sessions[:, :-1]


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ([[0], [1, 3]], "session 1 must be a whole number"),
        ([0, 1], "session 0 must be"),
        ({"a": [0]}, "a dict"),
        (np.ones((2, 3)), "looks like counts"),
    ],
)
def test_bad_sessions_name_the_cause(views, message):
    with pytest.raises(ValueError, match=message):
        ocb.Sessions(views, n_items=3)


def test_huge_counts_are_refused():
    with pytest.raises(ValueError, match="2 GiB"):
        ocb.Sessions([[0]] * 1000, n_items=10**7).counts()
