"""One action of several."""

import dataclasses
from typing import Self

import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.spaces._protocol import ActionSpace


@dataclasses.dataclass(frozen=True)
class OneOf(ActionSpace):
    """Ids [n] from 0 to `size - 1`, with a score for each. The items of a catalogue are such actions too."""

    size: int

    def __post_init__(self) -> None:
        if _checks.count("n_actions", self.size) > np.iinfo(np.int32).max:
            raise ValueError(f"n_actions must be below 2^31, got {self.size}")

    def __str__(self) -> str:
        return f"n_actions={self.size}"

    @property
    def n_actions(self) -> int:
        return int(self.size)

    @property
    def n_scores(self) -> int:
        return self.n_actions

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_actions,)

    @property
    def independent(self) -> bool:
        return True

    def _resized(self, n_scores: int) -> Self:
        return dataclasses.replace(self, size=n_scores)

    def checked(self, action: ArrayLike) -> NDArray[np.int32]:
        return _checks.ids("action", action, ndim=1, low=0, count=self.size)

    def choices(self, scores: Array, action: Array) -> Array:
        return scores

    def _log_uniform(self, action: NDArray[np.int32], eligible: NDArray[np.bool_]) -> NDArray[np.float64]:
        with np.errstate(divide="ignore"):
            return np.log(eligible[np.arange(len(action)), action] / eligible.sum(axis=1))
