"""What Vowpal Wabbit's formats share: numbered lines in, and `Logs` with a column for each feature out."""

import array
import gzip
import math
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import cells
from ocbjax.logs import Logs, _checked_range

Features = dict[str, float | str]
Context = Sequence[str] | str | None

SAME_ACTIONS = "action sets that vary by row are not supported, so split the file by action set"
_FEWER_FEATURES = "name the features or namespaces to keep in `context`, and leave out those that are ids"


class Decision(NamedTuple):
    line: int
    action: int  # from 0
    cost: float
    probability: float
    features: Features


def numbered_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, str]]:
    opener = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for number, text in enumerate(file, 1):
                yield number, text.strip(" \t\n")
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} must be UTF-8 text, gzipped if its name ends in .gz: {error}") from None


def at_line(path: str | os.PathLike[str], line: int, problem: object) -> ValueError:
    return ValueError(f"{path}, line {line}: {problem}")


def finite(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not abs(number) <= cells.LARGEST:
        raise ValueError(f"{name} must be a finite number, got {value!r}")
    return number


class ActionSet:
    """The actions of a file's first event, known by their features. Later events may list them reordered."""

    def __init__(self) -> None:
        self.first: list[str] = []
        self._ids: dict[str, int] = {}

    @property
    def names(self) -> list[str] | None:
        """None if only their order tells the actions apart."""
        return self.first if len(self._ids) == len(self.first) and all(self.first) else None

    def ids(self, actions: Sequence[Features]) -> Sequence[int]:
        """The id of each action of one event."""
        listed = [_spelled(features) for features in actions]
        if not self.first:
            self.first, self._ids = listed, {name: place for place, name in enumerate(listed)}
        if listed == self.first:
            return range(len(listed))
        if len(listed) != len(self.first):
            problem = f"has {len(listed)} actions but the first has {len(self.first)}"
        elif new := [name for name in listed if name not in self._ids]:
            problem = f"has the action {new[0]!r}, which the first lacks"
        elif len(set(listed)) < len(listed):
            problem = "differs from the first, and some of its actions have the same features"
        else:
            return [self._ids[name] for name in listed]
        raise ValueError(f"this event {problem}; {SAME_ACTIONS}")


def _spelled(features: Features) -> str:
    return " ".join(
        f"{name}={value}" if isinstance(value, str) else name if value == 1 else f"{name}:{value!r}"
        for name, value in sorted(features.items())
    )


class Decisions:
    """A file's decisions, checked line by line and kept sparse until their size is known to fit."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        decisions: Iterable[Decision],
        context: Context,
        reward_range: tuple[float, float],
        exact_propensities: bool,
    ) -> None:
        self._path, self._reward_range, self._exact = path, _checked_range(reward_range), exact_propensities
        everything = isinstance(context, str) and context == "all"
        wanted = () if everything or context is None else cells.distinct_names("context", context)
        self._namespaces = ("",) if everything else tuple(name for name in wanted if name.endswith("^"))
        self._named = [name for name in wanted if not name.endswith("^")]
        self._places = {name: place for place, name in enumerate(self._named)}
        self._texts: dict[str, float] = {}
        self._categorical: set[str] = set()
        self.action, self._counts, self._columns = (array.array("q") for _ in range(3))
        self._reward, self._propensity, self._values = (array.array("d") for _ in range(3))
        for decision in decisions:
            try:
                self._add(decision)
            except ValueError as error:
                raise at_line(path, decision.line, error) from None
        if not self.action:
            raise ValueError(f"{path} holds no decisions")
        if wanted and not self._columns:
            raise ValueError(
                f"{path} holds none of the features {cells.listed(wanted, 5)}; "
                "a feature is called namespace^name, and case matters"
            )

    def logs(
        self, n_actions: int, action_names: Sequence[str] | None, logging_probs: NDArray[Any] | None = None
    ) -> Logs:
        columns = self._named + sorted(self._places.keys() - self._named)
        self._require_distinct(columns)
        rank = np.argsort([self._places[name] for name in columns])
        context = np.zeros((len(self.action), len(columns)))
        if columns:
            rows = np.repeat(np.arange(len(context)), self._counts)
            context[rows, rank[self._columns]] = self._values
        logs = Logs(
            context=context,
            action=self.action,
            reward=self._reward,
            propensity=self._propensity,
            n_actions=n_actions,
            reward_range=self._reward_range,
            logging_probs=logging_probs,
            exact_propensities=self._exact,
            columns=columns,
            action_names=action_names,
        )
        return logs._replace(_categorical=tuple(sorted(self._categorical)))

    def _add(self, decision: Decision) -> None:
        reward, (low, high) = 0.0 - decision.cost, self._reward_range
        if not 0 < decision.probability <= 1:
            raise ValueError(f"the probability must be in (0, 1], got {decision.probability}")
        if not low <= reward <= high:
            raise ValueError(
                f"a cost of {decision.cost} is a reward of {reward}, "
                f"which is outside reward_range {self._reward_range}"
            )
        before = len(self._columns)
        for name, value in decision.features.items():
            if name in self._places or name.startswith(self._namespaces):
                self._columns.append(self._places.setdefault(name, len(self._places)))
                self._values.append(self._cell(name, value))
        self._counts.append(len(self._columns) - before)
        self.action.append(decision.action)
        self._reward.append(reward)
        self._propensity.append(decision.probability)
        _checks.fits("the context so far", len(self.action), len(self._places), _FEWER_FEATURES)

    def _cell(self, name: str, value: float | str) -> float:
        if not isinstance(value, str):
            if abs(value) > cells.LARGEST:
                raise ValueError(f"feature {name!r} must be finite (in float32), got {value}")
            return value
        self._categorical.add(name)
        if value not in self._texts:
            self._texts[value] = cells.checked([[value]], [name]).item()
        return self._texts[value]

    def _require_distinct(self, columns: Sequence[str]) -> None:
        seen: dict[str, str] = {}
        for name in columns:
            if (other := seen.setdefault(cells.key(name), name)) != name:
                raise ValueError(
                    f"{self._path} has the features {other!r} and {name!r}, but columns must differ by more "
                    "than case: rename one, or leave it out of `context`"
                )
