"""Matching the columns and actions of logs with those of a policy or a reward model, by name."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax._candidates import Candidates, reads_features
from ocbjax._columns import Picker, Schema, SparseColumns, as_fitted, cells, schema_of
from ocbjax.logs import Logs
from ocbjax.objectives import RewardModel
from ocbjax.policies import Certifiable, Policy, action_columns_of


def _as_they_are(given: NDArray[Any]) -> NDArray[Any]:
    return given


@dataclasses.dataclass(frozen=True, eq=False)
class Matched:
    """A policy that takes the columns and the action ids of some logs."""

    policy: Any
    columns: Picker = _as_they_are
    ids: NDArray[np.intp] | None = None  # its id for each action of the logs, or -1; None if they agree
    action_columns: Picker | None = None  # if it knows actions by their features

    def log_prob(self, context: Any, action: Any, **candidates: Any) -> Any:
        if self.ids is None:
            return self._ask(self.policy.log_prob, context, candidates, action)
        ids = self.ids[action]
        return np.where(
            ids >= 0, self._ask(self.policy.log_prob, context, candidates, ids.clip(min=0)), -np.inf
        )

    def probs(self, context: Any, **candidates: Any) -> Any:
        probs = np.asarray(self._ask(self.policy.probs, context, candidates))
        if self.ids is None:
            return probs
        return np.where((self.ids >= 0)[None] & candidates.get("eligible", True), probs[:, self.ids], 0)

    def scores(self, context: Any, **candidates: Any) -> tuple[Any, Any]:
        """Those of a `RulePolicy`, and the mask of the eligible actions that it knows."""
        eligible, features = Candidates(**candidates)
        scores = np.asarray(self._ask(self.policy._scores, context, {"action_features": features}))
        known = np.ones(scores.shape[1], bool) if self.ids is None else self.ids >= 0
        scores = scores if self.ids is None else scores[:, self.ids]
        return scores, known & (np.ones(scores.shape, bool) if eligible is None else eligible)

    def _ask(self, method: Callable[..., Any], context: Any, candidates: dict[str, Any], *more: Any) -> Any:
        eligible, features = Candidates(**candidates)
        if eligible is not None and self.ids is not None:
            known = np.flatnonzero(self.ids >= 0)
            eligible = eligible[..., known[np.argsort(self.ids[known])]]
            # A row that offers nothing that it knows has a logged action that it does not know.
            eligible = eligible | ~eligible.any(axis=-1, keepdims=True)
        features = None if self.action_columns is None else self.action_columns(features)
        return method(self.columns(context), *more, **Candidates(eligible, features).keywords_for(method))

    def _n_scores(self, row: NDArray[Any]) -> int:
        if self.action_columns is not None:
            return 0
        return self.policy._n_scores(self.columns(row)) if self.ids is None else len(self.ids)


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

    predict: Callable[[Any, Any], Any]
    _pairwise = True

    def __call__(self, context: Any, action_features: Any = None) -> Any:
        return self.predict(context, action_features)


def ask(method: Callable[..., Any], logs: Logs, rows: Any, *more: Any) -> Any:
    """A policy's method on some rows, with as much of their candidates as it takes."""
    return method(logs.context[rows], *more, **logs._candidates.take(rows).keywords_for(method))


