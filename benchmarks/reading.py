"""Time and peak memory to read and evaluate logs, against the number of rows.

    python benchmarks/reading.py [--rows 1000000 10000000]

Each figure comes from a fresh process. The file has four numeric columns, one of text and named actions;
the policy is linear in their encoding. "stream" only reads the chunks.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
from measuring import header, row

import ocbjax as ocb

CASES = {"CSV": "csv", "Parquet": "parquet", "Parquet, stream": "parquet"}


def write(path: Path, rows: int) -> None:
    def uniform(salt: int) -> str:
        return f"(hash(i * 8 + {salt}) % 1000000) / 1e6"

    features = ", ".join(f"{uniform(number)} AS x{number}" for number in range(4))
    table = duckdb.sql(
        f"SELECT {features}, 'city ' || floor(20 * {uniform(4)})::INT AS city, "
        f"'offer ' || floor(10 * {uniform(5)})::INT AS action, ({uniform(6)} < 0.1)::INT AS reward, "
        f"0.1::DOUBLE AS propensity FROM range({rows}) AS rows(i)"
    )
    (table.write_csv if path.suffix == ".csv" else table.write_parquet)(str(path))


def measure(case: str, path: str, policy_path: str) -> None:
    policy, started = ocb.load(policy_path), time.perf_counter()
    if case.endswith("stream"):
        for _ in ocb.stream_logs(path, context="all", chunk_rows=250_000):
            pass
        finished = was_read = time.perf_counter()
    else:
        logs = ocb.read_logs(path, context="all")
        was_read = time.perf_counter()
        ocb.evaluate(logs, policy)
        finished = time.perf_counter()
    print(json.dumps([was_read - started, finished - started, peak_mebibytes()]))


def peak_mebibytes() -> float:
    # On Linux, getrusage starts from the peak of the parent process.
    if (status := Path("/proc/self/status")).exists() and "VmHWM:" in (text := status.read_text()):
        return int(text.split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(*arguments.measure)
    with tempfile.TemporaryDirectory() as folder:
        sample, policy = Path(folder, "sample.csv"), Path(folder, "policy.safetensors")
        write(sample, 2000)
        method = ocb.Holdout(model="linear", explore=0.1, steps=50)
        ocb.save(
            policy, ocb.learn(ocb.read_logs(sample, context="all"), method=method, progress=False).policy
        )
        header("file", "rows", "read (s)", "in all (s)", "peak (MiB)", "time ratio", "memory ratio")
        for case, suffix in CASES.items():
            first = None
            for rows in arguments.rows:
                if not (path := Path(folder, f"{rows}.{suffix}")).exists():
                    write(path, rows)
                command = [sys.executable, __file__, "--measure", case, path, policy]
                figures = np.array(json.loads(subprocess.check_output(command)))
                first = figures if first is None else first
                ratios = (f"{ratio:.1f}" for ratio in (figures / first)[1:])
                row(
                    case, f"{rows:,}", f"{figures[0]:.1f}", f"{figures[1]:.1f}", f"{figures[2]:,.0f}", *ratios
                )


if __name__ == "__main__":
    main()
