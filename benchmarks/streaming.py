"""Time and peak memory to learn and certify from a Parquet file, streamed and whole.

    python benchmarks/streaming.py [--rows 1000000 10000000]

Each figure comes from a fresh process, so times include compilation. The file has eight numeric columns,
and four actions of a uniform logger. Action a pays 0.3 where column a is the largest of the first four,
and else 0.1: the logger earns 0.15, and the best policy 0.3.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
from measuring import header, host_peak, row, timed

import ocbjax as ocb

CHUNK_ROWS = 250_000


def write(path: Path, rows: int) -> None:
    def uniform(salt: int) -> str:
        return f"(hash(i * 16 + {salt}) % 1000000) / 1e6"

    features = ", ".join(f"{uniform(number)} AS x{number}" for number in range(8))
    drawn = f"SELECT {features}, floor(4 * {uniform(8)})::INT AS action, {uniform(9)} AS luck"
    rate = "if([x0, x1, x2, x3][action + 1] = greatest(x0, x1, x2, x3), 0.3, 0.1)"
    duckdb.sql(
        f"SELECT * EXCLUDE (luck), (luck < {rate})::INT AS reward, 0.25::DOUBLE AS propensity "
        f"FROM ({drawn} FROM range({rows}) AS rows(i))"
    ).write_parquet(str(path))


def learn(kind: str, path: str) -> ocb.Certificate:
    options = {"context": "all", "n_actions": 4}
    logs = (
        ocb.stream_logs(path, chunk_rows=CHUNK_ROWS, **options)
        if kind == "streamed"
        else ocb.read_logs(path, **options)
    )
    return ocb.learn(logs, progress=False).certificate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        (certificate, seconds), peak = host_peak(lambda: timed(learn, *arguments.measure))
        return print(json.dumps([seconds, peak, certificate.value]))
    header("logs", "rows", "time (s)", "peak (MiB)", "certified value")
    with tempfile.TemporaryDirectory() as folder:
        for rows in arguments.rows:
            write(path := Path(folder, "logs.parquet"), rows)
            for kind in ("streamed", "whole"):
                printed = subprocess.check_output([sys.executable, __file__, "--measure", kind, path])
                seconds, peak, value = json.loads(printed)
                row(kind, f"{rows:,}", f"{seconds:.0f}", peak and f"{peak / 2**20:,.0f}", f"{value:.4f}")


if __name__ == "__main__":
    main()
