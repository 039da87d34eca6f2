"""Logarithmic smoothing, a pessimistic estimate that needs no clip."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax import _checks, weights
from ocbjax.batch import Batch
from ocbjax.objectives import _rows
from ocbjax.objectives._estimator import Declaration, Estimate, Rows
from ocbjax.objectives._rows import Model


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogSmoothing(Estimate):
    """The terms ln(1 + lam w r) / lam, whose mean is below that of IPS by at most lam E[(w r)^2] / 2.

    Unlike a clipped weight, a large one keeps a gradient. Source: Sakhi, Aouali, Alquier and Chopin (2024).

    Attributes:
        lam: by default 1 / sqrt(n). In training n counts all the rows, not a minibatch's; in `evaluate` it
            counts the groups, if there are any.
    """

    lam: float | None = None

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        _checks.where_given(self, lam=_checks.positive)

    def declare(self, weight_limit: float) -> Declaration:
        return Declaration(
            name="log_smoothing", uses_tables=False, rowwise=True, bias="low", floor=0.0, ceiling=weight_limit
        )

    def row_terms(self, rows: Rows) -> Array:
        return weights.log_smoothing(rows.w * rows.reward, self._lam(len(rows.w)))

    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        lam, reward = self._lam(_rows.source(batch).rows), _rows.in_unit_range(batch.reward, batch)
        # In logarithms no weight overflows, so none is capped.
        log_w, earned = _rows.log_prob(model, batch) - batch.log_propensity, reward > 0
        log_term = jnp.log(lam) + log_w + jnp.log(jnp.where(earned, reward, 1))
        return jnp.where(earned, jax.nn.softplus(log_term), 0) / lam

    def _lam(self, n: int) -> float:
        return n**-0.5 if self.lam is None else self.lam

    def _for_sample(self, n: int) -> Self:
        return dataclasses.replace(self, lam=self._lam(n))
