"""From the events of a Vowpal Wabbit file to `Logs`."""

import array
import collections
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks, spaces
from ocbjax._columns import Sparse, cells
from ocbjax._fields import checked_range
from ocbjax.io._vowpal_events import Action, Event, Features, LogFile
from ocbjax.io._vowpal_table import FeatureTable, Wanted
from ocbjax.logs import Logs


class _OfferedActions:
    """The actions of each event. They are `fixed` while all events have the first's, in any order."""

    def __init__(self, wanted: Wanted) -> None:
        self.table = FeatureTable("action_features", "all" if wanted is None else wanted)
        self.fixed, self.widest = True, 0
        self.first: list[Features] = []
        self.former_names: tuple[str, ...] | None = None
        self._counts, self._rows = array.array("i"), array.array("i")  # the rows of `table`, event by event
        self._ids: dict[frozenset[Any], list[int]] = {}
        self._last: tuple[Sequence[Action], Sequence[int]] = (), ()

    def add(self, actions: Sequence[Action]) -> None:
        if not self.first:
            former = [_name(each.features if each.former is None else each.former) for each in actions]
            self.former_names = _if_distinct(former) if all(former) else None
        if actions != self._last[0]:
            self._last = actions, self._rows_of(actions)
        self._rows.extend(self._last[1])
        self._counts.append(len(actions))
        self.widest = max(self.widest, len(actions))

    def rows(self) -> NDArray[np.int32]:
        """[n, K]: the row of `table` for each place of each event, or -1. If `fixed`, these are ids."""
        rows = np.full((len(self._counts), self.widest), -1, np.int32)
        rows[np.arange(self.widest)[None] < np.array(self._counts)[:, None]] = self._rows
        return rows

    def _rows_of(self, actions: Sequence[Action]) -> Sequence[int]:
        described, identities = _told_apart(actions)
        if not self.first:
            self.first = described
            for features, identity in zip(described, identities, strict=True):
                self._ids.setdefault(identity, []).append(self.table.add(features))
        if self.fixed:
            unused = {identity: iter(ids) for identity, ids in self._ids.items()}
            ids = [next(unused[identity], -1) if identity in unused else -1 for identity in identities]
            self.fixed = len(ids) == len(self.first) and -1 not in ids
            if self.fixed:
                return ids
        return [self.table.add(features) for features in described]


def _identity(features: Features) -> frozenset[Any]:
    items = features.items()
    return frozenset([item for item in items if item[1] != 0] if 0 in features.values() else items)


def _told_apart(actions: Sequence[Action]) -> tuple[list[Features], list[frozenset[Any]]]:
    """A tag is a feature only where nothing else separates two actions, as it may be an id of the event."""
    described = [action.features for action in actions]
    identities = list(map(_identity, described))
    if len(set(identities)) < len(identities):
        pairs = list(zip(identities, [action.tag for action in actions], strict=True))
        tags = collections.Counter(identity for identity, _ in set(pairs))
        for place, (identity, tag) in enumerate(pairs):
            if tag and tags[identity] > 1:
                described[place] = described[place] | {"_tag": tag}
                identities[place] = _identity(described[place])
    return described, identities


def _name(features: Features) -> str:
    return " ".join(
        f"{name}={value}" if isinstance(value, str) else name if value == 1 else f"{name}:{value!r}"
        for name, value in sorted(features.items())
    )


def _if_distinct(names: list[str]) -> tuple[str, ...] | None:
    return tuple(names) if len(set(map(cells.action_key, names))) == len(names) else None


def _former_names(origins: set[tuple[str, str]]) -> dict[str, str | None]:
    """A former name stands for a current one if the two always go together."""
    formers, names = (collections.Counter(pair[side] for pair in origins) for side in (0, 1))
    return {
        former: name if formers[former] == names[name] == 1 else None
        for former, name in origins
        if "^[" in former
    }


