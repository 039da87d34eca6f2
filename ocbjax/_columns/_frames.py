"""Users' rows as cells. A table that labels its columns is matched by name, and an array by position."""

import collections
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import cells

_MOST_TEXTS = 500  # of a column


class Read(NamedTuple):
    """A user's rows, with a code in place of any text, and NaN for None."""

    cells: Any
    texts: dict[float, str]  # for the codes of the commonest


def by_label(table: Any) -> Mapping[Any, Any] | None:
    """The columns of a data frame, an Arrow table, a dict or a list of dicts. None if they have no names."""
    if isinstance(table, Mapping):
        return table
    if isinstance(table, np.ndarray):
        return {label: table[label] for label in table.dtype.names} if table.dtype.names else None
    if isinstance(table, list | tuple):
        if not (table and all(isinstance(row, Mapping) for row in table)):
            return None
        labels = dict.fromkeys(itertools.chain.from_iterable(table))
        return {label: [row.get(label) for row in table] for label in labels}
    row = getattr(table, "ndim", None) == 1  # a pandas Series
    labels = cells.labels(table, "index" if row else "columns")
    # These are what pandas and Polars call the columns of an array.
    if [label.removeprefix("column_") for label in labels] == list(map(str, range(len(labels)))):
        return None
    return _Frame(table, labels)


def named_columns(table: Any) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    """A table's labels, if they tell its columns apart; and those of the columns of a categorical type."""
    found = by_label(table) or {}
    labels = tuple(str(label).strip() for label in found)
    if not labels or len(set(map(cells.key, labels))) < len(labels):
        return None, ()
    kinds = [str(getattr(each, "dtype", getattr(each, "type", ""))).lower() for each in found.values()]
    categorical = [kind.startswith(("categor", "enum", "dictionary")) for kind in kinds]
    return labels, tuple(itertools.compress(labels, categorical))


def read(name: str, table: Any, columns: Sequence[str], ids: Sequence[bool] | None = None) -> Read:
    """`ids` marks the columns whose long whole numbers are text. The result may share the caller's memory."""
    ids, texts = ids or [False] * len(columns), {}
    if (found := by_label(table)) is not None:
        labels = list(found)
        places = _positions(tuple(columns), tuple(map(str, labels)), name)
        picked = [found[labels[place]] for place in places]
        if not picked:
            return Read(np.zeros((np.size(next(iter(found.values()), 0)), 0)), texts)
        if all(isinstance(each, str | float | int | None) for each in picked):  # one row, and often served
            row = list(map(cells.cell, picked, ids))
            return Read(np.array([row]), dict(zip(row, map(str, picked), strict=True)))
        parts = [_column(name, *each, texts) for each in zip(columns, picked, ids, strict=True)]
        for column, part in zip(columns, parts, strict=True):
            _checks.same_rows(f"column {column!r}", len(part), f"column {columns[0]!r}", len(parts[0]))
        return Read(np.column_stack(parts), texts)
    given = np.asarray(table, None if hasattr(table, "dtype") else object)
    if given.ndim < 2 or given.shape[-1] != len(columns) or not columns:
        return Read(np.zeros(given.shape) if given.ndim >= 2 else table, texts)
    if given.dtype.kind not in "OUT" and not (given.dtype.kind in "iu" and any(ids)):
        return Read(table, texts)
    flat = given.reshape(-1, len(columns)).T
    parts = [_column(name, *each, texts) for each in zip(columns, flat, ids, strict=True)]
    return Read(np.column_stack(parts).reshape(given.shape), texts)


def read_context(context: Any, columns: Sequence[str], ids: Sequence[bool] | None = None) -> Read:
    """`read`, with checked cells [n, columns]."""
    found = read("context", context, columns, ids)
    matrix = _checks.numeric("context", found.cells, ndim=2)
    if matrix.shape[1] != len(columns):
        raise ValueError(
            f"context has {matrix.shape[1]} features but there are {len(columns)} columns: "
            f"{cells.listed(columns)}"
        )
    if not cells.all_numbers(matrix):
        _checks.require("context", matrix, cells.valid(matrix), "must be finite (in float32)")
    return Read(matrix, found.texts)


class _Frame(Mapping[str, Any]):
    """It fetches only the columns that are asked for."""

    def __init__(self, table: Any, labels: list[str]) -> None:
        self._table, self._labels = table, labels
        self._places = {label: place for place, label in enumerate(labels)}

    def __getitem__(self, label: str) -> Any:
        if hasattr(self._table, "iloc"):  # pandas' own labels need not be text
            return self._table[self._table.axes[-1][self._places[label]]]
        return self._table[label]

    def __iter__(self) -> Any:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)


@functools.lru_cache(maxsize=64)
def _positions(wanted: tuple[str, ...], found: tuple[str, ...], where: str) -> list[int]:
    return cells.positions(wanted, found, where)


def _column(name: str, label: str, values: Any, ids: bool, texts: dict[float, str]) -> NDArray[Any]:
    typed = hasattr(values, "__array__")
    array = np.atleast_1d(np.asarray(values, None if typed else object))
    if array.dtype.kind in "biuf" and array.ndim == 1 and not (ids and (abs(array) >= cells.EXACT).any()):
        return array
    # Through NumPy, whole numbers with gaps would be rounded, and dates would be counts of nanoseconds.
    lister = getattr(values, "to_pylist", getattr(values, "to_list", None))
    listed = lister() if lister else list(array) if array.dtype.kind in "mM" else array.tolist()
    try:
        counts = collections.Counter(listed)
    except TypeError:
        raise ValueError(f"column {label!r} of {name} must hold one number or text in each row") from None
    codes = {value: cells.cell(value, ids) for value in counts}
    for value, _ in counts.most_common(_MOST_TEXTS):
        if codes[value] >= cells.TEXT:
            texts.setdefault(codes[value], cells.tidy(str(value)))
    return np.array([codes[value] for value in listed], np.float64)
