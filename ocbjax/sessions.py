"""Lists of viewed items, of any lengths."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks

_MOST_COUNTS = 2**29  # 2 GiB


class Sessions:
    """For each row, the items viewed, in order.

    `sessions[i]` gives one row's ids; a slice, positions or a mask give `Sessions`. Rows are stretches
    of one array, so memory grows with the views alone, and the histories of a user's ads share it.

    Args:
        views: a list of item ids for each row, or an array [n, m]. An id of -1 is padding, and is dropped.
        n_items: ids run from 0 to `n_items - 1`.

    >>> sessions = Sessions([[2, 0, 2], [], [1, -1]], n_items=3)
    >>> sessions.lengths.tolist(), sessions[:1].counts().tolist()
    ([3, 0, 1], [[1.0, 0.0, 2.0]])
    """

    n_items: int
    _items: NDArray[np.int32]
    _spans: NDArray[np.intp]  # [n, 2]: where each row starts and stops

    def __init__(self, views: Iterable[Any], *, n_items: int) -> None:
        if isinstance(views, Mapping | str) or not isinstance(views, Iterable) or hasattr(views, "columns"):
            raise ValueError(f"views must hold a list of item ids for each row, got a {type(views).__name__}")
        self.n_items = _checks.count("n_items", n_items)
        given = np.dtype(getattr(views, "dtype", int)).kind, getattr(views, "shape", ())[1:]
        if given == ("f", (self.n_items,)):
            raise ValueError("views looks like counts [n, n_items]: pass the ids of the items, as integers")
        if given[0] in "biu" and given[1] == (self.n_items,) and self.n_items > 4:  # fewer may be chance
            _checks.item_lists("views", np.asarray(views), self.n_items)
        rows = [
            _checks.ids(f"session {row}", session, ndim=1, low=-1, count=self.n_items)
            for row, session in enumerate(views)
        ]
        rows = [session[session >= 0] for session in rows]
        self._items = np.concatenate([np.zeros(0, np.int32), *rows])
        edges = np.cumsum([0, *map(len, rows)])
        self._spans = np.column_stack([edges[:-1], edges[1:]])

    @classmethod
    def _over(cls, items: NDArray[np.int32], spans: NDArray[np.intp], n_items: int) -> Self:
        """Stretches of `items`, which are not checked or copied."""
        sessions = object.__new__(cls)
        sessions.n_items, sessions._items, sessions._spans = n_items, items, spans
        return sessions

    @property
    def lengths(self) -> NDArray[np.intp]:
        """The number [n] of views in each row."""
        return self._spans[:, 1] - self._spans[:, 0]

    def tolist(self) -> list[list[int]]:
        """The item ids of each row."""
        return [self._items[start:stop].tolist() for start, stop in self._spans]

    def counts(self) -> NDArray[np.float32]:
        """How often [n, n_items] each row viewed each item. It is dense, so more than 2 GiB raises."""
        if len(self) * self.n_items > _MOST_COUNTS:
            raise ValueError(
                f"the counts of {len(self)} sessions and {self.n_items} items would pass 2 GiB: "
                "take fewer rows at a time, or use a model's contexts"
            )
        counts = np.zeros((len(self), self.n_items), np.float32)
        np.add.at(counts, self._pairs(), np.float32(1))
        return counts

    def __len__(self) -> int:
        return len(self._spans)

    @overload
    def __getitem__(self, rows: int) -> NDArray[np.int32]: ...

    @overload
    def __getitem__(self, rows: slice | list[Any] | NDArray[Any]) -> Self: ...

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, tuple) or np.ndim(rows) > 1:
            raise ValueError("sessions are selected by row only: to cut views, edit sessions.tolist()")
        spans = self._spans[rows]
        return (
            self._items[slice(*spans)].copy()
            if spans.ndim == 1
            else self._over(self._items, spans, self.n_items)
        )

    def __repr__(self) -> str:
        return f"Sessions(rows={len(self)}, views={self.lengths.sum()}, n_items={self.n_items})"

    def _distinct(self) -> Self:
        """Each row's items once, in order of id."""
        row, item = self._pairs()
        row, item = np.divmod(np.unique(row.astype(np.int64) * self.n_items + item), self.n_items)
        edges = np.searchsorted(row, np.arange(len(self) + 1))
        return self._over(item.astype(np.int32), np.column_stack([edges[:-1], edges[1:]]), self.n_items)

    def _padded(self, width: int) -> NDArray[np.int32]:
        ids = np.full((len(self), width), -1, np.int32)
        ids[np.arange(width) < self.lengths[:, None]] = self._pairs()[1]
        return ids

    def _pairs(self) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        """The row and the item of each view."""
        row = np.repeat(np.arange(len(self)), self.lengths)
        return row, self._items[np.arange(len(row)) + (self._spans[:, 1] - self.lengths.cumsum())[row]]


def as_sessions(views: Any, n_items: int) -> Sessions:
    if not isinstance(views, Sessions):
        return Sessions(views, n_items=n_items)
    if views.n_items != n_items:
        raise ValueError(f"the sessions have n_items={views.n_items}, but the model has {n_items} items")
    return views
