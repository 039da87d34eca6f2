"""Policies that score every action."""

import abc
import dataclasses
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import Tracer

from ocbjax import _checks
from ocbjax._columns import Schema, schema_of
from ocbjax.policies._certifiable import Certifiable
from ocbjax.policies._serving import Model, Named, frozen, run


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

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(cls, ["model", "encoder"], ["explore"])

    def __post_init__(self) -> None:
        _checks.fraction("explore", self.explore, closed=True)
        object.__setattr__(self, "model", frozen(self.model))

    def probs(self, context: Any) -> Array:
        """The probabilities [n, K] of all actions in context [n, features]."""
        return jnp.exp(self._log_probs(context))

    def log_prob(self, context: Any, action: Any) -> Array:
        """The log-probability [n] of action [n] in context [n, features]."""
        log_probs = self._log_probs(context)
        if not isinstance(action, Tracer):
            action = _checks.ids("action", action, ndim=1, low=0, count=log_probs.shape[-1])
        return of_action(log_probs, action)

    def sample(self, key: Array, context: Any) -> Array:
        """Actions [n], drawn independently for the rows of context [n, features]."""
        return jax.random.categorical(key, self._log_probs(context))

    def __repr__(self) -> str:
        model, certified = type(self.model).__name__, self.certificate is not None
        return f"{type(self).__name__}({model}, explore={self.explore}, certified={certified})"

    @property
    def _schema(self) -> Schema | None:
        return schema_of(self.encoder)

    @abc.abstractmethod
    def _log_probs(self, context: Any) -> Array:
        """Of every choice, on the last axis, with exploration."""


class RulePolicy(ScoringPolicy):
    """A policy whose probabilities follow from the scores alone."""

    @staticmethod
    @abc.abstractmethod
    def _act(scores: Array) -> Array:
        """Log-probabilities before exploration."""

    @staticmethod
    def _choices(scores: Array) -> Array:
        """The model's scores, with the alternatives on the last axis."""
        return scores

    def _log_probs(self, context: Any) -> Array:
        steps = map(jax.tree_util.Partial, (self._choices, self._act))
        finish = jax.tree_util.Partial(_explored, *steps, float(self.explore))
        return run(self.model, self.encoder, context, finish)


class Softmax(RulePolicy):
    """Plays a with probability (1 - explore) softmax(scores)_a + explore / K.

    Args:
        model: an NNX module, which is copied, or a pure function, from contexts to scores [n, K].
        explore: the probability of a uniformly random action.
        encoder: a pytree that is called on contexts before the model.

    >>> Softmax(lambda x: x, explore=0.5).probs([[0.0, 0.0]]).tolist()
    [[0.5, 0.5]]
    """

    @staticmethod
    def _act(scores: Array) -> Array:
        return jax.nn.log_softmax(scores)


class Greedy(RulePolicy):
    """Plays the action with the highest score, the first if tied. Its arguments are `Softmax`'s."""

    @staticmethod
    def _act(scores: Array) -> Array:
        return jnp.log(jax.nn.one_hot(scores.argmax(axis=-1), scores.shape[-1], dtype=scores.dtype))


@jax.jit
def _explored(choices: Model, act: Model, explore: Array, scores: Array) -> Array:
    scores = choices(scores)
    log_probs = jnp.logaddexp(jnp.log1p(-explore) + act(scores), jnp.log(explore / scores.shape[-1]))
    # An argmax would hide a broken model behind an arbitrary action.
    return jnp.where(jnp.isnan(scores).any(axis=-1, keepdims=True), jnp.nan, log_probs)


@jax.jit
def of_action(log_probs: Array, action: Array) -> Array:
    """NaN for an action out of range, which cannot raise in compiled code."""
    if action.shape != log_probs.shape[:-1]:
        raise ValueError(f"action must have shape {log_probs.shape[:-1]}, got {action.shape}")
    return jnp.take_along_axis(log_probs, action[..., None], axis=-1, wrap_negative_indices=False)[..., 0]
