import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from support import slow

import ocbjax as ocb
from ocbjax.datasets import session_task


def clustered(users=120, topics=4, size=10):
    """A 0/1 matrix with a gap after its first `topics` singular values."""
    own = np.arange(users)[:, None] % topics == np.arange(topics * size) // size
    return np.random.default_rng(0).random(own.shape) < np.where(own, 0.8, 0.03)


DENSE = clustered()
PAIRS = np.argwhere(DENSE)


def ids(row):
    return row[row >= 0].tolist()


def assert_same(task, other):
    np.testing.assert_array_equal(task.embeddings, other.embeddings)
    for group in ("train", "test"):
        for field in ("contexts", "relevant", "seen"):
            np.testing.assert_array_equal(*(getattr(getattr(each, group), field) for each in (task, other)))


class Frame:
    """What the data frames of pandas and Polars have in common."""

    def __init__(self, **columns):
        self.data, self.columns = columns, list(columns)
        self.shape = (len(columns["user"]), len(columns))

    def __getitem__(self, name):
        return self.data[name]


@pytest.fixture(scope="module")
def task():
    return session_task(PAIRS, dim=4)


def test_embeddings_are_the_dense_svd_of_the_seen_items_of_the_training_users(task):
    seen = (task.train.seen[:, :, None] == np.arange(40)).any(axis=1)
    axes = np.linalg.svd(seen.astype(float))[2][:4]
    np.testing.assert_allclose(np.abs(axes @ task.embeddings), np.eye(4), atol=1e-2)


def test_hidden_items_cannot_influence_the_embeddings():
    first = np.random.default_rng(0).random((60, 20)).argsort(axis=1)[:, :3]
    users, time = np.repeat(np.arange(60), 6), np.tile(np.arange(6), 60)
    tasks = [
        session_task(np.column_stack([users, np.hstack([first, later]).ravel()]), dim=4, time=time)
        for later in (20 + first, 39 - first)
    ]
    np.testing.assert_array_equal(tasks[0].embeddings, tasks[1].embeddings)
    assert tasks[0].cold_items.tolist() == list(range(20, 40))


def test_sessions_hold_the_seen_items_or_all(task):
    users = task.test[[3, 1]]
    assert users.sessions().n_items == 40
    assert users.sessions().tolist() == list(map(ids, users.seen))
    np.testing.assert_array_equal(users.sessions(hidden=True).counts(), DENSE[users.names])
    assert task.new_users([[7, 3]]).sessions(hidden=True).tolist() == [[3, 7]]


TIME = np.random.default_rng(1).permutation(len(PAIRS))
DATES = np.datetime64("2020-01-01") + TIME


@pytest.mark.parametrize("max_hidden", [2, 50])
def test_by_time_the_latest_items_are_hidden_and_the_users_whose_hidden_items_begin_last_are_tested(
    max_hidden,
):
    pairs, time = np.vstack([PAIRS[::3], PAIRS]), np.concatenate([TIME[::3] + 5000, TIME])
    task = session_task(pairs, dim=4, time=time, max_hidden=max_hidden)
    when = dict(zip(map(tuple, PAIRS.tolist()), TIME, strict=True))
    begin = {}
    for users in (task.train, task.test):
        for name, seen, hidden in zip(users.names, users.seen, users.relevant, strict=True):
            history = sorted(np.flatnonzero(DENSE[name]), key=lambda item: when[name, item])
            cut = max(len(history) // 2, len(history) - max_hidden)
            assert (ids(seen), ids(hidden)) == (sorted(history[:cut]), sorted(history[cut:]))
            begin[name] = when[name, history[cut]]
    assert set(task.test.names) == set(sorted(begin, key=begin.get)[-12:])


def test_equal_times_are_split_as_if_there_were_none(task):
    assert_same(session_task(PAIRS, dim=4, time=np.zeros(len(PAIRS))), task)


@pytest.mark.parametrize(
    "time",
    [
        TIME / 7 - 9,
        (2**62 + TIME).tolist(),
        DATES,
        DATES.tolist(),
        DATES.astype("M8[s]").tolist(),
        pd.Series(DATES).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
        pd.Series(TIME, dtype="Int64"),
        pl.Series(DATES),
        pa.chunked_array([DATES]),
    ],
)
def test_only_the_order_of_times_matters(time):
    assert_same(session_task(PAIRS, dim=4, time=time), session_task(PAIRS, dim=4, time=TIME))


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        ([1, 2], "row 2 is missing from time"),
        ("day", "one time for each pair"),
        ([1, np.nan, 2], "none missing, but row 1"),
        ([1, None, 2], "none missing, but row 1"),
        (np.ma.masked_equal([1, 2, 3], 2), "none missing, but row 1"),
        (np.array(["2020", "NaT", "2021"], "M8[D]"), "none missing, but row 1"),
        (["1/2/20", "2/1/20", "3/1/20"], "numbers or dates"),
        ([1, 2, DATES[0].item()], "all of one kind"),
    ],
)
def test_bad_times_name_their_cause(time, cause):
    with pytest.raises(ValueError, match=cause):
        session_task(PAIRS[:3], time=time)


