"""The files that a path, a folder, a pattern or a list stands for."""

import glob
import os
import re
import urllib.parse
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ocbjax import _checks
from ocbjax._columns import cells
from ocbjax._display import printable
from ocbjax.io._compressed import CODECS

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_FORMATS = {
    "parquet": {".parquet", ".pq"},
    "json": {".jsonl", ".ndjson", ".json"},
    "delimited": {".csv", ".tsv"},
    "unsupported": {".xlsx", ".xls", ".ods", ".zip", ".tar", ".feather", ".arrow", ".npy", ".npz", ".pkl"},
}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class File(NamedTuple):
    label: str  # what errors call it
    path: Path
    partitions: dict[str, str]  # the columns that its folders give, as day=3 does


def is_paths(source: Any) -> bool:
    return all(isinstance(each, str | os.PathLike) for each in _listed(source))


def label_of(source: Paths) -> str:
    first, *others = _listed(source)
    return printable(os.fsdecode(first)) + f" and {len(others):,} more" * bool(others)


def format_of(path: Path) -> str | None:
    """By the last suffix, and the one before it if the last is that of a compression."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    last = suffixes[-2 if path.suffix.lower() in (*CODECS, ".snappy") else -1 :]
    return next((name for name, known in _FORMATS.items() if known.intersection(last)), None)


def files_of(source: Paths) -> list[File]:
    """In a list's order, or else by name. A path that matches nothing is kept, for its reader to blame."""
    if "" in _listed(source):  # as from a variable that was not set; a Path takes it for this folder
        raise ValueError("the path is empty")
    given = [_checks.path("path", each) for each in _listed(source)]
    paths = [path for each in given for path in _matches(each)]
    seen: dict[str, Path] = {}
    for path in paths:
        if seen.setdefault(os.path.realpath(path), path) is not path:
            raise ValueError(f"{label_of(path)} would be read twice")
    if paths == given[:1]:
        return [File(label_of(source), paths[0].absolute(), {})]
    # Folders above those that the user chose among are no columns.
    above = len(Path(os.path.commonpath([os.path.abspath(path) for path in given + paths])).parts)
    return [
        File(label_of(path), path.absolute(), _partitions(Path(os.path.abspath(path)).parts[above:-1]))
        for path in paths
    ]


def _listed(source: Any) -> Sequence[Any]:
    return source if isinstance(source, list | tuple) and source else [source]


def _matches(path: Path) -> list[Path]:
    """A file is itself, whatever characters its name has."""
    if os.path.exists(path):
        return _within(path) if path.is_dir() else [path]
    found = sorted(map(Path, glob.glob(str(path), recursive=True)), key=_in_order)
    fixed = next((place for place, part in enumerate(path.parts) if glob.has_magic(part)), 0)
    if not path.name.startswith(("_", ".")):
        found = [each for each in found if not _hidden(each.parts[fixed:])]
    files = (file for each in found for file in (_within(each) if each.is_dir() else [each]))
    return list(dict.fromkeys(files)) or [path]


def _within(folder: Path) -> list[Path]:
    if (folder / "_delta_log").is_dir():
        raise ValueError(
            f"{label_of(folder)} is a Delta table, whose files may hold deleted rows: read it with its own "
            "library, and pass the table"
        )

    def fail(error: OSError) -> None:
        raise ValueError(f"{label_of(error.filename)} cannot be read: {error.strerror}")

    walk = os.walk(folder, onerror=fail, followlinks=True)
    paths = sorted((Path(parent, name) for parent, _, names in walk for name in names), key=_in_order)
    paths = [path for path in paths if not _hidden(path.relative_to(folder).parts)]
    if not paths:
        raise ValueError(f"{label_of(folder)} is a folder with no files to read")
    tables = [path for path in paths if format_of(path)] or paths
    if others := [path.name for path in paths if len(tables) < len(paths) and not format_of(path)]:
        warnings.warn(f"{label_of(folder)}: left out {cells.listed(others, 5)}, as no table", stacklevel=2)
    return tables


def _hidden(parts: Sequence[str]) -> bool:
    """Such as Spark's _SUCCESS, and its unfinished files under _temporary."""
    return any(part.startswith(("_", ".")) and "=" not in part for part in parts)


def _in_order(path: Path) -> list[Any]:
    """part-2 comes before part-10, since a group's rows may be in the order in which they happened."""
    pieces = re.split("([0-9]+)", str(path))
    return [(int(piece), piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def _partitions(folders: Sequence[str]) -> dict[str, str]:
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    return {name: "" if value == _NO_VALUE else value for name, value in pairs}