def match(logs: Logs, target: Any) -> tuple[Logs, Any]:
    """Logs and a target that agree on columns and actions.

    The logs keep their cells and ids, and gain any actions that only the target has, after their own.
    """
    if isinstance(target, Always):
        return logs, target
    if not isinstance(target, Certifiable):
        if isinstance(target, Policy):
            _require_no_text(logs, target)
        return _widened(logs, target), target
    schema = _renamed(getattr(target, "_schema", None), logs)
    encoder, log_prob = getattr(target, "action_encoder", None), getattr(target, "log_prob", None)
    logs = _with_features(logs, encoder)
    columns = _column_places(schema, logs, "a policy that was not learned from a table")
    if logs.eligible is not None and not Candidates(logs.eligible).keywords_for(log_prob):
        raise ValueError(f"a {type(target).__name__} policy cannot keep to the logs' eligible actions")
    if logs.action_features is not None and reads_features(target._model):
        return logs, Matched(target, columns, None, _feature_places(encoder, logs))
    if schema is None and _plays_codes(logs, target):
        schema = Schema(None, None)
    if schema is None:
        return _widened(logs, target), target if logs.action_features is None else Matched(target)
    if schema.action_names and not logs.action_names and np.ndim(logs._candidates.action_features) == 3:
        raise ValueError("the policy knows actions by name, but these logs' candidates have only features")
    if _by_position(schema, logs):
        return logs, Matched(target, columns, None)
    width = target._n_scores(columns(logs.context[:1]))
    if schema.action_names is None and logs.action_names is None:
        logs = _with_actions(logs, width)
        ids = np.arange(logs.space.n_scores)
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


def match_rewards(logs: Logs, model: Any, predict: Callable[[Any, Any, Any], Any]) -> Callable[[Any], Any]:
    """From `predict(context, action_features, rows)`, which calls `model`, a function of the logs' rows.

    It gives their actions. One that the model does not know gets the row's mean prediction.
    """
    fitted, own_rows = isinstance(model, RewardModel), isinstance(model, OfTheseLogs)
    schema, encoder = (schema_of(model._encoder), model._action_encoder) if fitted else (None, None)
    schema, logs = _renamed(schema, logs), _with_features(logs, encoder)
    columns = (
        _as_they_are
        if own_rows
        else _column_places(schema, logs, "a reward model that was not fitted on a table")
    )
    pairs = logs.action_features is not None and (encoder is not None if fitted else reads_features(model))
    places = _feature_places(encoder, logs) if pairs and not own_rows else _as_they_are

    def at(rows: Any) -> Any:
        features = places(logs._candidates.take(rows).action_features) if pairs else None
        return predict(columns(logs.context[rows]), features, rows)

    if pairs or schema is None or _by_position(schema, logs):
        return at
    own = schema.action_names or _numerals(model(columns(logs.context[:1])).shape[1])
    ids = _ids(_action_names(logs), own)
    if (ids < 0).all():
        raise ValueError(f"the reward model knows {cells.listed(own, 5)}, but the logs hold none of those")

    def matched(rows: Any) -> NDArray[Any]:
        predicted = np.asarray(at(rows))
        return np.where(ids >= 0, predicted[:, ids], predicted.mean(axis=1, keepdims=True))

    return matched


def _require_no_text(logs: Logs, policy: Policy) -> None:
    """A user's own policy may read a missing value, but not text's codes."""
    features = logs._candidates.keywords_for(policy.log_prob).get("action_features")
    for table, columns in (logs.context, logs.columns), (features, logs.action_columns):
        if table is not None and columns:
            cells.require_numbers(np.nan_to_num(table), columns, "a policy of your own")


def _column_places(schema: Schema | None, logs: Logs, reader: str) -> Picker:
    if schema is None or schema.names is None:
        cells.require_numbers(logs.context, logs.columns, reader)
        return _as_they_are
    return _picker(schema, logs.columns, logs._sparse and logs._sparse.context, "the logs' context")


def _feature_places(encoder: Any, logs: Logs) -> Picker:
    if action_columns_of(encoder) is None:
        cells.require_numbers(
            logs.action_features, logs.action_columns, "a model that was not fitted on a table"
        )
        return _as_they_are
    sparse = logs._sparse and logs._sparse.actions
    return _picker(encoder.schema, logs.action_columns, sparse, "the logs' action features")


def _picker(
    schema: Schema, found: tuple[str, ...] | None, sparse: SparseColumns | None, where: str
) -> Picker:
    as_they_are = found == schema.names and not (sparse.former_codes if sparse else _has_categories(schema))
    if found is None or as_they_are:
        return _as_they_are
    if sparse:
        return sparse.picker(schema.columns or (), found, where)
    places = slice(None) if found == schema.names else cells.positions(schema.names or (), found, where)
    return lambda given: as_fitted(given[..., places], schema.columns or ())


