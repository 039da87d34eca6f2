"""A table's cells as one float64 matrix, in which each depends on nothing but itself.

A number is itself, a missing value is NaN, and text is a hash placed far beyond float32. So chunks, files
and processes agree with no shared vocabulary, and no check for finite numbers lets text through.
"""

import functools
import hashlib
import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Saved policies hold these codes, and `io` computes the same ones in SQL: none of this may change.
TEXT = 2.0**200
HASH_DIGITS = 13  # hexadecimal: the 52 bits of a float64's fraction
NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat")
SPACES = " \t\r\n"
TRUTH = {"true": 1.0, "false": 0.0}
LARGEST = float(np.finfo(np.float32).max)
EXACT = 2**53  # in a column of categories, a whole number beyond this is the text of its digits

_FEW_CELLS = 32
_NUMBER, _WHOLE = re.compile(NUMBER), re.compile("-?[0-9]+")


def key(name: str) -> str:
    """What must be equal for two column names to match."""
    return tidy(name).casefold()


def action_key(name: str) -> str:
    """What must be equal for two action names to match. Spreadsheets and pandas swap 12 and 12.0."""
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", tidy(name))


def tidy(text: str) -> str:
    """Text without the differences that nobody sees."""
    return unicodedata.normalize("NFC", text.replace("\u00a0", " ").strip(SPACES))


def positions(wanted: Sequence[str], found: Sequence[str], where: str) -> list[int]:
    """The place in `found` of each wanted column."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(found):
        places.setdefault(key(name), []).append(place)
    for name in wanted:
        if key(name) not in places:
            named = listed([name for name in found if name])
            raise ValueError(f"there is no column {name!r} in {where}; found {named or 'none'}")
        if len(places[key(name)]) > 1:
            raise ValueError(f"more than one column of {where} is called {name!r}: rename one")
    return [places[key(name)][0] for name in wanted]


def listed(names: Sequence[Any], most: int = 50) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def distinct_names(name: str, given: Any, *, ignore_case: bool = False) -> tuple[str, ...]:
    """A list of names as text. Whole numbers may serve as names."""
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise ValueError(f"{name} must be a list of names, got {given!r}")
    names, seen = [], set()
    for item in given:
        if not isinstance(item, str | numbers.Integral):
            raise ValueError(f"{name} must hold text or whole numbers, got {item!r}")
        names.append(text := str(item).strip())
        if (identity := key(text) if ignore_case else action_key(text)) in seen:
            raise ValueError(f"{name} holds {text!r} twice")
        seen.add(identity)
    return tuple(names)


def is_text(cells: NDArray[Any]) -> NDArray[np.bool_]:
    return (cells >= np.float64(TEXT)) & (cells < np.float64(2 * TEXT))


def shown(cell: float, texts: Mapping[float, str]) -> str:
    """As it was written; or the start of its hash, for text that is not among `texts`."""
    if TEXT <= cell < 2 * TEXT:
        return str(texts.get(cell, f"#{int((cell / TEXT - 1) * 16**6):06x}"))
    return repr(cell).removesuffix(".0")


def labels(frame: Any, axis: str) -> list[str]:
    """A data frame's "columns" or "index", as text; none for an array or a list."""
    found = getattr(frame, "column_names", None) if axis == "columns" else None
    found = found or getattr(frame, axis, ())
    return [] if callable(found) else list(map(str, found))  # a list's `index` is a method


def valid(cells: NDArray[Any]) -> NDArray[np.bool_]:
    return ~(np.abs(cells) > np.float64(LARGEST)) | is_text(cells)


def require_numbers(cells: Any, columns: Sequence[str] | None, user: str) -> None:
    """Refuse text and missing values on behalf of a `user` that has no encoding for them."""
    if columns is None or all_numbers(cells):
        return
    where = np.unravel_index(np.argmin(np.abs(cells) <= np.float64(LARGEST)), cells.shape)
    raise ValueError(
        f"{user} needs a number in every cell, but row {where[0]} of column {columns[int(where[-1])]!r} is "
        f"{'missing' if np.isnan(cells[where]) else 'text'}. Leave the column out or encode it "
        "yourself; by default `learn` encodes such columns"
    )


def all_numbers(cells: NDArray[Any]) -> bool:
    if cells.size <= _FEW_CELLS:  # as in one row that is served, for which NumPy's reductions are slow
        return all(-LARGEST <= each <= LARGEST for each in cells.ravel().tolist())
    return float(cells.min()) >= -LARGEST and float(cells.max()) <= LARGEST


def cell(value: Any, ids: bool = False) -> float:
    """With `ids`, a whole number that float64 would round is text."""
    number = not isinstance(value, str) and isinstance(value, (float, int, np.bool_, numbers.Real))
    if number and not (ids and isinstance(value, numbers.Integral)):
        return float(value)
    return _parsed(str(value), ids)


@functools.lru_cache(maxsize=4096)
def _parsed(text: str, ids: bool) -> float:
    text = tidy(text)
    if text.lower() in MISSING:
        return np.nan
    if text.lower() in TRUTH:
        return TRUTH[text.lower()]
    if _NUMBER.fullmatch(text) and abs(number := float(text)) <= LARGEST:
        long_id = ids and abs(number) >= EXACT and _WHOLE.fullmatch(text) and abs(int(text)) > EXACT
        return text_code(text) if long_id else number
    return text_code(text)


def text_code(text: str) -> float:
    digest = hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
    return TEXT * (1 + int(digest[:HASH_DIGITS], 16) / 16**HASH_DIGITS)
