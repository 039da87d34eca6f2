"""The commands on tables of slates."""

import functools

import numpy as np
import pandas as pd
import pytest
from cli.running import run

import ocbjax as ocb
from ocbjax.cli import _learn

PRICES = {"tea": 1.0, "mug": 2.0, "hat": 3.0, "pen": 4.0, "cap": 5.0}
SLATES = "--request request --position position --reward-per slot"


def pages(seed, count=1500):
    """Two of four candidates are shown at random. Some pages have only one."""
    rng = np.random.default_rng(seed)
    rows = [
        {"request": page, "age": page % 7, "action": item, "price": PRICES[item]}
        | ({"position": slot + 1, "propensity": 1 / (len(items) - slot)} if slot < 2 else {})
        for page in range(count)
        for items in [rng.permutation(list(PRICES))[: 4 if page % 50 else 1]]
        for slot, item in enumerate(items)
    ]
    return pd.DataFrame(rows)


def rewarded(frame):
    return frame.assign(reward=np.where(frame.position > 0, frame.action.map(PRICES) < 3, np.nan))


@pytest.fixture(scope="module", autouse=True)
def learned(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("slates"))
        patch.setattr(_learn, "Holdout", functools.partial(ocb.Holdout, model="linear", steps=100))
        rewarded(pages(0)).to_csv("logs.csv", index=False)
        rewarded(pages(1)).to_csv("later.csv", index=False)
        pages(2, 300).drop(columns=["position", "propensity"]).to_csv("offers.csv", index=False)
        pd.DataFrame({"age": np.arange(300) % 7}).to_csv("visitors.csv", index=False)
        line = f"learn logs.csv {SLATES} --context age --json"
        yield (
            run(f"{line} --out by_name"),
            run(f"{line} --action-features price --assume cascade --out by_price"),
        )


def test_a_certificate_states_only_what_was_assumed(learned):
    plain, cascade = (result.json for result in learned)
    assert plain["deploy"] is cascade["deploy"] is True
    assert set(cascade["assumptions"]) - set(plain["assumptions"]) == {
        ocb.objectives.Cascade().declare(np.inf).assumes
    }


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("source", "policy"),
    [
        ("visitors.csv", "by_name"),
        ("offers.csv --request request", "by_name"),
        ("offers.csv --request request", "by_price"),
    ],
)
def test_the_output_of_act_becomes_the_next_logs(source, policy, suffix):
    acted = run(f"act {source} --policy {policy} --seed 1 --out next.{suffix}")
    assert "drew 300 slates" in acted.err
    played = rewarded(getattr(pd, f"read_{suffix}")(f"next.{suffix}"))
    assert played.position.count() == played.propensity.count() == (600 if "visitors" in source else 594)
    played.to_csv("played.csv", index=False)
    report = run(f"evaluate played.csv {SLATES} --policy {policy} --json").json
    assert [report["max_weight"], report["mean_weight"]] == pytest.approx([1, 1], abs=1e-5)
    assert report["value"] == pytest.approx(played.reward.sum() / 300, abs=1e-5)


def test_an_assumption_chooses_the_estimator():
    line = f"evaluate later.csv {SLATES} --policy by_price --json"
    plain, assumed = run(line).json, run(f"{line} --assume cascade").json
    assert assumed["upper"] - assumed["lower"] < plain["upper"] - plain["lower"]
    assert run(f"{line} --estimator {assumed['estimator']}").json == assumed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate later.csv --policy by_name", "draws slates: give --request, --position"),
        ("evaluate later.csv --policy by_name --assume cascade --estimator ips", "does not go with"),
        (f"evaluate first.csv {SLATES} --policy by_name", "draws slates of 2, but the logs have slates of 1"),
    ],
)
def test_mistakes_are_explained_in_flags(line, message):
    pd.read_csv("later.csv").query("position == 1").to_csv("first.csv", index=False)
    result = run(line)
    assert result.status == 1
    assert message in result.err
