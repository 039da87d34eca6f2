"""Peak memory to read and learn from ten text columns of 100 values each, against their dense encoding.

    python benchmarks/wide_categories.py [--rows 300000] [--seeds 0 1 2] [--method default]

One column decides which of two actions earns 0.2 and which 0.1. The logger tosses a coin, and earns 0.15.
Each line comes from a fresh process, whose whole resident peak is given: first after `read_logs` and `learn`,
then after `evaluate` and `probs` on all the rows of a second file. "dense" is the encoding in float64.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import header, row
from reading import peak_mebibytes

import ocbjax as ocb

COLUMNS, VALUES = 10, 100
METHODS = {"default": None, "linear": ocb.Holdout(model="linear"), "pac_bayes": ocb.PacBayes()}


def write(folder: Path, rows: int, seed: int) -> None:
    """Two files of one world, and the best action for each row of the second."""
    rng = np.random.default_rng(seed)
    decides, best_for = rng.integers(COLUMNS), rng.permutation(VALUES) % 2
    names = ",".join([*(f"text{column}" for column in range(COLUMNS)), "action", "reward", "propensity"])
    for name in "logs.csv", "fresh.csv":
        values, action = rng.integers(VALUES, size=(rows, COLUMNS)), rng.integers(2, size=rows)
        best = best_for[values[:, decides]]
        table = np.column_stack([values, action, rng.random(rows) < np.where(action == best, 0.2, 0.1)])
        np.savetxt(folder / name, table, "value %d," * COLUMNS + "%d,%d,0.5", header=names, comments="")
        np.save(folder / "best.npy", best)


def measure(folder: str, method: str, seed: str) -> None:
    started = time.process_time()
    logs = ocb.read_logs(Path(folder, "logs.csv"), context="all")
    options = {} if METHODS[method] is None else {"method": METHODS[method]}
    result = ocb.learn(logs, seed=int(seed), progress=False, **options)
    seconds, learned = time.process_time() - started, peak_mebibytes()
    fresh, best = ocb.read_logs(Path(folder, "fresh.csv"), context="all"), np.load(Path(folder, "best.npy"))
    ocb.evaluate(fresh, result.policy)
    value = 0.1 + 0.1 * np.asarray(result.policy.probs(fresh.context))[np.arange(len(best)), best].mean()
    print(json.dumps([result.certificate.value, float(value), seconds, learned, peak_mebibytes()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--method", choices=METHODS, default="default")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(*arguments.measure)
    dense = arguments.rows * COLUMNS * VALUES * 8 / 2**20
    header("seed", "certified", "true value", "CPU (s)", "peak (MiB)", "over dense", "with serving (MiB)")
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), arguments.rows, seed)
            command = [sys.executable, __file__, "--measure", folder, arguments.method, str(seed)]
            certified, value, seconds, peak, later = json.loads(subprocess.check_output(command))
        figures = f"{certified:.3f}", f"{value:.3f}", f"{seconds:.0f}", f"{peak:,.0f}", f"{peak / dense:.2f}"
        row(seed, *figures, f"{later:,.0f}")


if __name__ == "__main__":
    main()
