"""Writing a table's rows again, with what was drawn for each."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import cells
from ocbjax.io import _sql
from ocbjax.io._contexts import Rows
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
    """The copied cells keep their decimal mark, so the propensity takes the same."""

    def written(cell: str | None) -> str | None:
        guarded = cell and guard(cell)
        return (
            cell
            if guarded != cell and re.fullmatch(cells.NUMBER, str(cell).replace(decimal, "."))
            else guarded
        )

    def texts(added: Added) -> Iterator[str]:
        names = [guard(name) for name in added.names or ()]
        for value in added.values.tolist():
            yield "" if value == -1 else names[value] if names else repr(value).replace(".", decimal)

    writer = csv.writer(file, delimiter="\t" if tabs else ";" if decimal == "," else ",", lineterminator="\n")
    writer.writerow(map(guard, [*rows.header, *(added.header for added in drawn.added)]))
    for row, *new in zip(drawn.rows.tolist(), *map(texts, drawn.added), strict=True):
        writer.writerow([*map(written, rows.cells[row]), *new])


def write_parquet(
    path: Path, source: str, reading: dict[str, Any], wanted: list[str], rows: Rows, drawn: Drawn
) -> None:
    """The source is read again, so that a Parquet file's columns keep their types."""
    import duckdb

    with open_table(source, Options(**reading), wanted) as table:
        cells.positions(table.names, table.names, source)  # DuckDB would rename a duplicate
        values = _sql.aliases(len(table.names))
        loaded = table.load({column: column for column in values})
        if loaded.rows != len(rows.cells):
            raise ValueError(f"{source} changed while it was being read")
        loaded.take(drawn.rows)
        new = {f"new{number}": added for number, added in enumerate(drawn.added)}
        table.db.register("drawn", {column: added.values for column, added in new.items()})
        for column, added in new.items():
            names = ", ".join(map(_sql.literal, added.names or ()))
            values.append(f"[{names}][{column} + 1]" if names else f"nullif({column}, -1)")
        header = [*table.names, *(added.header for added in drawn.added)]
        selected = ", ".join(
            f"{value} AS {_identifier(name)}" for value, name in zip(values, header, strict=True)
        )
        lines = f"SELECT {selected} FROM taken POSITIONAL JOIN drawn"
        copy = f"COPY ({lines}) TO {_sql.literal(str(path))} (FORMAT parquet)"
        try:
            table.db.execute(copy)
        except duckdb.IOException as error:  # or the source would take the blame
            raise OSError(f"cannot write --out: {error}") from None


def _identifier(name: str) -> str:
    """SQL has no empty name, and the readers take a blank one for none."""
    return '"' + (name or " ").replace('"', '""') + '"'
