"""Vowpal Wabbit's text logs: one line for each decision, or one for each action and slot."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

from ocbjax import _checks
from ocbjax.io._files import Paths
from ocbjax.io._vowpal_events import (
    UNLABELLED,
    Action,
    Choice,
    Event,
    Features,
    LogFile,
    Slot,
    finite,
    of_slots,
    probability,
)
from ocbjax.io._vowpal_lines import Line, parse_line
from ocbjax.io._vowpal_logs import Decisions
from ocbjax.logs import Logs

_Lines = Iterable[tuple[int, str]]

_LABELS_TO_JUDGE_BY = 100
_LINES_REMEMBERED = 4096
_END_EVENTS = "a blank line must end each event"


def read_vw(
    path: Paths,
    *,
    context: Sequence[str] | str | None = "all",
    n_actions: int | None = None,
    reward_range: tuple[float, float] = (0, 1),
    exact_propensities: bool = False,
    action_features: Sequence[str] | str | None = None,
    skip_malformed: bool = False,
) -> Logs:
    """Read Vowpal Wabbit's text for `--cb`, `--cb_adf`, CCB or slates. A reward is minus the cost.

    With `--cb`, action k has the id k - 1 and the name "k". Otherwise the context is the `shared` line. If
    all events list the same actions, those are named by their features; if not, the logs have `eligible` and
    `action_features`. Events with several slots give `spaces.Slates`. Events with no label are left out, with
    a warning that counts them.

    Args:
        path: UTF-8 text, compressed or not; or a folder, a pattern or a list of files, as in `read_logs`.
        context: "all", None, or a list of features ("user^age") and namespaces ("user^"). A feature that a
            line lacks is 0.
        n_actions: the K of `--cb K`. By default the largest action in the file.
        reward_range: as in `Logs`. Costs from 0 to 1 need (-1, 0).
        exact_propensities: as in `Logs`.
        action_features: "all" or such a list, to know the actions by those features even if they are fixed.
        skip_malformed: leave out each event with a malformed line, and count them in a warning.

    Raises:
        ValueError: naming the file, the first bad line and its value.
    """
    stated = None if n_actions is None else _checks.count("n_actions", n_actions)
    _checks.scorable(stated or 0, "state a smaller `n_actions`")
    file = LogFile(path, skip_malformed)
    decisions = Decisions(file, _events(file, stated), context, action_features, reward_range)
    logs = decisions.logs(stated, exact_propensities)
    file.warn()
    return logs


def _events(file: LogFile, n_actions: int | None) -> Iterator[Event]:
    lines, ahead = itertools.tee(file.lines())
    several = _has_several_lines_an_event(ahead)
    return _of_blocks(file, lines) if several else _of_single_lines(file, lines, n_actions)


def _is_blank(line: tuple[int, str]) -> bool:
    return not line[1].strip(" \t\n")


def _has_several_lines_an_event(lines: _Lines) -> bool:
    """Between blank lines, such files have one label among several lines, where `--cb` has several labels."""
    lead = seen = 0
    for _, run in itertools.groupby(lines, _is_blank):
        size = labels = 0
        for line in itertools.filterfalse(_is_blank, run):
            words = line[1].partition("|")[0].split()
            if words[:1] in (["shared"], ["ccb"], ["slates"]):
                return True
            size, labels = size + 1, labels + any(word.count(":") == 2 and word[0] != "'" for word in words)
            if labels == _LABELS_TO_JUDGE_BY:
                break
        lead, seen = lead + (labels == 1 < size) - (labels > 1), seen + labels
        if seen >= _LABELS_TO_JUDGE_BY:
            break
    return lead > 0


def _of_single_lines(file: LogFile, lines: _Lines, n_actions: int | None) -> Iterator[Event]:
    parse_label = functools.lru_cache(_LINES_REMEMBERED)(_numbered_choice)
    for number, text in itertools.filterfalse(_is_blank, lines):
        try:
            line = parse_line(text)
            if line.kind or line.role == "shared":
                raise ValueError("this line is part of an event, but each line above it is a whole event")
            choice = parse_label(*line.label)
        except ValueError as error:
            file.malformed(number, error)
            continue
        if choice is None:
            file.leave_out(UNLABELLED, number)
        elif n_actions and (last := max(choice.allowed or [choice.action])) >= n_actions:
            raise file.error(number, f"the action is {last + 1} but n_actions={n_actions}")
        else:
            yield Event(number, line.features, (), [choice])


def _numbered_choice(*words: str) -> Choice | None:
    """Several words list the actions that were available."""
    listed, label = [_numbered(word.partition(":")[0]) for word in words], _label(words)
    return label and Choice(listed[label[0]], *label[1:], listed if len(listed) > 1 else None)


def _numbered(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise ValueError(f"an action must be a whole number, counted from 1, got {word!r}")
    _checks.scorable(int(word), "number the actions from 1, without gaps")
    return int(word) - 1


def _label(words: Sequence[str]) -> tuple[int, float, float] | None:
    """The place, cost and probability of the word that was observed. The others have no probability."""
    costed = [(place, word.split(":")) for place, word in enumerate(words) if ":" in word]
    if not costed:
        return None
    observed = [(place, parts) for place, parts in costed if len(parts) > 2]
    if len(observed) > 1:
        observed = [(place, parts) for place, parts in observed if finite("the probability", parts[2])]
    if len(observed) > 1:
        raise ValueError(f"only one action can have a cost and a probability, got {' '.join(words)!r}")
    if not observed or len(observed[0][1]) > 3:
        raise ValueError(f"a label must be action:cost:probability, got {' '.join(words)!r}")
    place, (_, cost, share) = observed[0]
    return place, finite("the cost", cost), probability(finite("the probability", share))


def _of_blocks(file: LogFile, lines: _Lines) -> Iterator[Event]:
    parse = functools.lru_cache(_LINES_REMEMBERED)(parse_line)  # the lines of actions recur
    for blank, run in itertools.groupby(lines, _is_blank):
        if blank:
            continue
        block = _Block()
        try:
            for number, text in run:
                block.line = number
                block.add(parse(text))
            event = block.event()
        except ValueError as error:
            file.malformed(block.line, error)
            continue
        if event is None:
            file.leave_out(UNLABELLED, block.start)
        else:
            yield event


class _Block:
    """The lines of one event of ADF, CCB or slates. `line` is the one to blame for an error."""

    def __init__(self) -> None:
        self.line = self.start = self._labelled = 0
        self._kind, self._cost = "", None
        self._context: Features = {}
        self._actions: list[Action] = []
        self._choices: list[Choice] = []
        self._slots: list[Slot] = []
        self._owners: list[int] = []

    def add(self, line: Line) -> None:
        if not self.start:
            self.start, self._kind = self.line, line.kind
        elif line.role == "shared":
            raise ValueError(f"`shared` is not its event's first line; {_END_EVENTS}")
        elif line.role == "action" and self._slots:
            raise ValueError(f"an action follows a slot; {_END_EVENTS}")
        if line.kind != self._kind:
            raise ValueError(f"all of an event's lines must start with {self._kind or line.kind}, or none")
        if line.role == "shared":
            self._context = line.features
            self._cost = finite("the cost", " ".join(line.label)) if line.label else None
        elif line.role == "slot":
            self._slots.append(self._slot(line))
        else:
            self._add_action(line)

    def event(self) -> Event | None:
        self.line, actions = self.start, self._actions
        # A lone tag is the event's, and may mark the chosen line.
        if sum(bool(action.tag) for action in actions) == 1:
            actions = [Action(action.features) for action in actions]
        event = Event(self._labelled or self.start, self._context, actions, self._choices)
        if not self._kind:
            return event if self._choices else None
        if self._kind == "slates" and any(slot.ranking for slot in self._slots) != (self._cost is not None):
            raise ValueError("a slate needs a cost on its shared line and a label on each slot, or neither")
        return of_slots(event, self._slots, self._owners)

    def _add_action(self, line: Line) -> None:
        if line.kind == "slates":
            self._owners.append(_whole("the slot of an action", " ".join(line.label)))
        elif line.kind and line.label:
            raise ValueError(f"an action of CCB has no label, got {' '.join(line.label)!r}")
        elif line.label and (label := _label(line.label)):
            if self._choices:
                raise ValueError(f"this is a second label; {_END_EVENTS}")
            # The line's place identifies the action. VW ignores the number in its label.
            self._choices, self._labelled = [Choice(len(self._actions), *label[1:])], self.line
        self._actions.append(Action(line.features, line.tag))

    def _slot(self, line: Line) -> Slot:
        labels, lists = ([word for word in line.label if (":" in word) is has] for has in (True, False))
        entries = [entry.split(":") for label in labels for entry in label.split(",")]
        ccb = line.kind == "ccb"
        cost = finite("the cost", entries[0].pop(1)) if ccb and entries and entries[0][1:] else self._cost
        if len(labels) > 1 or len(lists) > ccb or any(len(entry) != 2 for entry in entries):
            form = "action:cost:probability" if ccb else "action:probability"
            raise ValueError(f"a slot's label must start with {form}, got {' '.join(line.label)!r}")
        return Slot(
            line.features,
            cost,
            [_whole("an action", action) for action, _ in entries],
            [finite("the probability", share) for _, share in entries],
            [_whole("an action", word) for word in lists[0].split(",")] if lists else None,
        )


def _whole(name: str, word: str) -> int:
    if not word.isdecimal():
        raise ValueError(f"{name} must be a whole number, counted from 0, got {word!r}")
    return int(word)