def test_a_matrix_takes_no_times():
    with pytest.raises(ValueError, match=r"time needs interactions as \(user, item\) pairs"):
        session_task(sparse.csr_array(DENSE), time=TIME)


@pytest.mark.parametrize("max_hidden", [2, 50])
def test_users_and_items_are_partitioned_and_contexts_are_means(max_hidden):
    task = session_task(PAIRS, dim=4, test_fraction=0.25, max_hidden=max_hidden)
    assert (len(task.train), len(task.test)) == (90, 30)
    assert sorted([*task.train.names, *task.test.names]) == list(range(120))
    for users in (task.train, task.test):
        rows = zip(users.names, users.contexts, users.seen, users.relevant, strict=True)
        for name, context, seen, hidden in rows:
            items = np.flatnonzero(DENSE[name]).tolist()
            assert sorted(ids(seen) + ids(hidden)) == items
            assert len(ids(hidden)) == min(len(items) - len(items) // 2, max_hidden)
            np.testing.assert_allclose(context, task.embeddings[ids(seen)].mean(axis=0), atol=1e-6)


def test_every_item_is_as_likely_to_be_hidden():
    task = session_task(sparse.csr_array(np.ones((4000, 5))), dim=1, test_fraction=0)
    assert task.test.seen.shape == (0, 0)
    np.testing.assert_allclose(np.bincount(task.train.relevant.ravel()) / 4000, 0.6, atol=0.03)


def test_the_seed_changes_the_split(task):
    assert set(session_task(PAIRS, dim=4, seed=1).test.names) != set(task.test.names)


def test_test_users_cannot_influence_training_even_through_new_items(task):
    new_items = [-5, -4, 1000]
    changed = [pair for pair in PAIRS.tolist() if pair[0] not in task.test.names]
    changed += [[user, item] for user in task.test.names for item in [0, *new_items]]
    other = session_task(changed, dim=4)
    cold = np.isin(other.item_names, new_items)
    np.testing.assert_array_equal(other.embeddings[~cold], task.embeddings)
    np.testing.assert_array_equal(other.train.contexts, task.train.contexts)
    assert other.cold_items.tolist() == new_items
    assert not other.embeddings[cold].any()
    assert cold[other.test.relevant[:, :2]].any(axis=1).all()


@pytest.mark.parametrize(
    ("user", "item"),
    [
        (int, int),
        (float, float),
        (lambda u: f"user {u:03}", lambda i: f"é{i:02}"),
        (lambda u: f"{u:03}", lambda i: 2**62 + i),
        (float, lambda i: 2**62 + i),
        (lambda u: 10**30 + u, lambda i: 2**63 + i),
    ],
)
@pytest.mark.parametrize("form", ["list", "frame"])
def test_names_repeats_and_order_do_not_change_the_task(task, user, item, form):
    repeated = np.random.default_rng(0).permutation(np.vstack([PAIRS, PAIRS[::3]])).tolist()
    users, items = [user(u) for u, _ in repeated], [item(i) for _, i in repeated]
    pairs = list(zip(users, items, strict=True)) if form == "list" else Frame(user=users, item=items)
    named = session_task(pairs, dim=4)
    assert_same(named, task)
    assert named.item_names.tolist() == [item(i) for i in range(40)]
    assert named.test.names.tolist() == [user(u) for u in task.test.names.tolist()]
    served = named.new_users([[item(3), item(7), item(3)], {item(20)}])
    assert served.seen.tolist() == [[3, 7], [20, -1]]
    expected = [(task.embeddings[3] + task.embeddings[7]) / 2, task.embeddings[20]]
    np.testing.assert_allclose(served.contexts, expected, atol=1e-6)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_array])
def test_a_matrix_of_counts_with_stored_zeros_equals_its_pairs_and_is_left_unchanged(task, kind):
    rows, columns = np.indices(DENSE.shape).reshape(2, -1)
    matrix = kind(sparse.coo_array((3.0 * DENSE.ravel(), (rows, columns))))
    stored = matrix.nnz
    assert_same(session_task(matrix, dim=4), task)
    assert matrix.nnz == stored
    np.testing.assert_array_equal(matrix.toarray(), 3.0 * DENSE)


def test_users_who_cannot_be_split_are_reported(task):
    extra = np.zeros((2, 40))
    extra[0, 5] = 2
    with pytest.warns(UserWarning, match="2 of 122 users have fewer than two items"):
        other = session_task(sparse.csr_array(np.vstack([DENSE, extra])), dim=4)
    assert other.skipped_users.tolist() == [120, 121]
    assert_same(other, task)


def test_columns_beyond_the_rank_of_the_seen_items_are_zero():
    pairs = [(user, item) for user in range(30) for item in (user % 2, 2 + user % 5)]
    task = session_task(pairs, dim=4, time=[0, 1] * 30)
    assert task.embeddings.any(axis=0).tolist() == [True, True, False, False]
    ocb.learn_recommender(task.train.contexts, task.embeddings, task.train.relevant, steps=2)


