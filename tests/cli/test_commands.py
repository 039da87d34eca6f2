import contextlib
import csv
import functools
import io
import json
import os
import re
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cli.running import run

import ocbjax as ocb
from ocbjax import cli
from ocbjax.cli import _act, _learn

OFFERS = ["=cmd()", "[bold]tea[/]", "juice, large"]
CONTEXT = "age,city"


def visitors(seed, rows=600):
    rng = np.random.default_rng(seed)
    ages, cities = rng.normal(40, 10, rows).round(3).tolist(), rng.choice(["Oslo", "Århus"], rows).tolist()
    return [{"id": f"{row:04}", "age": ages[row], "city": cities[row]} for row in range(rows)]


def rewarded(rows):
    """Oslo likes the first offer and Århus the second."""
    liked = {"Oslo": OFFERS[0], "Århus": OFFERS[1]}
    return [row | {"reward": int(row["action"].lstrip("'") == liked[row["city"]])} for row in rows]


def write(name, rows):
    with open(name, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture(scope="module", autouse=True)
def learned(tmp_path_factory):
    """Moves to a folder with logs, contexts and a policy. One small model keeps training short."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cli"))
        small = {"model": "linear", "objective": ocb.objectives.RewardRegression(), "steps": 100}
        patch.setattr(_learn, "Holdout", functools.partial(ocb.Holdout, **small))
        played = np.random.default_rng(9).choice(OFFERS, 600).tolist()
        logged = [row | {"action": played.pop(), "propensity": 1 / 3} for row in visitors(0)]
        write("logs.csv", rewarded(logged))
        write("visitors.csv", visitors(1))
        yield run(f"learn logs.csv --context {CONTEXT} --out policy --json")


def test_learn_prints_the_saved_policys_certificate(learned):
    policy, printed = ocb.load("policy"), learned.json
    assert printed["deploy"] is True
    assert (printed["value"], printed["improvement"]) == (
        policy.certificate.value,
        policy.certificate.improvement,
    )
    assert (printed["context"], policy.explore) == (["age", "city"], 0.05)
    assert "600 rows" in learned.err


def test_the_output_of_act_becomes_the_next_logs():
    write("next.csv", played := rewarded(run("act visitors.csv --policy policy --seed 1").rows))
    report = run("evaluate next.csv --policy policy --json").json
    assert report["void"] is False
    assert report["max_weight"] == report["mean_weight"] == pytest.approx(1, abs=1e-12)
    assert report["value"] == pytest.approx(np.mean([row["reward"] for row in played]))
    assert report["lower"] < 1 - 0.05 * 2 / 3 < report["upper"]
    again = run(f"learn next.csv --context {CONTEXT} --out second --explore 0.5 --delta 0.1 --seed 3")
    assert again.status == 0
    assert again.out.startswith("Do not deploy")
    assert "90% confidence" in again.out
    assert "The policy reads age, city" in again.out
    assert ocb.load("second").action_names == tuple(OFFERS)
    assert "not certified" in run("act visitors.csv --policy second").err


def test_evaluating_on_the_training_logs_is_called_void():
    plain = run("evaluate logs.csv --policy policy")
    assert plain.out.startswith("These are the logs that trained the policy, so the interval is void")
    assert plain.out.endswith("The policy reads age, city.\n")
    assert "ocbjax: warning: These are the logs" in plain.err
    assert "UserWarning" not in plain.err
    assert run("evaluate logs.csv --policy policy --json").json["void"] is True


def test_act_copies_the_input_and_writes_the_policys_own_probabilities():
    rows, policy = run("act visitors.csv --policy policy --seed 1").rows, ocb.load("policy")
    assert list(rows[0]) == ["id", "age", "city", "action", "propensity"]
    assert [(row["id"], float(row["age"])) for row in rows] == [
        (row["id"], row["age"]) for row in visitors(1)
    ]
    action = np.array([["'=cmd()", *OFFERS[1:]].index(row["action"]) for row in rows])
    log_prob = policy.log_prob(ocb.io.read_contexts("visitors.csv", policy), action)
    propensity = np.array([float(row["propensity"]) for row in rows])
    np.testing.assert_array_equal(propensity, np.exp(np.asarray(log_prob, np.float64)))
    assert 8 <= (propensity < 0.5).sum() <= 35  # 20 are expected


def test_batches_share_no_draws_unless_the_run_is_repeated():
    def explored(arguments):
        return [float(row["propensity"]) < 0.5 for row in run(f"act {arguments} --policy policy").rows]

    first = run("act visitors.csv --policy policy --out first.csv --json").json
    with open("first.csv", encoding="utf-8") as file:
        assert run(f"act visitors.csv --policy policy --seed {first['seed']}").out == file.read()
    assert explored("visitors.csv") != explored("visitors.csv")
    write("older.csv", [row | {"age": row["age"] + 0.001} for row in visitors(1)])
    assert np.logical_and(explored("visitors.csv --seed 1"), explored("older.csv --seed 1")).sum() < 5


def test_parquet_keeps_its_types_and_streams():
    table = pa.Table.from_pylist([row | {"tags": [1, 2]} for row in visitors(1)])
    pq.write_table(table, "visitors.parquet")
    assert run("act visitors.parquet --policy policy --seed 1 --out next.parquet").status == 0
    written = pq.read_table("next.parquet")
    assert written.select(table.column_names).to_pylist() == table.to_pylist()
    as_text = run("act visitors.csv --policy policy --seed 1").rows
    assert written["action"].to_pylist() == [row["action"].lstrip("'") for row in as_text]
    assert written["propensity"].to_pylist() == [float(row["propensity"]) for row in as_text]
    pq.write_table(pa.Table.from_pylist(rewarded(written.to_pylist())), "next.parquet")
    whole, streamed = (
        run(f"evaluate next.parquet --policy policy --json {how}").json for how in ("", "--stream")
    )
    assert streamed["value"] == pytest.approx(whole["value"])


def test_act_keeps_every_type_and_reads_a_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    typed = {
        "age": [31.5, 47.25],
        "seen": pa.array([1_700_000_000_123, 5], pa.timestamp("ms", tz="Europe/Oslo")),
        "waited": pa.array([1500, 20], pa.duration("ms")),
        "note": pa.array(["a", None], pa.string_view()),
    }
    for city in "Oslo", "Århus":
        os.makedirs(f"parts/city={city}")
        pq.write_table(pa.table(typed), f"parts/city={city}/0.parquet")
    assert run("act parts --policy policy --out ~/next.parquet").status == 0
    written = pq.read_table(tmp_path / "next.parquet")
    assert written.select(list(typed)).equals(pa.concat_tables([pa.table(typed)] * 2))
    assert written["city"].to_pylist() == ["Oslo"] * 2 + ["Århus"] * 2
    assert "\n31,5;" in run("act parts/city=Oslo parts/city=Århus --policy policy --decimal ,").out
    assert "would overwrite" in run("act parts --policy policy --out parts/city=Oslo/0.parquet").err


def test_no_cell_becomes_a_formula_or_a_terminal_code():
    notes = ["fine\r=1+1", "\n=1", " =1", "\uff1d1", "a\t@b", "\x1b[2J"]
    pq.write_table(pa.table({"age": [1] * 6, "city": ["Oslo"] * 6, "\r=note": notes}), "notes.parquet")
    assert run("act notes.parquet --policy policy --out notes.csv").status == 0
    with open("notes.csv", newline="", encoding="utf-8") as file:
        written = [row[2] for row in csv.reader(file)]
    assert written == ["'\r=note", notes[0], *(f"'{note}" for note in notes[1:4]), *notes[4:]]

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    with contextlib.redirect_stdout(Terminal()) as screen:
        assert cli.main(["act", "notes.parquet", "--policy", "policy"]) == 0
    assert (screen.getvalue().replace("\n", "").isprintable(), "\\x1b[2J" in screen.getvalue()) == (
        True,
        True,
    )
    assert "\x1b" not in run("act notes.parquet --policy policy --\x1b[2J").err


def test_an_ab_test_gives_a_tree_that_prints_its_rules(monkeypatch):
    monkeypatch.setattr(_learn, "Holdout", ocb.Holdout)
    write("test.csv", [{key: row[key] for key in ("city", "action", "reward")} for row in fresh_logs(6)])
    line = "learn test.csv --context city --out tree --model tree --depth 1"
    assert (
        "--propensity 0.5 or each arm's share, as in --propensity a=0.2,b=0.8; or give --est" in run(line).err
    )
    done = run(f"{line} --propensity 1/3")
    assert done.out.startswith("Deploy")
    assert done.out.endswith(f"\n\n{ocb.load('tree')}\n")
    assert "if city is 'Århus': [bold]tea[/]" in str(ocb.load("tree"))
    write("unlogged.csv", [row | {"propensity": ""} for row in fresh_logs(7)])
    assert "with no guarantee" in run("evaluate unlogged.csv --policy tree --estimate-propensities").out


def test_a_european_spreadsheet_stays_one():
    with open("europe.csv", "w", encoding="cp1252") as file:
        file.write("Visitors;;\nAge;City;Note\n-1,5;Århus;@home\n;;\n?;Oslo;\n")
    done = run("act europe.csv --policy policy --encoding cp1252 --decimal , --skip-rows 1 --missing ?")
    header, *rows = csv.reader(io.StringIO(done.out), delimiter=";")
    assert header == ["Age", "City", "Note", "action", "propensity"]
    assert [row[:3] for row in rows] == [["-1,5", "Århus", "'@home"], ["?", "Oslo", ""]]
    assert all(row[4].startswith("0,") for row in rows)


def test_a_policy_learned_from_arrays_is_told_its_columns():
    ocb.save("plain", ocb.policies.Greedy(ocb.models.Linear(1, 2)))
    assert "in --context" in run("act visitors.csv --policy plain").err
    done = run("act visitors.csv --policy plain --context age")
    assert {row["propensity"] for row in done.rows} == {"1.0"}
    assert "every propensity is 1" in done.err
    write("plain.csv", [row | {"reward": 1} for row in done.rows])
    assert run("evaluate plain.csv --policy plain --context age --json").json["value"] == 1


def test_a_policy_from_vowpal_wabbit_logs_reads_a_later_file_with_other_features():
    played = np.random.default_rng(0).integers(1, 3, 600)
    with open("logs.vw", "w") as file:
        file.writelines(
            f"{a}:{-int(a == 2)}:0.5 |u x:{row % 7} kind{row % 2}\n" for row, a in enumerate(played)
        )
    with open("later.vw", "w") as file:
        file.write("2:-1:0.5 |u new\n1:0:0.5 |u x:2\n")
    assert "no feature 'u^y'" in run("learn logs.vw --format vw --context u^x,u^y --out vw").err
    assert run("learn logs.vw --format vw --out vw --json").json["context"] == ["u^kind0", "u^kind1", "u^x"]
    assert run("evaluate later.vw --format vw --policy vw --json").json["value"] == pytest.approx(0.975)


def test_malformed_vowpal_wabbit_events_are_skipped_on_request_and_actions_may_vary():
    rng = np.random.default_rng(0)
    with open("varying.vw", "w") as file:
        for count in rng.integers(2, 4, 900).tolist():
            sizes, played = rng.permutation(count).tolist(), rng.integers(count)
            label = f"0:{-int(sizes[played] == 0)}:{1 / count} "
            file.writelines(
                f"{label * int(at == played)}|i size:{size} old\n" for at, size in enumerate(sizes)
            )
            file.write("\n")
        file.write("0:-1:half |i size:1\n")
    with open("pair.vw", "w") as file:
        file.write("shared | new\n|i size:2 new\n0:-1:0.5 |i size:0\n\n0:0:0.5 |i size:2 new\n|i size:0\n")
    assert "give --skip-malformed" in run("learn varying.vw --format vw --out varying").err
    done = run("learn varying.vw --format vw --out varying --skip-malformed --json")
    assert done.json["deploy"]
    assert "left out the malformed events: 1" in done.err
    assert run("evaluate pair.vw --format vw --policy varying --json").json["value"] == pytest.approx(0.975)


def stop_learning(monkeypatch, error):
    """Returns a list that gains the arguments of each call of `learn`."""
    calls = []

    def learn(logs, **options):
        calls.append((logs, options))
        raise error

    monkeypatch.setattr(_learn, "learn", learn)
    return calls


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt(), RuntimeError("Query interrupted")])
def test_flags_reach_the_library_and_ctrl_c_leaves_no_file(monkeypatch, interrupt):
    calls = stop_learning(monkeypatch, interrupt)
    flags = "--group id --reward-range -1 2 --method pac-bayes --checkpoint saved --categorical age"
    stopped = run(f"learn logs.csv --context all --out never {flags}")
    assert (stopped.status, stopped.err.splitlines()[-1]) == (130, "ocbjax: interrupted")
    assert not os.path.exists("never")
    ((logs, options),) = calls
    assert (logs.columns, logs.reward_range, logs.group[1]) == (("age", "city"), (-1, 2), "0001")
    assert (type(options["method"]), options["checkpoint"]) == (ocb.PacBayes, "saved")


def test_the_flags_of_a_verdict_reach_the_library(monkeypatch):
    calls = stop_learning(monkeypatch, KeyboardInterrupt())
    flags = "--time id --group city --per group --exact-propensities --baseline policy"
    run(f"learn logs.csv --context age,city --out never {flags}")
    run("learn logs.csv --context all --time id --out never")
    (logs, options), (plain, defaults) = calls
    assert (logs.time[:3].tolist(), logs.exact_propensities, options["per"]) == ([0, 1, 2], True, "group")
    assert options["baseline"].certificate == ocb.load("policy").certificate
    assert (plain.columns, plain.exact_propensities) == (("age", "city"), False)
    assert (defaults["baseline"], defaults["per"]) == (None, "row")


def test_a_baseline_with_two_meanings_is_refused_until_one_is_chosen(monkeypatch):
    calls = stop_learning(monkeypatch, KeyboardInterrupt())
    names = ["1", "policy", "sms"]
    write(
        "named.csv", [{"age": 1, "city": "Oslo", "action": a, "reward": 0, "propensity": 0.3} for a in names]
    )
    line = "learn named.csv --context all --out never --baseline"
    assert "give 'file:policy' or 'name:policy'" in run(f"{line} policy").err
    assert "give 'name:1' or 'id:1'" in run(f"{line} 1").err
    for choice in ("name:policy", "name:1", "id:1", "2", "sms", "file:policy", "./policy"):
        run(f"{line} {choice}")
    chosen = [options["baseline"] for _, options in calls]
    assert chosen[:5] == ["policy", "1", "policy", "sms", "sms"]
    assert [policy.columns for policy in chosen[5:]] == [("age", "city")] * 2


def fresh_logs(seed):
    played = np.random.default_rng(seed).choice(OFFERS, 600).tolist()
    return rewarded([row | {"action": played.pop(), "propensity": 1 / 3} for row in visitors(seed)])


def test_a_policy_is_compared_with_an_action_or_with_a_policy_of_other_columns():
    write("fresh.csv", fresh_logs(2))
    write("later.csv", later := fresh_logs(3))
    blind = run("learn fresh.csv --context age --out blind --baseline '[bold]tea[/]' --json").json
    assert (blind["deploy"], blind["baseline"]) == (False, "always playing '[bold]tea[/]'")
    assert "not certified to beat always playing" in run("act visitors.csv --policy blind").err
    alone = {name: run(f"evaluate later.csv --policy {name} --json").json for name in ("blind", "policy")}
    worse = run("evaluate later.csv --policy blind --baseline policy --json").json
    assert worse["value"] == pytest.approx(alone["blind"]["value"] - alone["policy"]["value"])
    assert (worse["upper"] < 0, worse["context"]) == (True, ["age"])
    assert "gain over the baseline is between -" in worse["verdict"]
    first = 3 * np.mean([row["reward"] * (row["action"] == OFFERS[0]) for row in later])
    better = run("evaluate later.csv --policy policy --baseline id:0 --json").json
    assert better["value"] == pytest.approx(alone["policy"]["value"] - first)


@pytest.mark.parametrize(
    "spoil",
    [lambda rows: rows * 2, lambda rows: [row | {"propensity": 1 / 7} for row in rows]],
    ids=["copied rows", "wrong propensities"],
)
def test_faulty_logs_never_read_as_a_success(spoil):
    write("faulty.csv", spoil(fresh_logs(4)))
    line = f"learn faulty.csv --context {CONTEXT} --out faulty"
    printed, plain = run(f"{line} --json").json, run(line)
    assert (printed["improvement"] > 0, printed["deploy"], len(printed["faults"])) == (True, False, 1)
    assert plain.out.startswith("Do not deploy")
    assert "but do not deploy it" in plain.err
    assert "not certified" in run("act visitors.csv --policy faulty").err
    report = run("evaluate faulty.csv --policy policy --json").json
    assert (report["void"], "void" in report["verdict"]) == (True, True)
    for text in (plain.out, json.dumps(printed), json.dumps(report)):
        assert not re.search("(time|group|per|propensities)=", text)


def test_advice_names_flags_and_not_keywords():
    write("rounded.csv", [row | {"propensity": 0.34} for row in fresh_logs(5)])
    out = run(f"learn rounded.csv --context {CONTEXT} --group id --out rounded").out
    assert all(f"give {flag}" in out for flag in ("--time)", "--per group\n", "--exact-propensities."))


LEARN = "learn logs.csv --context all --out new"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("learn skip_rows.csv --context all --out new", "skip_rows.csv does not exist"),
        ("learn absent.vw --format vw --out new", "absent.vw: No such file"),
        ("learn logs.csv --out new", "--context all"),
        ("learn logs.csv --context all", "required: --out"),
        (f"{LEARN} --out no/folder", "cannot write --out no/folder"),
        (f"{LEARN} --out .", "--out must name a file"),
        (f"{LEARN} --out ./logs.csv", "--out would overwrite the input logs.csv"),
        (f"{LEARN} --context '[/red]n_actions'", "no column '[/red]n_actions'"),
        (f"{LEARN} --context age,,city", "--context: must be names"),
        (f"{LEARN} --context reward", "--context must be known before the action"),
        (f"{LEARN} --reward-range 0 0.5", "must be within --reward-range (0, 0.5), but data row"),
        (f"{LEARN} --reward-range 1 0", "--reward-range must be"),
        (f"{LEARN} --encoding ascii", 'such as --encoding "cp1252"'),
        (f"{LEARN} --skip-rows 2", "give --skip-rows 0"),
        (f"{LEARN} --seed {2**64}", "--seed: must be a whole number"),
        (f"{LEARN} --delta nan", "--delta: must be a number between 0 and 1"),
        (f"{LEARN} --method pac-bayes --explore 0.1", "--explore does not go with --method pac-bayes"),
        (f"{LEARN} --format vw --group id", "--group does not go with --format vw"),
        (f"{LEARN} --format vw --stream", "--stream does not go with --format vw"),
        (f"{LEARN} --stream", "--stream needs a .parquet table"),
        (f"{LEARN} --action-names a,b --n-actions 2", "give --action-names"),
        (f"{LEARN} --time city", "column 'city' must be a number or an ISO 8601 date, but data row 1"),
        (f"{LEARN} --format vw --time t", "--time does not go with --format vw"),
        (f"{LEARN} --depth 2", "give --model tree too"),
        (f"{LEARN} --stream --estimate-propensities", "--estimate-propensities does not go with --stream"),
        (f"{LEARN} --out s3://bucket/policy", "--out must be a local path"),
        (f"{LEARN} --per group", "--per group needs --group"),
        (f"{LEARN} --baseline absent", "--baseline 'absent' is no file, and none of the logs' actions"),
        (f"{LEARN} --baseline 3", "--baseline '3' is no file, and none of the logs' actions"),
        (f"{LEARN} --baseline visitors.csv", "--baseline: visitors.csv is not an ocbjax file"),
        (f"{LEARN} --baseline policy --context age", "also reads 'city': add that to --context"),
        (f"{LEARN} --baseline policy --out policy", "--out would overwrite the input policy"),
        ("evaluate logs.csv --policy absent", "absent: No such file"),
        ("evaluate logs.csv --policy logs.csv", "logs.csv is not an ocbjax file"),
        ("evaluate visitors.csv --policy policy --json", "no column 'action' in visitors.csv"),
        ("evaluate logs.csv --policy policy --context age", "leave out --context"),
        ("act logs.csv --policy policy", "already has a column 'action'"),
        ("act visitors.csv --policy policy --json", "--json needs --out"),
        ("act visitors.csv --policy policy --out policy", "--out would overwrite the input policy"),
        ("act visitors.csv --policy policy --out new.xlsx", "--out must end in .csv"),
    ],
)
def test_a_mistake_gives_one_line_before_any_training(line, message, monkeypatch):
    stop_learning(monkeypatch, AssertionError("training began"))
    status, out, err = run(line)
    assert (status in (1, 2), out, err.count("\n")) == (True, "", 1)
    assert message in err


def test_a_failed_write_leaves_the_old_output(monkeypatch):
    def fill_disk(file, *_, **__):
        file.write("half")
        raise OSError(28, "No space left on device")

    write("kept.csv", [{"old": 1}])
    before = set(os.listdir())
    monkeypatch.setattr(_act, "write_delimited", fill_disk)
    assert run("act visitors.csv --policy policy --out kept.csv") == (
        1,
        "",
        "ocbjax: error: No space left on device\n",
    )
    with open("kept.csv") as file:
        assert (file.read(), set(os.listdir())) == ("old\n1\n", before)


def test_a_closed_pipe_ends_quietly(capsys):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe, contextlib.redirect_stdout(pipe):
        assert cli.main(["act", "visitors.csv", "--policy", "policy"]) == 141
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("command", ["", "learn", "evaluate", "act"])
def test_the_examples_in_the_help_are_valid(command):
    lines = run(f"{command} --help").out.replace("\\\n", "").splitlines()
    examples = [shlex.split(line.partition(">")[0])[1:] for line in lines if line.startswith("  ocbjax ")]
    assert len(examples) >= 2
    assert all(cli._arguments.parse(example).command == example[0] for example in examples)
