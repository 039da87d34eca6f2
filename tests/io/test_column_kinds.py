"""Ids, categories, words, percentages and lists mean the same in every format."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ocbjax as ocb
from ocbjax import _encoding
from ocbjax._columns import cells

LONG = 1_500_000_000_000_000_000  # float64 cannot tell it from its neighbours


def table(**columns):
    return pd.DataFrame({"action": [0, 1] * 6, "reward": [1, 0, 0] * 4, "propensity": 0.5, **columns})


@pytest.fixture(params=["csv", "jsonl", "parquet", "frame"])
def saved(request, tmp_path):
    def saved(frame):
        path = tmp_path / f"logs.{request.param}"
        if request.param == "csv":
            frame.to_csv(path, index=False)
        elif request.param == "jsonl":
            path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
        elif request.param == "parquet":
            frame.to_parquet(path)
        return frame if request.param == "frame" else path

    return saved


def policy_of(logs, weights):
    """Its scores are its encoded context times `weights`."""
    encoder = _encoding.table_encoder(None, _encoding.fit_schema(logs))
    return ocb.policies.Greedy(lambda x: x @ np.asarray(weights, np.float32), encoder=encoder)


@pytest.mark.parametrize("first", [LONG, 2**53 - 1, 2**64 - 3])
def test_long_ids_stay_apart(saved, first):
    ids = np.arange(12, dtype=np.uint64) % np.uint64(3) + np.uint64(first)
    source = saved(table(shop=ids, user=ids, action=ids))
    logs = ocb.read_logs(source, context="shop", categorical="shop", group="user")
    assert logs.context[:, 0].tolist() == [
        id_ if id_ <= 2**53 else cells.text_code(str(id_)) for id_ in ids.tolist()
    ]
    assert logs.action_names == tuple(map(str, ids[:3]))
    assert logs._units().tolist() == logs.action.tolist() == [0, 1, 2] * 4
    policy = policy_of(logs, np.eye(3))
    np.testing.assert_array_equal(ocb.io.read_contexts(source, policy), logs.context)


def test_ids_that_a_float_has_rounded_are_refused(saved):
    source = saved(table(x=float(LONG), chosen=1))
    roles = {"group": "x"}, {"action": "x"}, {"request": "x"}, {"context": "x", "categorical": "x"}
    for role in roles:
        with pytest.raises(ValueError, match="'x' must hold exact ids, but data row 1"):
            ocb.read_logs(source, **role)
    assert ocb.read_logs(source, context="x").context[0, 0] == LONG


def test_a_policy_that_knows_long_ids_rounded_still_finds_them():
    frame = table(shop=LONG + 1 + 10**6 * (np.arange(12) % 2), reward=1, propensity=1.0)
    rounded, exact = (ocb.read_logs(frame, context="shop", categorical=names) for names in ([], ["shop"]))
    policy = policy_of(rounded._replace(_categorical=("shop",)), np.eye(2))
    assert policy.probs(ocb.io.read_contexts(frame, policy))[:, 1].tolist() == [0, 1] * 6
    assert ocb.evaluate(exact, policy).value == ocb.evaluate(rounded, policy).value == 1
    with pytest.raises(ValueError, match="name it in `categorical`"):
        ocb.evaluate(rounded, policy_of(exact, np.eye(2)))


def test_a_categorical_type_holds_names(tmp_path):
    frame = table(action=pd.Categorical([1, 2] * 6), zip=pd.Categorical([7, 9, 8] * 4), age=3)
    frame.to_parquet(tmp_path / "logs.parquet")
    texts = pl.from_pandas(frame.astype(str)).cast({"action": pl.Categorical, "zip": pl.Categorical})
    sources = frame, pa.table(frame), texts, tmp_path / "logs.parquet"
    streamed = ocb.stream_logs(sources[-1], context="all")
    for logs in [*(ocb.read_logs(source, context="all") for source in sources), *streamed]:
        assert (logs.action_names, logs._categorical) == (("1", "2"), ("zip",))
    assert ocb.read_logs(frame, n_actions=3).action.tolist() == [1, 2] * 6


def test_a_column_of_any_type_is_ignored_or_read_as_text():
    odd = {"cut": pd.cut(np.arange(12), 3), "month": pd.period_range("2025-01", periods=12, freq="M")}
    odd |= {"mixed": [1, "a"] * 6, "complex": 1j, "half": np.float16(0.5), "huge": [2**70] * 12}
    logs = ocb.read_logs(table(**odd), context=["cut", "month", "half"])
    assert logs.context[-1].tolist() == [cells.text_code("(7.333, 11.0]"), cells.text_code("2025-12"), 0.5]
    noon = pd.Timestamp("2025-01-01 12:00", tz="Europe/Oslo").as_unit("ns")
    logs = ocb.read_logs(table(x=list(np.ones((12, 2), np.float16)), at=noon), context="x", time="at")
    assert (logs.context[0].tolist(), logs.time[0]) == ([1, 1], np.datetime64("2025-01-01T11:00"))


@pytest.mark.parametrize(
    ("ids", "count"),
    [
        ([10, 20, 30] * 4, 3),
        ([0, 5, 10] * 4, 3),
        ([104233, 208817, 230019], 3),
        ([1, 2, 3] * 4, 4),
        ([0, 1, 7] * 4, 8),
        (range(0, 5000, 50), 4951),  # short logs of a large catalogue
    ],
)
def test_only_plainly_sparse_numbers_are_names(ids, count):
    frame = pd.DataFrame({"action": ids, "reward": 1, "propensity": 0.5})
    logs = ocb.read_logs(frame)
    assert logs.n_actions == count
    assert [int((logs.action_names or range(count))[id_]) for id_ in logs.action] == list(ids)
    assert ocb.read_logs(frame, n_actions=250_000).action.tolist() == list(ids)


def test_a_policy_with_an_id_for_each_code_is_matched_with_them():
    frame = table(action=[10, 20, 30] * 4, x=1)
    weights = np.eye(31)[[10]]
    learned = policy_of(ocb.read_logs(frame, context="x", n_actions=31), weights)
    for policy in learned, ocb.policies.Greedy(learned.model):
        assert ocb.evaluate(ocb.read_logs(frame, context="x"), policy).value == pytest.approx(2 / 3)


def test_words_and_percentages_are_numbers(saved):
    words = ["Yes", "no", "N", "y", "f", "OFF", "t", "No", " false", "100%", "0 %", "0"]
    frame = table(reward=words, propensity="33.3%", off=["12.5%", "0", None] * 4, member=["Yes", "No"] * 6)
    logs = ocb.read_logs(saved(frame), context="all")
    assert logs.reward.tolist() == [1, 0, 0] * 4
    assert logs.log_propensity[0] == np.log(0.333)
    np.testing.assert_array_equal(logs.context[:3, 0], [0.125, 0, np.nan])
    assert logs.context[0, 1] == cells.text_code("Yes")  # as saved policies know it


def test_a_policy_reads_words_and_percentages_as_it_was_trained():
    served = table(off=["10%", "20%"] * 6, member=["Yes", "No"] * 6)
    numbers = ocb.read_logs(table(off=[0.1, 0.2] * 6, member=[True, False] * 6), context="all")
    names = ocb.read_logs(served, context="all", categorical="off")
    for logs in numbers, names:
        np.testing.assert_array_equal(ocb.io.read_contexts(served, policy_of(logs, 0)), logs.context)
    with pytest.raises(ValueError, match="name it in `categorical`"):
        ocb.evaluate(ocb.read_logs(served, context="all"), policy_of(names, np.ones((4, 2))))
    with pytest.raises(ValueError, match="only percentages, or none, but data row 12 is '50'"):
        ocb.read_logs(table(off=["5%"] * 11 + ["50"]), context="off")
    with pytest.warns(UserWarning, match="'member' holds categories never seen .* 'Ja'"):
        ocb.io.read_contexts(served.assign(member="Ja"), policy_of(names, 0))


def test_a_list_gives_a_column_for_each_element(saved):
    vectors = np.arange(24.0).reshape(12, 2)
    source = saved(table(x=[*vectors[:-1].tolist(), None]))
    vectors[-1] = np.nan
    is_csv = str(source).endswith(".csv")  # whose text is a list only if its elements are asked for
    logs = ocb.read_logs(source, context=["x[0]", "x[1]"] if is_csv else "all")
    assert logs.columns == ("x[0]", "x[1]")
    np.testing.assert_array_equal(logs.context, vectors)
    np.testing.assert_array_equal(ocb.io.read_contexts(source, policy_of(logs, 0)), vectors)
    with pytest.warns(UserWarning, match="lists of 3 values, of which the policy reads 2"):
        ocb.io.read_contexts(saved(table(x=[[1, 2, 3]] * 12)), policy_of(logs, 0))
    with pytest.raises(ValueError, match=r"lists of one length.* data row 12"):
        ocb.read_logs(saved(table(x=[[1, 2]] * 11 + [[3]])), context=logs.columns)


def test_lists_stream(tmp_path):
    table(x=[None] * 6 + [[1.0, 2.0]] * 6).to_parquet(tmp_path / "logs.parquet")
    first, second = ocb.stream_logs(tmp_path / "logs.parquet", context="x", chunk_rows=6)
    assert (np.isnan(first.context).sum(), second.context.tolist()) == (12, [[1, 2]] * 6)


def test_quotes_lose_no_row(tmp_path):
    def read(*notes, delimiter=","):
        lines = [delimiter.join([note, "a", "1", "1"]) for note in notes]
        header = delimiter.join(["note", "action", "reward", "propensity"])
        (tmp_path / "logs.csv").write_text("\n".join([header, *lines]))
        return ocb.read_logs(tmp_path / "logs.csv", context="note").context[:, 0].tolist()

    assert read(r'"a, \"b\""', r'"c\\"') == list(map(cells.text_code, ['a, "b"', "c\\"]))
    assert read(r'"C:\"', '"a ""b"""') == list(map(cells.text_code, ["C:\\", 'a "b"']))
    assert read('"two\nlines"', "x", delimiter="\t") == list(map(cells.text_code, ["two\nlines", "x"]))
    with pytest.raises(ValueError, match=r"data row 2 .* stray quotation mark"):
        read("x", '"Best of', "y", 'of 24"', delimiter="\t")


