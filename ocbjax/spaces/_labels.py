"""Sets of labels."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.spaces._protocol import ActionSpace


@dataclasses.dataclass(frozen=True)
class Labels(ActionSpace):
    """0/1 rows [n, size]. A label's score is the log-odds of including it, whatever the others do."""

    size: int

    def __str__(self) -> str:
        return f"n_labels={self.size}"

    @property
    def n_actions(self) -> int:
        return 2 ** int(self.size)

    @property
    def n_scores(self) -> int:
        return self.size

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, 2)

    @property
    def independent(self) -> bool:
        return True

    def checked(self, action: ArrayLike) -> NDArray[np.int32]:
        return _checks.ids("a multi-label action", action, ndim=2, low=0, count=2)

    def choices(self, scores: Array, action: Array) -> Array:
        return jnp.stack([jnp.zeros_like(scores), scores], axis=-1)

    def choice_log_probs(self, scores: Array, action: Array, **policy: Any) -> Array:
        if scores.shape != action.shape:
            raise ValueError(f"the model must score each label, {action.shape}, but gave {scores.shape}")
        if policy:
            return super().choice_log_probs(scores, action, **policy)
        return jax.nn.log_sigmoid(jnp.where(action, scores, -scores))  # in training, which needs no table

    def _table_of(self, probs: Any) -> Any:
        return probs.__array_namespace__().stack([1 - probs, probs], axis=-1)

    def _probs_of(self, table: Any) -> Any:
        return table[..., 1]

    def _scores_of(self, log_table: Any) -> Any:
        return log_table[..., 1] - log_table[..., 0]