@pytest.mark.parametrize(("copies", "dim"), [(3, 64), (3, 19), slow(20_000, 41)])
def test_a_dim_above_the_rank_raises_with_the_rank(copies, dim):
    matrix = sparse.csr_array(np.tile(DENSE[:6], (copies, 1)))
    assert np.linalg.matrix_rank(DENSE[:6]) == 6
    with pytest.raises(ValueError, match="have rank 6"):
        session_task(matrix, dim=dim, test_fraction=0)
    assert session_task(matrix, dim=6, test_fraction=0).embeddings.shape == (40, 6)


def test_a_huge_history_costs_only_its_own_length(task):
    n = 30_000
    others = np.column_stack([np.repeat(np.arange(1, n), 4), np.arange(4 * (n - 1)) % 101])
    pairs = np.vstack([np.column_stack([np.zeros(n, int), np.arange(n)]), others])
    tracemalloc.start()
    try:
        users = session_task(pairs, dim=4, test_fraction=0).train
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n * n / 10
    assert users.relevant.shape == (n, 50)
    assert users[users.names == 0].seen.shape == (1, n - 50)
    assert users[users.names != 0].seen.shape == (n - 1, 2)
    with pytest.raises(ValueError, match="take fewer at a time"):
        _ = users.seen


@pytest.mark.parametrize("rows", [slice(2, 9, 3), [5, 0, 5], -1])
def test_selected_users_keep_their_rows(task, rows):
    users, positions = task.test[rows], np.atleast_1d(np.arange(12)[rows])
    np.testing.assert_array_equal(users.names, task.test.names[positions])
    np.testing.assert_array_equal(users.contexts, task.test.contexts[positions])
    np.testing.assert_array_equal(users.relevant, task.test.relevant[positions])
    assert list(map(ids, users.seen)) == list(map(ids, task.test.seen[positions]))


@pytest.mark.slow
def test_the_task_feeds_learn_recommender(task):
    result = ocb.learn_recommender(task.train.contexts, task.embeddings, task.train.relevant, steps=20)
    slates = result.policy.recommend(task.test.contexts, 10)
    assert ocb.metrics.recall(slates, task.test.relevant).mean() > 0.6  # chance is 0.25


@pytest.mark.parametrize(
    ("interactions", "cause"),
    [
        ([], "no rows"),
        ("pairs.csv", "got a str"),
        ([(1, 2), (3,)], r"\[n, 2\]"),
        (PAIRS.T, r"\[n, 2\]"),
        (Frame(user=[1], item=[2], rating=[5]), r"shape \(1, 3\)"),
        (DENSE.astype(int), "csr_array"),
        (DENSE[:, :2].astype(float), "only zeros and ones"),
        (DENSE[:, :2], "csr_array"),
        ([("a", "x"), ("b", None)], "items must have no missing values, but row 1"),
        ([("a", "x"), (np.nan, "y")], "users must have no missing values, but row 1"),
        (np.array([("a", "x"), ("b", "")]), "items must have no missing values, but row 1"),
        (np.array([(1, 2), (3, np.nan)]), "items must have no missing values, but row 1"),
        (np.ma.masked_equal([(1, 2), (3, 4)], 4), "no missing values, but row 1"),
        ([(1, 7), (2, "7")], "all integers or all text, but row 1"),
        ([(1, "7"), (2, 7)], "all integers or all text, but row 1"),
        ([(1, 2), (3, 4.5)], "must be whole"),
        (np.array([(1, 2), (3, np.inf)]), "must be whole"),
        (np.array([(1, 2), (3, 2**24 + 1)], np.float32), "rounded"),
        (sparse.csr_array([[1, 0], [np.nan, 1]]), "row 1, column 0 is nan"),
        (sparse.csr_array([[1, -1], [0, 1]]), "row 0, column 1 is -1"),
        (sparse.coo_array((3, 2**40)), "Pass large ids as"),
        (sparse.csr_array((3, 4)), "0 of 3 have two items"),
        ([(5, 6), (5, 7)], "no user is left to train on"),
    ],
)
def test_bad_interactions_name_their_cause(interactions, cause):
    with pytest.raises(ValueError, match=cause):
        session_task(interactions, dim=1)


@pytest.mark.parametrize(
    ("option", "value"), [("dim", 0), ("test_fraction", 1), ("max_hidden", 0.5), ("seed", -1)]
)
def test_bad_options_are_named(option, value):
    with pytest.raises(ValueError, match=f"{option} must be"):
        session_task(PAIRS, **{option: value})


@pytest.mark.parametrize(
    ("histories", "cause"),
    [
        ([[1], [2, "3"]], "row 1 of histories has '3'"),
        ([[1], []], "row 1 of histories has no items"),
        ([1, 2], "a list of items for each user"),
        (["12"], "a list of items for each user"),
        ({"ann": [1]}, "got a dict"),
    ],
)
def test_bad_histories_name_their_cause(task, histories, cause):
    with pytest.raises(ValueError, match=cause):
        task.new_users(histories)
