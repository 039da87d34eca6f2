"""Writing a table's rows again, with what was drawn for each."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import cells
from ocbjax._display import printable
from ocbjax.io import _sql
from ocbjax.io._contexts import Rows
from ocbjax.io._files import Paths
from ocbjax.io._formula_guard import guard
from ocbjax.io._open_table import open_table
from ocbjax.io._table import Options


class Added(NamedTuple):
    """A new column of numbers, or of the `names` with those ids. -1 is an empty cell."""

    header: str
    values: NDArray[Any]
    names: Sequence[str] | None = None


class Drawn(NamedTuple):
    rows: NDArray[np.intp]  # the table's row that each line copies
    added: Sequence[Added]


def write_delimited(file: TextIO, rows: Rows, drawn: Drawn, *, decimal: str, tabs: bool) -> None:
    """The copied cells have that decimal mark, so the propensity takes the same."""
    delimiter = "\t" if tabs else ";" if decimal == "," else ","
    # Python's own writer leaves a carriage return unquoted, after which a formula could start a new row.
    needs_quotes = re.compile(f'["\r\n\t;{delimiter}]').search
    shown = printable if file.isatty() else str

    def written(cell: str | None) -> str:
        text = cell or ""
        if (guarded := guard(text)) != text and not re.fullmatch(cells.NUMBER, text.replace(decimal, ".")):
            text = guarded
        text = shown(text)
        return '"' + text.replace('"', '""') + '"' if needs_quotes(text) else text

    def texts(added: Added) -> Iterator[str]:
        names = list(map(written, added.names or ()))
        for value in added.values.tolist():
            yield "" if value == -1 else names[value] if names else repr(value).replace(".", decimal)

    print(*map(written, [*rows.header, *(added.header for added in drawn.added)]), sep=delimiter, file=file)
    for row, *new in zip(drawn.rows.tolist(), *map(texts, drawn.added), strict=True):
        file.write(delimiter.join([*map(written, rows.cells[row]), *new]) + "\n")


def write_parquet(
    path: Path, source: Paths, reading: dict[str, Any], wanted: list[str], rows: Rows, drawn: Drawn
) -> None:
    """The source is read again, so that a Parquet file's columns keep their types."""
    import pyarrow
    import pyarrow.parquet

    with open_table(source, Options(**reading), wanted) as table:
        cells.positions(table.header, table.header, table.label)  # readers refuse a repeated name
        aliases = _sql.aliases(len(table.header))
        if table.load({column: column for column in aliases}).rows != len(rows.cells):
            raise ValueError(f"{table.label} changed while it was being read")
        copied = pyarrow.table(table.db.sql("SELECT * FROM loaded WHERE NOT blank"))
    files = [pyarrow.parquet.ParquetFile(part.parquet).read() for part in table.parts if part.parquet]
    columns, once = {}, np.array_equal(drawn.rows, np.arange(len(copied)))
    for place, name in enumerate(table.header):
        # DuckDB has no durations, and forgets time zones and units. Arrow cannot repeat the rows of a view.
        own, column = [file[name] for file in files if name in file.column_names], copied[place]
        kind, *others = {each.type for each in own} or [None]
        if own and len(own) == len(files) and not others and (once or "_view" not in str(kind)):
            column = pyarrow.chunked_array([chunk for each in own for chunk in each.chunks], kind)
        column = column if once else column.take(drawn.rows)
        columns[name] = column.dictionary_encode() if place in table.categories else column
    for added in drawn.added:
        values = pyarrow.array(added.values, mask=added.values == -1)
        columns[added.header] = pyarrow.array(added.names).take(values) if added.names else values
    pyarrow.parquet.write_table(
        pyarrow.table(columns, metadata=files[0].schema.metadata if files else None), path
    )
