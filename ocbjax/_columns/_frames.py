"""Users' rows as cells. A table that labels its columns is matched by name, and an array by position."""

import collections
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import cells

_MOST_TEXTS = 500  # of a column
_SCALARS = frozenset({str, float, int, bool, type(None), np.str_, np.float64, np.float32, np.int64})
_ELEMENT = re.compile(r"(.+)\[([0-9]+)\]")


class Read(NamedTuple):
    """A user's rows, with a code in place of any text, and NaN for None."""

    cells: Any
    texts: dict[float, Any]  # for the codes of the commonest


def by_label(table: Any) -> Mapping[Any, Any] | None:
    """The columns of a data frame, an Arrow table, a dict or a list of dicts. None if they have no names."""
    if isinstance(table, (dict, Mapping)):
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
    """A table's labels, if they tell its columns apart, with `x[0]` and on for lists; and the categorical."""
    series = hasattr(table, "iloc") and table.ndim == 1  # of logs, it is a column and not a row
    found = {} if series else by_label(table) or {}
    if not found or len({cells.key(str(label)) for label in found}) < len(found):
        return None, ()
    names, categorical = [], []
    for label, values in found.items():
        name, kind = (
            str(label).strip(),
            str(getattr(values, "dtype", getattr(values, "type", "object"))).lower(),
        )
        lists = filter(_is_list, _listed(values)) if re.search("object|list|array", kind) else ()
        names += [f"{name}[{at}]" for at in range(max(map(len, lists), default=0))] or [name]
        categorical += [name] * kind.startswith(("categor", "enum", "dictionary"))
    return tuple(names), tuple(categorical)


def read(name: str, table: Any, columns: Sequence[str], ids: Sequence[bool] | None = None) -> Read:
    """`ids` marks the columns whose long whole numbers are text. The result may share the caller's memory."""
    ids, texts = ids or [False] * len(columns), {}
    if (found := by_label(table)) is not None:
        labels = tuple(found)
        places, lists = _places(tuple(columns), labels, name)
        spread = {place: _elements(name, labels[place], found[labels[place]], size) for place, size in lists}
        picked = [found[labels[place]] if at is None else spread[place][at] for place, at in places]
        if not picked:
            return Read(np.zeros((np.size(next(iter(found.values()), 0)), 0)), texts)
        if _SCALARS.issuperset(map(type, picked)):  # one row, and often served
            row = list(map(cells.cell, picked, ids))
            return Read(np.array([row]), dict(zip(row, picked, strict=True)))
        parts = [_column(name, *each, texts) for each in zip(columns, picked, ids, strict=True)]
        for column, part in zip(columns, parts, strict=True):
            _checks.same_rows(f"column {column!r}", len(part), f"column {columns[0]!r}", len(parts[0]))
        return Read(np.column_stack(parts), texts)
    given = np.asarray(table, None if hasattr(table, "dtype") else object)
    given = given.reshape(0, len(columns)) if given.shape == (0,) else given  # a list of no dicts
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
def _places(wanted: tuple[str, ...], labels: tuple[Any, ...], where: str) -> tuple[list[Any], list[Any]]:
    """Each column's place, and its index if it is an element `x[0]` of lists; then each list's length."""
    found = list(map(str, labels))
    keys = set(map(cells.key, found))
    matches = [None if cells.key(name) in keys else _ELEMENT.fullmatch(name) for name in wanted]
    parts = [
        (match[1], int(match[2])) if match and cells.key(match[1]) in keys else (name, None)
        for name, match in zip(wanted, matches, strict=True)
    ]
    places = list(
        zip(
            cells.positions([part[0] for part in parts], found, where),
            (part[1] for part in parts),
            strict=True,
        )
    )
    return places, list(dict(sorted((place, at + 1) for place, at in places if at is not None)).items())


def _listed(values: Any) -> list[Any]:
    """Through NumPy, whole numbers with gaps would be rounded, and dates would be counts of nanoseconds."""
    if lister := getattr(values, "to_pylist", getattr(values, "to_list", None)):
        return lister()
    if isinstance(values, list | tuple):
        return list(values)
    array = np.atleast_1d(values)
    return list(array) if array.dtype.kind in "mM" else array.tolist()


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _elements(name: str, label: str, values: Any, size: int) -> NDArray[Any]:
    """[size, n], from a column of lists of numbers, or from one list. A null or empty list is missing."""
    rows = _listed(values)
    rows = rows if any(map(_is_list, rows)) or np.isnan(list(map(cells.cell, rows))).all() else [rows]
    elements = np.full((size, len(rows)), np.nan)
    for row, each in enumerate(rows):
        if _is_list(each) and len(each) >= size:
            elements[:, row] = np.array(each[:size], float)
        elif len(each) if _is_list(each) else not np.isnan(cells.cell(each)):
            raise ValueError(f"column {label!r} of {name} must hold lists of {size}, but row {row} does not")
    return elements


def _column(name: str, label: str, values: Any, ids: bool, texts: dict[float, str]) -> NDArray[Any]:
    if (
        hasattr(values, "__array__")
        and not hasattr(getattr(values, "type", None), "index_type")  # Arrow would give a null some category
        and (array := np.atleast_1d(values)).dtype.kind in "biuf"
        and array.ndim == 1
        and not (ids and (abs(array) >= cells.EXACT).any())
    ):
        return array
    listed = _listed(values)
    try:
        counts = collections.Counter(listed)
    except TypeError:
        raise ValueError(f"column {label!r} of {name} must hold one number or text in each row") from None
    codes = {value: cells.cell(value, ids) for value in counts}
    words = (value for value, _ in counts.most_common() if codes[value] >= cells.TEXT)
    for value in itertools.islice(words, _MOST_TEXTS):
        texts.setdefault(codes[value], cells.tidy(str(value)))
    return np.array([codes[value] for value in listed], np.float64)
