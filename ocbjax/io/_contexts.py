"""The rows of a table, as a policy takes them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import Column, cells
from ocbjax.io import _sql
from ocbjax.io._open_table import open_table
from ocbjax.io._table import Options


class Rows(NamedTuple):
    """A table's `header` and `cells` as text, less any guard on formulas, and the same rows' `context`."""

    header: list[str]
    cells: list[tuple[str | None, ...]]
    context: NDArray[np.float64]


def read_contexts(
    path: Any,
    policy: Any,
    *,
    missing: Sequence[str] = (),
    encoding: str | None = None,
    decimal: str = ".",
    skip_rows: int | None = None,
) -> NDArray[np.float64]:
    """The contexts [n, len(policy.columns)] that `policy.probs`, `log_prob` and `sample` take.

    Columns are found by name, and others are ignored. Unseen categories and missing values are allowed.

    Args:
        path: a file or a table, as in `read_logs`. A delimited file's blank rows are skipped.
        policy: learned from logs with named columns.
        missing, encoding, decimal, skip_rows: as in `read_logs`.
    """
    options = Options(encoding=encoding, decimal=decimal, skip_rows=skip_rows, missing=missing)
    return _read(path, columns_of(policy), options, keep_text=False).context


def read_rows(path: Any, columns: Sequence[Column], **options: Any) -> Rows:
    """`read_contexts`, with every column as it was written, for copying to an output."""
    return _read(path, columns, Options(**options), keep_text=True)


def _read(path: Any, columns: Sequence[Column], options: Options, *, keep_text: bool) -> Rows:
    names = [column.name for column in columns]
    with open_table(path, options, names) as table:
        if table.kind == "memory":  # the caller will match the actions with the table's rows
            table = dataclasses.replace(table, blank="false")
        places = list(zip(table.places(names), columns, strict=True))
        selected = {
            f"x{number}": table.cell(place, categorical=column.kind == "category")
            for number, (place, column) in enumerate(places)
        }
        copied = {f"t{alias}": f"{alias}::VARCHAR" for alias in _sql.aliases(len(table.names) * keep_text)}
        loaded = table.load(selected | copied)
        context = loaded.matrix(len(columns))
        for (place, column), values in zip(places, context.T, strict=True):
            if column.kind == "number":
                valid = (np.abs(values) <= cells.LARGEST) | (np.isnan(values) & (column.fill is not None))
                loaded.require(place, valid, "must be a number, as in training")
            loaded.require(place, ~np.isinf(values), "must be finite")
        query = f"SELECT {', '.join(copied)} FROM loaded WHERE NOT blank"
        return Rows(list(table.names), table.db.execute(query).fetchall() if keep_text else [], context)


def columns_of(policy: Any) -> tuple[Column, ...]:
    schema = getattr(policy, "_schema", None)
    if schema is None or schema.columns is None:
        raise ValueError(
            "the policy has no column names to look for: learn it from `read_logs` or Logs(columns=...), "
            "or pass it an array"
        )
    return schema.columns
