"""Groups counted by their sum and size, in a space that does not grow with their number."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOST_EXACT = 2**16
_GRID_BITS, _SAMPLED_BITS = 11, 15
_FINEST_STEP = 2.0**-50


class Histogram(NamedTuple):
    """How many groups have each sum of terms and each size.

    Beyond 65,536 distinct sums, each is shared between its two neighbours on a grid of relative step
    2^-10, in the proportions that keep its mean. A gambler's log-wealth is concave in the sum, so this
    can only lower the bound, and does so by about 1e-7 of it.
    """

    sums: NDArray[np.float64]
    sizes: NDArray[np.float64]
    counts: NDArray[np.float64]

    @classmethod
    def empty(cls) -> "Histogram":
        return cls(np.zeros(0), np.zeros(0), np.zeros(0))

    @property
    def mean(self) -> float:
        """Of a row."""
        return float(self.counts @ self.sums / (self.counts @ self.sizes))

    @property
    def standard_error(self) -> float:
        """Of that mean."""
        return float(
            (self.counts @ (self.sums - self.mean * self.sizes) ** 2) ** 0.5 / (self.counts @ self.sizes)
        )

    def extended(self, sums: NDArray[np.float64], sizes: NDArray[np.float64]) -> "Histogram":
        starts = range(16 * _MOST_EXACT, len(sums), 16 * _MOST_EXACT)
        parts = zip(np.split(sums, starts), np.split(sizes, starts), strict=True)
        return self.merged(*(Histogram(*part, np.ones(len(part[0])))._compact() for part in parts))

    def merged(self, *others: "Histogram") -> "Histogram":
        return Histogram(*map(np.concatenate, zip(self, *others, strict=True)))._compact()

    def sampled(
        self, sums: NDArray[np.float64], sizes: NDArray[np.float64], rng: np.random.Generator
    ) -> "Histogram":
        """`extended` with whole counts: each sum moves to a neighbour on a fine grid, and keeps its mean."""
        step = _step(sums, _SAMPLED_BITS)
        more = np.floor(sums / step + rng.random(len(sums))) * step, sizes, np.ones(len(sums))
        return Histogram(*map(np.concatenate, zip(self, more, strict=True)))._distinct()

    def _compact(self) -> "Histogram":
        distinct = self._distinct()
        return distinct if len(distinct.sums) <= _MOST_EXACT else distinct._on_grid()._distinct()

    def _distinct(self) -> "Histogram":
        order = np.lexsort((self.sums, self.sizes)) if np.ptp(self.sizes) else np.argsort(self.sums)
        sums, sizes, counts = (column[order] for column in self)
        first = np.flatnonzero(np.r_[True, (sums[1:] != sums[:-1]) | (sizes[1:] != sizes[:-1])])
        return Histogram(sums[first], sizes[first], np.add.reduceat(counts, first))

    def _on_grid(self) -> "Histogram":
        step = _step(self.sums, _GRID_BITS)
        below, share_above = np.divmod(self.sums / step, 1)
        moved = share_above > 0
        return Histogram(
            np.r_[below * step, ((below + 1) * step)[moved]],
            np.r_[self.sizes, self.sizes[moved]],
            np.r_[self.counts * (1 - share_above), (self.counts * share_above)[moved]],
        )


class OnHistogram:
    """The `init` and `update` of a `Bound` that needs only the histogram."""

    def init(self) -> Histogram:
        return Histogram.empty()

    def update(self, state: Histogram, sums: NDArray[np.float64], sizes: NDArray[np.float64]) -> Histogram:
        return state.extended(sums, sizes)


def _step(sums: NDArray[np.float64], bits: int) -> NDArray[np.float64]:
    return np.maximum(np.ldexp(1.0, np.frexp(sums)[1] - bits), _FINEST_STEP)
