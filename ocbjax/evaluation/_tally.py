"""All that the betting bound needs of some groups, in a size that does not grow with their number."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax.intervals._betting import counted_betting_lower

_MOST_EXACT = 2**16
_GRID_BITS = 11
_FINEST_STEP = 2.0**-50
_FEWEST_PADDED = 1024


class Tally(NamedTuple):
    """How many groups have each sum of terms and each size. The tallies of parts add up.

    Beyond 65,536 distinct sums, each is shared between its two neighbours on a grid of relative step
    2^-10, in the proportions that keep its mean. A gambler's log-wealth is concave in the sum, so this
    can only lower the bound, and does so by about 1e-7 of it.
    """

    sums: NDArray[np.float64]
    sizes: NDArray[np.float64]
    counts: NDArray[np.float64]

    @classmethod
    def of(cls, terms: NDArray[np.float64], unit: NDArray[np.intp]) -> "Tally":
        # Sums, never averages: a group's length may depend on its rewards.
        sums, sizes = (np.bincount(unit, each).astype(np.float64) for each in (terms, None))
        starts = range(0, len(sums), 16 * _MOST_EXACT)
        parts = zip(np.split(sums, starts[1:]), np.split(sizes, starts[1:]), strict=True)
        return cls.merged([cls(*part, np.ones(len(part[0])))._compact() for part in parts])

    @classmethod
    def merged(cls, tallies: list["Tally"]) -> "Tally":
        return cls(*map(np.concatenate, zip(*tallies, strict=True)))._compact()

    def lower_bound(self, delta: float, group_limit: int | None) -> float:
        """The betting bound, in float64, on the mean term of a row."""
        # Padded with entries that count for nothing, most tallies share a compiled program.
        length = max(_FEWEST_PADDED, 2 ** (len(self.sums) - 1).bit_length())
        sums, sizes, counts = (np.pad(column, (0, length - len(column))) for column in self)
        with _devices.float64():
            return float(counted_betting_lower(sums, sizes, counts, delta, group_limit or 1))

    def _compact(self) -> "Tally":
        distinct = self._distinct()
        return distinct if len(distinct.sums) <= _MOST_EXACT else distinct._on_grid()._distinct()

    def _distinct(self) -> "Tally":
        order = np.lexsort((self.sums, self.sizes))
        sums, sizes, counts = (column[order] for column in self)
        first = np.flatnonzero(np.r_[True, (sums[1:] != sums[:-1]) | (sizes[1:] != sizes[:-1])])
        return Tally(sums[first], sizes[first], np.add.reduceat(counts, first))

    def _on_grid(self) -> "Tally":
        step = np.maximum(np.ldexp(1.0, np.frexp(self.sums)[1] - _GRID_BITS), _FINEST_STEP)
        below, share_above = np.divmod(self.sums / step, 1)
        moved = share_above > 0
        return Tally(
            np.r_[below * step, ((below + 1) * step)[moved]],
            np.r_[self.sizes, self.sizes[moved]],
            np.r_[self.counts * (1 - share_above), (self.counts * share_above)[moved]],
        )
