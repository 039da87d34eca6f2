"""The result of a study, and how it prints."""

import dataclasses
import html
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ocbjax import _display
from ocbjax.studies._figures import Figure, mean_of


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study(Mapping[Any, Any]):
    """What `study` returns: `table[name]`, or in a sweep `table[name, value]`, holds one row's figures.

    A figure is a float with a `standard_error`, which heavy weights can make too small. An estimator has
    `bias`, `variance`, `mse`, and its intervals' `coverage` and mean `width`; also the `truth`, and each
    run's `estimates`. A learner has its policies' mean true `value`, and each run's `values`. A method of
    `learn` adds the mean `certified` value, that bound's `coverage`, and the share `deployed`, which are NaN
    for a function.

    Attributes:
        setting: the name of what was swept, or None.
        notes: what qualifies the figures.
    """

    _rows: dict[Any, Any]
    _headline: str
    setting: str | None
    notes: tuple[str, ...]

    def __getitem__(self, key: Any) -> Any:
        if key not in self._rows:
            raise KeyError(f"{key!r} is not in this study, which has {', '.join(map(repr, self))}")
        return self._rows[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def difference(self, first: Any, second: Any) -> float:
        """The first row's `mse`, or a learner's `value`, less the second's, with a paired standard error."""
        return mean_of(self[first]._compared - self[second]._compared)

    def records(self) -> list[dict[str, Any]]:
        """A dict for each row, for `pandas.DataFrame` or `polars.DataFrame`. Standard errors end in `_se`."""
        records = [self._labels(key) for key in self]
        for record, row in zip(records, self.values(), strict=True):
            for name in self._figures:
                record |= {name: float(getattr(row, name)), f"{name}_se": getattr(row, name).standard_error}
        return records

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join([self._headline, *lines, *map(_display.printable, self.notes)])

    def _repr_html_(self) -> str:
        rows = "".join(
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for number, row in enumerate(self._cells())
            for tag in ["td" if number else "th"]
        )
        notes = "".join(f"<div>{html.escape(_display.printable(note))}</div>" for note in self.notes)
        # The classes stop MathJax from typesetting what lies between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{self._headline}<table>{rows}</table>{notes}</div>'
        )

    @property
    def _figures(self) -> tuple[str, ...]:
        return tuple(
            name for name, each in vars(next(iter(self.values()))).items() if isinstance(each, Figure)
        )

    def _labels(self, key: Any) -> dict[str, Any]:
        return {"name": key} if self.setting is None else {self.setting: key[1], "name": key[0]}

    def _cells(self) -> list[list[str]]:
        rows = [[*self._labels(next(iter(self))), *self._figures]]
        for key, row in self.items():
            rows.append(
                [*self._labels(key).values(), *(_shown(getattr(row, name)) for name in self._figures)]
            )
        return [[_display.printable(cell) for cell in row] for row in rows]


def _shown(figure: Figure) -> str:
    return "-" if math.isnan(figure) else f"{figure:.3g} ± {figure.standard_error:.2g}"
