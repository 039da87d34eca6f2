"""Logs with named columns or actions: encoding them to learn, and lining them up with a policy to judge.

To learn, call `fit_schema` on training rows, train on `encoded` logs, and `attach` the schema to the policy.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import Column, Schema, TableEncoder, cells, schema_of
from ocbjax.logs import Logs
from ocbjax.objectives._reward_model import RewardModel
from ocbjax.policies import Policy, Shortlist
from ocbjax.policies._factorised import require_kind
from ocbjax.policies._scoring import ScoringPolicy

Learnable = TypeVar("Learnable", bound=ScoringPolicy | Shortlist)


def fit_schema(training: Logs) -> Schema | None:
    """None for logs that name nothing. The rows must be ones that no bound will use."""
    if training.columns is None:
        return unfitted_schema(training, "")
    columns = tuple(
        Column.fit(name, values, categorical=name in training._categorical)
        for name, values in zip(training.columns, training.context.T, strict=True)
    )
    return Schema(columns, training.action_names)


def unfitted_schema(logs: Logs, user: str) -> Schema | None:
    """The names alone, for a `user` that has no rows to spare for fitting."""
    if logs.columns is None:
        return None if logs.action_names is None else Schema(None, logs.action_names)
    if logs._categorical:
        raise ValueError(f"{user} cannot encode the categories of column {logs._categorical[0]!r}")
    cells.require_numbers(logs.context, logs.columns, user)
    return Schema(tuple(map(Column, logs.columns)), logs.action_names)


def encoded(logs: Logs, schema: Schema | None) -> Logs:
    """The logs with finite features and no names. They must have the columns that `schema` was fitted on."""
    if schema is None:
        return logs
    return logs._replace(
        context=schema.encode(logs.context), columns=None, action_names=None, _categorical=()
    )


def table_encoder(scaler: Any, schema: Schema | None) -> Any:
    return scaler if schema is None else TableEncoder(scaler, schema)


def attach(policy: Learnable, schema: Schema | None) -> Learnable:
    """A policy that was trained on `encoded` logs, made to read the table's own cells."""
    if schema is None:
        return policy
    if isinstance(policy, Shortlist):
        encoder = TableEncoder(policy.recommender.encoder, schema)
        return dataclasses.replace(
            policy, recommender=dataclasses.replace(policy.recommender, encoder=encoder)
        )
    return dataclasses.replace(policy, encoder=TableEncoder(policy.encoder, schema))


def column_notes(policy: Any) -> tuple[str, ...]:
    """For a certificate: the columns that the policy reads."""
    schema = getattr(policy, "_schema", None)
    if schema is None or not schema.columns:
        return ()
    read = [
        column.name + (" (as categories)" if column.categories else "")
        for column in schema.columns
        if column.width
    ]
    unused = [column.name for column in schema.columns if not column.width]
    notes = (
        f"The policy reads {', '.join(read)}. The bounds are void if any of these was recorded after the "
        "action, as dwell time is.",
        f"It ignores {', '.join(unused)}, where no value recurs often enough to learn from.",
    )
    return tuple(note for note, names in zip(notes, (read, unused), strict=True) if names)


def action_notes(training: Logs) -> tuple[str, ...]:
    """For a certificate: a warning if a list of actions that nobody stated goes beyond the training rows."""
    if not training._actions_inferred:
        return ()
    absent = np.setdiff1d(np.arange(training.n_actions), training.action).tolist()
    if not absent:
        return ()
    names = [_action_names(training)[action] for action in absent] if training.action_names else absent
    return (
        f"The actions were inferred from the whole table, and no training row has {cells.listed(names, 5)}. "
        "State `actions` or `n_actions`, so that the policy plays only real actions and owes nothing to "
        "the certified rows.",
    )


@dataclasses.dataclass(frozen=True, eq=False)
class LinedUp:
    """A policy that takes the columns and the action ids of some logs."""

    policy: Any
    columns: list[int] | slice  # the place among the logs' columns of each of the policy's
    ids: NDArray[np.intp]  # the policy's id for each action of the logs, or -1

    def log_prob(self, context: Any, action: Any) -> Any:
        if np.ndim(action) == 2:  # labels have no names
            return self.policy.log_prob(context[:, self.columns], action)
        ids = self.ids[action]
        return np.where(ids >= 0, self.policy.log_prob(context[:, self.columns], ids.clip(min=0)), -np.inf)

    def probs(self, context: Any) -> Any:
        return np.where(
            self.ids >= 0, np.asarray(self.policy.probs(context[:, self.columns]))[:, self.ids], 0
        )


