"""The events that both of Vowpal Wabbit's formats hold, and the file from which they come."""

import bisect
import collections
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ocbjax._columns import cells
from ocbjax._display import printable
from ocbjax._fields import SUMMED
from ocbjax.io._compressed import open_text
from ocbjax.io._files import Paths, files_of, label_of

Features = dict[str, float | str]

UNLABELLED = "events with no label"
_MOST_PROBABLE = 1 + SUMMED  # VW adds probabilities up in float32


class Action(NamedTuple):
    features: Features
    tag: str = ""
    former: Features | None = None  # as the first release read them, if that differs


class Choice(NamedTuple):
    """What one slot showed. Actions are known by their places in the event, from 0."""

    action: int
    cost: float
    probability: float
    allowed: Sequence[int] | None = None  # None for all
    probs: Sequence[float] | None = None  # of every action


class Event(NamedTuple):
    line: int
    context: Features
    actions: Sequence[Action]  # none with `--cb`, whose actions are numbers
    choices: Sequence[Choice]
    one_cost: bool = False  # whether every choice holds the cost of the whole slate
    origins: Iterable[tuple[str, str]] = ()  # for features of the context: the first release's name, and ours


class Slot(NamedTuple):
    """A slot of CCB or slates, as it is written."""

    features: Features
    cost: float | None
    ranking: Sequence[int]  # the chosen action first; empty if there is no label
    shares: Sequence[float]
    allowed: Sequence[int] | None


class LogFile:
    """The lines of a file, or of several in turn, and a count of what was left out."""

    def __init__(self, path: Paths, skip_malformed: bool) -> None:
        self._files, self.path, self._skip_malformed = files_of(path), label_of(path), skip_malformed
        self._before: list[int] = []  # how many lines precede each file
        self._counts: collections.Counter[str] = collections.Counter()
        self._first: dict[str, str] = {}

    def lines(self) -> Iterator[tuple[int, str]]:
        """Bytes that are not UTF-8 spoil only their own line: see `require_utf8`."""
        number, self._before = 0, []
        for file in self._files:
            if self._before:
                yield (number := number + 1), "\n"  # an event ends with its file
            self._before.append(number)
            with open_text(file.path, file.label, "utf-8-sig", "surrogateescape") as text:
                for line in text:
                    yield (number := number + 1), line

    def error(self, line: int, problem: object) -> ValueError:
        label, number = self._located(line)
        return ValueError(f"{label}, line {number}: {printable(problem)}")

    def malformed(self, line: int, problem: object) -> None:
        if not self._skip_malformed:
            raise self.error(line, f"{problem}. To leave such events out, give skip_malformed=True") from None
        self.leave_out("malformed events", line, f" ({problem})")

    def leave_out(self, what: str, line: int, detail: str = "") -> None:
        self._counts[what] += 1
        if what not in self._first:
            label, number = self._located(line)
            self._first[what] = f"{number}{f' of {label}' * (len(self._files) > 1)}{printable(detail)}"

    def _located(self, line: int) -> tuple[str, int]:
        place = bisect.bisect_left(self._before, line) - 1
        return self._files[place].label, line - self._before[place]

    @property
    def left_out(self) -> str:
        return "".join(
            f"; left out the {what}: {count:,}, the first on line {self._first[what]}"
            for what, count in self._counts.items()
        )

    def warn(self) -> None:
        if self._counts:
            warnings.warn(
                f"{self.path}:{self.left_out[1:]}. The bounds are void if that depends on the action or its "
                "reward.",
                stacklevel=3,
            )


def require_utf8(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("the file must be UTF-8 text, compressed only if its name says so") from None


def finite(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not abs(number) <= cells.LARGEST:
        raise ValueError(f"{name} must be a finite number, got {value!r:.60}")
    return number


def probability(value: float) -> float:
    if not 0 < value <= _MOST_PROBABLE:
        raise ValueError(f"the probability must be in (0, 1], got {value}")
    return min(value, 1.0)


def distribution(places: Sequence[int], shares: Sequence[float], count: int) -> list[float]:
    """The probabilities of all `count` actions, from those of the actions at some distinct places."""
    if min(shares) < 0 or max(shares) > _MOST_PROBABLE or abs(sum(shares) - 1) > 1e-3:
        raise ValueError(f"p must hold probabilities that sum to 1, got {shares!r:.60}")
    probs = [0.0] * count
    for place, share in zip(places, shares, strict=True):
        probs[place] = min(share, 1.0)
    return probs


def of_slots(event: Event, slots: Sequence[Slot], owners: Sequence[int] | None) -> Event | None:
    """The event with its choices, or None if it has no label. In slates, `owners` gives each action's slot.

    The slots' features join the context. CCB's last slots may lack labels, and are then empty.
    """
    labelled = [slot for slot in slots if slot.ranking and slot.cost is not None]
    if not labelled:
        return None
    if labelled != slots[: None if owners else len(labelled)]:
        raise ValueError("a slot has no label, but another has one")
    if owners and not set(owners) <= set(range(len(slots))):
        raise ValueError(f"each action's slot must be from 0 to {len(slots) - 1}, got {owners!r:.60}")
    context, choices, count = dict(event.context), [], len(event.actions)
    for number, slot in enumerate(labelled):
        context |= {f"_slot{number}^{name}": value for name, value in slot.features.items()}
        own = [place for place in range(count) if not owners or owners[place] == number]
        ranking, allowed = _among(own, slot.ranking), _among(own, slot.allowed or range(len(own)))
        if len(set(ranking)) < len(ranking):
            raise ValueError(f"slot {number} lists an action twice: {slot.ranking!r:.60}")
        complete = len(ranking) > 1 or slot.shares[0] >= 1
        probs = distribution(ranking, slot.shares, count) if complete else None
        drawable = {ranking[0], *(place for place in ranking if probs and probs[place])}
        if not drawable <= set(allowed):
            raise ValueError(f"slot {number} may show an action that is not among its {slot.allowed!r:.60}")
        if any(choice.action == ranking[0] for choice in choices):
            raise ValueError(f"slot {number} repeats action {ranking[0]}")
        limited = allowed if len(set(allowed)) < count else None
        choices.append(Choice(ranking[0], slot.cost, probability(slot.shares[0]), limited, probs))  # pyright: ignore[reportArgumentType]
    return event._replace(context=context, choices=choices, one_cost=bool(owners))


def _among(own: Sequence[int], numbers: Iterable[Any]) -> list[int]:
    for number in numbers:
        if type(number) is not int or not 0 <= number < len(own):
            raise ValueError(f"a slot's actions must be from 0 to {len(own) - 1}, got {number!r:.60}")
    return [own[number] for number in numbers]
