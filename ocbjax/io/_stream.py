"""Logs from a Parquet file, a range of rows at a time."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from ocbjax import _checks
from ocbjax.io import _sql
from ocbjax.io._action_ids import Actions
from ocbjax.io._files import Paths, files_of, format_of, is_paths
from ocbjax.io._log_columns import Places, Roles, action_text, group_key
from ocbjax.io._long_form import Layout, LongForm
from ocbjax.io._table import Options, Part, Table
from ocbjax.io._time_column import time_examples
from ocbjax.logs import Logs
from ocbjax.streams import LogStream

_PLANNING_MEBIBYTES = 256


def stream_logs(
    path: Paths,
    *,
    action: str = "action",
    reward: str = "reward",
    propensity: str | float | Mapping[Any, float] = "propensity",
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
    """`read_logs` for Parquet files too large for memory. Its other options are the same.

    The action and group columns are scanned at once; the rest is checked as each chunk is read. With
    `request`, every chunk is read at once too, to find a width for them all.

    Args:
        request: a request's lines must be adjacent.
        group: a group's rows must be adjacent.
        chunk_rows: the file's rows in a chunk, give or take a group or a request, which is never divided.
    """
    if not (is_paths(path) and all(format_of(file.path) == "parquet" for file in files_of(path))):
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
    with roles.opened(path, Options(decimal=decimal, missing=missing)) as (roles, table):
        versions = list(map(_version, table.parts))
        _limit_memory(table)
        places, rows = roles.places(table), sum(part.rows for part in table.parts)
        if not rows:
            raise ValueError(f"{table.label} has no rows of data")
        table = table.between(0, rows)
        if roles.by_name:
            roles = dataclasses.replace(roles, actions=roles.actions or _actions(roles, table, places))
        for place in places.time:
            roles = dataclasses.replace(roles, time_examples=time_examples(table, place))
        starts = range(0, rows, chunk_rows)
        for place in places.request:
            starts = _starts(table, place, _sql.action_key(f"c{place}"), "request", chunk_rows)
        for place in places.group:
            starts = _starts(table, place, group_key(table, place), "group", chunk_rows)
    closed = dataclasses.replace(table, db=None)
    chunks = [
        functools.partial(_chunk, closed, versions, *ends) for ends in itertools.pairwise([*starts, rows])
    ]
    read: Callable[[Table], Logs] = roles.read
    if request is not None:
        layouts = (chunk(lambda table: LongForm.read(table, roles).layout()) for chunk in chunks)
        read = functools.partial(_long_form, roles, functools.reduce(Layout.merged, layouts))
    return LogStream._of_one_table([functools.partial(chunk, read) for chunk in chunks])


def _long_form(roles: Roles, layout: Layout, table: Table) -> Logs:
    return LongForm.read(table, roles).logs(layout)


def _chunk(
    table: Table,
    versions: Sequence[tuple[int, int] | None],
    start: int,
    stop: int,
    read: Callable[[Table], Any],
) -> Any:
    for part, version in zip(table.parts, versions, strict=True):
        if _version(part) != version:
            raise ValueError(f"{part.label} has changed since stream_logs opened it")
    with _sql.connect(table.label) as (db, _):
        return read(dataclasses.replace(table.between(start, stop), db=db))


def _version(part: Part) -> tuple[int, int] | None:
    if not (part.parquet and part.parquet.exists()):
        return None
    status = part.parquet.stat()
    return status.st_size, status.st_mtime_ns


def _limit_memory(table: Table) -> None:
    """Make DuckDB spill its list of groups to disk, leaving two threads room to unpack a row group each."""
    files = ", ".join(_sql.pattern(part.parquet) for part in table.parts if part.parquet)
    (largest,) = table.db.execute(
        f"SELECT coalesce(max(total_uncompressed_size), 0) FROM parquet_metadata([{files}])"
    ).fetchone()
    limit = _PLANNING_MEBIBYTES + 4 * largest // 2**20
    table.db.execute(f"SET threads = 2; SET memory_limit = '{limit:d}MiB'")


def _actions(roles: Roles, table: Table, places: Places) -> Actions:
    counts = table.db.execute(
        f"SELECT {action_text(places.action)}, count(*) FROM ({table.query}) GROUP BY 1"
    )
    named = bool(places.request) or places.action in places.categorical
    return roles.inferred(dict(counts.fetchall()), categorical=named)


def _starts(table: Table, place: int, key: str, unit: str, chunk_rows: int) -> list[int]:
    """The first row of the first `unit`, a group or a request, to begin in each stretch of `chunk_rows`."""
    db = table.db
    db.execute(
        "CREATE OR REPLACE TABLE runs AS SELECT row, unit "
        "FROM (SELECT row, unit, lag(unit) OVER () AS before "
        f"FROM (SELECT row, {key} AS unit FROM ({table.query}))) "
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
