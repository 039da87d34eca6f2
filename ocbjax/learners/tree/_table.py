"""From training logs to the binned rows that rules are searched on, and from rules to a policy."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ocbjax._columns import CellEncoder, Schema
from ocbjax.learners.tree._bins import Binned, Floats, Question, Rows
from ocbjax.learners.tree._cuts import best_cut
from ocbjax.learners.tree._steps import Steps, histogram
from ocbjax.logs import Logs
from ocbjax.models import linear_model
from ocbjax.policies import Greedy

_MOST_COLUMNS = 24
_SCREENED_CELLS, _FEWEST_SCREENED_ROWS = 2**22, 4096


class Table(NamedTuple):
    logs: Logs
    schema: Schema | None
    rows: Rows  # of the logs
    unit: Rows  # of each of those
    binned: Binned

    @classmethod
    def of(cls, logs: Logs, schema: Schema | None, most_rows: int, seed: int) -> Self:
        """Of many columns it keeps those in which the actions differ most."""
        order, width = np.random.default_rng(seed).spawn(1)[0].permutation(len(logs)), logs.context.shape[1]
        places = list(range(width))
        if width > _MOST_COLUMNS:
            some = np.sort(order[: max(_SCREENED_CELLS // width, _FEWEST_SCREENED_ROWS)])
            places = np.argsort(-_evidence(logs, schema, some), kind="stable")[:_MOST_COLUMNS].tolist()
        rows = np.sort(order[:most_rows])
        return cls(logs, schema, rows, logs._units()[rows], Binned.fit(logs.context, schema, rows, places))

    @property
    def action(self) -> Rows:
        return self.logs.action[self.rows].astype(np.intp)

    @property
    def reward(self) -> Floats:
        return self.logs._unit_reward()[self.rows]

    def take(self, chosen: np.ndarray) -> Self:
        """The rows of a mask."""
        return self._replace(
            rows=self.rows[chosen], unit=self.unit[chosen], binned=self.binned.take(np.flatnonzero(chosen))
        )

    def steps(self) -> Steps:
        return Steps.fit(self.binned, self.action, self.reward, self.unit, self.logs.n_actions)

    def policy(
        self,
        regions: Sequence[Sequence[Question]],
        points: Floats,
        bias: Floats,
        explore: float,
        *,
        leaves: bool,
    ) -> Greedy:
        """It plays the action with the most `points` [regions, actions] from the regions that hold a row."""
        encoder = self.binned.regions(regions, leaves=leaves, ranked=self.logs.eligible is not None)
        encoder = encoder if self.schema is None else CellEncoder(encoder, self.schema)
        return Greedy(linear_model(points, bias), explore=explore, encoder=encoder)


def _evidence(logs: Logs, schema: Schema | None, rows: Rows) -> Floats:
    """For each column, that of its best cut."""
    action, reward = logs.action[rows].astype(np.intp), logs._unit_reward()[rows]
    precision, every = np.full(logs.n_actions, 1 / (reward.var() + 1e-12)), np.arange(len(rows))
    evidence = np.empty(logs.context.shape[1])
    for place in range(len(evidence)):
        column = Binned.fit(logs.context, schema, rows, [place])
        evidence[place] = best_cut(
            column.bins[0], *histogram(column, 0, every, action, reward, precision), 0.02
        )[0]
    return evidence