def test_an_ab_tests_design_stands_in_for_the_column(tmp_path):
    frame = table(action=["a", "b"] * 6, x=1)
    frame.to_parquet(path := tmp_path / "logs.parquet")
    for stated, expected in (0.25, [0.25] * 2), ("1/4", [0.25] * 2), ({"a": 0.2, "b": 0.8}, [0.2, 0.8]):
        options = {"context": "all", "propensity": stated}
        for logs in ocb.read_logs(frame, **options), *ocb.stream_logs(path, **options, chunk_rows=6):
            np.testing.assert_allclose(logs.propensity[:2], expected)
            assert logs.columns == ("x",)
    assert ocb.read_logs(frame, propensity="a=0.5,b=0.4,c=0.1").action_names == ("a", "b", "c")
    assert ocb.read_logs(frame.assign(**{"0.5": 1}), propensity="0.5").propensity[0] == 1
    lines = frame.assign(request=np.arange(12) // 2, chosen=["no", "yes"] * 6, reward=0)
    logs = ocb.read_logs(lines, request="request", propensity={"a": 0.2, "b": 0.8})
    np.testing.assert_allclose(logs.propensity, [0.8] * 6)


def test_propensities_are_estimated_only_on_request():
    frame = table().drop(columns="propensity")
    with pytest.raises(ValueError, match=r"no column 'propensity'.*propensity=0\.5.*estimate_propensities"):
        ocb.read_logs(frame)
    logs = ocb.read_logs(frame, estimate_propensities=True)
    same = ocb.Logs(action=frame.action, reward=frame.reward, n_actions=2, estimate_propensities=True)
    assert (logs._estimated, logs.propensity.tolist()) == (True, same.propensity.tolist())
    with pytest.raises(ValueError, match="no `propensity`"):
        ocb.read_logs(frame, propensity=0.5, estimate_propensities=True)
