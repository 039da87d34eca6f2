"""Policies whose probabilities follow from a model's scores by the rule of an action space."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from ocbjax import _checks
from ocbjax.policies._certifiable import Certifiable
from ocbjax.policies._lineage import register_policy
from ocbjax.policies._scoring import ScoringPolicy
from ocbjax.policies._serving import Model, run
from ocbjax.policies._wording import Rules
from ocbjax.spaces import ActionSpace, Labels, OneOf


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Rule:
    """A way to act on scores. If `space` is a class, their number is its size."""

    space: Any
    greedy: bool

    def space_of(self, n_scores: int) -> ActionSpace:
        return self.space(n_scores) if isinstance(self.space, type) else self.space._resized(n_scores)


class RulePolicy(ScoringPolicy):
    _rule: ClassVar[Rule]

    def probs(self, context: Any, *, eligible: Any = None, action_features: Any = None) -> Array:
        """The probabilities [n, K] of all actions in context [n, features]; [n, L] of including labels.

        Here and in the other methods, `eligible` and `action_features` are as in `Logs`.
        """
        return self._run(_probs, context, eligible, action_features)

    def log_prob(
        self, context: Any, action: Any, *, eligible: Any = None, action_features: Any = None
    ) -> Array:
        """The log-probability [n] of each row's action in context [n, features]."""
        return self._of_actions(_log_prob, context, action, eligible, action_features)

    def sample(self, key: Array, context: Any, *, eligible: Any = None, action_features: Any = None) -> Array:
        """Actions, drawn independently for the rows of context [n, features]."""
        return self._run(_sample, context, eligible, action_features, key)

    def _space_of(self, n_scores: int) -> ActionSpace:
        return self._rule.space_of(n_scores)

    def _of_actions(self, step: Any, context: Any, action: Any, *candidates: Any) -> Array:
        if isinstance(action, Tracer):
            return self._run(step, context, *candidates, action)[0]
        with np.errstate(invalid="ignore"):  # the check comes last, since only the model knows its width
            ids = _checks.numeric("action", action, ndim=(1, 2)).astype(np.int32)
        found, no_scores = self._run(step, context, *candidates, ids)
        self._space_of(no_scores.shape[-1]).checked(action)
        return found

    def _scores(self, context: Any, *, action_features: Any = None) -> Array:
        features = self._candidates(context, None, action_features).action_features
        return run(self.model, self.encoder, context, action_features=features)

    def _run(self, step: Any, context: Any, eligible: Any, action_features: Any, *arguments: Any) -> Any:
        eligible, action_features = self._candidates(context, eligible, action_features)
        options = {"explore": float(self.explore), "eligible": eligible}
        finish = jax.tree_util.Partial(step, self._rule, options, *arguments)
        return run(self.model, self.encoder, context, finish, action_features)


class Softmax(RulePolicy):
    """Plays a with probability (1 - explore) softmax(scores)_a + explore / K, among K eligible actions.

    Args:
        model: an NNX module, which is copied, or a pure function, from contexts to scores [n, K]. If it
            has a second argument, that gets the action features [n, K, f].
        explore: the probability of a uniformly random action.
        encoder: a pytree that is called on contexts before the model.
        action_encoder: the same, for action features.

    >>> Softmax(lambda x: x, explore=0.5).probs([[0.0, 0.0]]).tolist()
    [[0.5, 0.5]]
    """

    _rule = Rule(OneOf, greedy=False)


class Greedy(RulePolicy):
    """Plays the action with the highest score, the first if tied. Its arguments are `Softmax`'s.

    One that was learned as a tree, or as steps, prints as its rules.
    """

    _rule = Rule(OneOf, greedy=True)

    def __str__(self) -> str:
        return str(self._in_words or repr(self))

    def _repr_html_(self) -> str | None:
        return rules.html() if (rules := self._in_words) else None

    @property
    def _in_words(self) -> Rules | None:
        return Rules.of(self.model, self.encoder, self.explore)


