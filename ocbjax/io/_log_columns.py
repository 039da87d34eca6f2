"""Which columns play which part in logs, and reading them with every cell checked."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import cells
from ocbjax.io import _sql
from ocbjax.io._action_ids import Actions
from ocbjax.io._table import Loaded, Table, names_in
from ocbjax.io._time_column import read_times, time_cell
from ocbjax.logs import Logs, _checked_range

_STRAY = "Correct it, list it in `missing`, or name the column in `categorical`"


class Places(NamedTuple):
    action: int
    reward: int
    propensity: int
    group: list[int]  # one or none
    time: list[int]  # likewise
    context: list[int]
    categorical: set[int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Roles:
    """The options of `read_logs` that describe the logs, and not the file."""

    action: str
    reward: str
    propensity: str
    context: Sequence[str] | None
    group: str | None
    time: str | None
    exact_propensities: bool
    reward_range: tuple[float, float]
    categorical: Sequence[str]
    actions: Actions | None
    time_examples: Sequence[str] = ()  # from the rest of the file, if the table is one chunk of it

    def __post_init__(self) -> None:
        for role, name in self._named.items():
            if not isinstance(name, str):
                raise ValueError(f"{role} must be the name of a column, got {name!r}")
        if len({*map(cells.key, self._named.values())}) < len(self._named):
            raise ValueError(f"{', '.join(self._named)} must be different columns")
        if not (isinstance(self.context, str) and self.context == "all"):
            object.__setattr__(
                self, "context", names_in("context", () if self.context is None else self.context)
            )
        object.__setattr__(self, "categorical", names_in("categorical", self.categorical))
        object.__setattr__(self, "reward_range", _checked_range(self.reward_range))

    @property
    def wanted(self) -> list[str]:
        return [*self._named.values(), *(() if self.context == "all" else self.context or ())]

    def places(self, table: Table) -> Places:
        action, reward, propensity, *others = table.places(list(self._named.values()))
        group, time = (table.places([] if name is None else [name]) for name in (self.group, self.time))
        context = self._context_places(table, (action, reward, propensity), others)
        categorical = self._categorical_places(table, [action, *context])
        return Places(action, reward, propensity, group, time, context, categorical)

    def read(self, table: Table) -> Logs:
        action, reward, propensity, group, time, context, categorical = self.places(table)
        columns = {
            f"x{i}": table.cell(place, categorical=place in categorical) for i, place in enumerate(context)
        }
        columns |= {"action": action_text(action), "reward": table.cell(reward), "p": table.cell(propensity)}
        columns |= {"moment": time_cell(table, time[0])} if time else {}
        loaded = table.load(columns | ({"unit": group_key(table, group[0])} if group else {}))
        if not loaded.rows:
            raise ValueError(f"{table.label} has no rows of data")
        low, high = self.reward_range
        rewards, propensities = _numbers(loaded, reward, "reward"), _numbers(loaded, propensity, "p")
        if table.types[reward] == "FLOAT":  # a float32 0.1 is not above a limit of 0.1
            rewards = rewards.astype(np.float32)
        loaded.require(
            reward, (rewards >= low) & (rewards <= high), f"must be within reward_range ({low:g}, {high:g})"
        )
        loaded.require(propensity, (propensities > 0) & (propensities <= 1), "must be in (0, 1]")
        ids, actions = self._action_ids(loaded, action, action in categorical)
        logs = Logs(
            action=ids,
            reward=rewards,
            propensity=propensities,
            n_actions=actions.count,
            action_names=actions.names,
            reward_range=self.reward_range,
            group=_groups(loaded, group[0]) if group else None,
            time=read_times(loaded, time[0], "moment", self.time_examples) if time else None,
            exact_propensities=self.exact_propensities,
        )
        # Past the constructor, which would copy the largest array and check it again.
        return logs._replace(
            context=_context(loaded, context, categorical),
            columns=tuple(table.names[place].strip() for place in context),
            _categorical=tuple(table.names[place].strip() for place in context if place in categorical),
            _actions_inferred=actions.inferred,
        )

    @property
    def _named(self) -> dict[str, str]:
        named = {"action": self.action, "reward": self.reward, "propensity": self.propensity}
        optional = {"group": self.group, "time": self.time}
        return named | {role: name for role, name in optional.items() if name is not None}

    def _context_places(self, table: Table, outcomes: Sequence[int], others: Sequence[int]) -> list[int]:
        if self.context == "all":
            taken = {*outcomes, *others}
            return table.places(
                [name for i, name in enumerate(table.names) if name.strip() and i not in taken]
            )
        places = table.places(self.context or ())
        for place in set(places) & set(outcomes):
            raise ValueError(
                f"context must be known before the action, so it cannot hold {table.names[place]!r}"
            )
        return places

    def _categorical_places(self, table: Table, allowed: Sequence[int]) -> set[int]:
        places = set(table.places(self.categorical))
        for place in places.difference(allowed):
            raise ValueError(
                f"categorical has {table.names[place]!r}, which is neither the action nor in context"
            )
        return places

    def _action_ids(self, loaded: Loaded, place: int, categorical: bool) -> tuple[NDArray[np.int64], Actions]:
        texts, which = loaded.distinct("action")
        actions = self.actions or Actions.infer(
            dict(zip(texts, np.bincount(which).tolist(), strict=True)), categorical=categorical
        )
        ids = actions.ids(texts)[which]
        loaded.require(place, ids >= 0, *actions.rule)
        return ids, actions


def action_text(place: int) -> str:
    return f"coalesce(c{place}::VARCHAR, '')"


def group_key(table: Table, place: int) -> str:
    """The SQL for a group's identity: a number if the column's type is one, and else text."""
    return f"c{place}" if _holds_integers(table, place) else f"coalesce({_sql.tidy(f'c{place}')}, '')"


def _holds_integers(table: Table, place: int) -> bool:
    return table.types[place].removeprefix("U") in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")


def _groups(loaded: Loaded, place: int) -> NDArray[Any]:
    table = loaded.table
    present = "unit IS NOT NULL" if _holds_integers(table, place) else "lower(unit) NOT IN ('', 'nan')"
    loaded.require(place, loaded.array(present), "must name each row's group")
    if _holds_integers(table, place):
        return loaded.array("unit")
    # Numbers sort unlike text, and the same logs must split alike in every format.
    as_integer = "coalesce(try_cast(unit AS BIGINT)::VARCHAR = unit, false)"
    if table.kind in ("delimited", "json") and loaded.array(as_integer).all():
        return loaded.array("unit::BIGINT")
    texts, which = loaded.distinct("unit")
    return np.array(texts)[which]


def _numbers(loaded: Loaded, place: int, name: str) -> NDArray[np.float64]:
    values = loaded.array(name)
    loaded.require(place, np.abs(values) <= cells.LARGEST, "must be a number")
    return values


def _context(loaded: Loaded, places: Sequence[int], categorical: set[int]) -> NDArray[np.float64]:
    context = loaded.matrix(len(places))
    for place, values in zip(places, context.T, strict=True):
        loaded.require(place, ~np.isinf(values), "must hold plain, finite numbers or text", _STRAY)
        text = cells.is_text(values)
        # One slip would otherwise turn a column of numbers into categories.
        if place not in categorical and 2 * text.sum() <= (~np.isnan(values)).sum():
            loaded.require(place, ~text, "holds mostly numbers", _STRAY)
    return context
