"""Policies that score every action."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, Self, runtime_checkable

import jax
import numpy as np
from jax import Array

from ocbjax import _checks
from ocbjax._candidates import Candidates
from ocbjax.policies._acting import Acting
from ocbjax.policies._certifiable import Certifiable
from ocbjax.policies._lineage import lineage_of, register_policy
from ocbjax.policies._serving import (
    Model,
    action_columns_of,
    candidates_of,
    features_of,
    frozen,
    output_width,
)


@runtime_checkable
class Policy(Protocol):
    """What `evaluate` and `certify` ask of a policy.

    If its methods take the keywords `eligible` and `action_features`, they get those of the logs.
    """

    def log_prob(self, context: Any, action: Any, /) -> Array:
        """The log-probability [n] of action [n] in context [n, features], each row on its own."""
        ...


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ScoringPolicy(Certifiable, Acting, abc.ABC):
    """All that the policies which score every choice share."""

    model: Model
    _: dataclasses.KW_ONLY
    explore: float = 0.0
    encoder: Model | None = None
    action_encoder: Model | None = None

    def __init_subclass__(cls, register: bool = True) -> None:
        if register:
            register_policy(cls, ("model", "encoder", "action_encoder"), ("explore",))

    def __post_init__(self) -> None:
        _checks.fraction("explore", self.explore, closed=True)
        object.__setattr__(self, "model", frozen(self.model))
        self._remember(lineage_of(self.model) or self._lineage)

    @abc.abstractmethod
    def probs(self, context: Any, *, eligible: Any = None, action_features: Any = None) -> Array: ...

    @abc.abstractmethod
    def log_prob(
        self, context: Any, action: Any, *, eligible: Any = None, action_features: Any = None
    ) -> Array: ...

    @abc.abstractmethod
    def sample(
        self, key: Array, context: Any, *, eligible: Any = None, action_features: Any = None
    ) -> Array: ...

    def __repr__(self) -> str:
        model, certified = type(self.model).__name__, self.certificate is not None
        return f"{type(self).__name__}({model}, explore={self.explore}, certified={certified})"

    @property
    def action_columns(self) -> tuple[str, ...] | None:
        """The columns of `action_features`, in order, if the logs named them."""
        return action_columns_of(self.action_encoder)

    def _candidates(self, context: Any, eligible: Any, action_features: Any) -> Candidates:
        found = candidates_of(
            self.action_encoder, Candidates(eligible, action_features), context, self.action_names
        )
        if isinstance(found.eligible, np.ndarray):
            self._space_of(found.eligible.shape[-1])._check_eligible(found.eligible)
        return found

    @property
    def _encoder(self) -> Any:
        return self.encoder

    def _without_encoders(self) -> Self | None:
        if isinstance(self.model, jax.tree_util.Partial):  # a plain function is never compiled
            return None
        return self._changed(encoder=None, action_encoder=None)

    def _n_scores(self, row: Any) -> int:
        table = self._candidates(row, None, None).action_features
        return output_width(self.model, features_of(self.encoder, row), table)

    @property
    def _model(self) -> Any:
        return self.model

    def _with_encoder(self, change: Callable[[Any], Any]) -> Self:
        return self._changed(encoder=change(self.encoder))