def _has_categories(schema: Schema) -> bool:
    return any(column.categories for column in schema.columns or ())


def _renamed(schema: Schema | None, logs: Logs) -> Schema | None:
    return logs._sparse.renamed(schema, logs.action_names) if schema and logs._sparse else schema


def _with_features(logs: Logs, encoder: Any) -> Logs:
    """A file whose actions happen to be fixed names them, but a model may know actions by their features."""
    make = logs._sparse and logs._sparse.fixed_features
    if not (make and logs.action_features is None and action_columns_of(encoder)):
        return logs
    features, columns = make()
    features = np.pad(features, ((0, logs.space.n_scores - len(features)), (0, 0)))
    return logs._replace(action_features=features, action_columns=columns)


def as_trained_on(logs: Logs, schema: Schema | None) -> Logs:
    """The logs with the cells and names that a model would have seen, to tell whether it saw them."""
    if not (schema and schema.columns and logs.columns is not None):
        return logs
    if not logs._sparse and all(column.long_ids_as_text for column in schema.columns if column.categories):
        return logs
    if logs._sparse and schema.action_names == logs._sparse.former_actions and logs._sparse.fixed_features:
        logs = logs._replace(action_names=schema.action_names)
    return logs._replace(context=_column_places(schema, logs, "")(logs.context), columns=schema.names)


def _by_position(schema: Schema, logs: Logs) -> bool:
    """Whether the logs state a number of actions, and give no names to match."""
    if logs.action.ndim > 1 and not logs.space.slots:  # labels have no names
        return True
    if logs.action_names or logs._actions_inferred:
        return False
    return schema.action_names is None or len(schema.action_names) == logs.space.n_scores


def _plays_codes(logs: Logs, target: Any) -> bool:
    """Whether a policy with no names has an id for each of the numbers that a file's actions are named by."""
    names = logs.action_names if logs._actions_inferred else None
    if not (names and all(name.isdecimal() for name in names)):
        return False
    return len(names) != (width := n_scores_of(target, logs)) and width > max(map(int, names))


def _widened(logs: Logs, target: Any) -> Logs:
    """Ids that were counted from a file stop at the largest that it happens to hold."""
    if (
        logs.action_names
        or not logs._actions_inferred
        or (logs.space.slots and not isinstance(target, Certifiable))
    ):
        return logs
    return _with_actions(logs, n_scores_of(target, logs))


def _with_actions(logs: Logs, count: int) -> Logs:
    """With at least so many. The logger never plays those that are added."""
    if (added := count - logs.space.n_scores) <= 0:
        return logs

    def padded(array: Any, axis: int) -> Any:
        widths = [(0, added * (each == axis)) for each in range(-np.ndim(array), 0)]
        return None if array is None else np.pad(array, widths)

    return logs._replace(
        space=logs.space._resized(count),
        logging_probs=padded(logs.logging_probs, -1),
        eligible=padded(logs.eligible, -1),
        action_features=padded(logs.action_features, -2),
    )


def n_scores_of(target: Any, logs: Logs) -> int:
    """The width of the target's table of probabilities, or 0 if it does not say."""
    if isinstance(target, Certifiable | Matched):
        return target._n_scores(logs.context[:1])
    shape = np.shape(ask(target.probs, logs, slice(1)) if hasattr(target, "probs") else target)
    return shape[1] if len(shape) == 2 else 0


def _action_names(logs: Logs) -> tuple[str, ...]:
    return logs.action_names or _numerals(logs.space.n_scores)


def _numerals(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _ids(names: Sequence[str], known: Sequence[str]) -> NDArray[np.intp]:
    place = {cells.action_key(name): number for number, name in enumerate(known)}
    return np.array([place.get(cells.action_key(name), -1) for name in names], np.intp)
