"""A concave lower bound on the control-variate estimate, and the outer iteration that tightens it."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax import _checks, weights
from ocbjax.batch import Batch
from ocbjax.objectives import _rows
from ocbjax.objectives._estimates import require_baseline
from ocbjax.objectives._estimator import Estimate
from ocbjax.objectives._rows import Fixed, Model


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvexSurrogate(Estimate):
    """The terms of `ControlVariate`, with each weight w replaced by a bound that is tight at an anchor.

    With the anchor's parameters theta_a, its probability a and its weight w_a = a / p:

        r >= baseline:  w >= w_a (1 + ln(pi / a))
        r <  baseline:  w <= w_a exp(grad ln a . (theta - theta_a))

    For a linear model the loss is convex, alone or under `DRO`, and lowering it from the anchor
    raises the estimate. Pass `refresh=objectives.reanchor` to `train`, which then moves the anchor
    at each check. Source: Sakhi (2023), Lemma 3.3.4, whose ratio is misprinted and which holds only
    for the first case.

    Attributes:
        baseline: "mean", or a number for rewards mapped to [0, 1]. At 0 this bounds `IPS`.
        clip: the largest weight in the first case. Clipping in the second would not be convex.
    """

    baseline: float | Literal["mean"] = 0.0
    clip: float | None = None

    @property
    def _needs(self) -> frozenset[str]:
        return frozenset({"imitation", "anchor"})

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        require_baseline(self.baseline, ("mean",))
        _checks.where_given(self, clip=_checks.positive)

    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        anchor = _rows.needed(fixed, "anchor", self)
        step = _rows.difference(model, anchor)
        at_anchor, slope = jax.jvp(lambda model: _rows.log_prob(model, batch), (anchor,), (step,))
        log_w = at_anchor - batch.log_propensity
        below = jnp.exp(jnp.minimum(log_w, _rows.LARGEST_LOG_WEIGHT))
        below *= 1 + _rows.difference(_rows.log_prob(model, batch), at_anchor)
        below = below if self.clip is None else weights.clip(below, self.clip)
        above = jnp.exp(jnp.minimum(log_w + slope, _rows.LARGEST_LOG_WEIGHT))
        reward = _rows.in_unit_range(batch.reward, batch)
        baseline = reward.mean() if isinstance(self.baseline, str) else self.baseline
        return jnp.where(reward >= baseline, below, above) * (reward - baseline) + baseline


def reanchor(params: Any, fixed: Fixed | None) -> Fixed:
    """`fixed` with its anchor at `params`: the `refresh` that `ConvexSurrogate` needs in `train`."""
    return dataclasses.replace(fixed or Fixed(), anchor=params)
