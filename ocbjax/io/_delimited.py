"""CSV and its kin. DuckDB finds the delimiter; every line is then read as text, and strictly."""

import contextlib
import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

from ocbjax._columns import cells
from ocbjax.io import _spreadsheet, _sql
from ocbjax.io._table import Options, Table

# Left to guess these, DuckDB could take an apostrophe for a quote, or drop lines that start with #.
_DIALECT = """quote = '"', escape = '"', comment = ''"""
_UNQUOTED = "quote = '', escape = '', comment = ''"
_FIRST_LINES = 100


def open_delimited(
    db: _sql.Connection, path: Path, label: str, options: Options, wanted: Sequence[str]
) -> Table:
    """`path` must be UTF-8. The `wanted` columns tell a right guess at the header from a wrong one."""
    if not path.stat().st_size:
        raise ValueError(f"{label} is empty")
    file = _sql.file(path)
    delimiter, skip, names = _layout(db, file, label, options, wanted)
    columns = _sql.aliases(len(names))
    types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
    read = (
        f"read_csv({file}, {_DIALECT}, auto_detect = false, header = true, store_rejects = true, "
        f"delim = {_sql.literal(delimiter)}, skip = {skip:d}, columns = {{{types}}})"
    )
    guarded = _sql.literal(_spreadsheet.GUARDED)
    unguarded = (
        rf"CASE WHEN starts_with({c}, '''') THEN regexp_replace({c}, {guarded}, '\1') ELSE {c} END AS {c}"
        for c in columns
    )
    return Table(
        db=db,
        label=label,
        kind="delimited",
        options=options,
        names=names,
        types=["VARCHAR"] * len(names),
        query=f"SELECT {', '.join(unguarded)} FROM {read}",
        blank=f"regexp_full_match(concat({', '.join(columns)}), '\\s*')",
    )


def _layout(
    db: _sql.Connection, file: str, label: str, options: Options, wanted: Sequence[str]
) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines above the header, and the names."""
    errors = []
    for delimiter, skip in _guesses(db, file, options.skip_rows):
        names = _header(db, file, delimiter, skip)
        try:
            cells.positions(wanted, names, label)
            return delimiter, skip, names
        except ValueError as error:
            errors.append(error)
    if not errors:
        raise ValueError(f"{label} has no lines left after skip_rows, or a line of more than 2 MB")
    raise ValueError(f"{errors[0]}{_title_advice(db, file, wanted, options)}")


def _guesses(db: _sql.Connection, file: str, skip_rows: int | None) -> Iterator[tuple[str, int]]:
    """DuckDB's guesses at the delimiter and at the lines above the header.

    A lenient guess is not misled by a broken row, but takes a title for the header. A strict one is the
    reverse. The last ignores quotes, so that reading can name the line where one is not closed.
    """
    import duckdb

    skip = "" if skip_rows is None else f", skip = {skip_rows:d}"
    for dialect, lenient in ((_DIALECT, True), (_DIALECT, False), (_UNQUOTED, True)):
        with contextlib.suppress(duckdb.InvalidInputException):
            yield db.execute(
                f"SELECT Delimiter, SkipRows FROM sniff_csv({file}, {dialect}, header = true, "
                f"all_varchar = true, ignore_errors = {lenient}{skip})"
            ).fetchone()


def _header(db: _sql.Connection, file: str, delimiter: str, skip: int) -> list[str]:
    """The names as written: DuckDB's own hide a duplicate, and make one up for a column that has none."""
    lines = (f"{line}\n" for line in _lines(db, file, skip))
    try:
        names = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        names = []
    return [_spreadsheet.unguard(name.strip()) for name in names] or [""]


def _title_advice(db: _sql.Connection, file: str, wanted: Sequence[str], options: Options) -> str:
    for number, line in enumerate(_lines(db, file, 0)):
        if number != (options.skip_rows or 0) and all(cells.key(name) in cells.key(line) for name in wanted):
            return f". If line {number + 1} is the header, give skip_rows={number}"
    return ""


def _lines(db: _sql.Connection, file: str, skip: int) -> list[str]:
    found = db.execute(
        f"SELECT coalesce(line, '') FROM read_csv({file}, {_UNQUOTED}, auto_detect = false, header = false, "
        f"skip = {skip:d}, delim = chr(30), columns = {{line: 'VARCHAR'}}) LIMIT {_FIRST_LINES}"
    )
    return [line for (line,) in found.fetchall()]
