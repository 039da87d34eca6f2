"""Policies that score every action."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, Self, runtime_checkable

from jax import Array

from ocbjax import _checks
from ocbjax._columns import Schema, schema_of
from ocbjax.policies._certifiable import Certifiable
from ocbjax.policies._lineage import lineage_of, register_policy
from ocbjax.policies._serving import Model, Named, features_of, frozen, output_width


@runtime_checkable
class Policy(Protocol):
    """What `evaluate` and `certify` ask of a policy."""

    def log_prob(self, context: Any, action: Any, /) -> Array:
        """The log-probability [n] of action [n] in context [n, features], each row on its own."""
        ...


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ScoringPolicy(Certifiable, Named, abc.ABC):
    """All that the policies which score every choice share."""

    model: Model
    _: dataclasses.KW_ONLY
    explore: float = 0.0
    encoder: Model | None = None

    def __init_subclass__(cls, register: bool = True) -> None:
        if register:
            register_policy(cls, ("model", "encoder"), ("explore",))

    def __post_init__(self) -> None:
        _checks.fraction("explore", self.explore, closed=True)
        object.__setattr__(self, "model", frozen(self.model))
        self._remember(lineage_of(self.model) or self._lineage)

    @abc.abstractmethod
    def probs(self, context: Any) -> Array: ...

    @abc.abstractmethod
    def log_prob(self, context: Any, action: Any) -> Array: ...

    @abc.abstractmethod
    def sample(self, key: Array, context: Any) -> Array: ...

    def __repr__(self) -> str:
        model, certified = type(self.model).__name__, self.certificate is not None
        return f"{type(self).__name__}({model}, explore={self.explore}, certified={certified})"

    @property
    def _schema(self) -> Schema | None:
        return schema_of(self.encoder)

    def _n_scores(self, row: Any) -> int:
        return output_width(self.model, features_of(self.encoder, row))

    @property
    def _model(self) -> Any:
        return self.model

    def _with_encoder(self, change: Callable[[Any], Any]) -> Self:
        return self._changed(encoder=change(self.encoder))
