"""Every action's probabilities and predicted rewards, for a few rows at a time."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _checks, _devices
from ocbjax.evaluation._audit import Audit
from ocbjax.evaluation._inputs import Inputs
from ocbjax.evaluation._predictions import predictor
from ocbjax.evaluation._targets import Places, TargetOnLogs
from ocbjax.evaluation._terms import Role, Tables
from ocbjax.intervals import Terms
from ocbjax.logs import Logs
from ocbjax.streams import LogStream, lots, own_chunks


def in_tables(
    policies: Mapping[Role, TargetOnLogs], reward_model: Any, audit: Audit, use: Callable[[Tables], Any]
) -> Any:
    """`use` of each few rows' tables, joined. They hold the logger's only if it is known."""
    logs, count = policies["target"].logs, audit.like.n_actions
    tables, reward = {role: each.table("a bound") for role, each in policies.items()}, logs._unit_reward()
    predict = None if reward_model is None else predictor(logs, reward_model, strict=True)

    def predicted(table: Terms) -> Terms:
        if table.shape[1:] != (count,) and table.shape[1:] != (logs.n_actions,):
            raise ValueError(f"the reward model must give shape {len(table), count}, got {table.shape}")
        _checks.require("the reward model's predictions", table, np.isfinite(table), "must be finite")
        return table[:, :count].clip(0, 1)

    def of_rows(rows: Places) -> Any:
        probs: dict[Any, Terms] = {role: table(rows)[:, :count] for role, table in tables.items()}
        half_width = np.zeros((len(rows), 1))
        if audit.knows_logger:
            probs["logger"] = audit.logger(logs, rows)
            half_width = audit.rounding.half_width(probs["logger"])
        return use(
            Tables(logs.action[rows], reward[rows], probs, half_width, predict and predicted(predict(rows)))
        )

    return policies["target"].in_chunks(of_rows, pad=all(each.pad for each in policies.values()))


class Pilot(NamedTuple):
    """Logs of which a random `share` of the groups fix a control's settings. No bound may use those."""

    logs: Logs | LogStream
    inputs: Inputs
    share: float
    seed: int
    mesh: Mesh | None

    def rows(self, chunk: Logs, number: int) -> NDArray[np.bool_]:
        return lots(chunk, number, self.seed, self.mesh, draw=4) < self.share

    def tables(self, audit: Audit) -> Tables | None:
        """Of every process's rows; or None, if one drew none."""
        parts = []
        with _devices.failing_together(self.mesh):
            for number, chunk in enumerate(own_chunks(self.logs, self.mesh)):
                if (rows := self.rows(chunk, number)).any():
                    logs, inputs = chunk._take(rows), self.inputs.take(rows)
                    policies: dict[Role, TargetOnLogs] = {
                        role: TargetOnLogs.of(logs, policy, self.mesh)
                        for role, policy in inputs.policies.items()
                    }
                    parts.append(in_tables(policies, inputs.reward_model, audit, lambda tables: tables))
        if not all(_devices.gathered(bool(parts), self.mesh)):
            return None
        parts = [part for own in parts for part in _devices.gathered(own, self.mesh)]
        return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)
