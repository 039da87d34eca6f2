"""Times, as arrays, frames and files hold them."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ocbjax as ocb

# The night that Oslo's clocks went back: the second moment is the later, though its text sorts first.
TEXT = ["2024-10-27T02:45:00.25+02:00", "2024-10-27 02:15+01:00", "2024-10-26T23:00:00Z"]
IN_UTC = np.array(["2024-10-27T00:45:00.25", "2024-10-27T01:15", "2024-10-26T23:00"], "datetime64[us]")
DAYS = np.array(["2024-10-27", "1969-12-31", "2024-02-29"], "datetime64[D]")
NANOSECONDS = np.array([1729989900250000001, 1729989900250000000, 9])
ZONED = pd.Series(IN_UTC).dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo")
ROLES = {"action": [0, 1, 0], "reward": [1, 0, 1], "propensity": [0.5] * 3}

COLUMNS = {
    "offsets": (TEXT, IN_UTC),
    "text with no offset": (IN_UTC.astype(str).tolist(), IN_UTC),
    "text that says UTC": ([f" {moment} UTC" for moment in IN_UTC.tolist()], IN_UTC),
    "text of days": (DAYS.astype(str).tolist(), DAYS.astype("datetime64[us]")),
    "dates": (DAYS.tolist(), DAYS.astype("datetime64[us]")),
    "datetimes": (IN_UTC.tolist(), IN_UTC),
    "datetimes with offsets": (list(map(dt.datetime.fromisoformat, TEXT)), IN_UTC),
    "nanoseconds": (IN_UTC.astype("datetime64[ns]") + np.timedelta64(900, "ns"), IN_UTC),
    "pandas with a zone": (ZONED, IN_UTC),
    "Arrow with a zone": (pa.array(ZONED), IN_UTC),
    "epoch": (NANOSECONDS, NANOSECONDS),
    "unsigned epoch": (NANOSECONDS.astype(np.uint64), NANOSECONDS),
    "epoch as text": (NANOSECONDS.astype(str).tolist(), NANOSECONDS),
    "narrow integers": (np.array([10, 9, 100], np.int8), np.array([10, 9, 100])),
    "a late fraction": (["10", "9", "1729989900.125"], np.array([10, 9, 1729989900.125])),
    "decimals": ([Decimal("10.5"), Decimal("9.0"), Decimal("-1.0")], np.array([10.5, 9, -1])),
    "floats": (np.array([10.5, 9, -1], np.float32), np.array([10.5, 9, -1])),
}
IN_MEMORY = {
    "Polars with a zone": (pl.Series(IN_UTC).dt.convert_time_zone("Asia/Tokyo"), IN_UTC),
    "Polars text": (pl.Series(TEXT), IN_UTC),
    "pandas on Arrow": (ZONED.convert_dtypes(dtype_backend="pyarrow"), IN_UTC),
    "pandas categories": (pd.Series(TEXT, dtype="category"), IN_UTC),
    "pandas integers": (pd.Series(NANOSECONDS, dtype="Int64"), NANOSECONDS),
    "Arrow days": (pa.chunked_array([DAYS]), DAYS.astype("datetime64[us]")),
}
FAULTS = [
    (["2024-03-01", "2024-03-02", "03/04/2024"], "ISO 8601 date.*row {} is '03/04/2024'. Write dates year"),
    (["1", "2", "12:30"], "ISO 8601 date.*row {} is '12:30'"),
    (["2024-03-01", "2024-03-02", "2024-02-30"], "ISO 8601 date.*row {} is"),
    (["1", "2", "2024-03-01"], "starts with numbers.*row {} is"),
    ([*TEXT[:2], "2024-03-01T10:00"], "starts with dates with an offset.*row {} is"),
    ([*TEXT[:2], None], "must not be missing.*row {} is"),
    ([*TEXT[:2], "NA"], "must not be missing.*row {} is"),
    ([1, 2, None], "must not be missing.*row {} is"),
    ([1.0, 2.0, np.inf], "row {} is 'inf'"),
    (np.array(["2024", "2025", "NaT"], "datetime64[s]"), "must not be missing.*row {} is"),
]


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def sources(time, folder):
    """One table in every format."""
    table = pa.table(ROLES | {"x": [3, 4, 5], "When": time})
    pq.write_table(table, folder / "logs.parquet")
    rows = table.to_pandas(types_mapper=pd.ArrowDtype)
    rows.to_csv(folder / "logs.csv", index=False)
    lines = (json.dumps(row, default=str) for row in rows.to_dict("records"))
    (folder / "logs.jsonl").write_text("\n".join(lines))
    files = [folder / f"logs.{suffix}" for suffix in ("parquet", "csv", "jsonl")]
    return [*files, table, rows, pl.from_arrow(table)]


@pytest.mark.parametrize("name", COLUMNS | IN_MEMORY)
def test_logs_take_times_of_any_type(name):
    given, expected = (COLUMNS | IN_MEMORY)[name]
    assert_same(ocb.Logs(**ROLES, n_actions=2, time=given).time, expected)


@pytest.mark.parametrize("name", COLUMNS)
def test_every_format_and_every_chunk_gives_the_same_times(name, tmp_path):
    given, expected = COLUMNS[name]
    for source in sources(given, tmp_path):
        logs = ocb.read_logs(source, time="when", context="all")
        assert_same(logs.time, expected)
        assert logs.columns == ("x",)
    chunks = ocb.stream_logs(tmp_path / "logs.parquet", time="when", chunk_rows=1)._chunks
    for row, chunk in enumerate(chunks):
        assert_same(chunk().time, expected[row : row + 1])


@pytest.mark.parametrize(("time", "message"), FAULTS)
def test_a_bad_time_is_refused_with_its_row(time, message, tmp_path):
    with pytest.raises(ValueError, match="^time .*" + message.format(2)):
        ocb.Logs(**ROLES, n_actions=2, time=time)
    for source in sources(time, tmp_path):
        with pytest.raises(ValueError, match="'When' .*" + message.format(3).replace("'inf'", "'[iI]nf")):
            ocb.read_logs(source, time="when")
    with pytest.raises(ValueError, match="'When' .*" + message.format(3)):
        list(ocb.stream_logs(tmp_path / "logs.parquet", time="when", chunk_rows=1))


@pytest.mark.parametrize("time", [np.ma.masked_equal([1, 2, 3], 2), [[1], [2], [3]], [True, False, True], 5])
def test_what_is_no_column_of_times_is_refused(time):
    with pytest.raises(ValueError, match=r"^time must"):
        ocb.Logs(**ROLES, n_actions=2, time=time)


def test_the_callers_times_are_copied():
    given = IN_UTC.copy()
    logs = ocb.Logs(**ROLES, n_actions=2, time=given)
    given[0] = given[1]
    assert_same(logs.time, IN_UTC)


def test_the_files_options_apply_to_times(tmp_path):
    (path := tmp_path / "logs.csv").write_text("action;reward;propensity;t\n0;1;0,5;10,25\n;;;\n1;0;0,5;-1\n")
    logs = ocb.read_logs(path, time="t", context="t", decimal=",")
    assert logs.time.tolist() == logs.context[:, 0].tolist() == [10.25, -1]
    with pytest.raises(ValueError, match="'t' must not be missing, but data row 3 is '-1'"):
        ocb.read_logs(path, time="t", decimal=",", missing=["-1"])
    with pytest.raises(ValueError, match="must be different columns"):
        ocb.read_logs(path, time="reward")


@pytest.mark.parametrize("exact", [False, True])
def test_every_reader_passes_on_the_promise_of_exact_propensities(exact, tmp_path):
    parquet = sources(TEXT, tmp_path)[0]
    (tmp_path / "vw").write_text("1:0:0.5 | a\n")
    event = {
        "_label_cost": 0,
        "_label_probability": 0.5,
        "_labelIndex": 0,
        "c": {"_multi": [{"a": 1}, {"b": 1}]},
    }
    (tmp_path / "dsjson").write_text(json.dumps(event))
    (tmp_path / "obd").write_text(f"timestamp,item_id,click,propensity_score\n{TEXT[0]},1,0,0.5\n")
    option = {"exact_propensities": True} if exact else {}
    read = [
        ocb.read_logs(parquet, **option),
        *ocb.stream_logs(parquet, **option),
        ocb.io.read_vw(tmp_path / "vw", n_actions=2, **option),
        ocb.io.read_dsjson(tmp_path / "dsjson", **option),
        ocb.io.from_obp({"n_actions": 2, "action": [0], "reward": [1], "pscore": [0.5]}, **option),
        ocb.io.read_obd(tmp_path / "obd", context=None, time="timestamp", **option),
    ]
    assert [logs.exact_propensities for logs in read] == [exact] * 6
    assert_same(read[-1].time, IN_UTC[:1])


def test_simulated_logs_have_exact_propensities():
    assert ocb.datasets.supervised_to_bandit([[0.1], [0.7]], [0, 1]).exact_propensities
    assert ocb.datasets.multilabel_to_bandit([[0.1], [0.7]], [[0, 1], [1, 1]]).exact_propensities
