"""From cells to features. All columns are encoded at once, so that one row is cheap too."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._coded import Coded
from ocbjax._columns import cells

if TYPE_CHECKING:
    from ocbjax._columns._schema import Column

_WIDE, _FEW_FEATURES = 3, 64  # codes pay from so many features for each cell, plus so many
_ROWS_AT_ONCE = 2048


class Layout:
    """The places of some columns' features, and the tables that find them."""

    def __init__(self, columns: "tuple[Column, ...]") -> None:
        self.columns = columns
        ends = np.cumsum([0, *(column.width for column in columns)], dtype=np.int32)
        self.numbers = np.flatnonzero([column.kind == "number" for column in columns])
        self.flagged = np.flatnonzero([column.flagged for column in columns])
        self.named = np.flatnonzero([bool(column.categories) for column in columns])
        self.fills = np.array([columns[place].fill for place in self.numbers], float)  # NaN for None
        self.fixed_places = np.concatenate([ends[self.numbers], ends[self.flagged + 1] - 1])
        self.width, self.plain = int(ends[-1]), len(self.numbers) == ends[-1] == len(columns)
        self.wide = self.width >= _WIDE * (len(self.fixed_places) + len(self.named)) + _FEW_FEATURES
        # Complex numbers sort by their real part first, so one search serves every column.
        self.keys = np.array([complex(at, cell) for at in self.named for cell in columns[at].categories])
        counts = np.array([len(columns[place].categories) for place in self.named], int)
        self.last_keys = np.cumsum(counts) - 1
        self.key_places = np.repeat(ends[self.named] - self.last_keys + counts - 1, counts)
        self.key_places = (self.key_places + np.arange(len(self.keys))).astype(np.int32)

    def dense(self, rows: NDArray[Any]) -> NDArray[Any]:
        advice = "use fewer text columns, or a stream of logs"
        _checks.fits("the encoded context", len(rows), self.width, advice)
        features = np.zeros((len(rows), self.width), np.promote_types(rows.dtype, np.float32))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some, own = rows[start : start + _ROWS_AT_ONCE], features[start : start + _ROWS_AT_ONCE]
            if len(self.fixed_places):
                own[:, self.fixed_places] = self._fixed(some)
            if len(self.named):
                places, known = self._found(some)
                own[np.arange(len(own))[:, None], places] = known
        return features

    def coded(self, rows: NDArray[Any]) -> Coded:
        places, known = self._found(rows)
        fixed_places = np.broadcast_to(self.fixed_places, (*rows.shape[:-1], len(self.fixed_places)))
        values = np.concatenate([self._fixed(rows), known], -1, dtype=np.promote_types(rows.dtype, "f4"))
        base = np.zeros(self.width).tobytes()
        return Coded(np.concatenate([fixed_places, places], -1), values, base, self.width)

    def _fixed(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The numbers, and the flags."""
        numbers = rows.take(self.numbers, -1)
        if not cells.all_numbers(numbers):
            numbers = np.where(np.isnan(numbers), self.fills, numbers)
            if not cells.all_numbers(numbers):
                self._refuse(numbers)
        if not len(self.flagged):
            return numbers
        return np.concatenate([numbers, np.isnan(rows[..., self.flagged])], -1)

    def _found(self, rows: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """For each column of categories, the place of one of its features, and whether it is the cell's."""
        keys = np.empty((*rows.shape[:-1], len(self.named)), complex)
        keys.real, keys.imag = self.named, rows.take(self.named, -1)
        found = np.minimum(self.keys.searchsorted(keys), self.last_keys)
        return self.key_places[found], self.keys[found] == keys

    def _refuse(self, numbers: NDArray[Any]) -> None:
        for place, values in zip(self.numbers, numbers.T, strict=True):
            name = self.columns[place].name
            if cells.is_text(values).any():
                raise text_among_numbers(name)
            if np.isnan(values).any():
                raise ValueError(f"column {name!r} has a missing value, for which this policy fitted none")


def text_among_numbers(name: str) -> ValueError:
    return ValueError(
        f"column {name!r} holds text, but held only numbers in training. If its values are categories, learn "
        "from logs that name it in `categorical`. If they are written as in the file, such as 12%, convert "
        "them or use io.read_contexts"
    )
