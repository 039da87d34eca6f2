"""Opening files, or a table in memory, as a `Table`."""

import base64
import codecs
import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ocbjax._columns import cells
from ocbjax.io import _sql
from ocbjax.io._compressed import open_text
from ocbjax.io._delimited import open_delimited
from ocbjax.io._files import File, files_of, format_of, is_paths, label_of
from ocbjax.io._in_memory import open_in_memory
from ocbjax.io._lists import columns_behind, with_elements
from ocbjax.io._parts import joined, kept
from ocbjax.io._table import Options, Part, Table, described


@contextlib.contextmanager
def open_table(source: Any, options: Options, wanted: Sequence[str]) -> Iterator[Table]:
    """`wanted` are columns that it must have. A file's name gives its format; by default it is delimited."""
    label = label_of(source) if is_paths(source) else "the table"
    with _sql.connect(label) as (db, scratch):
        if is_paths(source):
            table = _of_files(db, files_of(source), scratch / "table", label, options, wanted)
        else:
            _refuse_options(label, encoding=options.encoding, skip_rows=options.skip_rows)
            table = open_in_memory(db, source, label, options)
        yield with_elements(table, wanted)


def _of_files(
    db: _sql.Connection, files: list[File], copy: Path, label: str, options: Options, wanted: Sequence[str]
) -> Table:
    if len(files) == 1 and not files[0].partitions:
        return _of_file(db, files[0], copy, options, wanted)
    tables: list[Table] = []
    for number, file in enumerate(files):
        if (format_of(file.path) or "delimited") != (format_of(files[0].path) or "delimited"):
            raise ValueError(
                f"{files[0].label} and {file.label} are of different formats: choose the files with a "
                "pattern, such as logs/*.parquet"
            )
        own = [name for name in wanted if cells.key(name) not in map(cells.key, file.partitions)]
        with _sql.blaming(file.label):
            table = _of_file(db, file, copy, options, own)
            cells.positions(columns_behind(own, table.names), table.names, file.label)
            tables.append(table if table.parts else kept(table, f"part{number}"))
    return joined(tables, [file.partitions for file in files], label)


def _of_file(db: _sql.Connection, file: File, copy: Path, options: Options, wanted: Sequence[str]) -> Table:
    if not file.path.exists():
        raise ValueError(f"{file.label} does not exist")
    if (kind := format_of(file.path)) == "unsupported":
        raise ValueError(f"{file.label} is not CSV, TSV, JSON Lines or Parquet: unpack or export it as one")
    if kind == "parquet":
        return _parquet(db, file, options)
    _copy_as_utf8(file, copy, options.encoding or "utf-8")
    if kind == "json":
        return _json(db, copy, file.label, options)
    return open_delimited(db, copy, file.label, options, wanted)


def _copy_as_utf8(file: File, copy: Path, encoding: str) -> None:
    """A plain copy with one kind of line end. DuckDB would need an extension for most encodings."""
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        with (
            open(copy, "w", encoding="utf-8", newline="") as plain,
            open_text(file.path, file.label, "utf-8-sig" if is_utf8 else encoding) as text,
        ):
            shutil.copyfileobj(text, plain)
    except LookupError:
        raise ValueError(f"encoding must be the name of a text encoding, got {encoding!r}") from None
    except UnicodeError as error:
        raise ValueError(
            f'{file.label} is not {encoding} text: give its encoding, such as encoding="cp1252" or "utf-16"'
        ) from error
    except OSError as error:
        raise ValueError(f"{file.label} cannot be read: {error.strerror}") from error


def _json(db: _sql.Connection, path: Path, label: str, options: Options) -> Table:
    """Values are read as text, since a type guessed from the first rows would round later ones."""
    _refuse_options(label, skip_rows=options.skip_rows)
    objects = f"read_json_objects({_sql.file(path)}, format = 'auto')"
    shapes = db.execute(
        "SELECT json_type(json) AS type, json_keys(json) AS keys, "
        "list_transform(json_type(json, '$.*'), lambda each: each = 'ARRAY') AS arrays, min(row) AS first "
        f"FROM (SELECT json, row_number() OVER () AS row FROM {objects}) GROUP BY ALL ORDER BY first"
    ).fetchall()
    names: dict[str, bool] = {}
    for kind, keys, arrays, row in shapes:
        if kind != "OBJECT" or len(set(keys)) < len(keys):
            raise ValueError(f"{label}: data row {row} is not a JSON object with distinct keys")
        names |= {key: array or names.get(key, False) for key, array in zip(keys, arrays, strict=True)}
    if not names:
        raise ValueError(f"{label} is empty")
    pointers = ", ".join(_sql.literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
    texts = f"json_extract_string(json, [{pointers}])"
    if options.decimal == ",":  # which is the mark in text, and never in JSON's own numbers
        marked = "lambda pair: if(pair[2] = 'DOUBLE', replace(pair[1], '.', ','), pair[1])"
        texts = f"list_transform(list_zip({texts}, json_type(json, [{pointers}])), {marked})"
    columns = ", ".join(f"cells[{place + 1}] AS c{place}" for place in range(len(names)))
    return Table(
        db=db,
        label=label,
        kind="json",
        options=options,
        names=list(names),
        types=["VARCHAR"] * len(names),
        source=f"SELECT {columns} FROM (SELECT {texts} AS cells FROM {objects})",
        arrays=frozenset(place for place, array in enumerate(names.values()) if array),
    )


def _parquet(db: _sql.Connection, file: File, options: Options) -> Table:
    _refuse_options(file.label, encoding=options.encoding, skip_rows=options.skip_rows)
    names, types, query = described(db, f"read_parquet({_sql.file(file.path)})")
    (rows,) = db.execute(f"SELECT count(*) FROM ({query})").fetchone()
    columns = ", ".join(_sql.aliases(len(names)))
    numbered = f"read_parquet({_sql.file(file.path)}, file_row_number = true) AS file({columns}, row)"
    return Table(
        db=db,
        label=file.label,
        kind="parquet",
        options=options,
        names=names,
        types=types,
        source=query,
        parts=(Part(file.label, rows, f"SELECT * FROM {numbered}", file.path),),
        categories=_categories(db, file.path),
    )


def _categories(db: _sql.Connection, path: Path) -> frozenset[int]:
    """Parquet has no such type, but pandas, Polars and Arrow store their own schema beside its own."""
    import pyarrow

    stored = f"SELECT value FROM parquet_kv_metadata({_sql.pattern(path)}) WHERE key = 'ARROW:schema'"
    for (text,) in db.execute(stored).fetchall():
        with contextlib.suppress(pyarrow.ArrowException):  # for a type that this Arrow lacks
            types = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(text))).types
            return frozenset(place for place, kind in enumerate(types) if pyarrow.types.is_dictionary(kind))
    return frozenset()


def _refuse_options(label: str, **given: Any) -> None:
    for name, value in given.items():
        if value:
            raise ValueError(f"{name} does not apply to {label}")
