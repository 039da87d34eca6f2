"""Logs from a table with a line for each candidate, or for each slot of a slate."""

import dataclasses
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ocbjax.io._action_ids import Actions
from ocbjax.io._log_columns import Places, Roles, names_at
from ocbjax.io._requests import Requests, id_columns
from ocbjax.io._table import Table
from ocbjax.logs import Logs
from ocbjax.spaces import Slates

_SUMMED = 9e-4  # what `Logs` allows of `logging_probs`, less a margin
_ROUNDED = 0.00501  # the most that one probability with two decimals adds to the error of a sum


class Layout(NamedTuple):
    """What decides the arrays' shapes. All the chunks of a stream share one."""

    most_lines: int
    fewest_played: int
    positions: frozenset[float]  # the marks of the lines that were played
    varying: frozenset[int]  # of the columns that may be context or features
    unplayed: bool  # whether some line was not played
    open_ended: bool  # whether the last slot of some slate had a choice
    partial: bool  # whether the propensities of some request do not sum to 1

    def merged(self, other: Self) -> Self:
        return type(self)(
            max(self.most_lines, other.most_lines),
            min(self.fewest_played, other.fewest_played),
            *(ours | theirs for ours, theirs in zip(self[2:], other[2:], strict=True)),  # pyright: ignore
        )


