"""Reading logs and contexts: every format and way of writing gives the same logs, or names the cause."""

import bz2
import gzip
import json
import lzma
import re
import unicodedata

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

import ocbjax as ocb
from ocbjax import _encoding
from ocbjax._columns import cells
from ocbjax.io._formula_guard import guard, unguard

HEADER = ["user", "city", "age", "member", "action", "reward", "propensity"]
ROWS = [
    [10, "Orléans", 31.5, True, "mug", 1, 0.5],
    [9, "Oslo", None, False, "hat", 0, 0.25],
    [10, None, -2.0, True, "café", 0.5, 0.125],
]
CLEAN = """user,city,age,member,action,reward,propensity
10,Orléans,31.5,true,mug,1,0.5
9,Oslo,,false,hat,0,0.25
10,,-2,true,café,0.5,0.125
"""
FRAME = pd.DataFrame(ROWS, columns=HEADER)
EXPECTED = ocb.Logs(
    context=[row[1:4] for row in ROWS],
    columns=HEADER[1:4],
    action=[2, 1, 0],
    action_names=["café", "hat", "mug"],
    reward=[1, 0, 0.5],
    propensity=[0.5, 0.25, 0.125],
    group=[10, 9, 10],
)


@pytest.fixture
def write(tmp_path):
    def write(content, name="logs.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def assert_expected(source, **options):
    logs = ocb.read_logs(source, context="all", group="user", **options)
    for field in ("context", "action", "reward", "log_propensity", "group"):
        np.testing.assert_array_equal(getattr(logs, field), getattr(EXPECTED, field), err_msg=field)
    assert [name.lower() for name in logs.columns] == HEADER[1:4]
    assert logs.action_names == EXPECTED.action_names


VARIANTS = {
    "clean": (CLEAN, {}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "bom": ("\ufeff" + CLEAN, {}),
    "crlf": (CLEAN.replace("\n", "\r\n"), {}),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 2), {}),
    "title": ("Weekly report\n\n" + CLEAN, {}),
    "title with a comma": ("Report, May\n" + CLEAN.replace(",", ";"), {}),
    "title and blank rows": ('"Report, May"\n' + CLEAN.replace("\n9", "\n  \n9"), {}),
    "long preamble": ("# a note\n" * 150 + CLEAN, {}),
    "bars": (CLEAN.replace(",", "|"), {}),
    "quotes": (re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN), {}),
    "padded title": ("Report,,,,,,\n,,,,,,\n" + CLEAN, {"skip_rows": 2}),
    "blank rows": ("\n" + CLEAN.replace("\n9", "\n\n  \n,,,,,,\n9") + ",,\n\n", {}),
    "spaces and case": (CLEAN.replace(",", " , ").replace("reward", "REWARD").replace("true", "TRUE"), {}),
    "unnamed column": (CLEAN.replace("\n", ",\n"), {}),
    "separate accents": (unicodedata.normalize("NFD", CLEAN), {}),
    "decimal comma": (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
    "missing words": (CLEAN.replace("Oslo,", "Oslo,?").replace("10,,", "10,N/A,"), {"missing": ["?"]}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_ways_of_writing_a_file(variant, write):
    content, options = VARIANTS[variant]
    assert_expected(write(content), **options)


def test_formats(write, tmp_path):
    lines = "\n\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS)
    assert_expected(write(lines, "logs.jsonl"))
    assert_expected(write(gzip.compress(lines.encode()), "logs.JSONL.gz"))
    for suffix, module in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        assert_expected(write(module.compress(CLEAN.encode()), f"logs.csv.{suffix}"))
    duckdb.from_df(FRAME).write_csv(str(tmp_path / "logs.csv.zst"))
    assert_expected(tmp_path / "logs.csv.zst")
    FRAME.to_parquet(tmp_path / "logs.parquet")
    assert_expected(tmp_path / "logs.parquet")


def test_tables_in_memory():
    for table in (FRAME, FRAME.astype({"city": "category"}), pl.from_pandas(FRAME), pa.table(FRAME)):
        assert_expected(table)


def test_odd_names_are_only_names(tmp_path):
    folder = tmp_path / "reward=7"
    folder.mkdir()
    FRAME.to_parquet(folder / "it's [a]*.parquet")
    FRAME[:1].to_parquet(folder / "it's a.parquet")
    assert_expected(folder / "it's [a]*.parquet")
    odd = "a/b~'\"; --"
    FRAME.rename(columns={"action": odd}).to_json(folder / "odd.jsonl", orient="records", lines=True)
    assert_expected(folder / "odd.jsonl", action=odd)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("0.25", "50"), {}, "column 'propensity' must be in (0, 1], but data row 2 is '50'"),
        (CLEAN.replace("0.25", ""), {}, "'propensity' must be a number, but data row 2 is empty"),
        (CLEAN.replace("hat,0", "hat,7"), {}, "reward_range (0, 1), but data row 2 is '7'"),
        (CLEAN.replace("hat", ""), {}, "'action' must name an action, but data row 2 is empty"),
        (CLEAN.replace("\n9", "\n"), {"group": "user"}, "'user' must name each row's group, but data row 2"),
        (CLEAN.replace("-2", "old"), {"context": ["age"]}, "mostly numbers, but data row 3 is 'old'"),
        (CLEAN.replace("-2", '"1,234.5"'), {"context": ["age"]}, "data row 3 is '1,234.5'"),
        (CLEAN.replace("propensity", "p"), {}, "no column 'propensity' in"),
        (CLEAN.replace("member", "Reward"), {}, "is called 'reward'"),
        (CLEAN.replace("0.25", "0.25,1"), {}, "line 3 has more fields"),
        (CLEAN.replace(",0.125", ""), {}, "line 4 has fewer fields"),
        (CLEAN.replace("Oslo", '"Oslo'), {}, "line 3 has a quotation mark"),
        (CLEAN.replace("0.125\n", '"0.1'), {}, "line 4 has a quotation mark"),
        ('action,reward,propensity,"note\na,1,1,x\nb,1,1,"y"\nb,1,1,z', {}, "line 1 has a quotation mark"),
        ('"Report\nMay"\n' + CLEAN, {"skip_rows": 2}, "line 1 has a quotation mark"),
        (CLEAN.replace("Oslo", "o" * 3_000_000), {}, "line 3 cannot be read (line size over maximum)"),
        (CLEAN, {"skip_rows": 4}, "no lines left after skip_rows"),
        (CLEAN, {"action_names": ["hat", "mug"]}, "must be one of 'hat', 'mug', but data row 3 is 'café'"),
        (VARIANTS["padded title"][0], {}, "skip_rows=2"),
        (VARIANTS["decimal comma"][0], {}, 'give decimal=","'),
        (VARIANTS["utf-16"][0], {}, "give its encoding"),
        (CLEAN.splitlines()[0], {}, "has no rows"),
        ("", {}, "is empty"),
        (
            "action,reward,propensity\n" + "".join(f"{250_000 - 7 * row},1,1\n" for row in range(999)),
            {},
            "0 to 249,999, but data row 1 is '250000'",
        ),
        ("action,reward,propensity\n0,1,1\n1,1,1\n1.5,1,1", {}, "data row 3 is '1.5'"),
        ("action,reward,propensity\n0,1,1\n3,1,1", {"n_actions": 3}, "0 to 2, but data row 2 is '3'"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_file_is_named_with_the_cause(content, options, message, write):
    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        ocb.read_logs(write(content), **options)
    assert "logs.csv" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_other_mistakes(write, tmp_path):
    row = '{"action": 0, "reward": 1, "propensity": 1, "x": {"a": 1}}\n'
    for source, options, message in [
        (tmp_path / "absent.csv", {}, "does not exist"),
        (write("PAR1", "cut.parquet"), {}, "cut.parquet cannot be read"),
        (write(gzip.compress(CLEAN.encode())[:-9], "cut.csv.gz"), {}, "cut.csv.gz cannot be read"),
        (write(row + row[:20], "cut.jsonl"), {}, "cut.jsonl cannot be read"),
        (write(row, "nested.jsonl"), {"context": "all"}, "column 'x'"),
        (FRAME.assign(x=[["a"]] * 3), {"context": "all"}, "give each of its values a column"),
        (FRAME.assign(age=np.inf), {"context": "all"}, "data row 1 is 'inf'"),
        (FRAME, {"context": ["reward"]}, "known before the action"),
        (FRAME, {"categorical": ["age"]}, "neither the action nor in context"),
        (FRAME, {"skip_rows": 1}, "does not apply"),
        (write(CLEAN), {"encoding": "klingon"}, "name of a text encoding"),
        (ROWS, {}, "got a list"),
    ]:
        with pytest.raises(ValueError, match=message):
            ocb.read_logs(source, **options)


def test_a_late_fraction_is_not_rounded_and_rows_keep_their_order(write):
    rows = "".join(f"{row % 7},1,1,{row}\n" for row in range(130_000))
    logs = ocb.read_logs(write(f"action,reward,propensity,row\n{rows}3,0.6,1,130000"), context="all")
    assert logs.reward[-1] == 0.6
    np.testing.assert_array_equal(logs.context[:, 0], np.arange(130_001))
    np.testing.assert_array_equal(logs.action, np.arange(130_001) % 7)


def test_files_and_lists_give_the_same_cells():
    texts = [
        "a",
        " a\t",
        "A",
        "1_0",
        "1e5",
        "12e345",
        "0x1f",
        "+.5",
        "7.",
        "NaN",
        "TRUE",
        "inf",
        "導",
        "\u00a03",
    ]
    texts += ["e\u0301", "1,5", "-", "1e", "2024-01-31", "0.1234567890123456789"]
    frame = pd.DataFrame({"x": texts, "action": 0, "reward": 1, "propensity": 1})
    logs = ocb.read_logs(frame, context="x", categorical="x")
    np.testing.assert_array_equal(logs.context, [[cells.cell(text)] for text in texts])
    assert logs.context[0, 0] == 2.0**200 * (1 + 0x0CC175B9C0F1B / 16**13)  # saved policies hold such codes


def uniform_policy(logs, width):
    policy = ocb.policies.Softmax(lambda x: np.zeros((len(x), width)))
    return policy._with_encoder(lambda scaler: _encoding.table_encoder(scaler, _encoding.fit_schema(logs)))


def test_ids_line_up_whichever_the_later_file_holds():
    def read(ids, **options):
        return ocb.read_logs(pd.DataFrame({"action": ids, "reward": 1, "propensity": 0.5}), **options)

    logs = read([0.0, 3.0])
    assert (logs.n_actions, logs.action_names) == (4, None)
    assert "no training row has 1, 2" in _encoding.action_notes(logs, logs.action)[0]
    assert _encoding.action_notes(read([0, 3], n_actions=4), [0, 3]) == ()
    policy = uniform_policy(logs, 4)
    for target in (policy, ocb.policies.Softmax(policy.model), np.full((2, 4), 0.25)):
        assert ocb.evaluate(read([0, 1]), target).value == pytest.approx(0.5)
    assert ocb.evaluate(read([0, 9]), policy).value == pytest.approx(0.25)
    codes = read([1001, 20], categorical=["action"])
    assert codes.action_names == ("20", "1001")
    assert ocb.evaluate(read([20, 20]), uniform_policy(codes, 2)).value == pytest.approx(1)


def test_categorical_numbers_get_a_feature_each():
    frame = pd.DataFrame({"zip": [75001, 10115] * 3, "action": 0, "reward": 1, "propensity": 1})
    logs = ocb.read_logs(frame, context="all", categorical=["ZIP"])
    assert _encoding.encoded(logs, _encoding.fit_schema(logs)).context[:2].tolist() == [[0, 1], [1, 0]]


def test_contexts_are_found_by_name(write):
    policy = uniform_policy(EXPECTED, 3)
    file = write("Member;id;age;city\ntrue;007;31,50;Orléans\n;;;\nfalse;'=1;;Oslo\n")
    np.testing.assert_array_equal(ocb.io.read_contexts(file, policy, decimal=","), EXPECTED.context[:2])
    rows = ocb.io.read_rows(file, ocb.io.columns_of(policy), decimal=",")
    assert rows.header == ["Member", "id", "age", "city"]
    assert rows.cells == [("true", "007", "31,50", "Orléans"), ("false", "=1", None, "Oslo")]
    assert len(ocb.io.read_contexts(FRAME.reindex(range(4)), policy)) == 4
    with pytest.raises(ValueError, match="'age' must be a number, as in training, but data row 1 is '31,50'"):
        ocb.io.read_contexts(file, policy)
    with pytest.raises(ValueError, match="no column names"):
        ocb.io.read_contexts(file, ocb.policies.Softmax(lambda x: x))
    with pytest.raises(ValueError, match="no column 'member' in context"):
        policy.probs(FRAME[["age", "city"]])


def test_a_cell_that_spells_a_columns_name_is_no_header(write):
    policy = uniform_policy(ocb.read_logs(FRAME, context="member"), 3)
    with pytest.raises(ValueError, match="no column 'member'"):
        ocb.io.read_contexts(write("id,status\n1,guest\n2,member\n3,1\n"), policy)


@given(st.text("'=+-@1x\t", max_size=5))
def test_guarding_is_reversible(text):
    assert unguard(guard(text)) == text
    assert not guard(text).startswith(("=", "@", "\t"))


def test_guarded_names_read_back(write):
    names = ["=x", "'=x", "'x", "-1", "@a", "none"]
    rows = "".join(f"{guard(name)},1,1\n" for name in names)
    logs = ocb.read_logs(write("action,reward,propensity\n" + rows))
    assert [logs.action_names[action] for action in logs.action] == names


def test_typed_numbers_keep_their_meaning():
    frame = pd.DataFrame({"x": [-999, 4], "action": 0, "reward": np.float32(0.1), "propensity": 1})
    for table in (frame, frame.astype({"x": str})):
        logs = ocb.read_logs(table, context="x", missing="-999", reward_range=(0, 0.1))
        np.testing.assert_array_equal(logs.context, [[np.nan], [4]])
        assert logs.reward.tolist() == [0.1, 0.1]


def test_categories_are_known_by_their_text(write):
    cities = [" Orléans", "Oslo"] * 1000 + [f"village {number}" for number in range(5000)]
    frame = pd.DataFrame({"city": cities, "action": 0, "reward": 1, "propensity": 1})
    event = {"_label_cost": 0, "_label_probability": 1, "_labelIndex": 0}
    events = [json.dumps(event | {"c": {"city": c.strip(), "_multi": [{"a": 1}]}}) for c in cities[:6]]
    for logs in (
        ocb.read_logs(write(frame.to_csv(index=False)), context="all"),
        ocb.io.read_dsjson(write("\n".join(events), "logs.json")),
    ):
        assert sorted(_encoding.fit_schema(logs).columns[0].labels) == ["Orléans", "Oslo"]
        assert len(logs._texts) <= 500
