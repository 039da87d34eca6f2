"""Encoding logs with named columns or actions, to learn from them.

To learn, call `fit_schema` on training rows, train on `encoded` logs, and give the policy a
`table_encoder`.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ocbjax._columns import Column, Schema, TableEncoder, cells
from ocbjax.logs import Logs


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


def action_notes(logs: Logs, played: ArrayLike) -> tuple[str, ...]:
    """For a certificate: a warning if actions that nobody stated go beyond those `played` in training."""
    absent = np.setdiff1d(np.arange(logs.n_actions), played).tolist() if logs._actions_inferred else []
    if not absent:
        return ()
    names = [logs.action_names[action] for action in absent] if logs.action_names else absent
    return (
        f"The actions were inferred from the whole table, and no training row has {cells.listed(names, 5)}. "
        "State `action_names` or `n_actions`, so that the policy plays only real actions and owes nothing to "
        "the certified rows.",
    )