class Decisions:
    """A file's events, checked one by one."""

    def __init__(
        self,
        file: LogFile,
        events: Iterable[Event],
        context: Wanted,
        action_features: Wanted,
        reward_range: tuple[float, float],
    ) -> None:
        self._file, self._reward_range = file, checked_range(reward_range)
        self._context, self._offers = FeatureTable("context", context), _OfferedActions(action_features)
        self._wants_features, self._one_cost, self._size = action_features is not None, False, 1
        self._slots, self._action = array.array("i"), array.array("i")
        self._reward, self._propensity, self._probs = (array.array("d") for _ in range(3))
        self._limited, self._allowed = array.array("q"), array.array("i")  # pairs of a choice and a place
        self._origins: set[tuple[str, str]] = set()
        for event in events:
            try:
                self._add(event)
            except ValueError as error:
                raise file.error(event.line, error) from None
        if not self._slots:
            raise ValueError(f"{file.path} holds no decisions{file.left_out}")

    def _add(self, event: Event) -> None:
        if self._slots and event.one_cost != self._one_cost:
            raise ValueError("slates, which have one cost, cannot share a file with other events")
        low, high = self._reward_range
        for action, cost, probability, allowed, probs in event.choices:
            if not low <= (reward := 0.0 - cost) <= high:
                raise ValueError(
                    f"a cost of {cost} is a reward of {reward}, "
                    f"which is outside reward_range {self._reward_range}"
                )
            if allowed:
                self._limited.extend([len(self._action)] * len(allowed))
                self._allowed.extend(allowed)
            if probs:
                self._probs.extend(probs)
            self._action.append(action)
            self._reward.append(reward)
            self._propensity.append(probability)
        self._slots.append(len(event.choices))
        self._one_cost, self._size = event.one_cost, max(self._size, len(event.choices))
        self._context.add(event.context)
        self._origins.update(event.origins)
        self._context.require_room(len(self._slots))
        if event.actions:
            (offers := self._offers).add(event.actions)
            if not offers.fixed:
                offers.table.require_room(len(self._slots) * offers.widest)

    def logs(self, n_actions: int | None, exact_propensities: bool) -> Logs:
        """`n_actions` is the user's, if any."""
        offers, path = self._offers, self._file.path
        self._context.check(path)
        if offers.first and n_actions not in (None, offers.widest):
            raise ValueError(f"{path} lists {offers.widest} actions but n_actions={n_actions}")
        if self._wants_features and not offers.first:
            raise ValueError(f"{path} numbers its actions, which have no features: leave out action_features")
        most_listed = max(self._allowed, default=-1) + 1
        count = n_actions or offers.widest or max(max(self._action) + 1, most_listed)
        if offers.first or self._limited:
            _checks.fits(f"the actions of {path}", len(self._slots) * self._size, count, "split the file")
        rows = offers.rows() if offers.first else None
        context, columns = self._context.dense()
        logs = Logs(
            context=context,
            columns=columns,
            reward_range=self._reward_range,
            exact_propensities=exact_propensities,
            **self._choices(count, rows),
            **self._actions(count, rows),
        )
        categorical = self._context.categorical | (offers.table.categorical if logs.action_columns else set())
        inferred = not (n_actions or offers.first) and most_listed < count
        named = offers.first and offers.fixed and not self._wants_features
        sparse = Sparse(
            self._context.sparse(_former_names(self._origins)),
            offers.table.sparse({}),
            offers.table.dense if named else None,
            offers.former_names,
        )
        return logs._replace(
            _categorical=tuple(sorted(categorical)),
            _actions_inferred=inferred,
            _sparse=sparse,
            _texts=self._context.texts | offers.table.texts,
        )

    def _choices(self, count: int, rows: NDArray[np.int32] | None) -> dict[str, Any]:
        """The arguments of `Logs` that say what could be shown, what was, and what it earned."""
        filled = np.arange(self._size)[None] < np.array(self._slots)[:, None]
        action, reward, propensity = (np.full(filled.shape, empty) for empty in (-1, 0.0, 1.0))
        action[filled], reward[filled], propensity[filled] = self._action, self._reward, self._propensity
        eligible = probs = None
        offered = np.broadcast_to(True, (len(filled), count)) if rows is None else rows >= 0
        if self._limited or not filled.all():
            eligible = filled[..., None] & offered[:, None]
            row, slot = (axis[self._limited] for axis in np.nonzero(filled))
            eligible[row, slot] = False
            eligible[row, slot, self._allowed] = True
            eligible = None if eligible.all() else eligible[:, 0] if self._size == 1 else eligible
        if eligible is None and not self._offers.fixed:
            eligible = offered
        if self._size == 1 and self._probs and len(self._probs) == offered.sum():
            probs = np.zeros(offered.shape)
            probs[offered] = self._probs
        if rows is not None and self._offers.fixed:
            action = np.where(filled, np.take_along_axis(rows, action, 1), -1)
            eligible, probs = _by_id(eligible, rows), _by_id(probs, rows)
        if self._size == 1:
            action, propensity, space = action[:, 0], propensity[:, 0], spaces.OneOf(count)
        else:
            space = spaces.Slates(n_items=count, size=self._size)
        return {
            "action": action,
            "reward": reward[:, 0] if self._one_cost or self._size == 1 else reward,
            "propensity": propensity,
            "space": space,
            "eligible": eligible,
            "logging_probs": probs,
        }

    def _actions(self, count: int, rows: NDArray[np.int32] | None) -> dict[str, Any]:
        """The arguments of `Logs` that say what each action is."""
        offers, table = self._offers, self._offers.table
        if rows is None:
            return {"action_names": [str(action + 1) for action in range(count)]}
        if offers.fixed and not self._wants_features:
            names = [_name(dict(_identity(features))) or "(no features)" for features in offers.first]
            return {"action_names": _if_distinct(names)}
        table.check(self._file.path)
        if not table.width:
            return {}
        features, columns = table.dense()
        return {"action_features": features if offers.fixed else features[rows], "action_columns": columns}


def _by_id(by_place: NDArray[Any] | None, ids: NDArray[np.int32]) -> NDArray[Any] | None:
    if by_place is None:
        return None
    places = np.argsort(ids, axis=1)
    return np.take_along_axis(by_place, places if by_place.ndim == 2 else places[:, None], -1)
