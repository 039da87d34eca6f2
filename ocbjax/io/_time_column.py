"""Reading a column of times, alike in every format and in every chunk of a stream."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax._times import as_times
from ocbjax.io import _sql
from ocbjax.io._table import Loaded, Table

_DATES = re.compile("DATE|TIMESTAMP.*")
_NUMBERS = re.compile("(U?(TINYINT|SMALLINT|INTEGER)|BIGINT|FLOAT|DOUBLE)")


def time_cell(table: Table, place: int) -> str:
    """The SQL for a date, a number or else text. It is NULL if the time is missing."""
    cell, kind = f"c{place}", table.types[place]
    if _DATES.fullmatch(kind):
        cell += "::TIMESTAMPTZ" * ("TZ" in kind)  # DuckDB has few functions of nanoseconds with a zone
        return f"CASE WHEN isfinite({cell}) THEN make_timestamp(epoch_us({cell})) END"
    if _NUMBERS.fullmatch(kind):
        number = f"{cell}::{'BIGINT' if 'INT' in kind else 'DOUBLE'}"
        return f"CASE WHEN NOT isnan({table.cell(place)}) THEN {number} END"
    text = _sql.tidy(cell)
    for word in table.options.missing:
        text = f"nullif({text}, {_sql.literal(word)})"
    return text if table.options.decimal == "." else f"replace({text}, ',', '.')"


def read_times(loaded: Loaded, place: int, name: str, examples: Sequence[str]) -> NDArray[Any]:
    """The loaded `time_cell`, of the type that it would have if the column also held the `examples`."""
    loaded.require(place, loaded.array(f"{name} IS NOT NULL"), "must not be missing")
    values = (
        np.concatenate([np.array(examples, object), loaded.array(name)]) if examples else loaded.array(name)
    )
    skip = len(examples)
    return as_times(values, lambda row, *fault: loaded.refuse(place, row - skip, *fault))[skip:]


def time_examples(table: Table, place: int) -> list[str]:
    """Cells that settle the type of a column of text: its first, and the first that is no integer.

    The table must number its rows, as `between` does.
    """
    if _DATES.fullmatch(table.types[place]) or _NUMBERS.fullmatch(table.types[place]):
        return []
    texts = f"SELECT row, coalesce({time_cell(table, place)}, '') AS text FROM ({table.query})"
    whole = "regexp_full_match(text, '[+-]?[0-9]+') AND try_cast(text AS BIGINT) IS NOT NULL"
    found = table.db.execute(
        f"SELECT row, text FROM ({texts}) WHERE row = 0 OR NOT ({whole}) ORDER BY row LIMIT 2"
    ).fetchall()
    rows, examples = zip(*found, strict=True)
    as_times(np.array(examples, object), lambda number, *fault: table.refuse(place, rows[number], *fault))
    return list(examples)
