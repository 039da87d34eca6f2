"""Writing a table's rows again, each with an action and its propensity."""

import csv
import re
from collections.abc import Sequence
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


class Drawn(NamedTuple):
    header: tuple[str, str]
    action: NDArray[np.int32]
    action_names: Sequence[str] | None
    propensity: NDArray[np.float64]


def write_delimited(file: TextIO, rows: Rows, drawn: Drawn, *, decimal: str, tabs: bool) -> None:
    """The copied cells keep their decimal mark, so the propensity takes the same."""

    def written(cell: str | None) -> str | None:
        guarded = cell and guard(cell)
        return (
            cell
            if guarded != cell and re.fullmatch(cells.NUMBER, str(cell).replace(decimal, "."))
            else guarded
        )

    writer = csv.writer(file, delimiter="\t" if tabs else ";" if decimal == "," else ",", lineterminator="\n")
    writer.writerow(map(guard, [*rows.header, *drawn.header]))
    names = drawn.action_names and [guard(name) for name in drawn.action_names]
    for row, action, share in zip(rows.cells, drawn.action.tolist(), drawn.propensity.tolist(), strict=True):
        writer.writerow(
            [*map(written, row), names[action] if names else action, repr(share).replace(".", decimal)]
        )


def write_parquet(path: Path, source: str, reading: dict[str, Any], wanted: list[str], drawn: Drawn) -> None:
    """The source is read again, so that a Parquet file's columns keep their types."""
    import duckdb

    with open_table(source, Options(**reading), wanted) as table:
        cells.positions(table.names, table.names, source)  # DuckDB would rename a duplicate
        table.db.register("drawn", {"id": drawn.action, "share": drawn.propensity})
        columns = _sql.aliases(len(table.names))
        if table.load({column: column for column in columns}).rows != len(drawn.action):
            raise ValueError(f"{source} changed while it was being read")
        names = ", ".join(map(_sql.literal, drawn.action_names or ()))
        values = [*columns, f"[{names}][id + 1]" if names else "id", "share"]
        header = [*table.names, *drawn.header]
        selected = ", ".join(
            f"{value} AS {_identifier(name)}" for value, name in zip(values, header, strict=True)
        )
        rows = "(SELECT * FROM loaded WHERE NOT blank) POSITIONAL JOIN drawn"
        copy = f"COPY (SELECT {selected} FROM {rows}) TO {_sql.literal(str(path))} (FORMAT parquet)"
        try:
            table.db.execute(copy)
        except duckdb.IOException as error:  # or the source would take the blame
            raise OSError(f"cannot write --out: {error}") from None


def _identifier(name: str) -> str:
    """SQL has no empty name, and the readers take a blank one for none."""
    return '"' + (name or " ").replace('"', '""') + '"'
