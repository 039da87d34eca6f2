"""When each decision was made, as values that sort."""

import contextlib
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax._columns import cells

Refuse = Callable[[int, str, str], NoReturn]  # given a row, the rule that it breaks, and advice

_NUMBER = re.compile(cells.NUMBER)
_MICROSECOND = timedelta(microseconds=1)
_EPOCHS = {
    "dates with no offset": datetime(1970, 1, 1),
    "dates with an offset": datetime.fromtimestamp(0, UTC),
}
_AS_ISO = "Write dates year first and with hyphens, as 2024-03-31 or 2024-03-31T14:05:00+02:00"


def checked_times(time: ArrayLike) -> NDArray[Any]:
    """A copy, as int64, float64 or datetime64[us] in UTC. A date with no offset is taken to be in UTC."""
    dated = getattr(getattr(time, "dtype", None), "kind", None) == "M"
    # With no type, pandas would make an object of each zoned date.
    given = np.asarray(time, "datetime64[us]" if dated else None)
    if given.ndim != 1:
        raise ValueError(f"time must be a 1-dimensional array, got shape {given.shape}")

    def refuse(row: int, rule: str, advice: str) -> NoReturn:
        raise ValueError(f"time {rule}, but row {row} is {str(given[row])!r}" + (advice and f". {advice}"))

    if isinstance(time, np.ma.MaskedArray) and np.ma.is_masked(time):
        refuse(int(np.ma.getmaskarray(time).argmax()), "must have no masked entries", "")
    return as_times(given, refuse)


def as_times(values: NDArray[Any], refuse: Refuse) -> NDArray[Any]:
    """`checked_times` of a vector, for a caller that words its own errors."""
    if values.dtype.kind not in "ifM":  # the text of a date, a Decimal or an unsigned number loses nothing
        return _parsed([str(value).strip() for value in values.tolist()], refuse)
    if not (present := np.isfinite(values)).all():
        refuse(int(present.argmin()), "must not be missing or infinite", "")
    return values.astype({"i": np.int64, "f": np.float64, "M": "datetime64[us]"}[values.dtype.kind])


def _parsed(texts: list[str], refuse: Refuse) -> NDArray[Any]:
    first, values = None, []
    for row, text in enumerate(texts):
        kind, value = _kind_and_value(text)
        if kind is None and text.lower() in cells.MISSING:
            refuse(row, "must not be missing", "")
        if kind is None:
            refuse(row, "must be a number or an ISO 8601 date", _AS_ISO)
        if kind != (first := first or kind):
            refuse(row, f"starts with {first}, and must hold only those", "")
        values.append(value)
    return np.array(values, "datetime64[us]" if first in _EPOCHS else None)


def _kind_and_value(text: str) -> tuple[str | None, float]:
    """A date's value is its microseconds since 1970."""
    if _NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
        whole = text.lstrip("+-").isdecimal() and abs(number) < 2**63
        return "numbers", int(text) if whole else number
    with contextlib.suppress(ValueError):
        date = datetime.fromisoformat(text.replace(" UTC", "Z"))
        kind = "dates with no offset" if date.tzinfo is None else "dates with an offset"
        return kind, (date - _EPOCHS[kind]) // _MICROSECOND
    return None, 0
