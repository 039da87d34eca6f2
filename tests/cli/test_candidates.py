"""The commands on tables with a line for each candidate or slot."""

import functools

import numpy as np
import pandas as pd
import pytest
from cli.running import run

import ocbjax as ocb
from ocbjax.cli import _learn

ITEMS = ["=cmd()", "007", "tea", "juice, large", "hat"]
LONG = "--request id --action item"


def offers(seed, requests=500):
    """In no order."""
    rng = np.random.default_rng(seed)
    rows = [
        {"id": request, "item": item, "age": request % 7, "price": rng.uniform(1, 2)}
        for request in range(requests)
        for item in rng.choice(ITEMS, rng.integers(2, 5), replace=False)
    ]
    return pd.DataFrame(rows).sample(frac=1, random_state=seed, ignore_index=True)


def rewarded(frame):
    """A cheap item earns 1."""
    return frame.assign(reward=np.where(frame.chosen == 1, frame.price < 1.4, np.nan))


def table(name):
    return pd.read_csv(name, dtype={"item": str})


@pytest.fixture(scope="module", autouse=True)
def learned(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("candidates"))
        small = {"model": "linear", "objective": ocb.objectives.RewardRegression(), "steps": 100}
        patch.setattr(_learn, "Holdout", functools.partial(ocb.Holdout, **small))
        for name, seed in (("logs", 0), ("later", 1)):
            frame = offers(seed, 1500)
            frame["chosen"] = 1 - frame.id.duplicated()
            frame["propensity"] = 1 / frame.groupby("id").id.transform("size")
            rewarded(frame).to_csv(f"{name}.csv", index=False)
        offers(2).to_csv("offers.csv", index=False)
        assert run(f"learn logs.csv {LONG} --context age --out by_name").status == 0
        yield run(f"learn logs.csv {LONG} --context all --action-features all --out by_price --json")


def test_learn_lists_the_features(learned):
    assert learned.json["deploy"] is True
    assert (learned.json["context"], learned.json["action_features"]) == (["age"], ["price"])
    assert "1,500 requests" in learned.err


@pytest.mark.parametrize("policy", ["by_name", "by_price"])
def test_the_output_of_act_becomes_the_next_logs(policy):
    assert run(f"act offers.csv {LONG} --policy {policy} --seed 1 --out next.csv").status == 0
    played = rewarded(table("next.csv"))
    assert played.item.tolist() == table("offers.csv").item.replace("=cmd()", "'=cmd()").tolist()
    np.testing.assert_allclose(played.groupby("id")[["chosen", "propensity"]].sum(), 1, atol=1e-6)
    played.to_csv("next.csv", index=False)
    report = run(f"evaluate next.csv {LONG} --policy {policy} --json").json
    assert report["void"] is False
    assert [report["max_weight"], report["mean_weight"]] == pytest.approx([1, 1], abs=1e-5)
    assert report["value"] == pytest.approx(played.reward.mean(), abs=1e-6)


def test_act_draws_alike_in_any_order_and_format():
    offers(2)[::-1].to_parquet("offers.parquet")
    run(f"act offers.parquet {LONG} --policy by_price --seed 1 --out next.parquet --chosen shown")
    rows = run(f"act offers.csv {LONG} --policy by_price --seed 1").rows
    written = pd.read_parquet("next.parquet")[::-1]
    assert written.shown.tolist() == [int(row["chosen"]) for row in rows]
    assert written.propensity.tolist() == [float(row["propensity"]) for row in rows]
    cheapest = written.loc[written.groupby("id").price.idxmin()]
    assert (cheapest.propensity > 0.95).all()


def test_act_never_plays_a_candidate_that_it_does_not_know():
    pd.DataFrame({"id": [1, 1, 2], "item": ["new", "tea", "hat"], "age": 3}).to_csv("few.csv", index=False)
    rows = run(f"act few.csv {LONG} --policy by_name").rows
    assert [row["chosen"] for row in rows] == ["0", "1", "1"]
    assert [float(row["propensity"]) for row in rows] == pytest.approx([0, 1, 1])


@pytest.mark.parametrize("policy", ["by_name", "by_price"])
def test_act_on_no_requests_writes_the_header(policy):
    offers(0)[:0].to_csv("none.csv", index=False)
    assert run(f"act none.csv {LONG} --policy {policy}").out == "id,item,age,price,chosen,propensity\n"


@pytest.mark.parametrize(("policy", "rival"), [("by_price", "by_name"), ("by_name", "by_price")])
def test_policies_of_either_kind_are_compared(policy, rival):
    line = f"evaluate later.csv {LONG} --json --policy"
    gain = run(f"{line} {policy}").json["value"] - run(f"{line} {rival}").json["value"]
    assert run(f"{line} {policy} --baseline {rival}").json["value"] == pytest.approx(gain)


def test_learn_beats_a_baseline_that_knows_names():
    line = f"learn later.csv {LONG} --context age --action-features price --baseline by_name --out new"
    assert run(f"{line} --json").json["deploy"] is True
    assert ocb.load("new").action_names is None


def test_a_stream_gives_the_same_estimate():
    table("later.csv").sort_values("id").to_parquet("later.parquet")
    line = f"evaluate later.parquet {LONG} --policy by_price --json"
    assert run(f"{line} --stream").json["value"] == pytest.approx(run(line).json["value"])


def test_the_estimator_is_chosen_by_name():
    report = run(f"evaluate later.csv {LONG} --policy by_price --estimator snips --json").json
    assert report["estimator"] == "snips"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("act offers.csv --policy by_price", "a line for each request and candidate: name the column of"),
        ("evaluate later.csv --policy by_price", "the requests in --request"),
        ("act offers.csv --policy by_name --action item", "give --request"),
        (f"act logs.csv {LONG} --policy by_name", "already has a column 'chosen'"),
        (f"learn logs.csv {LONG} --context all --out x", "name it in --action-features; if not"),
        ("learn logs.csv --context age --chosen chosen --out x", "their ids in --request"),
        (f"learn logs.csv {LONG} --context age --position chosen --out x", 'need --reward-per "slot"'),
        (
            f"learn later.csv {LONG} --context age --baseline by_price --out x",
            "add that to --action-features",
        ),
        (f"evaluate later.csv {LONG} --policy by_price --baseline tea", "cannot be played for everyone"),
        (f"learn logs.csv {LONG} --format vw --out x", "does not go with --format vw"),
        (f"evaluate later.csv {LONG} --policy by_name --estimator best", "--estimator must be"),
    ],
)
def test_mistakes_are_explained_in_flags(line, message):
    result = run(line)
    assert result.status == 1
    assert message in result.err
