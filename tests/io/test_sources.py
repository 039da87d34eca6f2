"""Paths, compressions, and several files read as one."""

import bz2
import gzip
import lzma
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ocbjax as ocb

FRAME = pd.DataFrame(
    {
        "age": np.arange(12.0),
        "city": np.repeat(["Oslo", "San José/CA", None], 4),
        "action": ["mail", "call"] * 6,
        "reward": [1, 0, 0] * 4,
        "propensity": 0.5,
    }
)
VW = "1:-1:0.5 | a\n2:0:0.5 | b\n"
COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda text: pa.compress(text, "zstd", asbytes=True),
    "lz4": lambda text: pa.compress(text, "lz4", asbytes=True),
}


@pytest.fixture(autouse=True)
def at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def assert_whole(*chunks):
    expected = ocb.read_logs(FRAME, context=["age", "city"])
    for field in ("context", "action", "reward"):
        found = np.concatenate([getattr(chunk, field) for chunk in chunks])
        np.testing.assert_array_equal(found, getattr(expected, field))


def write(frame, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        frame.to_parquet(name, index=False)
    elif name.endswith(".jsonl"):
        frame.to_json(name, orient="records", lines=True)
    else:
        frame.to_csv(name, index=False)


@pytest.mark.parametrize("codec", COMPRESS)
@pytest.mark.parametrize(
    ("name", "read", "head", "rest"),
    [
        ("logs.csv", ocb.read_logs, "action,reward,propensity\na,1,1\n", "b,0,1\n" * 99),
        ("logs.vw", ocb.io.read_vw, VW, VW * 49),
    ],
    ids=["csv", "vw"],
)
def test_a_compressed_file_is_read_whole_or_refused(codec, name, read, head, rest):
    first, second = COMPRESS[codec](head.encode()), COMPRESS[codec](rest.encode())
    (path := Path(f"{name}.{codec}")).write_bytes(first + second)
    assert len(read(path)) == 100
    for damaged in second[:3], second[: len(second) // 2], second[:-1], b"??" + second[2:]:
        path.write_bytes(first + damaged)
        with pytest.raises(ValueError, match=f"{path} cannot be read"):
            read(path)


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz", "jsonl"])
def test_a_folder_a_pattern_and_a_list_are_one_table(suffix):
    names = [f"logs/part-{number}.{suffix}" for number in (2, 10, 11)]
    write(FRAME[:5], names[0])
    write(FRAME[5:7].iloc[:, ::-1].rename(columns=str.upper).assign(unused=1), names[1])
    write(FRAME[7:], names[2])
    write(FRAME, f"logs/_temporary/part-0.{suffix}")
    Path("logs/_SUCCESS").touch()
    for source in "~/logs", f"logs/**/*.{suffix}", names:
        assert_whole(ocb.read_logs(source, context=["age", "city"]))
    write(FRAME[7:].assign(reward=[0, 7, 0, 0, 0]), names[2])
    with pytest.raises(ValueError, match=r"part-11.*: column 'reward' .* data row 2 is '7'"):
        ocb.read_logs("logs")
    write(FRAME.drop(columns="age"), names[2])
    with pytest.raises(ValueError, match="no column 'age' in logs/part-11"):
        ocb.read_logs("logs", context="age")


def test_the_folders_of_partitions_are_columns_and_they_stream():
    FRAME.assign(day=np.arange(12) // 4 + 8).to_parquet("reward=7", partition_cols=["day"], index=False)
    for source in "reward=7", "reward=7/day=*":
        assert ocb.read_logs(source, context="day").context[:, 0].tolist() == [8] * 4 + [9] * 4 + [10] * 4
    chunks = list(ocb.stream_logs("reward=7", context=["age", "city"], group="day", chunk_rows=5))
    assert list(map(len, chunks)) == [8, 4]
    assert_whole(*chunks)
    assert_whole(*ocb.stream_logs("reward=7", context=["age", "city"], chunk_rows=5))
    FRAME.to_parquet("cities", partition_cols=["city"], index=False)
    assert_whole(ocb.read_logs("cities", context=["age", "city"]))


def test_files_that_do_not_make_one_table_are_named():
    write(FRAME, "logs/a.csv")
    Path("logs/README.md").touch()
    with pytest.warns(UserWarning, match=r"left out 'README\.md'"):
        assert len(ocb.read_logs("logs")) == 12
    os.remove("logs/README.md")
    write(FRAME, "logs/b.parquet")
    Path("c.csv").write_text("action,reward,propensity\na,1,1\nb,1\n")
    os.makedirs("delta/_delta_log")
    os.mkdir("empty")
    for source, message in [
        ("logs", "different formats"),
        (["logs/a.csv", "./logs/a.csv"], "read twice"),
        (["logs/a.csv", "c.csv"], "c.csv: line 3 has fewer fields"),
        (["logs/a.csv", "d.csv"], "d.csv does not exist"),
        ("delta", "Delta table"),
        ("empty", "no files"),
        ("", "the path is empty"),
        ("logs/*.tsv", "does not exist"),
    ]:
        with pytest.raises(ValueError, match=message):
            ocb.read_logs(source)


def test_vowpal_wabbits_events_end_with_their_files():
    Path("1.vw").write_text("0:-1:0.5 | a\n| b")
    Path("2.vw").write_text("| a\n0:0:0.5 | b\n")
    assert ocb.io.read_vw("~/*.vw").action.tolist() == [0, 1]
    Path("2.vw").write_text("| a\n0:0:half | b\n")
    with pytest.raises(ValueError, match=r"2\.vw, line 2"):
        ocb.io.read_vw(["1.vw", "2.vw"])


def test_a_policy_is_saved_at_home(tmp_path):
    ocb.save("~/policy", ocb.policies.Greedy(ocb.models.Linear(1, 2)))
    assert os.listdir(tmp_path) == ["policy"]
    assert isinstance(ocb.load("~/policy"), ocb.policies.Greedy)


@pytest.mark.parametrize("url", ["s3://bucket/logs.parquet", Path("gs://bucket/logs.parquet")])
def test_a_url_is_never_taken_for_a_local_path(url):
    policy, logs = ocb.policies.Greedy(ocb.models.Linear(1, 2)), ocb.read_logs(FRAME)
    readers = ocb.read_logs, ocb.stream_logs, ocb.io.read_vw, ocb.io.read_dsjson, ocb.io.read_obd, ocb.load
    for use in (*readers, lambda path: ocb.save(path, policy), lambda path: ocb.learn(logs, checkpoint=path)):
        with pytest.raises(ValueError, match="is a URL"):
            use(url)
    assert os.listdir() == []


def test_a_files_name_sends_no_code_to_a_terminal():
    Path("\x1b[2J.vw").write_text("1:x:1 | a\n")
    for read in ocb.read_logs, ocb.io.read_vw, ocb.io.read_dsjson:
        with pytest.raises(ValueError, match=r"\\x1b\[2J") as caught:
            read("\x1b[2J.vw")
        assert "\x1b" not in str(caught.value)
