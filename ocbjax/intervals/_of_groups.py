"""Two ways to make a `Bound` of a function of independent terms. Both keep two numbers for each group."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from ocbjax.intervals._protocol import Terms

_TOLERANCE = 1e-10


@dataclasses.dataclass(frozen=True)
class _OfGroups:
    name: str
    function: Callable[..., Any]  # (terms, *, delta), and `maximum` if it needs a ceiling
    finite_sample: bool = False
    needs_ceiling: bool = False

    def init(self) -> tuple[Terms, Terms]:
        return np.zeros(0), np.zeros(0)

    def update(self, state: tuple[Terms, Terms], sums: Terms, sizes: Terms) -> tuple[Terms, Terms]:
        return np.concatenate([state[0], sums]), np.concatenate([state[1], sizes])


class Padded(_OfGroups):
    """Each group is filled up to the largest size, and gives its mean. The function must be concave."""

    needs_floor = True

    def lower(self, state: tuple[Terms, Terms], *, delta: float, max_size: int, ceiling: float) -> float:
        (sums, sizes), options = state, {"maximum": ceiling} if self.needs_ceiling else {}

        def padded_with(m: float) -> float:
            means = np.minimum((sums + m * (max_size - sizes)) / max_size, ceiling)
            return float(self.function(means, delta=delta, **options))

        return padded_root(padded_with, sizes, max_size, min(sums.sum() / sizes.sum(), ceiling))


class Pooled(_OfGroups):
    """Each group gives its term of `_numerics.pooled`, which is right only as the groups grow many."""

    needs_floor = False

    def lower(self, state: tuple[Terms, Terms], *, delta: float, max_size: int, ceiling: float) -> float:
        sums, sizes = state
        mean = sums.sum() / sizes.sum()
        return float(self.function(mean + (sums - sizes * mean) / sizes.mean(), delta=delta))


def padded_root(bound: Callable[[float], float], sizes: Terms, max_size: int, highest: float) -> float:
    """A lower bound on a row's mean, given `bound(m)` on the mean of groups that are padded with m.

    Padding with the true mean leaves it unchanged, whatever the sizes depend on. So any m below
    `bound(m)` is refuted, and since that is concave, so is all from 0 to the root.
    """
    at_0 = bound(0.0)
    if not at_0 > 0 or sizes.min() == max_size:
        return max(at_0, 0.0)  # NaN stays NaN
    if bound(highest) >= highest:
        return highest
    root = optimize.brentq(lambda m: bound(m) - m, 0, highest, xtol=_TOLERANCE)
    return max(float(root) - _TOLERANCE, 0.0)  # pyright: ignore[reportArgumentType]
