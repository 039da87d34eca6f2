"""Estimators as records. Each is a loss, minus its estimate, and an `estimator=` for `evaluate`."""

import abc
import dataclasses
import numbers
from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from ocbjax import _checks, estimators
from ocbjax._candidates import scores_of
from ocbjax.batch import Batch
from ocbjax.objectives import _rows
from ocbjax.objectives._estimator import LOG_WEIGHT_CAP, Declaration, Estimate, Rows, of_eligible, predictions
from ocbjax.objectives._reward_model import RewardModel
from ocbjax.objectives._rows import Model

Regulariser = Callable[[Array], Array]

_SMALL_VARIANCE = 0.01


@dataclasses.dataclass(frozen=True, kw_only=True)
class Weighted(Estimate):
    """An estimate from the weights min(weight(pi / propensity(p)), clip). Its `row_terms` also train it."""

    clip: float | None = None
    weight: Regulariser | None = None
    propensity: Regulariser | None = None

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        _checks.where_given(self, clip=_checks.positive)
        for name in ("weight", "propensity"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise ValueError(f"{name} must be a function of an array, got {getattr(self, name)!r}")

    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        return self.row_terms(self._rows_of(model, batch, fixed))

    @abc.abstractmethod
    def row_terms(self, rows: Rows) -> Any: ...

    def row_weights(self, log_prob: Any, log_propensity: Any) -> Any:
        xp = log_prob.__array_namespace__()  # NumPy in `evaluate`, where a new size then compiles nothing
        largest_log = LOG_WEIGHT_CAP if xp is np else _rows.LARGEST_LOG_WEIGHT
        if self.propensity:
            # A propensity too small for the type would become 0; its logarithm is then left alone.
            p = jnp.exp(log_propensity)
            regularised = self.propensity(p)
            log_propensity = jnp.where((p == 0) & (regularised == 0), log_propensity, jnp.log(regularised))
        w = xp.exp(xp.minimum(log_prob - log_propensity, largest_log))
        w = self.weight(jnp.asarray(w)) if self.weight else w
        return w if self.clip is None else xp.minimum(w, self.clip)

    def _log_probs(self, model: Model, batch: Batch) -> tuple[Array, Array]:
        return _rows.log_prob(model, batch), batch.log_propensity

    def _rows_of(self, model: Model, batch: Batch, fixed: Any) -> Rows:
        w = self.row_weights(*self._log_probs(model, batch))
        predicted = _predictions(self, model, batch, fixed) if "reward_model" in self._needs else ()
        return Rows(w, _rows.in_unit_range(batch.reward, batch), *predicted)

    @property
    def _regularised(self) -> bool:
        return any(option is not None for option in (self.clip, self.weight, self.propensity))

    def _largest_weight(self, weight_limit: float) -> float:
        if self.clip is None or isinstance(self.clip, Tracer):
            return weight_limit
        return min(self.clip, weight_limit)

    def _declared(self, name: str, **known: Any) -> Declaration:
        return Declaration(
            name=f"regularised {name}" if self._regularised else name, uses_tables=False, **known
        )

    def _corrected(self, name: str, weight_limit: float, **known: Any) -> Declaration:
        """For the terms d + w (r - q), with d and q in [0, 1]."""
        if self._regularised:
            return self._declared(name, doubt="regularised weights bias it in an unknown direction", **known)
        return self._declared(name, bias="none", floor=-weight_limit, ceiling=1 + weight_limit, **known)


@dataclasses.dataclass(frozen=True, kw_only=True)
class IPS(Weighted):
    """`estimators.ips`, with the weights min(weight(pi / propensity(p)), clip).

    Attributes:
        clip: the largest weight. Ionides (2008) advises sqrt(n).
        weight: a regulariser of weights, such as `lambda w: weights.shrink(w, 100.0)`.
        propensity: one of propensities, such as `lambda p: weights.floor(p, 0.01)`.
    """

    def declare(self, weight_limit: float) -> Declaration:
        ceiling = self._largest_weight(weight_limit)
        return self._declared("ips", rowwise=True, bias="low", floor=0.0, ceiling=ceiling, linear=True)

    def row_terms(self, rows: Rows) -> Array:
        return estimators.ips(rows.w, rows.reward)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SNIPS(Weighted):
    """`estimators.snips`, with the options of `IPS`. A minibatch is normalised by its own weights.

    Under a variance penalty a policy can game it by avoiding rows: prefer `ControlVariate`.
    """

    def declare(self, weight_limit: float) -> Declaration:
        return self._declared("snips")

    def row_terms(self, rows: Rows) -> Array:
        return estimators.snips(rows.w, rows.reward)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ControlVariate(Weighted):
    """`estimators.control_variate`, with the options of `IPS`.

    Attributes:
        baseline: "mean" or "optimal", from the batch; or a number, for rewards mapped to [0, 1].
            As a loss, "optimal" tends to "mean" when the weights hardly vary.
    """

    baseline: float | Literal["mean", "optimal"] = "mean"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_baseline(self.baseline, ("mean", "optimal"))

    def declare(self, weight_limit: float) -> Declaration:
        return self._corrected("control_variate", weight_limit, rowwise=not isinstance(self.baseline, str))

    def row_terms(self, rows: Rows) -> Array:
        return estimators.control_variate(rows.w, rows.reward, self.baseline)

    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        if self.baseline != "optimal":
            return super().terms(model, batch, fixed)
        w, reward = self._rows_of(model, batch, fixed)[:2]
        # Near the logger the weights hardly vary, and the optimal baseline's gradient would explode.
        trust = w.var() / (w.var() + _SMALL_VARIANCE)
        baseline = trust * estimators.optimal_baseline(w, reward) + (1 - trust) * reward.mean()
        return estimators.control_variate(w, reward, baseline)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DoublyRobust(Weighted):
    """`estimators.doubly_robust`, with the options of `IPS`. As a loss it needs `Fixed.reward_model`.

    Attributes:
        self_normalised: use `estimators.self_normalised_doubly_robust`.
    """

    self_normalised: bool = False

    def declare(self, weight_limit: float) -> Declaration:
        name = "self_normalised_doubly_robust" if self.self_normalised else "doubly_robust"
        return self._corrected(name, weight_limit, uses_reward_model=True, rowwise=not self.self_normalised)

    def row_terms(self, rows: Rows) -> Array:
        terms = estimators.self_normalised_doubly_robust if self.self_normalised else estimators.doubly_robust
        return terms(rows.w, rows.reward, rows.predicted_logged, rows.direct)


@dataclasses.dataclass(frozen=True)
class Direct(Estimate):
    """`estimators.direct`. As a loss it needs `Fixed.reward_model`; see also `EntropyBonus`."""

    def declare(self, weight_limit: float) -> Declaration:
        return Declaration(
            name="direct",
            uses_reward_model=True,
            uses_tables=False,
            rowwise=True,
            doubt="the direct method has its model's bias, which no bound can see",
            caveat="The interval leaves out the reward model's errors, which may be far larger.",
        )

    def row_terms(self, rows: Rows) -> Array:
        return rows.direct

    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        return _predictions(self, model, batch, fixed)[1]

    @property
    def _needs(self) -> frozenset[str]:
        return frozenset({"reward_model"})


def _predictions(estimate: Estimate, model: Model, batch: Batch, fixed: Any) -> tuple[Array, Array]:
    reward_model = _rows.needed(fixed, "reward_model", estimate)
    if not callable(reward_model):
        raise ValueError(
            "Fixed.reward_model must be a function of contexts: an array cannot follow a minibatch"
        )
    predicted: Any = (
        reward_model._on(batch)
        if isinstance(reward_model, RewardModel)
        else scores_of(reward_model, batch.context, batch.features)
    )
    table = jnp.exp(_rows.log_table(model, batch))
    predicted = of_eligible(_rows.in_unit_range(jnp.asarray(predicted), batch), batch.eligible)
    return predictions(table, predicted, batch.action)


def require_baseline(baseline: Any, names: tuple[str, ...]) -> None:
    _checks.number(
        "baseline",
        baseline,
        lambda x: x in names if isinstance(x, str) else isinstance(x, numbers.Real) and 0 <= float(x) <= 1,
        f"must be {' or '.join(map(repr, names))} or a number in [0, 1], to which the rewards are mapped",
    )