def line_up(logs: Logs, target: Any) -> tuple[Logs, Any]:
    """Logs and a target that agree on columns and actions.

    The logs keep their cells and ids, and gain any actions that only the target has, after their own.
    """
    if not isinstance(logs, Logs) or isinstance(target, LinedUp):
        return logs, target
    schema = getattr(target, "_schema", None)
    if isinstance(target, Policy) and (schema is None or schema.columns is None):
        cells.require_numbers(logs.context, logs.columns, "a policy that was not learned from a table")
    if schema is None:
        return _widened(logs, target), target
    require_kind(target, multi_label=bool(logs.n_labels))
    columns = _column_places(schema, logs)
    width = _width(target, logs.context[:1, columns])
    if logs.n_labels or _by_position(schema, logs):
        if isinstance(columns, slice) or width != logs._n_scores:
            return logs, target  # any difference in width is refused with the weights
        return logs, LinedUp(target, columns, np.arange(width))
    if schema.action_names is None and logs.action_names is None:
        logs = logs._replace(n_actions=max(logs.n_actions, width))
        ids = np.arange(logs.n_actions)
        return logs, LinedUp(target, columns, np.where(ids < width, ids, -1))
    own, logged = schema.action_names or _numerals(width), _action_names(logs)
    if own == logged and isinstance(columns, slice):
        return logs, target
    names = logged + tuple(name for name, id_ in zip(own, _ids(own, logged), strict=True) if id_ < 0)
    if len(names) == len(logged) + len(own):
        raise ValueError(
            f"the policy plays {cells.listed(own, 5)}, but the logs hold none of those: they have "
            f"{cells.listed(logged, 5)}"
        )
    logs = logs._replace(n_actions=len(names), action_names=names, logging_probs=None)
    return logs, LinedUp(target, columns, _ids(names, own))


def line_up_rewards(logs: Logs, model: Any, predict: Callable[..., Any]) -> Callable[..., Any]:
    """`predict`, which calls `model` on a context, made to take the logs' columns and give their actions.

    An action that the model does not know gets the row's mean prediction.
    """
    schema = schema_of(model._encoder) if isinstance(model, RewardModel) else None
    if schema is None or schema.columns is None:
        cells.require_numbers(logs.context, logs.columns, "a reward model that was not fitted on a table")
    if schema is None:
        return predict
    columns = _column_places(schema, logs)
    if logs.n_labels or _by_position(schema, logs):
        return lambda context, *rest: predict(context[:, columns], *rest)
    own = schema.action_names or _numerals(model(logs.context[:1, columns]).shape[1])
    ids = _ids(_action_names(logs), own)
    if (ids < 0).all():
        raise ValueError(f"the reward model knows {cells.listed(own, 5)}, but the logs hold none of those")

    def lined_up(context: Any, *rest: Any) -> NDArray[Any]:
        predicted = np.asarray(predict(context[:, columns], *rest))
        return np.where(ids >= 0, predicted[:, ids], predicted.mean(axis=1, keepdims=True))

    return lined_up


def _column_places(schema: Schema, logs: Logs) -> list[int] | slice:
    if schema.names is None or logs.columns is None or schema.names == logs.columns:
        return slice(None)
    return cells.positions(schema.names, logs.columns, "the logs' context")


def _by_position(schema: Schema, logs: Logs) -> bool:
    """Whether the logs state a number of actions, and give no names to match."""
    if logs.action_names or logs._actions_inferred:
        return False
    return schema.action_names is None or len(schema.action_names) == logs.n_actions


def _widened(logs: Logs, target: Any) -> Logs:
    """Ids that were counted from a file stop at the largest that it happens to hold."""
    if logs.action_names or not logs._actions_inferred:
        return logs
    return logs._replace(n_actions=max(logs.n_actions, _width(target, logs.context[:1])))


def _width(target: Any, row: NDArray[Any]) -> int:
    """The target's number of actions, or 0 if it does not say."""
    if isinstance(target, Shortlist):
        return target.n_actions
    shape = np.shape(target.probs(row) if hasattr(target, "probs") else target)
    return shape[1] if len(shape) == 2 else 0


def _action_names(logs: Logs) -> tuple[str, ...]:
    return logs.action_names or _numerals(logs.n_actions)


def _numerals(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _ids(names: Sequence[str], known: Sequence[str]) -> NDArray[np.intp]:
    place = {cells.action_key(name): number for number, name in enumerate(known)}
    return np.array([place.get(cells.action_key(name), -1) for name in names], np.intp)
