"""Matching the columns and actions of logs with those of a policy or a reward model, by name."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import Schema, cells, schema_of
from ocbjax.logs import Logs
from ocbjax.objectives import RewardModel
from ocbjax.policies import Certifiable, Policy
from ocbjax.spaces import OneOf


@dataclasses.dataclass(frozen=True, eq=False)
class Matched:
    """A policy that takes the columns and the action ids of some logs."""

    policy: Any
    columns: list[int] | slice  # the place among the logs' columns of each of the policy's
    ids: NDArray[np.intp] | None  # the policy's id for each action of the logs, or -1; None if they agree

    def log_prob(self, context: Any, action: Any) -> Any:
        if self.ids is None:
            return self.policy.log_prob(context[:, self.columns], action)
        ids = self.ids[action]
        return np.where(ids >= 0, self.policy.log_prob(context[:, self.columns], ids.clip(min=0)), -np.inf)

    def probs(self, context: Any) -> Any:
        probs = np.asarray(self.policy.probs(context[:, self.columns]))
        return probs if self.ids is None else np.where(self.ids >= 0, probs[:, self.ids], 0)

    def _n_scores(self, row: NDArray[Any]) -> int:
        return self.policy._n_scores(row[:, self.columns]) if self.ids is None else len(self.ids)


@dataclasses.dataclass(frozen=True)
class Always:
    """The policy of one action for everyone."""

    action: int
    n_actions: int

    def log_prob(self, context: Any, action: Any) -> Any:
        return np.where(action == self.action, 0.0, -np.inf)

    def probs(self, context: Any) -> Any:
        return np.broadcast_to(np.arange(self.n_actions) == self.action, (len(context), self.n_actions))


@dataclasses.dataclass(frozen=True)
class OfTheseLogs:
    """A reward model from other rows of the same logs, which takes their contexts as they are."""

    predict: Callable[[Any], Any]

    def __call__(self, context: Any) -> Any:
        return self.predict(context)


def match(logs: Logs, target: Any) -> tuple[Logs, Any]:
    """Logs and a target that agree on columns and actions.

    The logs keep their cells and ids, and gain any actions that only the target has, after their own.
    """
    if isinstance(target, Always):
        return logs, target
    if not isinstance(target, Certifiable):
        if isinstance(target, Policy) and logs.columns:  # it may read a missing value, but not text's codes
            cells.require_numbers(np.nan_to_num(logs.context), logs.columns, "a policy of your own")
        return _widened(logs, target), target
    schema = getattr(target, "_schema", None)
    columns = _column_places(schema, logs, "a policy that was not learned from a table")
    if schema is None:
        return _widened(logs, target), target
    if _by_position(schema, logs):
        return logs, Matched(target, columns, None)
    width = n_scores_of(target, logs.context[:1, columns])
    if schema.action_names is None and logs.action_names is None:
        logs = _with_actions(logs, width)
        ids = np.arange(logs.n_actions)
        return logs, Matched(target, columns, np.where(ids < width, ids, -1))
    own, logged = schema.action_names or _numerals(width), _action_names(logs)
    if own == logged:
        return logs, Matched(target, columns, None)
    names = logged + tuple(name for name, id_ in zip(own, _ids(own, logged), strict=True) if id_ < 0)
    if len(names) == len(logged) + len(own):
        raise ValueError(
            f"the policy plays {cells.listed(own, 5)}, but the logs hold none of those: they have "
            f"{cells.listed(logged, 5)}"
        )
    logs = _with_actions(logs, len(names))._replace(action_names=names)
    return logs, Matched(target, columns, _ids(names, own))


def match_rewards(logs: Logs, model: Any, predict: Callable[..., Any]) -> Callable[..., Any]:
    """`predict`, which calls `model` on a context, made to take the logs' columns and give their actions.

    An action that the model does not know gets the row's mean prediction.
    """
    if isinstance(model, OfTheseLogs):
        return predict
    schema = schema_of(model._encoder) if isinstance(model, RewardModel) else None
    columns = _column_places(schema, logs, "a reward model that was not fitted on a table")
    if schema is None or _by_position(schema, logs):
        return lambda context, *rest: predict(context[:, columns], *rest)
    own = schema.action_names or _numerals(model(logs.context[:1, columns]).shape[1])
    ids = _ids(_action_names(logs), own)
    if (ids < 0).all():
        raise ValueError(f"the reward model knows {cells.listed(own, 5)}, but the logs hold none of those")

    def matched(context: Any, *rest: Any) -> NDArray[Any]:
        predicted = np.asarray(predict(context[:, columns], *rest))
        return np.where(ids >= 0, predicted[:, ids], predicted.mean(axis=1, keepdims=True))

    return matched


def _column_places(schema: Schema | None, logs: Logs, reader: str) -> list[int] | slice:
    if schema is None or schema.names is None:
        cells.require_numbers(logs.context, logs.columns, reader)
        return slice(None)
    if logs.columns in (None, schema.names):
        return slice(None)
    return cells.positions(schema.names, logs.columns or (), "the logs' context")


def _by_position(schema: Schema, logs: Logs) -> bool:
    """Whether the logs state a number of actions, and give no names to match."""
    if logs.action.ndim > 1:  # only single actions have names
        return True
    if logs.action_names or logs._actions_inferred:
        return False
    return schema.action_names is None or len(schema.action_names) == logs.n_actions


def _widened(logs: Logs, target: Any) -> Logs:
    """Ids that were counted from a file stop at the largest that it happens to hold."""
    if logs.action_names or not logs._actions_inferred:
        return logs
    return _with_actions(logs, n_scores_of(target, logs.context[:1]))


def _with_actions(logs: Logs, count: int) -> Logs:
    """With at least so many. The logger never plays those that are added."""
    if (added := count - logs.n_actions) <= 0:
        return logs
    probs = None if logs.logging_probs is None else np.pad(logs.logging_probs, ((0, 0), (0, added)))
    return logs._replace(space=OneOf(count), logging_probs=probs)


def n_scores_of(target: Any, row: NDArray[Any]) -> int:
    """The width of the target's table of probabilities, or 0 if it does not say."""
    if isinstance(target, Certifiable | Matched):
        return target._n_scores(row)
    shape = np.shape(target.probs(row) if hasattr(target, "probs") else target)
    return shape[1] if len(shape) == 2 else 0


def _action_names(logs: Logs) -> tuple[str, ...]:
    return logs.action_names or _numerals(logs.n_actions)


def _numerals(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _ids(names: Sequence[str], known: Sequence[str]) -> NDArray[np.intp]:
    place = {cells.action_key(name): number for number, name in enumerate(known)}
    return np.array([place.get(cells.action_key(name), -1) for name in names], np.intp)
