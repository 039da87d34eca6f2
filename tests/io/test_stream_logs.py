"""A Parquet file in chunks holds the same logs as when it is read whole."""

import numpy as np
import pandas as pd
import pytest

import ocbjax as ocb


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "user": np.repeat(rng.permutation(20), rng.multinomial(80, np.full(20, 0.05)) + 1),
            "x": rng.normal(size=100),
            "city": rng.choice(["Oslo", "Rome"], 100),
            "action": ["mug"] * 99 + ["hat"],
            "reward": rng.random(100),
            "propensity": 0.5,
        }
    )


def saved(frame, folder):
    frame.to_parquet(folder / "logs.parquet", row_group_size=16)
    return folder / "logs.parquet"


@pytest.mark.parametrize(("group", "kind"), [(None, int), ("user", int), ("user", str)])
def test_chunks_make_up_the_file(frame, tmp_path, group, kind):
    path = saved(frame.astype({"user": kind}), tmp_path)
    whole = ocb.read_logs(path, context="all", group=group)
    chunks = list(ocb.stream_logs(path, context="all", group=group, chunk_rows=30))
    for field in ("context", "action", "reward", "log_propensity"):
        np.testing.assert_array_equal(
            np.concatenate([getattr(c, field) for c in chunks]), getattr(whole, field)
        )
    assert {(chunk.action_names, chunk.columns) for chunk in chunks} == {(("hat", "mug"), whole.columns)}
    if group is None:
        assert list(map(len, chunks)) == [30, 30, 30, 10]
    else:
        assert sum(len(set(chunk.group)) for chunk in chunks) == 20
        assert max(map(len, chunks)) < 30 + frame.user.value_counts().max()


def test_errors_give_the_row_in_the_file(frame, tmp_path):
    frame.loc[70, "propensity"] = 0
    stream = ocb.stream_logs(saved(frame, tmp_path), chunk_rows=30)
    with pytest.raises(ValueError, match=r"logs.parquet: column 'propensity' .* data row 71 is '0.0'"):
        list(stream)
    saved(frame[:50], tmp_path)
    with pytest.raises(ValueError, match="has changed"):
        list(stream)


def test_what_cannot_be_streamed_is_refused_at_once(frame, tmp_path):
    frame.loc[99, "user"] = frame.user[0]
    with pytest.raises(ValueError, match=r"together, but data row 100 .* sort the file"):
        ocb.stream_logs(saved(frame, tmp_path), group="user")
    with pytest.raises(ValueError, match="no column 'y'"):
        ocb.stream_logs(saved(frame, tmp_path), context=["y"])
    with pytest.raises(ValueError, match="parquet"):
        ocb.stream_logs(tmp_path / "logs.csv")
