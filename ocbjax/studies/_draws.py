"""One run's logs, with what the target and the reward model say of their rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ocbjax import _checks
from ocbjax._candidates import Candidates, scores_of
from ocbjax.batch import Batch, Source
from ocbjax.distributions import plackett_luce_marginals
from ocbjax.environments import Population
from ocbjax.logs import Logs
from ocbjax.spaces import OneOf, of_action


class Tables(NamedTuple):
    scores: Any  # [n, K], the target's log-probabilities
    predicted: Any = None  # [n, K]; for slates [n, L, K]
    marginals: Any = None  # two of [n, L, K]: the target's and the logger's
    log_prob: Any = None  # [n], of the logged single action
    predictions: Any = None  # `Rows.predicted_logged` and `Rows.direct`, if they are known already


Draw = Callable[[Array, int], tuple[Batch, Tables]]


def drawing(env: Any, target: Any, reward_model: Any, *, marginals: bool) -> Draw:
    """A pytree. A population's tables are made once, so its target need not be traceable."""
    if type(env) is not Population:
        if not (hasattr(target, "probs") and (reward_model is None or callable(reward_model))):
            raise ValueError(
                "in an environment of your own, the target must be a policy with probs, and any "
                "reward_model a function of contexts"
            )
        return Partial(lambda key, rows: _from_own(env.sample(key, rows), target, reward_model))
    tables, space = Tables(jax.device_put(env._scores(target))), env._space
    if reward_model is not None:
        if callable(reward_model):
            reward_model = scores_of(reward_model, env.context, env.action_features)
        given = _checks.numeric("reward_model", reward_model, ndim=(2, 3))
        shape = len(env.context), *space.shape
        if given.shape != shape:
            raise ValueError(f"reward_model must give shape {shape}, got {given.shape}")
        _checks.require("reward_model", given, np.isfinite(given), "must be finite")
        tables = tables._replace(predicted=jax.device_put(given.astype(float)))
    if marginals and space.slots:
        both = tables.scores, jnp.log(env.logging_probs)
        tables = tables._replace(marginals=[plackett_luce_marginals(each, space.slots) for each in both])
    return Partial(_from_population, env, tables)


def _from_population(env: Population, tables: Tables, key: Array, rows: int) -> tuple[Batch, Tables]:
    batch, place = env._draw(key, rows)
    own = jax.tree.map(lambda table: table[place], tables)
    if env.examination is not None:
        return batch, own
    # These are read from the population's tables, so that most estimators need no array [n, K].
    own = own._replace(log_prob=tables.scores[place, batch.action])
    if tables.predicted is not None:
        direct = (jnp.exp(tables.scores) * tables.predicted).sum(axis=1)
        own = own._replace(predictions=(tables.predicted[place, batch.action], direct[place]))
    return batch, own


def _from_own(batch: Batch, target: Any, reward_model: Any) -> tuple[Batch, Tables]:
    if not isinstance(batch, Batch) or batch.action.ndim != 1:
        raise ValueError("the sample of an environment of your own must be a Batch of single actions")
    probs = target.probs(
        batch.context, **Candidates(batch.eligible, batch.features).keywords_for(target.probs)
    )
    source = batch.source or Source(len(probs), len(probs), (0.0, 1.0), OneOf(probs.shape[1]))
    predicted = None if reward_model is None else scores_of(reward_model, batch.context, batch.features)
    scores = jnp.log(probs)
    return batch._replace(source=source), Tables(scores, predicted, log_prob=of_action(scores, batch.action))


def logs_of(batch: Batch) -> Logs:
    """The inverse of `Logs.batch`, for independent rows."""
    source, slates = batch.source, batch.slot_reward is not None
    if source is None and batch.logging_probs is None:
        raise ValueError("the environment's Batch needs logging_probs, which tell the number of actions")
    return Logs(
        context=batch.context,
        action=batch.action,
        reward=batch.slot_reward if slates else batch.reward,  # pyright: ignore[reportArgumentType]
        log_propensity=batch.slot_log_propensity if slates else batch.log_propensity,
        space=source.space if source else OneOf(np.shape(batch.logging_probs)[1]),  # pyright: ignore[reportArgumentType, reportCallIssue]
        reward_range=source.reward_range if source and not slates else (0, 1),
        logging_probs=batch.logging_probs,
        eligible=batch.eligible,
        action_features=batch.features,
        exact_propensities=True,
    )
