"""Regularisers, which wrap any loss on logs."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from ocbjax import _checks
from ocbjax.batch import Batch
from ocbjax.objectives import _rows
from ocbjax.objectives._robust import without_duals
from ocbjax.objectives._rows import Model, Result


@dataclasses.dataclass(frozen=True)
class Penalised:
    objective: Callable[..., Any]
    _: dataclasses.KW_ONLY
    strength: float

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        require_loss(self.objective)
        _checks.non_negative("strength", self.strength)

    @property
    def _needs(self) -> frozenset[str]:
        return _rows.needs_of(self.objective)

    def _start(self, model: Model, batch: Batch, fixed: Any) -> Any:
        return _rows.start_of(self.objective, model, batch, fixed)


class EntropyBonus(Penalised):
    """`objective` - strength * the policy's mean entropy.

    On `Direct` the optimum for single actions is softmax(q / strength), for predicted rewards q.
    """

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        loss, metrics = self.objective(model, batch, key, fixed)
        table = _rows.log_table(model, batch)
        entropy = -jnp.sum(_rows.times_log(jnp.exp(table), table)) / len(table)
        return loss - self.strength * entropy, {**metrics, "entropy": entropy}


class NearLogger(Penalised):
    """`objective` + strength * the squared distance between the parameters and `Fixed.logger`.

    Source: London and Sandler (2019), "Bayesian counterfactual risk minimization".
    """

    @property
    def _needs(self) -> frozenset[str]:
        return super()._needs | {"logger"}

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        loss, metrics = self.objective(model, batch, key, fixed)
        gap = _rows.difference(without_duals(model), _rows.needed(fixed, "logger", self))
        squared_distance = jnp.asarray(optax.tree.norm(gap, squared=True))
        return loss + self.strength * squared_distance, {**metrics, "squared_distance": squared_distance}


def require_loss(objective: Any) -> None:
    if isinstance(objective, type) or not (callable(objective) and isinstance(objective, Hashable)):
        raise ValueError(
            f"objective must be a loss, hashable for jit, such as WeightedLikelihood(), got {objective!r}"
        )
