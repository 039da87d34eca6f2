"""Policies that choose a set of labels, one label at a time."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import Tracer

from ocbjax import _checks
from ocbjax.policies._certifiable import Certifiable
from ocbjax.policies._scoring import Greedy, RulePolicy, Softmax, of_action


def off_or_on(scores: Array) -> Array:
    """Scores [..., L] of labels, as scores [..., L, 2] of leaving each out and of including it."""
    return jnp.stack([jnp.zeros_like(scores), scores], axis=-1)


class LabelPolicy(RulePolicy):
    """All that `Factorised` and `GreedyFactorised` share: each label is a choice between two actions."""

    _choices = staticmethod(off_or_on)

    def probs(self, context: Any) -> Array:
        """The probability [n, L] of including each label."""
        return super().probs(context)[..., 1]

    def log_prob(self, context: Any, action: Any) -> Array:
        """The log-probability [n] of the 0/1 rows action [n, L]."""
        if not isinstance(action, Tracer):
            action = _checks.ids("action", action, ndim=2, low=0, count=2)
        return of_action(self._log_probs(context), action.astype(jnp.int32)).sum(axis=-1)

    def sample(self, key: Array, context: Any) -> Array:
        """0/1 rows [n, L], with every label drawn independently."""
        return jax.random.categorical(key, self._log_probs(context))


class Factorised(LabelPolicy):
    """Includes label l with probability (1 - explore) sigmoid(scores_l) + explore / 2, independently.

    It has 2^L actions, and costs O(L). Its arguments are `Softmax`'s, with scores [n, L].
    Source: Swaminathan and Joachims (2015), "Counterfactual risk minimization".

    >>> round(float(Factorised(lambda x: x).log_prob([[0.0] * 1000], [[1] * 1000])[0]))
    -693
    """

    _act = staticmethod(Softmax._act)


class GreedyFactorised(LabelPolicy):
    """Includes the labels whose scores are positive. Its arguments are `Factorised`'s."""

    _act = staticmethod(Greedy._act)


def require_kind(policy: Any, *, multi_label: bool) -> None:
    """Both kinds give probabilities [n, width], so no shape would reveal the mistake."""
    if isinstance(policy, Certifiable) and isinstance(policy, LabelPolicy) != multi_label:
        wanted = "sets of labels: use Factorised" if multi_label else "single ids: use Softmax"
        raise ValueError(f"a {type(policy).__name__} policy does not fit actions that are {wanted}")
