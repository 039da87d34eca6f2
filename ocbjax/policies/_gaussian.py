"""Policies that draw a linear model from a `models.Gaussian` for each decision."""

import abc
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import Tracer

from ocbjax import distributions
from ocbjax.policies._scoring import ScoringPolicy
from ocbjax.policies._serving import features_of, in_dense_chunks, require_room
from ocbjax.spaces import OneOf, masked, of_action

_CELLS_AT_ONCE = 2**13  # rows x actions; the quadrature multiplies them by its nodes
_of_action = jax.jit(of_action)


class GaussianPolicy(ScoringPolicy):
    """All that `LIG` and `MixedLogit` share."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not hasattr(self.model, "deviation"):
            raise ValueError(
                f"{type(self).__name__} needs a models.Gaussian, got {type(self.model).__name__}"
            )

    def probs(self, context: Any, *, eligible: Any = None, action_features: Any = None) -> Array:
        """The probabilities [n, K] of all actions in context [n, features]."""
        return jnp.exp(self._log_probs(context, eligible))

    def log_prob(
        self, context: Any, action: Any, *, eligible: Any = None, action_features: Any = None
    ) -> Array:
        """The log-probability [n] of action [n] in context [n, features]."""
        log_probs = self._log_probs(context, eligible)
        checked = action if isinstance(action, Tracer) else OneOf(log_probs.shape[-1]).checked(action)
        return _of_action(log_probs, checked)

    def sample(self, key: Array, context: Any, *, eligible: Any = None, action_features: Any = None) -> Array:
        """Actions [n], drawn exactly, with no quadrature."""
        with jax.default_matmul_precision("highest"):
            return _sample(type(self), *self._inputs(context, eligible), self.explore, key)

    def _log_probs(self, context: Any, eligible: Any) -> Array:
        with jax.default_matmul_precision("highest"):
            return _log_probs(type(self), *self._inputs(context, eligible), self.explore)

    def _inputs(self, context: Any, eligible: Any) -> tuple[Array, Array, Any]:
        """The scores, their deviations and the checked mask."""
        scores, deviation = in_dense_chunks(self._moments, self.encoder, context) or self._moments(
            self.encoder, context
        )
        return scores, deviation, self._candidates(scores, eligible, None).eligible

    def _moments(self, encoder: Any, context: Any, _: None = None) -> tuple[Array, Array]:
        features = features_of(encoder, context)
        require_room(self.model, features)
        return _moments(self.model, features)

    @staticmethod
    @abc.abstractmethod
    def _quadrature(scores: Array, deviation: Array) -> Array:
        """Probabilities before exploration."""

    @staticmethod
    @abc.abstractmethod
    def _choose(key: Array, drawn_scores: Array) -> Array: ...

    @staticmethod
    @abc.abstractmethod
    def _rough(key: Array, scores: Array, deviation: Array) -> Array:
        """Cheaper probabilities, for training only."""


def _lig(scores: Array, deviation: Array, nodes: int) -> Array:
    if deviation.shape[-1] == 1:
        return distributions.lig_probs(scores / deviation, nodes=nodes)
    # A `Gaussian` keeps a row's deviations within a ratio of 4.
    return distributions.lig_probs(scores, scale=deviation, nodes=4 * nodes)


class LIG(GaussianPolicy):
    """The Linear Independent Gaussian policy: it draws weights, and plays the highest score.

    Its arguments are `Softmax`'s, with a `models.Gaussian` as the model. Its probabilities are those
    of `distributions.lig_probs`. Source: Sakhi (2023), section 4.5.1.

    They may underflow below 1e-30, so for a log-likelihood use `distributions.lig_log_prob`.
    """

    @staticmethod
    def _quadrature(scores: Array, deviation: Array) -> Array:
        return _lig(scores, deviation, 64)

    @staticmethod
    def _choose(key: Array, drawn_scores: Array) -> Array:
        return drawn_scores.argmax(axis=-1)

    @staticmethod
    def _rough(key: Array, scores: Array, deviation: Array) -> Array:
        return _lig(scores, deviation, 16)


class MixedLogit(GaussianPolicy):
    """Draws weights as `LIG` does, then an action from the softmax of the scores.

    Its probabilities are those of `distributions.mixed_logit_probs`, so scales must be at most 3.
    """

    @staticmethod
    def _quadrature(scores: Array, deviation: Array) -> Array:
        return distributions.mixed_logit_probs(scores, scale=deviation)

    @staticmethod
    def _choose(key: Array, drawn_scores: Array) -> Array:
        return jax.random.categorical(key, drawn_scores)

    @staticmethod
    def _rough(key: Array, scores: Array, deviation: Array) -> Array:
        noise = deviation * jax.random.normal(key, scores.shape, scores.dtype)
        return (jax.nn.softmax(scores + noise) + jax.nn.softmax(scores - noise)) / 2


@jax.jit
def _moments(model: Any, features: Array) -> tuple[Array, Array]:
    return model(features), model.deviation(features)


@functools.partial(jax.jit, static_argnums=0)
def _log_probs(
    kind: type[GaussianPolicy], scores: Array, deviation: Array, eligible: Any, explore: float
) -> Array:
    scores = masked(scores, eligible)
    rows = scores.reshape(-1, scores.shape[-1]), deviation.reshape(-1, deviation.shape[-1])
    batch_size = max(1, _CELLS_AT_ONCE // scores.shape[-1])
    probs = jax.lax.map(lambda row: kind._quadrature(*row), rows, batch_size=batch_size).reshape(scores.shape)
    eligible = jnp.ones(probs.shape, bool) if eligible is None else eligible
    probs *= eligible
    total = probs.sum(axis=-1, keepdims=True)
    probs = jnp.where(jnp.abs(total - 1) < 1e-3, probs / total, jnp.nan)  # never hide a failed quadrature
    probs = (1 - explore) * probs + explore * eligible / eligible.sum(axis=-1, keepdims=True)
    return jnp.where(probs == 0, -jnp.inf, jnp.log(jnp.where(probs == 0, 1, probs)))  # with a finite gradient


@functools.partial(jax.jit, static_argnums=0)
def _sample(
    kind: type[GaussianPolicy], scores: Array, deviation: Array, eligible: Any, explore: float, key: Array
) -> Array:
    weights_key, action_key, coin_key, uniform_key = jax.random.split(key, 4)
    scores = masked(scores, eligible)
    scores -= scores.max(axis=-1, keepdims=True)  # or huge tied scores would round the noise away
    drawn = scores + deviation * jax.random.normal(weights_key, scores.shape, scores.dtype)
    uniform = jax.random.randint(uniform_key, scores.shape[:-1], 0, scores.shape[-1])
    if eligible is not None:
        uniform = jax.random.categorical(uniform_key, jnp.log(eligible * 1.0))
    explores = jax.random.bernoulli(coin_key, jnp.asarray(explore, float), uniform.shape)
    return jnp.where(explores, uniform, kind._choose(action_key, drawn))
