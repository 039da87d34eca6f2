"""Estimators as records. Each is a loss, minus its estimate, and an `estimator=` for `evaluate`."""

import abc
import dataclasses
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from ocbjax import _checks, estimators, weights
from ocbjax.batch import Batch
from ocbjax.objectives import _rows
from ocbjax.objectives._reward_model import RewardModel
from ocbjax.objectives._rows import Model, Result

Regulariser = Callable[[Array], Array]

_SMALL_VARIANCE = 0.01


class Estimate(abc.ABC):
    """A loss that is minus the mean of one term for each row. Subclass it to use a penalty on your own."""

    @abc.abstractmethod
    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        """The terms [n] for the model's softmax or factorised policy, with rewards mapped to [0, 1]."""

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        return -self.terms(model, batch, fixed).mean(), {}


class Predictions(NamedTuple):
    """A reward model's word on each row."""

    logged: Any  # [n], the logged action's reward
    direct: Any  # [n], the policy's expected reward

    @classmethod
    def of(cls, probs: Array, predicted: Array, action: Array) -> "Predictions":
        """From tables [n, K], or [n, L, 2] for sets of labels."""
        if predicted.shape != probs.shape:
            raise ValueError(f"the reward model must give shape {probs.shape}, got {predicted.shape}")
        logged = jnp.take_along_axis(predicted, action[..., None], axis=-1)
        parts = logged, estimators.direct(probs, predicted)
        return cls(*(part.reshape(len(probs), -1).mean(axis=1) for part in parts))


def _predictions(estimate: Estimate, model: Model, batch: Batch, fixed: Any) -> Predictions:
    reward_model = _rows.needed(fixed, "reward_model", estimate)
    if not callable(reward_model):
        raise ValueError(
            "Fixed.reward_model must be a function of contexts: an array cannot follow a minibatch"
        )
    predicted: Any = (
        reward_model._on(batch) if isinstance(reward_model, RewardModel) else reward_model(batch.context)
    )
    probs = jnp.exp(_rows.log_table(model, batch))
    return Predictions.of(probs, _rows.in_unit_range(predicted, batch), batch.action)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Weighted(Estimate):
    """An estimate from the weights min(weight(pi / propensity(p)), clip)."""

    clip: float | None = None
    weight: Regulariser | None = None
    propensity: Regulariser | None = None

    _name: ClassVar[str]

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        if self.clip is not None:
            _checks.positive("clip", self.clip)
        for name in ("weight", "propensity"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise ValueError(f"{name} must be a function of an array, got {getattr(self, name)!r}")

    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        w = self._model_weights(model, batch)
        predictions = _predictions(self, model, batch, fixed) if isinstance(self, DoublyRobust) else None
        return self._combine(w, _rows.in_unit_range(batch.reward, batch), predictions)

    def _model_weights(self, model: Model, batch: Batch) -> Array:
        return self._weights(_rows.log_prob(model, batch), batch.log_propensity, _rows.LARGEST_LOG_WEIGHT)

    def _weights(self, log_prob: Any, log_propensity: Any, largest_log: float) -> Array:
        if self.propensity:
            # A propensity too small for the type would become 0; its logarithm is then left alone.
            p = jnp.exp(log_propensity)
            regularised = self.propensity(p)
            log_propensity = jnp.where((p == 0) & (regularised == 0), log_propensity, jnp.log(regularised))
        w = jnp.exp(jnp.minimum(log_prob - log_propensity, largest_log))
        w = self.weight(w) if self.weight else w
        return w if self.clip is None else weights.clip(w, self.clip)

    @abc.abstractmethod
    def _combine(self, w: Any, reward: Any, predictions: Any) -> Array: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class IPS(Weighted):
    """`estimators.ips`, with the weights min(weight(pi / propensity(p)), clip).

    Attributes:
        clip: the largest weight. Ionides (2008) advises sqrt(n).
        weight: a regulariser of weights, such as `lambda w: weights.shrink(w, 100.0)`.
        propensity: one of propensities, such as `lambda p: weights.floor(p, 0.01)`.
    """

    _name = "ips"

    def _combine(self, w: Any, reward: Any, predictions: Any) -> Array:
        return estimators.ips(w, reward)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SNIPS(Weighted):
    """`estimators.snips`, with the options of `IPS`. A minibatch is normalised by its own weights.

    Under a variance penalty a policy can game it by avoiding rows: prefer `ControlVariate`.
    """

    _name = "snips"

    def _combine(self, w: Any, reward: Any, predictions: Any) -> Array:
        return estimators.snips(w, reward)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ControlVariate(Weighted):
    """`estimators.control_variate`, with the options of `IPS`.

    Attributes:
        baseline: "mean" or "optimal", from the batch; or a number, for rewards mapped to [0, 1].
            As a loss, "optimal" tends to "mean" when the weights hardly vary.
    """

    baseline: float | Literal["mean", "optimal"] = "mean"

    _name = "control_variate"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_baseline(self.baseline, ("mean", "optimal"))

    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        if self.baseline != "optimal":
            return super().terms(model, batch, fixed)
        w, reward = self._model_weights(model, batch), _rows.in_unit_range(batch.reward, batch)
        # Near the logger the weights hardly vary, and the optimal baseline's gradient would explode.
        trust = w.var() / (w.var() + _SMALL_VARIANCE)
        baseline = trust * estimators.optimal_baseline(w, reward) + (1 - trust) * reward.mean()
        return estimators.control_variate(w, reward, baseline)

    def _combine(self, w: Any, reward: Any, predictions: Any) -> Array:
        return estimators.control_variate(w, reward, self.baseline)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DoublyRobust(Weighted):
    """`estimators.doubly_robust`, with the options of `IPS`. As a loss it needs `Fixed.reward_model`.

    Attributes:
        self_normalised: use `estimators.self_normalised_doubly_robust`.
    """

    self_normalised: bool = False

    @property
    def _name(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return "self_normalised_doubly_robust" if self.self_normalised else "doubly_robust"

    def _combine(self, w: Any, reward: Any, predictions: Any) -> Array:
        if self.self_normalised:
            return estimators.self_normalised_doubly_robust(w, reward, *predictions)
        return estimators.doubly_robust(w, reward, *predictions)


@dataclasses.dataclass(frozen=True)
class Direct(Estimate):
    """`estimators.direct`. As a loss it needs `Fixed.reward_model`; see also `EntropyBonus`."""

    _name: ClassVar[str] = "direct"

    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        return _predictions(self, model, batch, fixed).direct


def require_baseline(baseline: Any, names: tuple[str, ...]) -> None:
    is_number = isinstance(baseline, numbers.Real) and 0 <= float(baseline) <= 1
    if not (is_number or (isinstance(baseline, str) and baseline in names)):
        raise ValueError(
            f"baseline must be {' or '.join(map(repr, names))} or a number in [0, 1], to which the rewards "
            f"are mapped; got {baseline!r}"
        )
