"""The default step's time, and the memory that it takes, as the catalogue grows."""

import argparse
import multiprocessing
import pickle
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import workloads
from measuring import header, row, timed
from stepping import Setting, default_step

TASKS = {"SVD": workloads.synthetic, "unit norm": workloads.unit_task}
USERS, CANDIDATES = 100_000, 32


def write(name: str, items: int, path: Path) -> None:
    path.write_bytes(pickle.dumps(TASKS[name](items, USERS, 0), protocol=5))


def measure(path: Path) -> list[str]:
    with path.open("rb") as file:
        task = pickle.load(file)
    setting, building = timed(Setting.of, task, max_k=CANDIDATES)
    step = default_step(setting)
    peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
    return [
        *(f"{seconds * 1e3:.2f}" for seconds in (step.covariance, step.lgp, step.search, step.mean)),
        f"{setting.fixed[1].recall(CANDIDATES):.3f}",
        f"{building:.0f}",
        f"{task.embeddings.nbytes / 2**30:.2f}",
        f"{peak / 2**20:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__ + " Linux only.")
    parser.add_argument("--items", type=int, nargs="+", default=[10**5, 10**6, 10**7])
    parser.add_argument("--embeddings", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args()
    header(
        "embeddings",
        "items",
        "Covariance ms",
        "LGP ms",
        "search ms",
        "mean step ms",
        "recall",
        "build s",
        "table GiB",
        "peak GiB",
    )
    # A process for each job, so that making the data does not count towards the peak.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "task"
        for name in options.embeddings:
            for items in options.items:
                fresh.submit(write, name, items, path).result()
                row(name, f"{items:,}", *fresh.submit(measure, path).result())


if __name__ == "__main__":
    main()
