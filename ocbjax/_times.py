"""When each decision was made, as values that sort."""

from typing import Any

from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks


def checked_times(time: ArrayLike) -> NDArray[Any]:
    """A copy, as int64, float64 or datetime64[us] in UTC."""
    return _checks.names("time", time)
