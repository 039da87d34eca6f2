"""Logs from a Parquet file, a range of rows at a time."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from ocbjax import _checks
from ocbjax.io import _sql
from ocbjax.io._action_ids import Actions
from ocbjax.io._log_columns import Places, Roles, action_text, group_key
from ocbjax.io._long_form import Layout, LongForm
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
    request: str | None = None,
    chosen: str | None = None,
    position: str | None = None,
    reward_per: Literal["slot", "page"] | None = None,
    action_features: Sequence[str] | Literal["all"] | None = None,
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

    The action and group columns are scanned at once; the rest is checked as each chunk is read. With
    `request`, every chunk is read at once too, to find a width for them all.

    Args:
        request: a request's lines must be adjacent.
        group: a group's rows must be adjacent.
        chunk_rows: the file's rows in a chunk, give or take a group or a request, which is never divided.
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
        request=request,
        chosen=chosen,
        position=position,
        reward_per=reward_per,
        action_features=action_features,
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
        if roles.by_name:
            roles = dataclasses.replace(roles, actions=roles.actions or _actions(table, places))
        for place in places.time:
            numbered = parquet_rows(file, len(table.names), numbered=True)
            roles = dataclasses.replace(roles, time_examples=time_examples(table, place, numbered))
        starts = range(0, rows, chunk_rows)
        for place in places.request:
            starts = _starts(table, file, place, _sql.action_key(f"c{place}"), "request", chunk_rows)
        for place in places.group:
            starts = _starts(table, file, place, group_key(table, place), "group", chunk_rows)
    chunks = [
        functools.partial(_chunk, file, version, roles, options, *ends)
        for ends in itertools.pairwise([*starts, rows])
    ]
    read: Callable[[Table], Logs] = roles.read
    if request is not None:
        layouts = (chunk(lambda table: LongForm.read(table, roles).layout()) for chunk in chunks)
        read = functools.partial(_long_form, roles, functools.reduce(Layout.merged, layouts))
    return LogStream._of_one_table([functools.partial(chunk, read) for chunk in chunks])


def _long_form(roles: Roles, layout: Layout, table: Table) -> Logs:
    return LongForm.read(table, roles).logs(layout)


def _chunk(
    file: Path,
    version: tuple[int, int],
    roles: Roles,
    options: Options,
    start: int,
    stop: int,
    read: Callable[[Table], Any],
) -> Any:
    with open_table(file, options, roles.wanted) as table:
        if _version(file) != version:
            raise ValueError(f"{table.label} has changed since stream_logs opened it")
        query = parquet_rows(file, len(table.names), where=f"row >= {start:d} AND row < {stop:d}")
        return read(dataclasses.replace(table, query=query, rows_before=start))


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
    named = bool(places.request) or places.action in places.categorical
    return Actions.infer(dict(counts.fetchall()), categorical=named)


def _starts(table: Table, file: Path, place: int, key: str, unit: str, chunk_rows: int) -> list[int]:
    """The first row of the first `unit`, a group or a request, to begin in each stretch of `chunk_rows`."""
    db = table.db
    rows = parquet_rows(file, len(table.names), numbered=True)
    db.execute(
        "CREATE OR REPLACE TABLE runs AS SELECT row, unit "
        "FROM (SELECT row, unit, lag(unit) OVER () AS before "
        f"FROM (SELECT row, {key} AS unit FROM ({rows}))) "
        "WHERE row = 0 OR unit IS DISTINCT FROM before"
    )
    (nameless,) = db.execute("SELECT min(row) FROM runs WHERE coalesce(unit::VARCHAR, '') = ''").fetchone()
    if nameless is not None:
        table.refuse(place, nameless, f"must name each row's {unit}")
    (back,) = db.execute(
        "SELECT min(row) FROM runs JOIN (SELECT unit, min(row) AS first FROM runs GROUP BY unit "
        "HAVING count(*) > 1) USING (unit) WHERE row > first"
    ).fetchone()
    if back is not None:
        order = "group and then by time" if unit == "group" else "any group and then by request"
        advice = f"That {unit} came earlier: sort the file by {order}, or use read_logs"
        table.refuse(place, back, f"must keep each {unit}'s rows together", advice)
    found = db.execute(f"SELECT min(row) AS start FROM runs GROUP BY row // {chunk_rows:d} ORDER BY start")
    return [start for (start,) in found.fetchall()]
