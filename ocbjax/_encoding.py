"""Encoding logs with named columns or actions, to learn from them.

A scorer trains on logs to which an `Encoding` was applied, and its policy gets the encoders. A learner with
another scaling calls `fit_schema`, `encoded` and `table_encoder` itself.
"""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from ocbjax._candidates import Candidates
from ocbjax._coded import expanded
from ocbjax._columns import Column, Schema, TableEncoder, cells
from ocbjax._scaling import Standardiser
from ocbjax.logs import Logs

_FITTED_CELLS = 2**22
_FEWEST_FITTED_ROWS = 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ActionEncoder:
    """Encodes and scales action features. If the logs had one `table` of them, it keeps that, encoded."""

    scaler: Standardiser | None
    table: Any
    schema: Schema = dataclasses.field(metadata={"static": True})
    n_features: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def fit(cls, training: Logs, *, standardise: bool = True) -> Self | None:
        """On the eligible candidates of some rows; None for logs with no such features."""
        if (features := training.action_features) is None:
            return None
        most = max(_FITTED_CELLS // max(math.prod(features.shape[-2:]), 1), _FEWEST_FITTED_ROWS)
        rows = np.unique(np.linspace(0, len(training) - 1, min(most, len(training))).astype(int))
        some = Candidates(training.eligible).take(rows)
        offered = np.ones((len(rows), features.shape[-2]), bool) if some.eligible is None else some.offered
        row, action = np.nonzero(offered)
        sample = features[action] if features.ndim == 2 else features[rows[row], action]
        schema = Schema(_fitted(training.action_columns, sample, training), None)
        scaler = Standardiser.fit(schema.compact(sample)) if standardise else None
        encoder = cls(scaler, None, schema, features.shape[-1])
        return (
            dataclasses.replace(encoder, table=jax.device_put(encoder(features)))
            if features.ndim == 2
            else encoder
        )

    @property
    def example(self) -> Any:
        """Encoded features [K, width] that the model beside it can take."""
        return self(np.zeros((3, self.n_features))) if self.table is None else self.table

    def __call__(self, features: Any) -> Any:
        """Of checked cells [..., n_features], in NumPy if they are; or the table, for None."""
        return self.table if features is None else expanded(self.compact(features))

    def compact(self, features: Any) -> Any:
        """The same, but `Coded` if each row has its own and they are wide."""
        if features is None:
            return self.table
        if (width := features.shape[-1]) != self.n_features:
            raise ValueError(
                f"action_features has {width} features but there were {self.n_features} in training"
            )
        rows = self.schema.compact(features) if features.ndim > 2 else self.schema.encode(features)
        return rows.astype(np.float32) if self.scaler is None else self.scaler.scaled(rows)


class Encoding(NamedTuple):
    """All that a scorer's inputs go through. Fit it on rows that no bound will use."""

    schema: Schema | None
    scaler: Standardiser | None
    actions: ActionEncoder | None

    @classmethod
    def fit(cls, training: Logs, *, standardise: bool = True, actions: bool = True) -> Self:
        """Without `actions`, it leaves out their features."""
        encoder = ActionEncoder.fit(training, standardise=standardise) if actions else None
        by_place = encoder is not None and encoder.table is None  # so that no name is an action's for good
        schema = fit_schema(training._replace(action_names=None) if by_place else training)
        sample = training.context if schema is None else schema.compact(training.context)
        return cls(schema, Standardiser.fit(sample) if standardise else None, encoder)

    @property
    def encoder(self) -> Any:
        return table_encoder(self.scaler, self.schema)

    def applied(self, logs: Logs) -> Logs:
        """As every objective takes them, with rewards in [0, 1]. Wide features are `Coded`."""
        context = encoded(logs, self.schema).context
        return logs._in_unit_range()._replace(
            context=self.scaler.scaled(context) if self.scaler else context,
            action_features=self.actions and self.actions.compact(logs.action_features),
            columns=None,
            action_columns=None,
            action_names=None,
            _categorical=(),
        )


def fit_schema(training: Logs) -> Schema | None:
    """None for logs that name nothing. The rows must be ones that no bound will use."""
    if training.columns is None:
        return unfitted_schema(training, "")
    return Schema(_fitted(training.columns, training.context, training), training.action_names)


def _fitted(names: tuple[str, ...] | None, rows: Any, logs: Logs) -> tuple[Column, ...] | None:
    if names is None:
        return None
    pairs = zip(names, rows.T, strict=True)
    return tuple(
        Column.fit(name, values, categorical=name in logs._categorical, texts=logs._texts)
        for name, values in pairs
    )


def unfitted_schema(logs: Logs, user: str) -> Schema | None:
    """The names alone, for a `user` that has no rows to spare for fitting."""
    if logs.columns is None:
        return None if logs.action_names is None else Schema(None, logs.action_names)
    if logs._categorical:
        raise ValueError(f"{user} cannot encode the categories of column {logs._categorical[0]!r}")
    cells.require_numbers(logs.context, logs.columns, user)
    return Schema(tuple(map(Column, logs.columns)), logs.action_names)


def encoded(logs: Logs, schema: Schema | None) -> Logs:
    """The logs with `compact` features and no names. They must have the columns of `schema`."""
    if schema is None:
        return logs
    return logs._replace(
        context=schema.compact(logs.context), columns=None, action_names=None, _categorical=()
    )


def table_encoder(scaler: Any, schema: Schema | None) -> Any:
    return scaler if schema is None else TableEncoder(scaler, schema)


def compact_features(encoder: Any, context: Any) -> Any:
    """What the encoder of an `Encoding` makes of checked cells, but `Coded` if that is wide."""
    if isinstance(encoder, TableEncoder):
        encoder, context = encoder.scaler, encoder.schema.compact(context)
    return encoder(context)


def action_notes(logs: Logs, played: ArrayLike) -> tuple[str, ...]:
    """For a certificate: a warning if actions that nobody stated go beyond those `played` in training."""
    absent = np.setdiff1d(np.arange(logs.space.n_scores), played).tolist() if logs._actions_inferred else []
    if not absent:
        return ()
    names = [logs.action_names[action] for action in absent] if logs.action_names else absent
    return (
        f"The actions were inferred from the whole table, and no training row has {cells.listed(names, 5)}. "
        "State `action_names` or `n_actions`, so that the policy plays only real actions and owes nothing to "
        "the certified rows.",
    )
