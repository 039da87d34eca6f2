"""The regression on steps, as a rival of the default learner's smooth models."""

import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np

from ocbjax._columns import Schema
from ocbjax.learners.tree._bins import Floats
from ocbjax.learners.tree._steps import Steps
from ocbjax.learners.tree._table import Table
from ocbjax.logs import Logs
from ocbjax.policies import Greedy
from ocbjax.spaces import OneOf

_MOST_ROWS, _MOST_SCORES = 2**18, 2**22
_MOST_COLUMNS = 200  # more are pixels or embeddings, in which no single one has a threshold
_MOST_ACTIONS, _FEWEST_ROWS_OF_AN_ACTION = 32, 200
_MOST_HEAD_START, _NATS_OF_AN_ERROR = 1.0, 8.0
_NEVER = -1e4  # the points of an action that was never played


@dataclasses.dataclass(frozen=True)
class Stepwise:
    table: Table
    steps: Steps  # of all its rows

    @classmethod
    def of(cls, logs: Logs, schema: Schema | None, seed: int) -> Self | None:
        """None for logs that it does not suit, or on which slopes explain as much."""
        if type(logs.space) is not OneOf or logs.action_features is not None:
            return None
        most_actions = min(_MOST_ACTIONS, len(logs) / _FEWEST_ROWS_OF_AN_ACTION)
        if not (1 < logs.n_actions <= most_actions and 0 < logs.context.shape[1] <= _MOST_COLUMNS):
            return None
        table = Table.of(logs, schema, min(_MOST_ROWS, _MOST_SCORES // logs.n_actions), seed)
        steps = table.steps()
        return cls(table, steps) if len(steps.regions) > 1 and steps.lead > 0 else None

    @property
    def head_start(self) -> float:
        """The lead is measured on all the rows, so it tells much that a fifth of them cannot."""
        return min(self.steps.lead / _NATS_OF_AN_ERROR, _MOST_HEAD_START)

    def trial(self, split: Callable[[Logs], tuple[Logs, Logs]]) -> Floats:
        """Fitted on the first part, its rewards [rows, actions] for the second."""
        logs = self.table.logs
        first, second = (
            part.context[:, 0].astype(np.intp)
            for part in split(logs._replace(context=np.arange(len(logs))[:, None]))
        )
        steps = self.table.take(np.isin(self.table.rows, first, kind="table")).steps()
        return steps(self.table.binned.of(logs.context, second))

    def policy(self, explore: float) -> Greedy:
        """Its points are in the rewards' units, for a row of the mean spread."""
        logs, steps = self.table.logs, self.steps
        played, (low, high) = np.bincount(self.table.action, minlength=logs.n_actions) > 0, logs.reward_range
        points = steps.effects * (high - low) * steps.scale.size.mean
        points = (points - points[:, [played.argmax()]]) * played[None]
        bias = np.where(played, points[0], _NEVER * (high - low))
        return self.table.policy(steps.regions[1:], points[1:], bias, explore, leaves=False)
