"""Policies from one Vowpal Wabbit file on another, and those that the first release saved.

The files in `format1_vowpal/` came from running this module with that release. Never rewrite them.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import ocbjax as ocb

FOLDER = Path(__file__).parent / "format1_vowpal"
SMALL = ocb.Holdout(model="linear", objective=ocb.objectives.RewardRegression(), steps=150, explore=0.1)
CODES = ("007", "NA", "1.50")


def dsjson_event(code, phone, played, items, *, swap=False):
    user = [{"code": CODES[code]}, {"phone": phone}, 2.5]
    label = {
        "_label_cost": -(played == (code + phone) % 3),
        "_label_probability": 1 / 3,
        "_labelIndex": played,
    }
    shared = {"user": user[:: -1 if swap else 1], "plan": CODES[code]}
    return json.dumps(label | {"c": shared | {"_multi": items}}) + "\n"


def text_event(code, phone, played):
    label = f"0:{-(played == code)}:{1 / 3} "
    lines = "".join(f"{label * (item == played)}|item size:{item} sale:0\n" for item in range(3))
    return f"shared |user code={code} phone:{phone}\n{lines}\n"


IN_ARRAYS = [{"item": [{"id": name}, {"sale": 0}]} for name in ("tea", "jam", "pie")]
TAGGED = [{"_tag": name, "kind": "ad"} for name in ("red", "green", "blue")]
CASES = {
    "arrays": lambda row, *draws: dsjson_event(*draws, IN_ARRAYS),
    "reordered": lambda row, *draws: dsjson_event(*draws, IN_ARRAYS, swap=row % 2),
    "tags": lambda row, *draws: dsjson_event(*draws, TAGGED),
    "zeros": lambda row, *draws: text_event(*draws),
}


def read_case(folder, case, seed, **options):
    draws = np.random.default_rng(seed).integers([3, 2, 3], size=(900, 3)).tolist()
    (folder / case).write_text("".join(CASES[case](row, *each) for row, each in enumerate(draws)))
    return (ocb.io.read_vw if case == "zeros" else ocb.io.read_dsjson)(folder / case, **options)


@pytest.mark.parametrize("case", CASES)
def test_a_policy_of_the_first_release_earns_what_it_did_there(tmp_path, case):
    policy, value = ocb.load(FOLDER / f"{case}.safetensors"), json.loads((FOLDER / "values.json").read_text())
    lined_up, whole = read_case(tmp_path, case, 1, context=policy.columns), read_case(tmp_path, case, 1)
    assert ocb.evaluate(lined_up, policy, estimator="ips").value == pytest.approx(value[case])
    if case == "reordered":
        with pytest.raises(ValueError, match=r"by its place in an array.*context=policy\.columns"):
            ocb.evaluate(whole, policy)
    else:
        assert ocb.evaluate(whole, policy, estimator="ips").value == pytest.approx(value[case])


def test_it_still_recognises_its_own_logs_and_is_a_baseline_for_a_new_policy(tmp_path):
    old, trained = ocb.load(FOLDER / "arrays.safetensors"), read_case(tmp_path, "arrays", 0)
    with pytest.warns(UserWarning, match="trained the policy"):
        ocb.evaluate(trained, old)
    new, later = ocb.learn(trained, method=SMALL, progress=False).policy, read_case(tmp_path, "arrays", 1)
    values = [ocb.evaluate(later, policy, estimator="ips").value for policy in (new, old)]
    gain = ocb.evaluate(later, new, baseline=old, estimator="ips").value
    assert gain == pytest.approx(values[0] - values[1], abs=1e-6)


@pytest.fixture(scope="module")
def by_features(tmp_path_factory):
    """A policy that has learned to play the smallest action, and the text of its logs."""
    rng, path, events = np.random.default_rng(0), tmp_path_factory.mktemp("vw") / "logs.vw", []
    for row, count in enumerate(rng.integers(2, 5, 900).tolist()):
        sizes, played = rng.normal(size=count).round(3), rng.integers(count)
        label, rare = f"0:{-int(sizes.argmin() == played)}:{1 / count} ", " rare" * (row < 300)
        lines = [f"{label * int(at == played)}|item size:{size}{rare}" for at, size in enumerate(sizes)]
        events.append("\n".join([f"shared |user age:{rng.random():.3f}{rare}", *lines]))
    path.write_text("\n\n".join(events))
    return ocb.learn(ocb.io.read_vw(path), method=SMALL, progress=False).policy, events


@pytest.mark.parametrize("last_size", [3, 4], ids=["fixed", "varying"])
def test_a_later_file_may_lack_features_and_add_others(tmp_path, by_features, last_size):
    policy, path = by_features[0], tmp_path / "later.vw"
    event = "shared |user age:0.5 new\n|item size:{} new\n0:-1:0.5 |item size:-3\n\n"
    path.write_text(event.format(3) + event.format(last_size))
    assert (policy.columns, policy.action_columns) == (("user^age", "user^rare"), ("item^rare", "item^size"))
    assert ocb.evaluate(ocb.io.read_vw(path), policy, estimator="ips").value == pytest.approx(0.95 / 0.5)


def test_a_feature_that_the_reader_left_out_is_not_taken_for_zero(tmp_path, by_features):
    policy, events = by_features
    (path := tmp_path / "logs.vw").write_text("\n\n".join(events))
    with pytest.raises(ValueError, match=r"no column 'user\^rare'"):
        ocb.evaluate(ocb.io.read_vw(path, context=["user^age"]), policy)
    with pytest.raises(ValueError, match=r"no column 'item\^size'"):
        ocb.evaluate(ocb.io.read_vw(path, action_features=["item^rare"]), policy)
    path.write_text("\n\n".join(events).replace("|user", "|page"))
    with pytest.raises(ValueError, match=r"no column 'user\^age'"):
        ocb.evaluate(ocb.io.read_vw(path), policy)


def test_training_rows_are_recognised_in_a_file_that_lacks_a_feature(tmp_path, by_features):
    policy, events = by_features
    (tmp_path / "part.vw").write_text("\n\n".join(events[300:]))
    with pytest.warns(UserWarning, match="share rows"):
        ocb.evaluate(ocb.io.read_vw(tmp_path / "part.vw"), policy)


if __name__ == "__main__":
    import tempfile

    folder, values = Path(tempfile.mkdtemp()), {}
    for case in CASES:
        policy = ocb.learn(read_case(folder, case, 0), method=SMALL, progress=False).policy
        ocb.save(FOLDER / f"{case}.safetensors", policy)
        values[case] = ocb.evaluate(read_case(folder, case, 1), policy, estimator="ips").value
    (FOLDER / "values.json").write_text(json.dumps(values, indent=1) + "\n")
