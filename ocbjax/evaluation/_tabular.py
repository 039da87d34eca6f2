"""Logs with named columns or actions: encoding them to learn, and what a certificate says of that.

To learn, call `fit_schema` on training rows, train on `encoded` logs, and `attach` the schema to the policy.
"""

import dataclasses
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ocbjax._columns import Column, Schema, TableEncoder, cells
from ocbjax.logs import Logs
from ocbjax.policies import Shortlist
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


def action_notes(training: Logs, *, played: ArrayLike | None = None) -> tuple[str, ...]:
    """For a certificate: a warning if a list of actions that nobody stated goes beyond the training rows.

    If `training` is a sample of those, `played` has the actions of all.
    """
    if not training._actions_inferred:
        return ()
    absent = np.setdiff1d(
        np.arange(training.n_actions), training.action if played is None else played
    ).tolist()
    if not absent:
        return ()
    names = [training.action_names[action] for action in absent] if training.action_names else absent
    return (
        f"The actions were inferred from the whole table, and no training row has {cells.listed(names, 5)}. "
        "State `action_names` or `n_actions`, so that the policy plays only real actions and owes nothing to "
        "the certified rows.",
    )
