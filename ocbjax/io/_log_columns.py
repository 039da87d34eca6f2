"""Which columns play which part in logs, and reading them with every cell checked."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import cells
from ocbjax._fields import SUMMED, checked_range
from ocbjax.io import _sql
from ocbjax.io._action_ids import Actions
from ocbjax.io._lists import with_lists
from ocbjax.io._open_table import open_table
from ocbjax.io._stated_propensity import INSTEAD, Stated, parsed
from ocbjax.io._table import Loaded, Options, Table, names_in
from ocbjax.io._time_column import read_times, time_cell
from ocbjax.logs import Logs

_STRAY = "Correct it, list it in `missing`, or name the column in `categorical`"


class Places(NamedTuple):
    action: int
    reward: int
    propensity: list[int]  # one or none
    group: list[int]  # likewise
    time: list[int]  # likewise
    request: list[int]  # likewise
    mark: list[int]  # likewise: `chosen` or `position`
    context: list[int]
    features: list[int]
    categorical: set[int]

    def maybe_percentages(self, table: Table) -> set[int]:
        return {at for at in self.context + self.features if table.types[at] == "VARCHAR"} - self.categorical

    def cells(self, loaded: Loaded, place: int) -> NDArray[np.float64]:
        """A column of the context or of the action features, checked."""
        values = loaded.array(f"x{place}")
        loaded.require(place, ~np.isinf(values), "must hold plain, finite numbers or text", _STRAY)
        text = cells.is_text(values)
        if place in self.maybe_percentages(loaded.table):
            marked = loaded.array(f"percent{place}") & ~text
            plain = ~marked & ~np.isnan(values) & (values != 0)
            if marked.any() and plain.any():  # a plain 50 might be 50% or 5,000%
                fewer = marked if marked.sum() <= plain.sum() else plain
                loaded.require(place, ~fewer, "must hold only percentages, or none", _STRAY)
        # One slip would otherwise turn a column of numbers into categories.
        if place not in self.categorical and 2 * text.sum() <= (~np.isnan(values)).sum():
            loaded.require(place, ~text, "holds mostly numbers", _STRAY)
        return values


@dataclasses.dataclass(frozen=True, kw_only=True)
class Roles:
    """The options of `read_logs` that describe the logs, and not the file."""

    action: str
    reward: str
    propensity: str | Stated
    context: Sequence[str] | None
    group: str | None
    time: str | None
    request: str | None = None
    chosen: str | None = None
    position: str | None = None
    reward_per: str | None = None
    action_features: Sequence[str] | None = None
    exact_propensities: bool
    reward_range: tuple[float, float] = (0, 1)
    categorical: Sequence[str] = ()
    actions: Actions | None
    action_codes: bool = True  # whether sparse whole numbers are names
    estimate_propensities: bool = False
    time_examples: Sequence[str] = ()  # from the rest of the file, if the table is one chunk of it

    def __post_init__(self) -> None:
        for option in ("context", "action_features"):
            if not (isinstance(given := getattr(self, option), str) and given == "all"):
                object.__setattr__(self, option, names_in(option, () if given is None else given))
        self._require_one_form()
        if self.estimate_propensities:
            if not isinstance(self.propensity, str) or self.propensity != "propensity":
                raise ValueError("estimate_propensities=True is for logs that have no `propensity`")
            object.__setattr__(self, "propensity", 1.0)  # until the rest is read
        if not isinstance(self.propensity, str | Stated):
            raise ValueError(
                f"propensity must be a column's name, a number or a dict, got {self.propensity!r}"
            )
        if self.request is not None and self.chosen is None and self.position is None:
            object.__setattr__(self, "chosen", "chosen")
        for role, name in self._named.items():
            if not isinstance(name, str):
                raise ValueError(f"{role} must be the name of a column, got {name!r}")
        if len({*map(cells.key, self._named.values())}) < len(self._named):
            raise ValueError(f"{', '.join(self._named)} must be different columns")
        object.__setattr__(self, "categorical", names_in("categorical", self.categorical))
        object.__setattr__(self, "reward_range", checked_range(self.reward_range))

    @contextlib.contextmanager
    def opened(self, source: Any, options: Options) -> Iterator[tuple[Self, Table]]:
        """The table, with its lists in columns, and these roles as its header settles them."""
        stated = parsed(self.propensity) if isinstance(self.propensity, str) else None
        roles = self if stated is None else dataclasses.replace(self, propensity=stated)
        try:
            with open_table(source, options, roles.wanted) as table:
                if stated is not None and cells.key(str(self.propensity)) in map(cells.key, table.names):
                    roles = self
                if roles.position is not None and not isinstance(roles.propensity, str):
                    raise ValueError("slates need a column with each slot's propensity")
                inputs = [
                    *roles._input_names(table, "context"),
                    *roles._input_names(table, "action_features"),
                ]
                lists = [name for name in inputs if cells.key(name) not in map(cells.key, roles.categorical)]
                yield roles, with_lists(table, cells.positions(lists, table.names, table.label))
        except ValueError as error:
            if self.position is None and str(error).startswith(f"there is no column {self.propensity!r}"):
                raise ValueError(f"{error}. {INSTEAD}") from None
            raise

    @property
    def wanted(self) -> list[str]:
        return [*self._named.values(), *_listed(self.context), *_listed(self.action_features)]

    @property
    def by_name(self) -> bool:
        """Whether each action has an id of its own. If not, a request's candidates fill the first places."""
        named = cells.key(self.action) in map(cells.key, self.categorical)
        return named or self.actions is not None or not self.action_features

    def places(self, table: Table) -> Places:
        named = dict(zip(self._named, table.places(list(self._named.values())), strict=True))

        def of(*roles: str) -> list[int]:
            return [named[role] for role in roles if role in named]

        outcomes = of("reward", "propensity", "chosen", "position")
        outcomes += self._unused_propensities(table)
        context = self._inputs(table, "context", outcomes + of("action"))
        features = self._inputs(table, "action_features", outcomes)
        categorical = set(table.places(self.categorical))
        for place in categorical.difference(of("action"), context, features):
            raise ValueError(
                f"categorical has {table.names[place]!r}, which is neither the action nor in context"
                + " or `action_features`" * (self.request is not None)
            )
        categorical.update(set(of("action")) & set(features))
        categorical.update(table.categories.intersection(of("action") + context + features))
        others = of("propensity"), of("group"), of("time"), of("request"), of("chosen", "position")
        return Places(named["action"], named["reward"], *others, context, features, categorical)

    def read(self, table: Table) -> Logs:
        """A table with a row for each decision."""
        places = self.places(table)
        loaded = self.load(table, places, {"action": action_text(places.action)})
        rewards, propensities = self.outcomes(loaded, places)
        ids, actions = self.action_ids(loaded, places.action, places.action in places.categorical)
        return self.logs(loaded, places, actions, action=ids, reward=rewards, propensity=propensities)

    def load(self, table: Table, places: Places, more: dict[str, str]) -> Loaded:
        columns = {
            f"x{place}": table.cell(place, "id" if place in places.categorical else "any")
            for place in places.context + places.features
        }
        columns |= {
            f"percent{at}": f"coalesce(contains(c{at}, '%'), false)" for at in places.maybe_percentages(table)
        }
        columns |= {"reward": table.cell(places.reward, "answer")}
        columns |= {"p": table.cell(places.propensity[0]) if places.propensity else "'nan'::DOUBLE"}
        columns |= {"moment": time_cell(table, places.time[0])} if places.time else {}
        columns |= {"unit": group_key(table, places.group[0])} if places.group else {}
        ids = sorted({places.action, *places.group, *places.request, *places.categorical})
        if not (loaded := table.load(columns | more, ids)).rows:
            raise ValueError(f"{table.label} has no rows of data")
        return loaded

    def outcomes(
        self, loaded: Loaded, places: Places, rewarded: Any = True, played: Any = True
    ) -> tuple[NDArray[np.floating], NDArray[np.float64]]:
        """Every row's reward and propensity, checked in the `rewarded` and the `played` rows."""
        reward, (low, high) = places.reward, self.reward_range
        rewards, shares = loaded.array("reward"), loaded.array("p")
        unrewarded, unplayed = np.logical_not(rewarded), np.logical_not(played)
        loaded.require(reward, unrewarded | (np.abs(rewards) <= cells.LARGEST), "must be a number")
        if loaded.table.types[reward] == "FLOAT":  # a float32 0.1 is not above a limit of 0.1
            rewards = rewards.astype(np.float32)
        within = (rewards >= low) & (rewards <= high)
        loaded.require(reward, unrewarded | within, f"must be within reward_range ({low:g}, {high:g})")
        for place in places.propensity:
            loaded.require(place, unplayed | (np.abs(shares) <= cells.LARGEST), "must be a number")
            loaded.require(place, unplayed | ((shares > 0) & (shares <= 1 + SUMMED)), "must be in (0, 1]")
        return rewards, shares

    def action_ids(self, loaded: Loaded, place: int, categorical: bool) -> tuple[NDArray[np.int64], Actions]:
        texts, which = loaded.distinct("action")
        actions = self.actions or self.inferred(
            dict(zip(texts, np.bincount(which).tolist(), strict=True)), categorical=categorical
        )
        ids = actions.ids(texts)[which]
        loaded.require(place, ids >= 0, *actions.rule)
        return ids, actions

    def inferred(self, rows: Mapping[str, int], *, categorical: bool) -> Actions:
        """From the number of rows with each text. An arm with a stated propensity counts, even with none."""
        arms = list(map(str, self.propensity)) if isinstance(self.propensity, Mapping) else []
        if {*map(cells.action_key, arms)} & {*map(cells.action_key, rows)}:
            rows = dict.fromkeys(arms, 0) | dict(rows)
        return Actions.infer(rows, categorical=categorical, codes=self.action_codes)

    def logs(self, loaded: Loaded, places: Places, actions: Actions, **fields: Any) -> Logs:
        """With these fields, and the context, group and time of each loaded row."""
        group, time, table = places.group, places.time, loaded.table
        if not isinstance(self.propensity, str):
            fields["propensity"] = self.propensity
        logs = Logs(
            n_actions=actions.count,
            action_names=actions.names,
            reward_range=self.reward_range,
            group=_groups(loaded, group[0]) if group else None,
            time=read_times(loaded, time[0], "moment", self.time_examples) if time else None,
            exact_propensities=self.exact_propensities,
            **fields,
        )
        worded = [place for place in places.context + places.features if _holds_text(table, place)]
        # Past the constructor, which would copy the largest array and check it again.
        return logs._replace(
            context=loaded.matrix(places.context, places.cells),
            columns=names_at(table, places.context),
            _categorical=names_at(
                table, [place for place in places.context + places.features if place in places.categorical]
            ),
            _actions_inferred=actions.inferred,
            _texts=table.texts(worded),
        )

    @property
    def _named(self) -> dict[str, str]:
        named = {"action": self.action, "reward": self.reward}
        named |= {"propensity": self.propensity} if isinstance(self.propensity, str) else {}
        optional = {role: getattr(self, role) for role in ("group", "time", "request", "chosen", "position")}
        return named | {role: name for role, name in optional.items() if name is not None}

    def _require_one_form(self) -> None:
        for option in ("chosen", "position", "action_features"):
            if self.request is None and getattr(self, option):
                raise ValueError(
                    f"`{option}` is for a table with several lines for each request: name the column of "
                    "their ids in `request`"
                )
        if self.chosen is not None and self.position is not None:
            raise ValueError("give `chosen`, for one action a request, or `position`, for slates; not both")
        if self.position is None and self.reward_per is not None:
            raise ValueError("`reward_per` is for slates: name the column of their slots in `position`")
        if self.position is not None and self.reward_per not in ("slot", "page"):
            raise ValueError(
                'slates need reward_per="slot", if each slot has its own reward, or reward_per="page", if '
                "the column holds one for them all"
            )

    def _inputs(self, table: Table, option: str, outcomes: Sequence[int]) -> list[int]:
        """The places of `context` or of `action_features`."""
        places = table.places(self._input_names(table, option), lists=True)
        for place in set(places) & set(outcomes):
            raise ValueError(
                f"{option} must be known before the action, so it cannot hold {table.names[place]!r}"
            )
        return places

    def _input_names(self, table: Table, option: str) -> Sequence[str]:
        if (given := getattr(self, option)) != "all":
            return given
        taken = cells.positions(self.wanted, table.names, table.label) + self._unused_propensities(table)
        return [name for place, name in enumerate(table.header) if name.strip() and place not in taken]

    def _unused_propensities(self, table: Table) -> list[int]:
        """Such a column would betray the action, even where stated or estimated ones take its place."""
        unused = not isinstance(self.propensity, str)
        return [place for place, name in enumerate(table.names) if unused and cells.key(name) == "propensity"]


def names_at(table: Table, places: Sequence[int]) -> tuple[str, ...]:
    return tuple(table.names[place].strip() for place in places)


def _listed(columns: Sequence[str] | None) -> Sequence[str]:
    return () if columns == "all" else columns or ()


def action_text(place: int) -> str:
    return f"coalesce(c{place}::VARCHAR, '')"


def group_key(table: Table, place: int) -> str:
    """The SQL for a group's identity: a number if the column's type is one, and else text."""
    return f"c{place}" if _holds_integers(table, place) else f"coalesce({_sql.tidy(f'c{place}')}, '')"


def _holds_text(table: Table, place: int) -> bool:
    query = f"SELECT 1 FROM loaded WHERE x{place} >= {cells.TEXT!r} AND isfinite(x{place}) LIMIT 1"
    return bool(table.db.execute(query).fetchall())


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
