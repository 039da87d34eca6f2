"""Logs from a Parquet file, a range of rows at a time."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ocbjax import _checks
from ocbjax.io import _sql
from ocbjax.io._action_ids import Actions
from ocbjax.io._log_columns import Places, Roles, action_text, group_key
from ocbjax.io._open_table import is_parquet, open_table, parquet_rows
from ocbjax.io._table import Options, Table
from ocbjax.io._time_column import time_examples
from ocbjax.logs import Logs
from ocbjax.streams import LogStream

_PLANNING_MEBIBYTES = 256


def stream_logs(
    path: str | os.PathLike[str],
    *,
    action: str = "action",
    reward: str = "reward",
    propensity: str = "propensity",
    context: Sequence[str] | Literal["all"] | None = None,
    group: str | None = None,
    time: str | None = None,
    exact_propensities: bool = False,
    reward_range: tuple[float, float] = (0, 1),
    chunk_rows: int = 1_000_000,
    action_names: Sequence[str | int] | None = None,
    n_actions: int | None = None,
    categorical: Sequence[str] = (),
    missing: Sequence[str] = (),
    decimal: str = ".",
) -> LogStream:
    """`read_logs` for a Parquet file too large for memory. Its other options are the same.

    The action and group columns are scanned at once; the rest is checked as each chunk is read.

    Args:
        group: a group's rows must be adjacent.
        chunk_rows: the rows in a chunk, give or take those of a group, which is never divided.
    """
    if not (isinstance(path, str | os.PathLike) and is_parquet(Path(path))):
        raise ValueError("stream_logs needs a .parquet table on disk; for any other, use read_logs")
    chunk_rows = _checks.count("chunk_rows", chunk_rows)
    roles = Roles(
        action=action,
        reward=reward,
        propensity=propensity,
        context=context,
        group=group,
        time=time,
        exact_propensities=exact_propensities,
        reward_range=reward_range,
        categorical=categorical,
        actions=Actions.stated(action_names, n_actions),
    )
    options, file = Options(decimal=decimal, missing=missing), Path(path).expanduser().absolute()
    with open_table(path, options, roles.wanted) as table:
        version = _version(file)
        _limit_memory(table, file)
        places = roles.places(table)
        rows = table.db.execute(f"SELECT count(*) FROM ({table.query})").fetchone()[0]
        if not rows:
            raise ValueError(f"{table.label} has no rows of data")
        roles = dataclasses.replace(roles, actions=roles.actions or _actions(table, places))
        for place in places.time:
            numbered = parquet_rows(file, len(table.names), numbered=True)
            roles = dataclasses.replace(roles, time_examples=time_examples(table, place, numbered))
        starts = (
            _starts(table, file, places.group[0], chunk_rows) if places.group else range(0, rows, chunk_rows)
        )
    read = functools.partial(_chunk, file, version, roles, options)
    return LogStream._of_one_table(
        [functools.partial(read, *ends) for ends in itertools.pairwise([*starts, rows])]
    )


def _chunk(
    file: Path, version: tuple[int, int], roles: Roles, options: Options, start: int, stop: int
) -> Logs:
    with open_table(file, options, roles.wanted) as table:
        if _version(file) != version:
            raise ValueError(f"{table.label} has changed since stream_logs opened it")
        query = parquet_rows(file, len(table.names), where=f"row >= {start:d} AND row < {stop:d}")
        return roles.read(dataclasses.replace(table, query=query, rows_before=start))


def _version(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _limit_memory(table: Table, file: Path) -> None:
    """Make DuckDB spill its list of groups to disk, leaving two threads room to unpack a row group each."""
    (largest,) = table.db.execute(
        f"SELECT coalesce(max(total_uncompressed_size), 0) FROM parquet_metadata({_sql.pattern(file)})"
    ).fetchone()
    limit = _PLANNING_MEBIBYTES + 4 * largest // 2**20
    table.db.execute(f"SET threads = 2; SET memory_limit = '{limit:d}MiB'")


def _actions(table: Table, places: Places) -> Actions:
    counts = table.db.execute(
        f"SELECT {action_text(places.action)}, count(*) FROM ({table.query}) GROUP BY 1"
    )
    return Actions.infer(dict(counts.fetchall()), categorical=places.action in places.categorical)


def _starts(table: Table, file: Path, place: int, chunk_rows: int) -> list[int]:
    """The first row of the first group to begin in each stretch of `chunk_rows`."""
    db = table.db
    rows = parquet_rows(file, len(table.names), numbered=True)
    db.execute(
        "CREATE TABLE runs AS SELECT row, unit FROM (SELECT row, unit, lag(unit) OVER () AS before "
        f"FROM (SELECT row, {group_key(table, place)} AS unit FROM ({rows}))) "
        "WHERE row = 0 OR unit IS DISTINCT FROM before"
    )
    (nameless,) = db.execute("SELECT min(row) FROM runs WHERE coalesce(unit::VARCHAR, '') = ''").fetchone()
    if nameless is not None:
        table.refuse(place, nameless, "must name each row's group")
    (back,) = db.execute(
        "SELECT min(row) FROM runs JOIN (SELECT unit, min(row) AS first FROM runs GROUP BY unit "
        "HAVING count(*) > 1) USING (unit) WHERE row > first"
    ).fetchone()
    if back is not None:
        advice = "That group came earlier: sort the file by group and then by time, or use read_logs"
        table.refuse(place, back, "must keep each group's rows together", advice)
    found = db.execute(f"SELECT min(row) AS start FROM runs GROUP BY row // {chunk_rows:d} ORDER BY start")
    return [start for (start,) in found.fetchall()]
