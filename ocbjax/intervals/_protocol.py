"""What `evaluate` and `certify` ask of a bound."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Terms = NDArray[np.float64]


@runtime_checkable
class Bound(Protocol):
    """A lower bound on the mean term of a row, from independent groups that arrive in chunks.

    In logs without groups, each row is a group of one. All three methods are called in float64.

    Attributes:
        name: for reports.
        finite_sample: whether it holds with probability 1 - delta at any number of groups, given what it
            needs. `evaluate` then gives it only the terms of an estimator that declares enough.
        needs_floor: whether the terms must be non-negative. `evaluate` shifts them so.
        needs_ceiling: whether it needs a finite `ceiling`.
    """

    @property
    def name(self) -> str: ...

    @property
    def finite_sample(self) -> bool: ...

    @property
    def needs_floor(self) -> bool: ...

    @property
    def needs_ceiling(self) -> bool: ...

    def init(self) -> Any:
        """The state before any terms: a pytree of arrays, which may grow along their first axis."""
        ...

    def update(self, state: Any, sums: Terms, sizes: Terms) -> Any:
        """The state after more groups, given each one's sum of terms [g] and number of rows [g]."""
        ...

    def lower(self, state: Any, *, delta: float, max_size: int, ceiling: float) -> float:
        """The bound, given limits on a group's size and on a term that were fixed without seeing them."""
        ...
