"""Rows of Vowpal Wabbit's features, kept sparse until their size is known to fit."""

import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import SparseColumns, cells
from ocbjax.io._vowpal_events import Features

Wanted = Sequence[str] | str | None


class FeatureTable:
    """It has a column for each feature that the reader's `option` names, or whose namespace it names."""

    def __init__(self, option: str, wanted: Wanted) -> None:
        everything = isinstance(wanted, str) and wanted == "all"
        self._option, self._title = option, f"the {option} so far"
        self._advice = (
            f"name the features or namespaces to keep in `{option}`, and leave out those that are ids"
        )
        self._wanted = () if everything or wanted is None else cells.distinct_names(option, wanted)
        self.categorical: set[str] = set()
        self._codes: dict[str, float] = {}
        self._former_codes: dict[float, float] = {}
        self._namespaces = ("",) if everything else tuple(name for name in self._wanted if name.endswith("^"))
        self._named = [name for name in self._wanted if not name.endswith("^")]
        self._places = {name: place for place, name in enumerate(self._named)}
        self._counts, self._columns, self._values = array.array("i"), array.array("i"), array.array("d")

    def __len__(self) -> int:
        return len(self._counts)

    @property
    def width(self) -> int:
        return len(self._places)

    @property
    def columns(self) -> list[str]:
        return self._named + sorted(self._places.keys() - self._named)

    @property
    def texts(self) -> dict[float, str]:
        return {code: text for text, code in self._codes.items()}

    def add(self, features: Features) -> int:
        """The number of the new row."""
        places, before = self._places, len(self._columns)
        for name, value in features.items():
            if name in places or name.startswith(self._namespaces):
                self._columns.append(places.setdefault(name, len(places)))
                self._values.append(self._code(name, value) if isinstance(value, str) else value)
        self._counts.append(len(self._columns) - before)
        return len(self._counts) - 1

    def require_room(self, rows: int) -> None:
        _checks.fits(self._title, rows, len(self._places), self._advice)

    def dense(self) -> tuple[NDArray[Any], tuple[str, ...]]:
        """The cells, and the names of their columns."""
        self.require_room(len(self))
        table = np.zeros((len(self), self.width))
        if self._columns:
            rank = np.argsort([self._places[name] for name in self.columns])
            table[np.repeat(np.arange(len(self)), self._counts), rank[self._columns]] = self._values
        return table, tuple(self.columns)

    def sparse(self, former_names: Mapping[str, str | None]) -> SparseColumns:
        return SparseColumns(self._namespaces, former_names, self._former_codes)

    def check(self, path: object) -> None:
        if self._wanted and not self._columns:
            raise ValueError(
                f"{path} holds none of the features {cells.listed(self._wanted, 5)}; "
                "a feature is called namespace^name, and case matters"
            )
        seen: dict[str, str] = {}
        for name in self.columns:
            if (other := seen.setdefault(cells.key(name), name)) != name:
                raise ValueError(
                    f"{path} has the features {other!r} and {name!r}, but columns must differ by more "
                    f"than case: rename one, or leave it out of `{self._option}`"
                )

    def _code(self, name: str, text: str) -> float:
        """Each text has its own, and none has the 0 of an absent feature. Where it can, it is a table's."""
        self.categorical.add(name)
        if text not in self._codes:
            cell = cells.cell(text)
            plain = 0 < abs(cell) < 2**53 and text == repr(cell).removesuffix(".0")
            self._codes[text] = cell if plain else cells.text_code(text)
            if self._codes[text] != cell:
                self._former_codes[self._codes[text]] = cell
        return self._codes[text]
