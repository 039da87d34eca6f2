"""Propensities for logs that do not give one in each row: those of a test's design, or estimates."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._chunks import in_chunks, rows_at_once
from ocbjax._columns import Column, Schema, cells
from ocbjax.spaces import ActionSpace, OneOf

_FOLDS = 3

_ROUNDING = 2e-3  # of a sum of shares
_WIDEST_DESIGN = 64  # beyond so many arms, a table of them in every row costs more than it tightens
_MOST_ESTIMATED_ACTIONS = 100
_MOST_FITTED_ROWS, _MOST_FITTED_CELLS = 50_000, 2**24


def of_rows(
    given: Any, action: NDArray[np.int32], space: ActionSpace, names: Sequence[str] | None, eligible: Any
) -> tuple[Any, NDArray[np.float64] | None]:
    """Each row's propensity from one number or a dict of arms, and any `logging_probs` that follow."""
    if isinstance(given, float | int) or getattr(given, "ndim", None) == 0:
        return np.where(action < 0 if space.slots else np.zeros(len(action), bool), 1, given), None
    if not isinstance(given, Mapping):
        return given, None
    arms = np.broadcast_to(_of_arms(given, space, names, eligible), (len(action), space.n_scores))
    own = arms[np.arange(len(action)), action]
    if not own.all() and (eligible is None or eligible[row := own.argmin(), action[row]]):
        played = action[own.argmin()].item()
        raise ValueError(f"propensity gives no share to the action {names[played] if names else played!r}")
    return own, arms / arms.sum(axis=1, keepdims=True) if space.n_scores <= _WIDEST_DESIGN else None


def _of_arms(
    shares: Mapping[Any, float], space: ActionSpace, names: Sequence[str] | None, eligible: Any
) -> NDArray[np.float64]:
    """The logger's probabilities, [1, K] or with `eligible` [n, K], from each action's by name or id."""
    if not isinstance(space, OneOf):
        raise ValueError(f"a propensity for each arm needs single actions, not {space}")
    keys = list(map(cells.action_key, cells.distinct_names("propensity's keys", list(shares))))
    ids = {cells.action_key(name): id_ for id_, name in enumerate(names or ())}
    if not names or (not ids.keys() & keys and all(isinstance(key, numbers.Integral) for key in shares)):
        ids = {key: int(key) for key in keys if key.isdecimal() and int(key) < space.n_actions}
    if unknown := [key for key in keys if key not in ids]:
        known = cells.listed(names, 10) if names else f"the ids 0 to {space.n_actions - 1}"
        raise ValueError(f"propensity names the action {unknown[0]!r}, but the logs have {known}")
    probs = np.zeros((1, space.n_actions))
    probs[0, [ids[key] for key in keys]] = _checks.probabilities("propensity", list(shares.values()), ndim=1)
    probs = probs if eligible is None else probs * eligible
    if (error := np.abs(probs.sum(axis=1) - 1)).max() > _ROUNDING:
        where = "" if eligible is None else f" among those eligible in row {error.argmax()}"
        raise ValueError(
            f"the arms' propensities must sum to 1, but sum to {probs[error.argmax()].sum():.4g}{where}: "
            "give every arm of the test, and keep all their rows"
        )
    return probs


def estimated(logs: Any) -> NDArray[np.float64]:
    """Each row's log-propensity, by a classifier of the action that never saw the row's group.

    Of the actions' shares, a logistic regression and boosted trees, it is the one with the best such
    likelihood. They read the context, what was eligible and the order in time.
    """
    from sklearn import ensemble, linear_model, pipeline, preprocessing  # slow to import

    if not isinstance(logs.space, OneOf) or np.ndim(logs.action_features) == 3:
        raise ValueError("estimate_propensities needs single actions that mean the same in every row")
    if (count := len(np.unique(logs.action))) > _MOST_ESTIMATED_ACTIONS:
        raise ValueError(
            f"estimate_propensities takes at most {_MOST_ESTIMATED_ACTIONS} actions, got {count:,}"
        )
    order = None if logs.time is None else np.unique(logs.time, return_inverse=True)[1]
    table = np.column_stack([part for part in (logs.context, logs.eligible, order) if part is not None])
    categorical = {place for place, name in enumerate(logs.columns or ()) if name in logs._categorical}
    columns = tuple(Column.fit("", each, categorical=at in categorical) for at, each in enumerate(table.T))
    schema, width = Schema(columns, None), sum(column.width for column in columns)
    classifiers: list[Any] = [
        None,
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression(max_iter=500)),
        ensemble.HistGradientBoostingClassifier(
            max_iter=50,
            max_depth=3,
            min_samples_leaf=50,
            l2_regularization=1.0,
            early_stopping=False,  # pyright: ignore[reportArgumentType]
        ),
    ][: None if width and count > 1 else 1]
    fold, found = (logs._dealt(_FOLDS, 0) % _FOLDS)[logs._units()], np.zeros((len(classifiers), len(logs)))
    most = min(_MOST_FITTED_ROWS, _MOST_FITTED_CELLS // max(width, 1))
    size = rows_at_once(max(width, logs.n_actions))

    def of_rows(model: Any, played: NDArray[np.intp], rows: NDArray[np.intp]) -> NDArray[np.float64]:
        counts = np.tile(played.astype(float), (len(rows), 1))
        if model is not None:
            counts[:, model.classes_] = played.sum() * model.predict_proba(schema.encode(table[rows]))
        # Half a play more keeps every weight finite.
        counts = (counts + 0.5) * (1 if logs.eligible is None else logs.eligible[rows])
        return np.log(counts[np.arange(len(rows)), logs.action[rows]] / counts.sum(axis=1))

    for number in range(_FOLDS):
        others = np.random.default_rng(number).permutation(np.flatnonzero(fold != number))
        own, some = np.flatnonzero(fold == number), others[:most]
        played = np.bincount(logs.action[others], minlength=logs.n_actions)
        for classifier, log_propensity in zip(classifiers, found, strict=True):
            model = None
            if classifier is not None and len(np.unique(logs.action[some])) > 1:
                model = classifier.fit(schema.encode(table[some]), logs.action[some])
            log_propensity[own] = in_chunks(functools.partial(of_rows, model, played), own, size, pad=False)
    return found[found.sum(axis=1).argmax()]