class Factorised(RulePolicy):
    """Includes label l with probability (1 - explore) sigmoid(scores_l) + explore / 2, independently.

    It has 2^L actions, which are 0/1 rows, and costs O(L). Its arguments are `Softmax`'s, with scores
    [n, L]. Source: Swaminathan and Joachims (2015), "Counterfactual risk minimization".

    >>> round(float(Factorised(lambda x: x).log_prob([[0.0] * 1000], [[1] * 1000])[0]))
    -693
    """

    _rule = Rule(Labels, greedy=False)


class GreedyFactorised(RulePolicy):
    """Includes the labels whose scores are positive. Its arguments are `Factorised`'s."""

    _rule = Rule(Labels, greedy=True)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class InSpace(RulePolicy, register=False):
    """The softmax or `greedy` policy of any `spaces.ActionSpace`. Its other arguments are `Softmax`'s."""

    space: ActionSpace
    greedy: bool = False

    @property
    def _rule(self) -> Rule:  # pyright: ignore[reportIncompatibleVariableOverride]
        return Rule(self.space, self.greedy)

    def slot_probs(
        self, context: Any, action: Any, *, eligible: Any = None, action_features: Any = None
    ) -> Array:
        """Each choice's probability, given the earlier ones: for slates, the propensities [n, L] to log."""
        return jnp.exp(self._of_actions(_choice_log_probs, context, action, eligible, action_features))


register_policy(InSpace, ("model", "encoder", "action_encoder"), ("explore", "space", "greedy"))

_NAMED = {kind._rule: kind for kind in (Softmax, Greedy, Factorised, GreedyFactorised)}


def policy_in(space: ActionSpace, model: Model, *, greedy: bool, **options: Any) -> RulePolicy:
    """The policy of a model, in the class that files and users know it by, if there is one."""
    kind = _NAMED.get(Rule(type(space), greedy))
    return kind(model, **options) if kind else InSpace(model, space=space, greedy=greedy, **options)


def require_space(policy: Any, space: ActionSpace) -> None:
    """Policies of different spaces can give probabilities of one shape, so no shape reveals the mistake."""
    if isinstance(policy, Certifiable) and policy._space_of(space.n_scores) != space:
        if space.slots and isinstance(policy, InSpace):
            raise ValueError(f"a policy of {policy.space} does not fit {space}")
        fitting = _NAMED.get(Rule(type(space), greedy=False), InSpace).__name__
        raise ValueError(
            f"a {type(policy).__name__} policy does not fit {type(space).__name__} actions: use {fitting}"
        )


@jax.jit
def _probs(rule: Rule, options: dict[str, Any], scores: Array) -> Array:
    space = rule.space_of(scores.shape[-1])
    if not space.independent:
        raise ValueError(f"no table holds the probabilities of {space}: use log_prob or sample")
    return space._probs_of(jnp.exp(space.log_table(scores, None, greedy=rule.greedy, **options)))


@jax.jit
def _log_prob(rule: Rule, options: dict[str, Any], action: Array, scores: Array) -> tuple[Array, Array]:
    """With no rows of the scores, whose width is all that is wanted of them."""
    space = rule.space_of(scores.shape[-1])
    log_prob = space.log_prob(scores, action.astype(jnp.int32), greedy=rule.greedy, **options)
    return log_prob, jnp.zeros((0, scores.shape[-1]))


@jax.jit
def _choice_log_probs(
    rule: Rule, options: dict[str, Any], action: Array, scores: Array
) -> tuple[Array, Array]:
    space = rule.space_of(scores.shape[-1])
    each = space.choice_log_probs(scores, action.astype(jnp.int32), greedy=rule.greedy, **options)
    return each, jnp.zeros((0, scores.shape[-1]))


@jax.jit
def _sample(rule: Rule, options: dict[str, Any], key: Array, scores: Array) -> Array:
    return rule.space_of(scores.shape[-1]).sample(key, scores, greedy=rule.greedy, **options)
