"""A quick additive regression, for what rewards owe to the context whatever the action."""

from typing import NamedTuple, Self

import numpy as np

from ocbjax.learners.tree._bins import Binned, Floats

_PASSES = 2
_LEAST_SPREAD = 0.2  # of the mean one
_POWERS = 0.0, 0.5, 0.75, 1.0
_ROWS_OF_A_GROUP, _MOST_GROUPS = 200, 32


class Additive(NamedTuple):
    """mean + sum_j f_j(x_j), by backfitting. Each f_j is shrunk by the share of its spread that is noise."""

    mean: float
    terms: list[Floats]  # for each column's bins

    @classmethod
    def fit(cls, table: Binned, target: Floats) -> Self:
        mean, terms = float(target.mean()), [np.zeros(len(bins)) for bins in table.bins]
        error, groups = target - mean, int(np.clip(len(table) // _ROWS_OF_A_GROUP, 2, _MOST_GROUPS))
        for _ in range(_PASSES):
            for bins, narrow, term in zip(table.bins, table.codes, terms, strict=True):
                codes = narrow.astype(np.intp)
                mass = np.bincount(codes, minlength=len(bins)).astype(np.float64)
                group = bins.coarse(mass, groups) if bins.ordered else np.arange(len(bins))
                sums = np.bincount(group, np.bincount(codes, error, len(bins)) + term * mass)
                rows = np.bincount(group, mass)
                noise = np.mean(error**2)
                spread = (np.sum(sums**2 / rows.clip(min=1)) - noise * np.count_nonzero(rows)) / len(table)
                new = (sums / (rows + noise / spread + 1e-9))[group] if spread > 0 else 0 * term
                error -= (new - term).take(codes)
                term[:] = new
        return cls(mean, terms)

    def __call__(self, table: Binned) -> Floats:
        parts = (term.take(codes) for term, codes in zip(self.terms, table.codes, strict=True))
        return sum(parts, np.full(len(table), self.mean))


class Spread(NamedTuple):
    """The errors' standard deviation, as a power of their mean size, which heavy tails disturb less.

    That power is 1 for amounts, and a half for clicks.
    """

    size: Additive
    power: float

    @classmethod
    def fit(cls, table: Binned, error: Floats) -> Self:
        size = Additive.fit(table, np.abs(error) + 1e-6)
        logarithm = np.log(cls(size, 1.0)(table))

        def loss(power: float) -> float:
            return (
                np.log(np.mean(error**2 * np.exp(-2 * power * logarithm)) + 1e-12) / 2
                + power * logarithm.mean()
            )

        return cls(size, min(_POWERS, key=loss))

    def __call__(self, table: Binned) -> Floats:
        return self.size.mean * (self.size(table) / self.size.mean).clip(min=_LEAST_SPREAD) ** self.power
