"""The tables of several files as one, with their columns matched by name."""

import dataclasses
from collections.abc import Sequence

from ocbjax._columns import cells
from ocbjax.io import _sql
from ocbjax.io._table import Part, Table, described


def kept(table: Table, name: str) -> Table:
    """A text file's table, checked and held by DuckDB under that name, so that the file may go."""
    table.db.execute(f"CREATE TABLE {name} AS SELECT *, {table.blank} AS skipped FROM ({table.source})")
    table.require_whole_lines()
    (rows,) = table.db.execute(f"SELECT count(*) FROM {name}").fetchone()
    part = Part(table.label, rows, f"SELECT *, rowid AS row FROM {name}")
    return dataclasses.replace(table, parts=(part,), blank="skipped")


def joined(tables: Sequence[Table], partitions: Sequence[dict[str, str]], label: str) -> Table:
    """Each table is of one part, with more columns in its `partitions`. A column that it lacks is empty."""
    first, header = tables[0], {}
    found = [_columns(*each) for each in zip(tables, partitions, strict=True)]
    for columns in found:
        header |= {key: name for key, (name, _) in columns.items() if key not in header}
    aliases = _sql.aliases(len(header))

    def parts(casts: Sequence[str]) -> list[Part]:
        def query(part: Part, columns: dict[tuple[str, int], tuple[str, int | str]]) -> str:
            values = (_value(columns[key][1]) if key in columns else "NULL" for key in header)
            selected = map("{}{} AS {}".format, values, casts, aliases)
            return f"SELECT {', '.join(selected)}, {first.blank} AS skipped, row FROM ({part.query})"

        pairs = zip((table.parts[0] for table in tables), found, strict=True)
        return [part._replace(query=query(part, columns)) for part, columns in pairs]

    def marked(field: str) -> frozenset[int]:
        pairs = zip(tables, found, strict=True)
        keys = {key for table, own in pairs for key, (_, at) in own.items() if at in getattr(table, field)}
        return frozenset(place for place, key in enumerate(header) if key in keys)

    # A chunk of a stream reads only some parts, so each is cast to the types of the whole.
    whole = _sql.union([part.query for part in parts([""] * len(header))])
    types = described(first.db, f"({whole})")[1][: len(header)]
    cast = parts([f"::{kind}" for kind in types])
    return dataclasses.replace(
        first,
        label=label,
        names=list(header.values()),
        types=types,
        source=_sql.union([part.query for part in cast]),
        parts=cast,
        blank="skipped",
        categories=marked("categories"),
        arrays=marked("arrays"),
    )


def _columns(table: Table, partitions: dict[str, str]) -> dict[tuple[str, int], tuple[str, int | str]]:
    """Each name, with its place or its value in every row. Keys count repeats, which must stay apart."""
    columns, repeats = {}, {}
    for place, name in enumerate(table.names):
        repeats[key] = repeats.get(key := cells.key(name), -1) + 1
        columns[key, repeats[key]] = name, place
    for name, value in partitions.items():
        columns.setdefault((cells.key(name), 0), (name, value))
    return columns


def _value(origin: int | str) -> str:
    return f"c{origin}" if isinstance(origin, int) else f"nullif({_sql.literal(origin)}, '')"
