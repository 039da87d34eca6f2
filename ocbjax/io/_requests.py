"""Gathering the lines of a table into requests, whatever their order."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import cells
from ocbjax._splits import place_in_group
from ocbjax.io import _sql
from ocbjax.io._table import Loaded

_A_FEATURE = "If it describes the candidates, name it in `action_features`; if not, leave it out of `context`"


def id_columns(request: int, action: int) -> dict[str, str]:
    """What `Requests` needs to be loaded."""
    return {"request": _sql.action_key(f"c{request}"), "action": _sql.action_key(f"c{action}")}


@dataclasses.dataclass(frozen=True)
class Requests:
    """The `loaded` lines, as n rows.

    Attributes:
        row: [lines], the number of each line's request.
        first: [n], the first line of each request.
        item: [lines], the rank of each line's candidate among all the names.
    """

    loaded: Loaded
    row: NDArray[np.int64]
    first: NDArray[np.intp]
    item: NDArray[np.int64]

    @classmethod
    def of(cls, loaded: Loaded, request: int, action: int, *, as_listed: bool = False) -> Self:
        """In the order of their ids, or else of their first lines."""
        absent = _sql.among("request", [*cells.MISSING, *loaded.table.options.missing])
        loaded.require(request, loaded.array(f"NOT {absent}"), "must name each row's request")
        row = loaded.ranks("request")
        first = np.unique(row, return_index=True)[1]
        if as_listed:
            first, row = np.unique(first[row], return_inverse=True)
        found = cls(loaded, row, first, loaded.ranks("action"))
        found.require(action, loaded.array("action <> ''"), "must name each candidate")
        found.require(action, ~found.repeats(found.item), "must not repeat a candidate")
        return found

    def __len__(self) -> int:
        return len(self.first)

    def require(self, place: int, valid: NDArray[np.bool_], rule: str, advice: str = "") -> None:
        """Blame the first line that is not `valid`, and name its request."""
        if not valid.all():
            line = int(np.argmin(valid))
            (name,) = self.loaded.take(np.array([line])).array("request")
            self.loaded.refuse(place, line, f"{rule} in request {name[:80]!r}", advice)

    def total(self, values: Any = None) -> NDArray[Any]:
        """[n]: the sum over each request's lines; by default their number."""
        return np.bincount(self.row, values, len(self))

    def repeats(self, numbers: NDArray[np.integer]) -> NDArray[np.bool_]:
        """[lines]: whether an earlier line of the request has the same number, from 0."""
        repeated = np.ones(len(numbers), bool)
        repeated[np.unique(self._keys(numbers), return_index=True)[1]] = False
        return repeated

    def packed(self) -> NDArray[np.intp]:
        """[lines]: the places from 0 in each request. They follow the names, which betray no choice."""
        return place_in_group(self.row, self.item)

    def constant(self, name: str) -> NDArray[np.bool_]:
        """[lines]: whether a loaded column is as in the request's first line."""
        values = self.loaded.array(f"hash({name})")
        return values == values[self.first][self.row]

    def rows(self, context: Sequence[int], advice: str = _A_FEATURE) -> Loaded:
        """A line for each request, once it is sure that the others have the same context."""
        for place in context:
            self.require(place, self.constant(f"x{place}"), "must have one value", advice)
        return self.loaded.take(self.first)

    def require_room(self, width: int, depth: int, advice: str) -> None:
        """For an array with `depth` numbers for each of `width` candidates."""
        name = f"the candidates of {self.loaded.table.label}, padded to {width:,} a request,"
        _checks.fits(name, len(self), width * depth, advice)

    def spread(self, column: NDArray[np.integer], width: int, values: Any, fill: Any = 0) -> NDArray[Any]:
        """[n, width]: each line's value in its `column`, unless that is -1."""
        values, kept = np.broadcast_to(values, column.shape), column >= 0
        table = np.full((len(self), width), fill, values.dtype)
        table[self.row[kept], column[kept]] = values[kept]
        return table

    def features(
        self,
        column: NDArray[np.integer],
        width: int,
        places: Sequence[int],
        read: Callable[[Loaded, int], Any],
    ) -> NDArray[np.float64]:
        """[n, width, places], and 0 where a request has no candidate."""
        features = np.zeros((len(self), width, len(places)))
        for number, place in enumerate(places):
            features[self.row, column, number] = read(self.loaded, place)
        return features

    def _keys(self, numbers: NDArray[np.integer]) -> NDArray[np.int64]:
        return self.row * (int(numbers.max(initial=0)) + 1) + numbers
