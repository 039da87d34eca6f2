"""What users viewed of their own accord, and the ads that they were shown."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax._splits import choose_units
from ocbjax.logs import Logs
from ocbjax.sessions import Sessions


class Events:
    """One row for each organic view and each ad. It holds read-only copies, sorted by user and time.

    Args:
        user: [n], numbers or text.
        item: [n], the id of the item viewed or advertised, from 0 to `n_items - 1`.
        n_items: the number of items, seen or not.
        time: [n], numbers or `datetime64`; views alone need none. A view at the very time of an ad
            does not count as before it.
        is_ad: [n], true for an ad and false for a view. By default all rows are views.
        click: [n], 1 if the ad was clicked and 0 if not. A view has 0 or NaN.
        propensity: [n], the probability with which the ad was chosen; it is ignored for a view.
            Only `logs` needs it.

    Raises:
        ValueError: naming the field, the first bad row and its value.

    >>> ad = [0, 1, 0]
    >>> events = Events(user=["a"] * 3, item=[2, 0, 1], time=[1, 2, 3], is_ad=ad, click=ad, n_items=3)
    >>> events.sessions.tolist(), events.histories.tolist()
    ([[2, 1]], [[2]])
    """

    n_items: int
    user: NDArray[Any]
    item: NDArray[np.int32]
    time: NDArray[Any]
    is_ad: NDArray[np.bool_]
    click: NDArray[np.bool_]
    propensity: NDArray[np.float64] | None

    def __init__(
        self,
        *,
        user: ArrayLike,
        item: ArrayLike,
        n_items: int,
        time: ArrayLike | None = None,
        is_ad: ArrayLike | None = None,
        click: ArrayLike | None = None,
        propensity: ArrayLike | None = None,
    ) -> None:
        self.n_items = _checks.count("n_items", n_items)
        item = _checks.ids("item", item, ndim=1, low=0, count=self.n_items)
        if len(item) == 0:
            raise ValueError("item has no rows: events need at least one")
        if (is_ad is None) != (click is None):
            raise ValueError("give both is_ad and click or, if all rows are views, neither")
        none = np.zeros(len(item), bool)
        ads = none if is_ad is None else _checks.ids("is_ad", is_ad, ndim=1, low=0, count=2).astype(bool)
        if time is None and ads.any():
            # In a table of views joined to one of ads, the rows' order would show every ad its future.
            raise ValueError(
                "ads need time, to tell which views came before: np.arange(n) if rows are in order"
            )
        columns = {
            "user": _checks.names("user", user),
            "item": item,
            "time": np.arange(len(item)) if time is None else _checked_time(time),
            "is_ad": ads,
        }
        for name, column in columns.items():
            _checks.same_rows(name, len(column), "item", len(item))
        columns["click"] = none if click is None else _checked_click(click, ads)
        if propensity is not None:
            columns["propensity"] = _checked_propensity(propensity, ads)
        # At equal times the ads come first, so that no history holds the view that a click led to.
        self._set(columns, np.lexsort((~ads, columns["time"], columns["user"])))

    @property
    def sessions(self) -> Sessions:
        """All the views of each user, in the order of `np.unique(user)`."""
        edges = self._views_before()[np.append(self._first_rows(), len(self))]
        return self._views(edges[:-1], edges[1:])

    @property
    def histories(self) -> Sessions:
        """For each ad, in the order of `item[is_ad]`, the views that its user made before it."""
        before, ads = self._views_before(), np.flatnonzero(self.is_ad)
        return self._views(before[self._first_rows()[self._units()[ads]]], before[ads])

    def split(self, fraction: float, *, seed: int = 0) -> tuple[Self, Self]:
        """A random `fraction` of the users, each with all their views and ads, and the rest."""
        chosen = choose_units(self._units(), fraction, seed, kind="user")
        return self._take(chosen), self._take(~chosen)

    def logs(
        self, context: Callable[[Sessions], ArrayLike] = Sessions.counts, *, exact_propensities: bool = False
    ) -> Logs:
        """The ads as `Logs`, with clicks as rewards and users as groups.

        Args:
            context: maps `histories` to features [ads, features], such as `BLOB.contexts`.
                By default, how often each item was viewed.
            exact_propensities: as in `Logs`.
        """
        if not self.is_ad.any() or self.propensity is None:
            raise ValueError("logs need ads and their propensities: give is_ad, click and propensity")
        if not callable(context):
            raise ValueError(f"context must be a function of the histories, got a {type(context).__name__}")
        return Logs(
            context=context(self.histories),
            action=self.item[self.is_ad],
            reward=self.click[self.is_ad],
            propensity=self.propensity[self.is_ad],
            n_actions=self.n_items,
            group=self.user[self.is_ad],
            exact_propensities=exact_propensities,
        )

    def __len__(self) -> int:
        return len(self.item)

    def __repr__(self) -> str:
        return (
            f"Events(users={len(self._first_rows())}, views={np.sum(~self.is_ad)}, ads={self.is_ad.sum()}, "
            f"clicks={self.click.sum()}, n_items={self.n_items})"
        )

    def _units(self) -> NDArray[np.intp]:
        return np.append(0, np.cumsum(self.user[1:] != self.user[:-1]))

    def _first_rows(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.diff(self._units(), prepend=-1))

    def _views_before(self) -> NDArray[np.intp]:
        return np.append(0, np.cumsum(~self.is_ad))

    def _views(self, start: NDArray[np.intp], stop: NDArray[np.intp]) -> Sessions:
        return Sessions._over(self.item[~self.is_ad], np.column_stack([start, stop]), self.n_items)

    def _take(self, rows: NDArray[np.bool_]) -> Self:
        part = object.__new__(type(self))
        part.n_items = self.n_items
        part._set({name: field for name, field in vars(self).items() if isinstance(field, np.ndarray)}, rows)
        return part

    def _set(self, columns: dict[str, NDArray[Any]], rows: NDArray[Any]) -> None:
        self.propensity = None
        for name, column in columns.items():
            setattr(self, name, copy := column[rows])
            copy.flags.writeable = False


def _checked_time(time: ArrayLike) -> NDArray[Any]:
    given = np.asarray(time)
    if given.dtype == object:  # as floats, nanoseconds would be rounded
        given = np.array(given.tolist())
    if given.dtype.kind not in "Mm" or given.ndim != 1:
        try:
            given = _checks.numeric("time", given, ndim=1)
        except ValueError as error:
            raise ValueError(f"{error}. Pass dates as NumPy datetime64, in one time zone") from None
    _checks.require("time", given, np.isfinite(given) & ~np.ma.getmask(time), "must be finite")
    return given


def _checked_click(click: ArrayLike, is_ad: NDArray[np.bool_]) -> NDArray[np.bool_]:
    given = _on_ads("click", click, is_ad)
    _checks.require("click", given, ~is_ad | (given == 0) | (given == 1), "must be 0 or 1 for an ad")
    _checks.require("click", given, is_ad | (given == 0) | np.isnan(given), "must be 0 or NaN for a view")
    return given == 1


def _checked_propensity(propensity: ArrayLike, is_ad: NDArray[np.bool_]) -> NDArray[np.float64]:
    given = _on_ads("propensity", propensity, is_ad)
    _checks.require("propensity", given, ~is_ad | ((given > 0) & (given <= 1)), "must be in (0, 1] for an ad")
    return np.where(is_ad, given, np.nan)


def _on_ads(name: str, values: ArrayLike, is_ad: NDArray[np.bool_]) -> NDArray[np.float64]:
    """A column that views may leave empty, with None as NaN."""
    cells = np.asarray(values)
    if cells.dtype == object:
        values = np.where(np.isin(cells.astype(str), ("None", "<NA>")), np.nan, cells)
    given = _checks.numeric(name, values, ndim=1).astype(np.float64)
    _checks.same_rows(name, len(given), "item", len(is_ad))
    return given