@dataclasses.dataclass(frozen=True)
class LongForm:
    """A table's lines. One chosen action is read as a slate with one slot.

    Attributes:
        mark: [lines], the position at which each was played, or NaN.
    """

    roles: Roles
    places: Places
    requests: Requests
    mark: NDArray[np.float64]

    @classmethod
    def read(cls, table: Table, roles: Roles) -> Self:
        places = roles.places(table)
        (request,), (place,) = places.request, places.mark
        marks = table.cell(place, "answer" if roles.position is None else "any")
        loaded = roles.load(table, places, id_columns(request, places.action) | {"mark": marks})
        # Without times, only the file says in which order a group's requests came.
        as_listed = bool(places.group and not places.time)
        requests = Requests.of(loaded, request, places.action, as_listed=as_listed)
        mark = loaded.array("mark")
        if roles.position is None:
            valid, rule = (mark == 0) | (mark == 1), "must be 1 or 0, or true or false,"
            twice, mark = "must mark only one line", np.where(mark == 0, np.nan, mark)
        else:
            valid = (mark >= 0) & (mark < 2**31) & (mark == np.floor(mark))
            rule = "must be a whole number from 0"
            twice = "must not repeat a slot"
        played = ~np.isnan(mark)
        requests.require(place, valid | ~played, rule, "It may be empty for a candidate that was not played")
        requests.require(
            place, ~(played & requests.repeats(np.where(played, mark + 1, 0).astype(int))), twice
        )
        requests.require(
            place, requests.total(played)[requests.row] > 0, "must mark a line", "No other is marked"
        )
        return cls(roles, places, requests, mark)

    def layout(self) -> Layout:
        requests, played, shares = self.requests, self._played, self.requests.loaded.array("p")
        either = self.places.context if self.roles.context == self.roles.action_features else ()
        return Layout(
            most_lines=int(requests.total().max()),
            fewest_played=int(requests.total(played).min()),
            positions=frozenset(np.unique(self.mark[played]).tolist()),
            varying=frozenset(place for place in either if not requests.constant(f"x{place}").all()),
            unplayed=not played.all(),
            open_ended=bool(self._open_ends.any()),
            partial=not (np.abs(requests.total(np.where(np.isnan(shares), 0, shares)) - 1) <= _SUMMED).all(),
        )

    def logs(self, layout: Layout | None = None) -> Logs:
        roles, requests, layout = self.roles, self.requests, layout or self.layout()
        places, loaded, size = self.places, requests.loaded, len(layout.positions)
        if roles.context == roles.action_features == "all":
            constant = [place for place in places.context if place not in layout.varying]
            places = places._replace(context=constant, features=sorted(layout.varying))
        # If every line was shown and yet a last slot had a choice, the lines are not all the candidates.
        listed = roles.position is None or layout.unplayed or not layout.open_ended
        if places.features and not listed:
            raise ValueError(
                f"{loaded.table.label} lists only what was shown, but `action_features` needs a line for "
                f"every candidate, with {roles.position!r} empty if it was not shown"
            )
        short = layout.fewest_played < size
        depth = max(len(places.features), size if short else int(listed))
        column, actions = self._columns(layout, depth, has_features=bool(places.features))
        slot = np.where(self._played, np.searchsorted(sorted(layout.positions), self.mark), -1)
        action = requests.spread(slot, size, column, -1)
        eligible = requests.spread(column, actions.count, True) if listed else None
        if short:
            offered = np.ones((1, 1, actions.count), bool) if eligible is None else eligible[:, None]
            eligible = offered & (action >= 0)[..., None]
        if roles.position is None:
            fields = self._one_action(layout, column, actions.count) | {"action": action[:, 0]}
        else:
            fields = self._slates(slot, size) | {"action": action, "space": Slates(actions.count, size)}
        if listed:
            self._check_candidates(layout)
        for name, optional in (("unit", places.group), ("moment", places.time)):
            for place in optional:
                requests.require(place, requests.constant(name), "must have one value")
        logs = roles.logs(requests.rows(places.context), places, actions, eligible=eligible, **fields)
        if not places.features:
            return logs
        return logs._replace(
            action_features=requests.features(column, actions.count, places.features, places.cells),
            action_columns=names_at(loaded.table, places.features),
        )

    @property
    def _played(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.mark)

    @property
    def _open_ends(self) -> NDArray[np.bool_]:
        """[lines]: whether it is a request's last slot, and had a choice."""
        requests, last = self.requests, np.zeros(len(self.requests))
        np.fmax.at(last, requests.row, self.mark)
        return (self.mark == last[requests.row]) & (requests.loaded.array("p") < 1 - _SUMMED)

    def _check_candidates(self, layout: Layout) -> None:
        """If some are missing, what is eligible would depend on what was played."""
        requests, played = self.requests, self._played
        for place in self.places.propensity:
            requests.require(
                place,
                ~self._open_ends | (requests.total(~played) > 0)[requests.row],
                "must be 1 for the only candidate left",
                "Give every candidate a line, whether it was played or not",
            )
        if self.roles.position and not layout.unplayed and requests.total().min() <= requests.item.max():
            warnings.warn(
                f"{requests.loaded.table.label}: every page's last slot has propensity 1, so its lines were "
                "read as all its candidates. If the logger could have shown others, the bounds are void: "
                f"give those lines too, with {self.roles.position!r} empty.",
                stacklevel=2,
            )

    def _columns(self, layout: Layout, depth: int, *, has_features: bool) -> tuple[NDArray[Any], Actions]:
        """Each line's action id, once it is sure that `depth` numbers for each action will fit."""
        roles, requests, advice = self.roles, self.requests, "read Parquet in small chunks with stream_logs"
        if has_features and not roles.by_name:
            requests.require_room(layout.most_lines, depth, advice)
            return requests.packed(), Actions(layout.most_lines, None, inferred=False)
        width = roles.actions.count if roles.actions else int(requests.item.max()) + 1
        requests.require_room(
            width, depth, "describe them in `action_features`, or " * (not has_features) + advice
        )
        ids, actions = roles.action_ids(requests.loaded, self.places.action, categorical=True)
        if has_features and (np.diff(ids[np.argsort(requests.item)]) < 0).any():
            raise ValueError(
                "with `action_features`, `action_names` must be sorted, whole numbers before text: a policy "
                "plays the first of tied candidates, and is served them in that order"
            )
        return ids, actions

    def _one_action(self, layout: Layout, column: NDArray[np.integer], width: int) -> dict[str, Any]:
        requests, places, played, row = self.requests, self.places, self._played, self.requests.row
        rewards, shares = self.roles.outcomes(requests.loaded, places, played, played)
        reward, propensity = (requests.spread(played - 1, 1, each)[:, 0] for each in (rewards, shares))
        rule = "must be empty, 0 or as on the chosen line"
        requests.require(places.reward, _empty(rewards) | (rewards == reward[row]), rule)
        shares = np.where(np.isnan(shares), 0, shares)
        sums_to_1 = np.abs(requests.total(shares) - 1) <= _ROUNDED * requests.total()
        valid = (shares == 0) | (shares == propensity[row]) | (sums_to_1[row] & (shares > 0))
        advice = "Or give every candidate's probability, so that they sum to 1"
        for place in places.propensity:
            requests.require(place, valid, rule, advice)
        probs = None if layout.partial else requests.spread(column, width, shares)
        return {"reward": reward, "propensity": propensity, "logging_probs": probs}

    def _slates(self, slot: NDArray[np.integer], size: int) -> dict[str, Any]:
        requests, place, played = self.requests, self.places.reward, self._played
        given, rewarded = requests.loaded.array("reward"), played
        if self.roles.reward_per == "page":
            filled = ~np.isnan(given)
            rewarded = filled | (requests.total(filled) == 0)[requests.row]
        rewards, shares = self.roles.outcomes(requests.loaded, self.places, rewarded, played)
        if self.roles.reward_per == "page":
            reward = requests.spread((rewarded & played) - 1, 1, rewards, np.nan)[:, 0]
            valid = ~rewarded | (rewards == reward[requests.row]) | (~played & (rewards == 0))
            advice = 'Write it on one shown line or on all. If each slot has its own, give reward_per="slot"'
            valid &= ~np.isnan(reward)[requests.row]
            requests.require(place, valid, "must have one value", advice)
        else:
            reward = requests.spread(slot, size, rewards)
            requests.require(place, played | _empty(rewards), "must be empty or 0 for what was not shown")
        return {"reward": reward, "propensity": requests.spread(slot, size, shares, 1)}


def _empty(values: NDArray[np.floating]) -> NDArray[np.bool_]:
    return np.isnan(values) | (values == 0)
