"""Finitely many contexts, in which every action's mean reward is known."""

import contextlib
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from ocbjax import _checks, _devices
from ocbjax._candidates import Candidates
from ocbjax.batch import Batch, Shared, Source
from ocbjax.distributions import plackett_luce_marginals, plackett_luce_sample, plackett_luce_slot_log_probs
from ocbjax.policies import InSpace, Policy, require_space
from ocbjax.spaces import ActionSpace, OneOf, Slates, masked

_LEAVES = "context", "mean_reward", "logging_probs", "eligible", "examination", "_cumulative"
_SURE_GAP = 100.0  # between two scores, of which the higher then always comes first


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Population:
    """A pytree of m equally likely contexts, with a logger and Bernoulli rewards.

    Attributes:
        context: [m, features].
        mean_reward: [m, K], each action's probability of a reward of 1.
        logging_probs: [m, K].
        eligible: a mask [m, K], as in `Logs`.
        action_features: [K, f].
        examination: [L], to log slates. Slot l then earns 1 with probability examination_l times its item's
            `mean_reward`, and a table of probabilities is the first slot's, of a Plackett-Luce policy.

    >>> Population([[0.0], [1.0]], [[1, 0], [0.5, 0]], [[0.5, 0.5]] * 2).value([[1, 0]] * 2)
    0.75
    """

    context: Any
    mean_reward: Any
    logging_probs: Any
    _: dataclasses.KW_ONLY
    eligible: Any = None
    action_features: Any = None
    examination: Any = None
    _cumulative: Any = dataclasses.field(init=False)
    _shared: Shared | None = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        own, context = vars(self), _checks.finite_matrix("context", self.context)
        mean = _checks.probabilities("mean_reward", self.mean_reward, ndim=2, sum_to_1=False)
        _checks.same_rows("mean_reward", len(mean), "context", len(context))
        if not mean.size:
            raise ValueError(f"mean_reward needs a context and an action, got shape {mean.shape}")
        own.update(context=jnp.array(context, float), mean_reward=jnp.array(mean, float), _shared=None)
        if self.action_features is not None:
            features = _checks.finite_matrix("action_features", self.action_features).astype(np.float32)
            _checks.same_rows("action_features", len(features), "the list of actions", mean.shape[1])
            own.update(action_features=features, _shared=Shared(features))
        if self.eligible is not None:
            mask = _checks.ids("eligible", self.eligible, ndim=2, low=0, count=2)
            own["eligible"] = jnp.array(self._shaped("eligible", mask), bool)
        if self.examination is not None:
            own["examination"] = jnp.array(
                _checks.probabilities("examination", self.examination, ndim=1), float
            )
        probs = self._checked("logging_probs", self.logging_probs)
        own.update(logging_probs=jnp.array(probs), _cumulative=jnp.array(probs.cumsum(axis=1)))

    def sample(self, key: Array, rows: int) -> Batch:
        """Independent rows of logs. It works under `jit`, with `rows` static, and under `vmap`."""
        return self._draw(key, _checks.count("rows", rows))[0]

    def value(self, target: Any) -> Any:
        """The exact value of a policy, or of probabilities [m, K]: a float, or an array under `jit`.

        A slate's is the sum over its slots, by `distributions.plackett_luce_marginals`.
        """
        scores = self._scores(target)
        traced = isinstance(scores, Tracer) or isinstance(self.mean_reward, Tracer)
        xp: Any = jnp if traced else np
        if self.examination is None:
            seen = target if isinstance(target, Tracer) else xp.exp(scores)  # which keeps the gradient at 0
        else:
            with contextlib.nullcontext() if traced else _devices.float64():
                marginals = xp.asarray(plackett_luce_marginals(scores, len(self.examination)))
            seen = (marginals * xp.asarray(self.examination)[None, :, None]).sum(axis=1)
        value = (seen * xp.asarray(self.mean_reward)).sum(axis=1).mean()
        return value if traced else float(value)

    def __repr__(self) -> str:
        return f"Population(contexts={len(self.context)}, features={self.context.shape[-1]}, {self._space})"

    @property
    def _space(self) -> ActionSpace:
        size = self.mean_reward.shape[-1]
        return OneOf(size) if self.examination is None else Slates(size, self.examination.shape[-1])

    def _draw(self, key: Array, rows: int) -> tuple[Batch, Array]:
        """With each row's place among the contexts."""
        (of_place, of_action, of_reward), slots = jax.random.split(key, 3), self._space.slots
        place = jax.random.randint(of_place, (rows,), 0, len(self.context))
        probs, by_slot = self.logging_probs[place], {}
        if slots:
            action = plackett_luce_sample(of_action, jnp.log(probs), slate_size=slots)
            mean = self.mean_reward[place[:, None], action] * self.examination[None]
            each = (
                1.0 * jax.random.bernoulli(of_reward, mean),
                plackett_luce_slot_log_probs(jnp.log(probs), action),
            )
            by_slot = {"slot_reward": each[0], "slot_log_propensity": each[1]}
            reward, log_propensity = (column.sum(axis=1) for column in each)
        else:  # one random number a row, where `categorical` would draw K
            # A draw of exactly 0 would pick the first action, however small its probability.
            drawn = jax.random.uniform(of_action, (rows, 1)) + jnp.finfo(probs.dtype).eps / 2
            action = (self._cumulative[place] <= drawn).sum(axis=1)
            reward = jax.random.bernoulli(of_reward, self.mean_reward[place, action]).astype(probs.dtype)
            log_propensity = jnp.log(self.logging_probs[place, action])
        source = Source(rows, rows, (0.0, float(slots or 1)), self._space, self._shared)
        eligible = None if self.eligible is None else self.eligible[place]
        columns = self.context[place], action, reward, log_propensity, probs, jnp.arange(rows)
        return Batch(*columns, source, eligible, **by_slot), place

    def _scores(self, target: Any) -> Any:
        """Log-probabilities [m, K]; for slates, up to a constant. They are float64, unless traced."""
        candidates = Candidates(self.eligible, self.action_features)
        require_space(target, self._space)
        if isinstance(target, InSpace) and self._space.slots:
            if target.explore:
                raise ValueError("the value of a slate policy that explores is not known: use explore=0")
            scores = target._scores(self.context, action_features=self.action_features)
            scores = masked(self._shaped("the target's scores", scores), self.eligible)
            if target.greedy:
                scores = -_SURE_GAP * jnp.argsort(jnp.argsort(-scores))
            return scores if isinstance(scores, Tracer) else np.asarray(scores, np.float64)
        if hasattr(target, "probs"):
            target = target.probs(self.context, **candidates.keywords_for(target.probs))
        elif isinstance(target, Policy) and not self._space.slots:
            ask, (count, size) = target.log_prob, self.mean_reward.shape
            each = [ask(self.context, np.full(count, a), **candidates.keywords_for(ask)) for a in range(size)]
            target = jnp.exp(jnp.stack(each, axis=1))
        if isinstance(target, Tracer) or isinstance(self.mean_reward, Tracer):
            return jnp.log(self._shaped("target", jnp.asarray(target)))
        with np.errstate(divide="ignore"):
            return np.log(self._checked("target", target))

    def _checked(self, name: str, probs: Any) -> np.ndarray:
        probs = self._shaped(name, _checks.probabilities(name, probs, ndim=2)).astype(np.float64)
        if self.eligible is not None:
            valid = np.asarray(self.eligible) | (probs == 0)
            _checks.require(name, probs, valid, "must be 0 for an ineligible action")
        played, slots = (probs >= np.finfo(np.float32).tiny).sum(axis=1), self._space.slots
        _checks.require(f"the number of items in {name}", played, played >= slots, f"must fill {slots} slots")
        return probs / probs.sum(axis=1, keepdims=True)

    def _shaped(self, name: str, table: Any) -> Any:
        if table.shape != self.mean_reward.shape:
            raise ValueError(
                f"{name} must have mean_reward's shape {self.mean_reward.shape}, got {table.shape}"
            )
        return table


def _unflatten(shared: Shared | None, leaves: Any) -> Population:
    """It skips the checks, since the leaves may be traced."""
    env, features = object.__new__(Population), shared and shared.array
    vars(env).update(zip(_LEAVES, leaves, strict=True), _shared=shared, action_features=features)
    return env


jax.tree_util.register_pytree_node(
    Population, lambda env: ([getattr(env, name) for name in _LEAVES], env._shared), _unflatten
)
