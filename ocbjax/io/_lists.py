"""A column of lists as a column for each element: `embedding[0]`, `embedding[1]` and so on."""

import dataclasses
import re
from collections.abc import Iterable, Sequence

from ocbjax._columns import cells
from ocbjax.io import _sql
from ocbjax.io._table import NUMERIC, Table

_ELEMENT = re.compile(r"(.+)\[([0-9]{1,4})\]\s*", re.DOTALL)
_LONGEST = 10_000


def columns_behind(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """`wanted`, with its list's name for an element that has no column of its own."""
    keys = set(map(cells.key, names))

    def behind(name: str) -> str:
        element = _ELEMENT.fullmatch(name)
        return (
            element[1] if element and cells.key(name) not in keys and cells.key(element[1]) in keys else name
        )

    return list(map(behind, wanted))


def with_elements(table: Table, wanted: Sequence[str]) -> Table:
    """With the lists of which some element is `wanted`. They may be text, as `act` writes them in CSV."""
    lengths: dict[str, int] = {}
    for name, behind in zip(wanted, columns_behind(wanted, table.names), strict=True):
        if behind != name and (element := _ELEMENT.fullmatch(name)):
            lengths[behind] = max(lengths.get(behind, 0), int(element[2]) + 1)
    for name, length in lengths.items():
        table = _spread(table, cells.positions([name], table.names, table.label)[0], length)
    return table


def with_lists(table: Table, places: Iterable[int]) -> Table:
    """With the elements of those of these columns whose type is a list of numbers, or a JSON array."""
    for place in places:
        if place in table.arrays or _element_type(table, place):
            table = _spread(table, place, 1)
    return table


def _element_type(table: Table, place: int) -> str | None:
    found = re.fullmatch(rf"({NUMERIC.pattern})\[[0-9]*\]", table.types[place])
    return found[1] if found else None


def _spread(table: Table, place: int, length_if_empty: int) -> Table:
    """An empty list is a missing one."""
    if place in table.elements:
        return table
    kind, column = _element_type(table, place), f"c{place}"
    values = column if kind else f"try_cast({column}::VARCHAR AS VARCHAR[])"
    absent = _sql.among(f"trim({column}::VARCHAR)", [*cells.MISSING, *table.options.missing])
    no_list = "NULL" if kind else f"if(NOT {absent}, -1, NULL)"
    sizes = f"SELECT coalesce(len({values}), {no_list}) AS size, row_number() OVER () - 1 AS row"
    found = table.db.execute(
        f"SELECT size, min(row) FROM ({sizes} FROM ({table.source})) WHERE size <> 0 GROUP BY 1 ORDER BY 2"
    ).fetchall()
    length = found[0][0] if found else length_if_empty
    for size, row in found:
        if size != length or not 0 < size <= _LONGEST:
            rule = f"must hold lists of one length, at most {_LONGEST:,}"
            table.refuse(place, row, rule, f"An earlier one has {length} values" * (size != length))
    start, name = len(table.names), table.names[place].strip()
    return dataclasses.replace(
        table,
        names=[*table.names, *(f"{name}[{index}]" for index in range(length))],
        types=[*table.types, *[kind or "VARCHAR"] * length],
        derived=[*table.derived, *(f"{values}[{index + 1}] AS c{start + index}" for index in range(length))],
        elements={**table.elements, place: range(start, start + length)},
    )
