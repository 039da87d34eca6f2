"""What a first default `learn` compiles, and how long it takes.

    python benchmarks/first_call.py [--baseline ../another-checkout] [--features 150]

Each run is a fresh process with no compilation cache, and a figure is the median of the runs. A second
call on the same logs gives the warm time. The last column counts the programs that `evaluate` compiles
for ten more row counts, after its first. With 150 features the blurred candidate is tried too.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from measuring import header, row, timed
from scipy import special

import ocbjax as ocb

COLUMNS = "programs", "first call (s)", "of which compiling (s)", "warm call (s)", "programs of evaluate"


def logs_of(rows: int, features: int, actions: int, seed: int) -> ocb.Logs:
    """A uniform logger, and clicks that follow a logistic model."""
    weights = np.random.default_rng(0).normal(size=(features, actions)) / features**0.5
    rng = np.random.default_rng([1, seed])
    context, action = rng.standard_normal((rows, features), np.float32), rng.integers(actions, size=rows)
    reward = rng.random(rows) < special.expit(context @ weights)[np.arange(rows), action]
    propensity = np.full(rows, 1 / actions)
    return ocb.Logs(context=context, action=action, reward=reward, propensity=propensity, n_actions=actions)


def measure(rows: int, features: int, actions: int) -> list[float]:
    compilations: list[float] = []

    def record(event: str, duration_secs: float, **_: object) -> None:
        if event.endswith("backend_compile_duration"):
            compilations.append(duration_secs)

    jax.config.update("jax_enable_compilation_cache", False)
    jax.monitoring.register_event_duration_secs_listener(record)
    logs = logs_of(rows, features, actions, 0)
    learned, first = timed(ocb.learn, logs, progress=False)
    figures = [len(compilations), first, sum(compilations), timed(ocb.learn, logs, progress=False)[1]]
    ocb.evaluate(logs_of(3000, features, actions, 1), learned.policy)
    compilations.clear()
    for more in range(1, 11):
        ocb.evaluate(logs_of(3000 + 7 * more, features, actions, 1 + more), learned.policy)
    return [*figures, len(compilations)]


def in_a_fresh_process(checkout: Path) -> list[float]:
    command = [sys.executable, __file__, *sys.argv[1:], "--measure"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="another checkout of ocbjax, to run in turn with this")
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--features", type=int, default=8)
    parser.add_argument("--actions", type=int, default=5)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return print(json.dumps(measure(options.rows, options.features, options.actions)))
    checkouts = {"this": Path(__file__).resolve().parents[1]}
    if options.baseline:
        if not (options.baseline / "ocbjax").is_dir():
            parser.error(f"--baseline must be a checkout, but {options.baseline} has no folder ocbjax")
        checkouts["baseline"] = options.baseline
    runs = [[in_a_fresh_process(path) for path in checkouts.values()] for _ in range(options.runs)]
    medians = np.median(runs, axis=0)
    header("checkout", *COLUMNS)
    for name, (programs, *seconds, evaluating) in zip(checkouts, medians, strict=True):
        row(name, f"{programs:.0f}", *(f"{each:.2f}" for each in seconds), f"{evaluating:.0f}")
    if options.baseline:
        pairs = zip(*medians, strict=True)
        row("ratio", *(f"{ours / theirs:.2f}" if theirs else "" for ours, theirs in pairs))


if __name__ == "__main__":
    main()
