"""Opening a file, or a table in memory, as a `Table`."""

import bz2
import codecs
import contextlib
import gzip
import lzma
import os
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ocbjax.io import _sql
from ocbjax.io._delimited import open_delimited
from ocbjax.io._table import Options, Table

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PARQUET = {".parquet", ".pq"}
_JSON = {".jsonl", ".ndjson", ".json"}
_UNSUPPORTED = {".xlsx", ".xls", ".ods", ".zip", ".tar", ".feather", ".arrow", ".npy", ".npz", ".pkl"}


@contextlib.contextmanager
def open_table(source: Any, options: Options, wanted: Sequence[str]) -> Iterator[Table]:
    """`wanted` are columns that it must have. A file's name gives its format; by default it is delimited."""
    is_file = isinstance(source, str | os.PathLike)
    label = os.fsdecode(source) if is_file else "the table"
    with _sql.connect(label) as (db, scratch):
        if not is_file:
            yield _in_memory(db, source, label, options)
            return
        path = Path(label).expanduser()
        if not path.exists() or path.is_dir():
            raise ValueError(
                f"{label} is a folder, not a file" if path.is_dir() else f"{label} does not exist"
            )
        if _suffixes(path) & _UNSUPPORTED:
            raise ValueError(f"{label} is not CSV, TSV, JSON Lines or Parquet: unpack or export it as one")
        if is_parquet(path):
            yield _parquet(db, path, label, options)
        elif _suffixes(path) & _JSON:
            yield _json(db, _as_utf8(path, scratch, label, options), label, options)
        else:
            yield open_delimited(db, _as_utf8(path, scratch, label, options), label, options, wanted)


def is_parquet(path: Path) -> bool:
    return bool(_suffixes(path) & _PARQUET)


def parquet_rows(path: Path, width: int, *, numbered: bool = False, where: str = "true") -> str:
    """A query for a Parquet file's columns. `where` may use `row`, from 0; `numbered` selects it too."""
    columns = ", ".join(_sql.aliases(width))
    read = f"read_parquet({_sql.file(path)}, file_row_number = true) AS file({columns}, row)"
    return f"SELECT {columns}{', row' if numbered else ''} FROM {read} WHERE {where}"


def _suffixes(path: Path) -> set[str]:
    """The last, and the one before it if the last is that of a compression."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    compressed = path.suffix.lower() in (*_OPENERS, ".gzip", ".zst", ".snappy")
    return set(suffixes[-2 if compressed else -1 :])


def _as_utf8(path: Path, scratch: Path, label: str, options: Options) -> Path:
    """A plain copy with one kind of line end. DuckDB would need an extension for most encodings."""
    suffix, encoding = path.suffix.lower(), options.encoding or "utf-8"
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        if suffix == ".zst":  # which DuckDB unpacks, and Python does not
            if not is_utf8:
                raise ValueError(f"{label}: a .zst file must be UTF-8; unpack it to use another encoding")
            return path
        with (
            _OPENERS.get(suffix, open)(path, "rt", encoding="utf-8-sig" if is_utf8 else encoding) as text,
            open(scratch / "table", "w", encoding="utf-8", newline="") as copy,
        ):
            shutil.copyfileobj(text, copy)
    except LookupError:
        raise ValueError(f"encoding must be the name of a text encoding, got {encoding!r}") from None
    except UnicodeError as error:
        raise ValueError(
            f'{label} is not {encoding} text: give its encoding, such as encoding="cp1252" or "utf-16"'
        ) from error
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{label} cannot be read: {error}") from error
    return scratch / "table"


def _json(db: _sql.Connection, path: Path, label: str, options: Options) -> Table:
    """Values are read as text, since a type guessed from the first rows would round later ones."""
    _refuse_options(label, skip_rows=options.skip_rows)
    objects = f"read_json_objects({_sql.file(path)}, format = 'auto')"
    shapes = db.execute(
        "SELECT json_type(json) AS type, json_keys(json) AS keys, min(row) AS first "
        f"FROM (SELECT json, row_number() OVER () AS row FROM {objects}) GROUP BY type, keys ORDER BY first"
    ).fetchall()
    for kind, keys, row in shapes:
        if kind != "OBJECT" or len(set(keys)) < len(keys):
            raise ValueError(f"{label}: data row {row} is not a JSON object with distinct keys")
    names = list(dict.fromkeys(key for _, keys, _ in shapes for key in keys))
    if not names:
        raise ValueError(f"{label} is empty")
    pointers = ", ".join(_sql.literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
    columns = ", ".join(f"cells[{place + 1}] AS c{place}" for place in range(len(names)))
    query = f"SELECT {columns} FROM (SELECT json_extract_string(json, [{pointers}]) AS cells FROM {objects})"
    types = ["VARCHAR"] * len(names)
    return Table(db=db, label=label, kind="json", options=options, names=names, types=types, query=query)


def _parquet(db: _sql.Connection, path: Path, label: str, options: Options) -> Table:
    _refuse_options(label, encoding=options.encoding, skip_rows=options.skip_rows)
    names, types, query = _described(db, f"read_parquet({_sql.file(path)})")
    return Table(db=db, label=label, kind="parquet", options=options, names=names, types=types, query=query)


def _in_memory(db: _sql.Connection, source: Any, label: str, options: Options) -> Table:
    _refuse_options(label, encoding=options.encoding, skip_rows=options.skip_rows)
    header = getattr(source, "column_names", getattr(source, "columns", None))
    if header is None:
        raise ValueError(
            f"expected a path, or a pandas, Polars or Arrow table; got a {type(source).__name__}"
        )
    db.register("given", source)
    _, types, query = _described(db, "given")
    return Table(
        db=db,
        label=label,
        kind="memory",
        options=options,
        names=[str(name) for name in header],  # DuckDB's would hide a duplicate
        types=types,
        query=query,
        blank=" AND ".join(f"{column} IS NULL" for column in _sql.aliases(len(types))),
    )


def _described(db: _sql.Connection, relation: str) -> tuple[list[str], list[str], str]:
    columns = db.execute(f"DESCRIBE SELECT * FROM {relation}").fetchall()
    query = f"SELECT * FROM {relation} AS source({', '.join(_sql.aliases(len(columns)))})"
    return [column[0] for column in columns], [column[1] for column in columns], query


def _refuse_options(label: str, **given: Any) -> None:
    for name, value in given.items():
        if value:
            raise ValueError(f"{name} does not apply to {label}")
