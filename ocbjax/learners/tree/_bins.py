"""Training rows with each cell as the number of a bin, and sets of bins as a policy's conditions."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import Column, Condition, Regions, Schema

Floats = NDArray[Any]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

_MOST_BINS = 512
_ROWS_OF_A_BIN = 4
_MISSING = 0  # its bin in every column


class Question(NamedTuple):
    column: int
    yes: Mask  # for each of its bins

    def answered(self, answer: bool) -> "Question":
        """The one that the rows with this answer pass."""
        return Question(self.column, self.yes == answer)


@dataclasses.dataclass(frozen=True)
class Bins:
    """Of one column: the missing cells, then those between round edges, or each category and all others."""

    points: Floats  # the edges, or the categories
    roundness: Floats | None  # of each edge; None for categories
    usual: int  # the bin that a missing cell follows: its own, unless training had none

    @classmethod
    def fit(cls, values: NDArray[Any], column: Column | None) -> Self:
        if column is not None and column.kind == "category":
            return cls(np.array(column.categories, np.float64), None, _MISSING if column.flagged else -1)
        present = np.sort(values[~np.isnan(values)]).astype(np.float64)
        if not len(present):
            return cls(present, present, _MISSING)
        count = np.clip(len(present) // _ROWS_OF_A_BIN, 2, _MOST_BINS)
        quantiles = np.unique(present[np.linspace(0, len(present) - 1, count).astype(int)])
        edges, roundness = _roundest(quantiles[:-1], quantiles[1:])
        median = 1 + int(edges.searchsorted(present[len(present) // 2], side="right"))
        return cls(edges, roundness, median if len(present) == len(values) else _MISSING)

    @property
    def ordered(self) -> bool:
        return self.roundness is not None

    def __len__(self) -> int:
        return len(self.points) + 2

    def codes(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.ordered:
            places = self.points.astype(values.dtype).searchsorted(values, side="right")
        else:
            places = self.points.searchsorted(values)
            places[np.append(self.points, np.nan)[places] != values] = len(self.points)
        return np.where(np.isnan(values), _MISSING, 1 + places)

    def below(self, cut: int, missing: bool) -> Mask:
        """The first `cut` bins of numbers, with or without the missing cells."""
        yes = np.arange(len(self)) <= cut
        yes[_MISSING] = missing
        return yes

    def coarse(self, mass: Floats, groups: int) -> Rows:
        """For each bin of numbers, one of `groups` of about equal mass, from 1. Missing cells get 0."""
        return np.append(0, 1 + even_groups(mass[1:], groups))

    def condition(self, column: int, yes: Mask) -> Condition:
        missing, present = bool(yes[self.usual]), yes[1:]
        if not self.ordered:
            listed = tuple(self.points[present[:-1] != present[-1]].tolist())
            return Condition(column, categories=listed, others=bool(present[-1]), missing=missing)
        edges, inside = [-np.inf, *self.points.tolist(), np.inf], np.flatnonzero(present)
        low, high = (edges[inside[0]], edges[inside[-1] + 1]) if len(inside) else (np.inf, np.inf)
        return Condition(column, low, high, missing=missing)

    @property
    def fragile(self) -> bool:
        """Whether float32 would round away a hundredth of the column's spread."""
        if not self.ordered or len(self.points) < 2:
            return False
        low, high = np.quantile(self.points, [0.1, 0.9])
        return bool(abs(low) * np.finfo(np.float32).eps > 0.01 * (high - low))


@dataclasses.dataclass(frozen=True)
class Binned:
    bins: tuple[Bins, ...]
    codes: NDArray[np.uint16]  # [columns, rows]
    places: tuple[int, ...]  # of these columns in a context
    like: NDArray[Any]  # a context with no rows

    @classmethod
    def fit(cls, context: NDArray[Any], schema: Schema | None, rows: Rows, places: Sequence[int]) -> Self:
        """Of some rows and columns. The others are never copied."""
        bins, codes = [], np.empty((len(places), len(rows)), np.uint16)
        for place, own in zip(places, codes, strict=True):
            values = context[rows, place]
            bins.append(Bins.fit(values, schema.columns[place] if schema and schema.columns else None))
            own[:] = bins[-1].codes(values)
        return cls(tuple(bins), codes, tuple(places), context[:0])

    def of(self, context: NDArray[Any], rows: Rows) -> Self:
        """Other rows, in the same bins."""
        codes = [bins.codes(context[rows, place]) for bins, place in zip(self.bins, self.places, strict=True)]
        return dataclasses.replace(self, codes=np.array(codes, np.uint16))

    def __len__(self) -> int:
        return self.codes.shape[1]

    def take(self, rows: Rows) -> Self:
        return dataclasses.replace(self, codes=self.codes.take(rows, axis=1))

    def answers(self, question: Question, rows: Rows) -> Mask:
        return question.yes.take(self.codes[question.column].take(rows))

    def inside(self, region: Sequence[Question]) -> Mask:
        inside = np.ones(self.codes.shape[1], bool)
        for column, yes in region:
            inside &= yes.take(self.codes[column])
        return inside

    def sums(self, column: int, rows: Rows, values: Floats | None = None) -> Floats:
        """For each bin, the sum of these rows' values; or how many there are."""
        return np.bincount(self.codes[column].take(rows), values, len(self.bins[column])).astype(np.float64)

    def regions(self, regions: Sequence[Sequence[Question]], *, leaves: bool, ranked: bool) -> Regions:
        def conditions(region: Sequence[Question]) -> tuple[Condition, ...]:
            merged: dict[int, Mask] = {}
            for column, yes in region:
                merged[column] = merged.get(column, yes) & yes
            return tuple(
                self.bins[column].condition(self.places[column], yes) for column, yes in merged.items()
            )

        used = sorted({question.column for region in regions for question in region})
        exact = self.like.dtype == np.float64
        fragile = tuple(self.places[column] for column in used if exact and self.bins[column].fragile)
        return Regions(tuple(map(conditions, regions)), self.like.shape[1], leaves, ranked, fragile)


def even_groups(mass: Floats, groups: int) -> Rows:
    """Neighbours, numbered from 0 into at most so many groups of about equal mass."""
    return np.minimum((mass.cumsum() - mass / 2) * groups / max(mass.sum(), 1), groups - 1).astype(np.intp)


def _roundest(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """In each (low, high], the multiple of the largest 10^e or 5 x 10^e; and the logarithm of that unit."""
    edges, roundness = high.copy(), np.full(len(high), -np.inf)
    if not len(high):
        return edges, roundness
    finest, coarsest = np.log10([np.min(high - low), max(-low[0], high[-1])]).clip(min=-300).astype(int)
    for exponent in range(finest - 2, coarsest + 2):
        # Whole numbers over a power of ten give the floats that print shortest.
        up, down = 10.0 ** max(exponent, 0), 10.0 ** max(-exponent, 0)
        for unit in (up, 5 * up):
            with np.errstate(over="ignore"):
                multiple = np.floor(high * down / unit + 1e-9) * unit / down
                # A float32 column is read as float64, but served as it is, with the edge rounded to it.
                apart = (multiple.astype("f4") > low) | (high.astype("f4") <= low)
            fits = (multiple > low) & (multiple <= high) & apart
            edges[fits], roundness[fits] = multiple[fits], np.log10(unit / down)
    return edges, roundness
