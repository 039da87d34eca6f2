"""CSV and its kin. The header shows the delimiter; DuckDB then reads each line as text, and strictly."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ocbjax._columns import cells
from ocbjax.io import _formula_guard, _sql
from ocbjax.io._lists import columns_behind
from ocbjax.io._table import UNCLOSED, Options, Table

_FIRST_LINES = 2048


class _Row(NamedTuple):
    skip: int  # the number of lines above it
    delimiter: str
    names: list[str]


def open_delimited(
    db: _sql.Connection, path: Path, label: str, options: Options, wanted: Sequence[str]
) -> Table:
    """`path` must be UTF-8, and its header must have the `wanted` columns."""
    header = _header(_first_lines(db, _sql.file(path), options), label, options, wanted)
    table = _table(db, path, label, options, header, escape='"')
    # Spark writes a quotation mark inside a field as \". The standard way is kept if it reads every line.
    if _holds(path, b'\\"') and not _reads_whole(table):
        escaped = _table(db, path, label, options, header, escape="\\")
        table = escaped if _reads_whole(escaped) else table
    if header.delimiter in "\t|" and len(header.names) > 1 and _holds(path, b'"'):
        _require_no_rows_in_cells(table, header.delimiter)
    return table


def _table(db: _sql.Connection, path: Path, label: str, options: Options, header: _Row, escape: str) -> Table:
    columns = _sql.aliases(len(header.names))
    types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
    read = (
        f"""read_csv({_sql.file(path)}, quote = '"', escape = {_sql.literal(escape)}, comment = '', """
        "auto_detect = false, header = true, store_rejects = true, "
        f"delim = {_sql.literal(header.delimiter)}, skip = {header.skip:d}, columns = {{{types}}})"
    )
    guarded = _sql.literal(_formula_guard.GUARDED)
    unguarded = (
        rf"CASE WHEN starts_with({c}, '''') THEN regexp_replace({c}, {guarded}, '\1') ELSE {c} END AS {c}"
        for c in columns
    )
    return Table(
        db=db,
        label=label,
        kind="delimited",
        options=options,
        names=header.names,
        types=["VARCHAR"] * len(header.names),
        source=f"SELECT {', '.join(unguarded)} FROM {read}",
        blank=f"regexp_full_match(concat({', '.join(columns)}), '\\s*')",
    )


def _holds(path: Path, text: bytes) -> bool:
    with path.open("rb") as file:
        return any(text in block for block in iter(lambda: file.read(2**20) + file.readline(), b""))


def _reads_whole(table: Table) -> bool:
    table.db.execute(f"SELECT count({table.blank}) FROM ({table.source})").fetchall()
    whole = table.broken_line() is None
    table.db.execute("DELETE FROM reject_errors")
    return whole


def _require_no_rows_in_cells(table: Table, delimiter: str) -> None:
    """Such files are often written with no quoting, and two stray quotes would make one cell of many rows."""

    def count(text: str, column: str) -> str:
        return f"(strlen({column}) - strlen(replace({column}, {_sql.literal(text)}, '')))"

    cases = " ".join(
        f"WHEN contains({c}, chr(10)) AND "
        f"{count(delimiter, c)} = {len(table.names) - 1} * {count(chr(10), c)} THEN {place}"
        for place, c in enumerate(_sql.aliases(len(table.names)))
    )
    rows = f"SELECT CASE {cases} END AS place, row_number() OVER () - 1 AS row FROM ({table.source})"
    for place, row in table.db.execute(f"FROM ({rows}) WHERE place IS NOT NULL LIMIT 1").fetchall():
        advice = "A stray quotation mark has joined them: quote such cells, and double the marks in them"
        table.refuse(place, row, "must not hold whole rows", advice)


def _first_lines(db: _sql.Connection, file: str, options: Options) -> list[str]:
    """The generous limit on their size leaves it to the strict reading to name a line that is too long."""
    found = db.execute(
        f"SELECT coalesce(line, '') || chr(10) FROM read_csv({file}, quote = '', escape = '', comment = '', "
        "auto_detect = false, header = false, delim = chr(30), columns = {line: 'VARCHAR'}, "
        f"max_line_size = {2**25}) LIMIT {(options.skip_rows or 0) + _FIRST_LINES:d}"
    )
    return [line for (line,) in found.fetchall()]


def _header(lines: Sequence[str], label: str, options: Options, wanted: Sequence[str]) -> _Row:
    """The first line with the wanted names. DuckDB's own guess is misled by a title or by a broken row."""
    filled = [skip for skip, line in enumerate(lines) if line.strip(",;|" + cells.SPACES)]
    below = [skip for skip in filled if skip >= (options.skip_rows or 0)]
    if not below:
        raise ValueError(f"{label} has no lines left after skip_rows" if filled else f"{label} is empty")

    def lacking(row: _Row) -> int:
        return len({*map(cells.key, columns_behind(wanted, row.names))} - {*map(cells.key, row.names)})

    def split(skip: int) -> _Row:
        rows = (_row(lines, skip, mark) for mark in (",;\t|" if options.decimal == "." else ";,\t|"))
        return min(rows, key=lambda row: (lacking(row), -len(row.names)))

    best = next((row for row in map(split, below) if not lacking(row)), None)
    best = best or min(map(split, filled), key=lacking)
    # A line as wide as the header may be data, so only skip_rows passes over it.
    rows = (_row(lines, skip, best.delimiter) for skip in below)
    header = next(row for row in rows if options.skip_rows is not None or len(row.names) == len(best.names))
    try:
        cells.positions(columns_behind(wanted, header.names), header.names, label)
    except ValueError as error:
        advice = f". If line {best.skip + 1} is the header, give skip_rows={best.skip}"
        raise ValueError(f"{error}{advice if lacking(header) > lacking(best) else ''}") from None
    _require_closed_quotes(lines, header, label)
    return header


def _row(lines: Sequence[str], skip: int, delimiter: str) -> _Row:
    """The names as written: DuckDB's own hide a duplicate, and make one up for a column that has none."""
    try:
        names = next(csv.reader(lines[skip:], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a field too long to be a name
        names = [""]
    return _Row(skip, delimiter, [_formula_guard.unguard(name.strip()) for name in names])


def _require_closed_quotes(lines: Sequence[str], header: _Row, label: str) -> None:
    """DuckDB skips a title and the header unchecked, and after a stray quote would skip rows of data too."""
    for skip in range(header.skip + 1):
        row = (re.sub('" +', '"', line) for line in lines[skip : skip + 1 if skip < header.skip else None])
        try:
            next(csv.reader(row, delimiter=header.delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            raise ValueError(f"{label}: line {skip + 1} {UNCLOSED}: {lines[skip].strip()[:120]!r}") from None
