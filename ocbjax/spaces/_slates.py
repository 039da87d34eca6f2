"""Several different items, in order."""

import dataclasses
import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax._chunks import in_chunks, rows_at_once
from ocbjax.spaces._one_of import OneOf
from ocbjax.spaces._protocol import ActionSpace, masked, of_action


@dataclasses.dataclass(frozen=True)
class Slates(ActionSpace):
    """Rows [n, size] of different ids below `n_items`. The softmax policy is Plackett and Luce's.

    Each slot has its own propensity, given the slots above it, and may have its own reward. An empty slot
    has the id -1, propensity 1 and reward 0: the page had no such slot, for any policy. `eligible` is
    [n, n_items] or, by slot, [n, size, n_items]. A slot that is left no item is empty.
    """

    n_items: int
    size: int

    def __post_init__(self) -> None:
        _checks.count("size", self.size)
        OneOf(_checks.count("n_items", self.n_items))

    def __str__(self) -> str:
        return f"slates of {self.size} from {self.n_items} items"

    @property
    def n_actions(self) -> int:
        return math.perm(self.n_items, min(self.size, self.n_items))

    @property
    def n_scores(self) -> int:
        return int(self.n_items)

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(self.size), self.n_scores)

    @property
    def slots(self) -> int:
        return int(self.size)

    def _resized(self, n_scores: int) -> Self:
        return dataclasses.replace(self, n_items=n_scores)

    def checked(self, action: ArrayLike) -> NDArray[np.int32]:
        slates = _checks.ids("a slate's item", action, ndim=2, low=-1, count=self.n_items)
        if slates.shape[1] != self.size:
            raise ValueError(f"action has {slates.shape[1]} slots, which does not fit {self}")
        rising = np.sort(slates, axis=1)
        repeats = ((rising[:, 1:] == rising[:, :-1]) & (rising[:, 1:] >= 0)).any(axis=1)
        _checks.require("a slate", slates, ~repeats, "must not repeat an item")
        return slates

    def _check_eligible(self, eligible: NDArray[np.bool_]) -> None:
        if eligible.ndim == 3 and eligible.shape[1] != self.size:
            raise ValueError(f"eligible has {eligible.shape[1]} slots, which does not fit {self}")
        OneOf(self.n_items)._check_eligible(eligible if eligible.ndim == 2 else eligible.max(axis=1))

    def _available(self, action: Any, eligible: Any = None) -> Any:
        """[n, size, n_items]: what each slot may take, given those above it. In NumPy if `action` is."""
        xp = action.__array_namespace__()
        placed = xp.equal(*xp.broadcast_arrays(action[..., None], xp.arange(self.n_items)))
        free = xp.cumsum(placed, axis=-2, dtype=np.uint8) == placed
        if eligible is None:
            return free
        return free & (eligible if eligible.ndim > action.ndim else eligible[..., None, :])

    def choices(self, scores: Array, action: Array) -> Array:
        return jnp.where(self._available(jnp.asarray(action)), scores[..., None, :], -jnp.inf)

    def log_table(self, scores: Array, action: Any, *, eligible: Any = None, **policy: Any) -> Array:  # pyright: ignore[reportIncompatibleMethodOverride]
        if eligible is not None:  # only to check its width
            masked(scores, eligible[..., 0, :] if eligible.ndim > scores.ndim else eligible)
        free = self._available(jnp.asarray(action), eligible)
        some = free.any(axis=-1, keepdims=True)
        each = jnp.where(some, scores[..., None, :], 0)
        return jnp.where(
            some, OneOf(self.n_items).log_table(each, None, eligible=free | ~some, **policy), -jnp.inf
        )

    def choice_log_probs(self, scores: Array, action: Array, **policy: Any) -> Array:
        return jnp.where(
            action == -1,
            0,
            of_action(self.log_table(scores, action, **policy), jnp.where(action == -1, 0, action)),
        )

    def _log_uniform(
        self, action: NDArray[np.int32], eligible: NDArray[np.bool_] | None
    ) -> NDArray[np.float64]:
        return self._slot_log_probs(None, action, eligible).sum(axis=1)

    def _slot_log_probs(
        self, odds: NDArray[Any] | None, action: NDArray[np.int32], eligible: Any
    ) -> NDArray[np.float64]:
        """On the host, [n, size], of a policy that draws in proportion to `odds` [n, n_items], or evenly."""

        def of_chunk(rows: tuple[Any, ...]) -> NDArray[np.float64]:
            odds, action, eligible = rows
            left = self._available(action, eligible) * (
                1.0 if odds is None else odds[:, None].astype(np.float64)
            )
            own = np.take_along_axis(left, action[..., None], axis=-1)[..., 0]
            return np.where(action < 0, 0, np.log(own / np.maximum(left.sum(axis=-1), 1e-300)))

        with np.errstate(divide="ignore"):
            return in_chunks(
                of_chunk, (odds, action, eligible), rows_at_once(math.prod(self.shape)), pad=False
            )
