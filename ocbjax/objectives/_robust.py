"""Pessimistic losses: minus a value that lies below an estimate by about its uncertainty.

On a full batch the terms are pooled by group, and the sample size n is the number of groups. On a
minibatch, and in `DRODual`, rows count as independent, and n is the number of rows in the whole logs.
"""

import abc
import dataclasses
from typing import Any, NamedTuple

from jax import Array

from ocbjax import _checks, dro
from ocbjax.batch import Batch
from ocbjax.dro import Name, named
from ocbjax.objectives import _rows
from ocbjax.objectives._estimates import ControlVariate
from ocbjax.objectives._estimator import Estimate
from ocbjax.objectives._rows import Model, Result


@dataclasses.dataclass(frozen=True)
class Robust(abc.ABC):
    estimator: Estimate = ControlVariate()  # noqa: RUF009  (it is frozen)

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        if not isinstance(self.estimator, Estimate):
            raise ValueError(f"estimator must be a record such as IPS(clip=10.0), got {self.estimator!r}")

    @property
    def _needs(self) -> frozenset[str]:
        return _rows.needs_of(self.estimator)

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        terms = self.estimator.terms(model, batch, fixed)
        return -self._value(model, terms, batch), {"estimate": terms.mean()}

    @abc.abstractmethod
    def _value(self, model: Any, terms: Array, batch: Batch) -> Array: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class CRM(Robust):
    """Counterfactual risk minimisation: `dro.variance_penalised`. On `IPS(clip=...)` it is POEM.

    Attributes:
        estimator: gives the terms, as in every loss of this kind.
        lam: how many standard errors to subtract.
    """

    lam: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.non_negative("lam", self.lam)

    def _value(self, model: Any, terms: Array, batch: Batch) -> Array:
        terms, n = _rows.independent(terms, batch)
        return dro.variance_penalised(terms, lam=self.lam, n=n)


@dataclasses.dataclass(frozen=True, kw_only=True)
class KLCRM(Robust):
    """KL-CRM: `dro.soft_minimum` at a fixed `temperature`. A lower one is more pessimistic."""

    temperature: float

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.positive("temperature", self.temperature)

    def _value(self, model: Any, terms: Array, batch: Batch) -> Array:
        return dro.soft_minimum(_rows.independent(terms, batch)[0], temperature=self.temperature)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnBall(Robust):
    delta: float = 0.05
    radius: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.number("delta", self.delta, lambda x: 0 < x < 0.5, "is a probability of failure in (0, 0.5)")
        _checks.where_given(self, radius=_checks.positive)

    def _radius(self, divergence: Name, n: int) -> Any:
        if self.radius is not None:
            return self.radius
        return dro.calibrated_radius(n, divergence=divergence, delta=self.delta)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptiveKLCRM(OnBall):
    """aKL-CRM: `dro.soft_minimum` - gamma radius, at the `dro.adaptive_temperature` gamma.

    The gradient goes through gamma too, so that it agrees with the value, as a line search needs.
    `delta` and `radius` are those of `DRO`.
    """

    def _value(self, model: Any, terms: Array, batch: Batch) -> Array:
        terms, n = _rows.independent(terms, batch)
        radius = self._radius("kl", n)
        gamma = dro.adaptive_temperature(terms, radius=radius)
        return dro.soft_minimum(terms, temperature=gamma) - gamma * radius


@dataclasses.dataclass(frozen=True, kw_only=True)
class DRO(OnBall):
    """`dro.worst_case`, solved exactly at each step. It suits a full batch and L-BFGS.

    Attributes:
        divergence: "chi2", "kl", "burg" or "hellinger".
        delta: sets the radius, by `dro.calibrated_radius`.
        radius: the radius itself, in place of that.
    """

    divergence: Name = "kl"

    def __post_init__(self) -> None:
        super().__post_init__()
        named(self.divergence)

    def _value(self, model: Any, terms: Array, batch: Batch) -> Array:
        terms, n = _rows.independent(terms, batch)
        return dro.worst_case(terms, divergence=self.divergence, radius=self._radius(self.divergence, n))


class WithDuals(NamedTuple):
    """The parameters of `DRODual`. Calling them calls the model, so they fit any policy."""

    model: Any
    duals: dro.Duals

    def __call__(self, *inputs: Array) -> Array:
        return self.model(*inputs)

    @property
    def __wrapped__(self) -> Any:
        """So that its signature is the model's, which says whether it reads action features."""
        return self.model


def without_duals(params: Any) -> Any:
    return params.model if isinstance(params, WithDuals) else params


@dataclasses.dataclass(frozen=True, kw_only=True)
class DRODual(DRO):
    """The mean of `dro.dual_terms`, whose gradient on a minibatch is unbiased. Its options are `DRO`'s.

    Train the parameters that `init` returns; `trained.params.model` is then the model. Rows count
    as independent, even in grouped logs.
    """

    def init(self, model: Model, batch: Batch, fixed: Any = None) -> WithDuals:
        """The model, with `dro.initial_duals` for its terms on `batch`."""
        fixed = fixed or _rows.Fixed()
        if isinstance(fixed, _rows.Fixed) and fixed.anchor is None:
            fixed = dataclasses.replace(fixed, anchor=model)
        terms = self.estimator.terms(model, batch, fixed)
        radius = self._radius(self.divergence, _rows.source(batch).rows)
        return WithDuals(model, dro.initial_duals(terms, divergence=self.divergence, radius=radius))

    def _start(self, model: Model, batch: Batch, fixed: Any) -> WithDuals:
        return self.init(model, batch, fixed)

    def _value(self, model: Any, terms: Array, batch: Batch) -> Array:
        if not isinstance(model, WithDuals):
            raise ValueError("DRODual trains duals beside the model: start from objective.init(model, batch)")
        radius = self._radius(self.divergence, _rows.source(batch).rows)
        return dro.dual_terms(terms, model.duals, divergence=self.divergence, radius=radius).mean()
