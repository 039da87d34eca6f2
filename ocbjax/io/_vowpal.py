"""Vowpal Wabbit's text logs: one line for each decision, or one for each action (ADF)."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

from ocbjax import _checks
from ocbjax.io._vowpal_decisions import SAME_ACTIONS, ActionSet, Decision, Decisions, at_line, numbered_lines
from ocbjax.io._vowpal_lines import Line, parse_line
from ocbjax.logs import Logs

_Numbered = tuple[int, Line | None]  # None is a blank line


def read_vw(
    path: str | os.PathLike[str],
    *,
    context: Sequence[str] | str | None = "all",
    n_actions: int | None = None,
    reward_range: tuple[float, float] = (0, 1),
    exact_propensities: bool = False,
) -> Logs:
    """Read Vowpal Wabbit's `--cb` or `--cb_adf` text. A reward is minus the cost.

    With `--cb`, action k has the id k - 1 and the name "k". With ADF the context is the `shared` line, and
    every event must list the same actions, which are named by their features.

    Args:
        path: UTF-8 text, gzipped if its name ends in .gz.
        context: "all", None, or a list of features ("user^age") and namespaces ("user^"). A feature that a
            line lacks is 0, so `context=policy.columns` lines a later file up with a policy.
        n_actions: the K of `--cb K`. By default the largest action in the file.
        reward_range: as in `Logs`. Costs from 0 to 1 need (-1, 0).
        exact_propensities: as in `Logs`.

    Raises:
        ValueError: naming the file, the first bad line and its value.
    """
    stated = None if n_actions is None else _checks.count("n_actions", n_actions)
    _checks.scorable(stated or 0, "state a smaller `n_actions`")
    lines = _parsed(path)
    head = _until_second_label(lines)
    lines = itertools.chain(head, lines)
    if _is_adf([line for _, line in head if line]):
        actions = ActionSet()
        decisions = Decisions(path, _events(path, lines, actions), context, reward_range, exact_propensities)
        if stated not in (None, len(actions.first)):
            raise ValueError(f"{path} lists {len(actions.first)} actions but n_actions={stated}")
        return decisions.logs(len(actions.first), actions.names)
    offers: dict[int, int] = {}
    decisions = Decisions(
        path, _single_lines(path, lines, stated, offers), context, reward_range, exact_propensities
    )
    count = stated or max(max(decisions.action) + 1, *offers, 1)
    for offered, number in offers.items():
        if offered != count:
            raise at_line(path, number, f"only {offered} of {count} actions are listed; {SAME_ACTIONS}")
    logs = decisions.logs(count, [str(action + 1) for action in range(count)])
    return logs._replace(_actions_inferred=not (stated or offers))


def _parsed(path: str | os.PathLike[str]) -> Iterator[_Numbered]:
    for number, text in numbered_lines(path):
        try:
            yield number, parse_line(text) if text else None
        except ValueError as error:
            raise at_line(path, number, error) from None


def _until_second_label(lines: Iterator[_Numbered]) -> list[_Numbered]:
    """The lines of what would be the first ADF event, stopping as soon as it cannot be one."""
    head, labels = [], 0
    for number, line in itertools.dropwhile(lambda numbered: numbered[1] is None, lines):
        head.append((number, line))
        labels += bool(line and line.label)
        if line is None or labels == 2:
            break
    return head


def _is_adf(head: Sequence[Line]) -> bool:
    return any(line.shared for line in head) or sum(bool(line.label) for line in head) == 1 < len(head)


def _single_lines(
    path: str | os.PathLike[str], lines: Iterable[_Numbered], n_actions: int | None, offers: dict[int, int]
) -> Iterator[Decision]:
    """Also fills in `offers`: for each length of a list of available actions, the first line with one."""
    for number, line in lines:
        if line is None:
            continue
        try:
            if line.label is None:
                raise ValueError("there is no action:cost:probability label")
            action = _action(line.label.action, n_actions)
            if line.listed:
                offered = {action, *(_action(word, n_actions) for word in line.listed)}
                if max(offered) != len(offered):
                    raise ValueError(f"only the actions {sorted(offered)} are listed; {SAME_ACTIONS}")
                offers.setdefault(len(offered), number)
        except ValueError as error:
            raise at_line(path, number, error) from None
        yield Decision(number, action - 1, line.label.cost, line.label.probability, line.features)


def _action(word: str, n_actions: int | None) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise ValueError(f"an action must be a whole number, counted from 1, got {word!r}")
    if n_actions is not None and int(word) > n_actions:
        raise ValueError(f"the action is {word} but n_actions={n_actions}")
    _checks.scorable(int(word), "number the actions from 1, without gaps")
    return int(word)


def _events(
    path: str | os.PathLike[str], lines: Iterable[_Numbered], actions: ActionSet
) -> Iterator[Decision]:
    for blank, run in itertools.groupby(lines, lambda numbered: numbered[1] is None):
        if not blank:
            yield _event(path, [(number, line) for number, line in run if line], actions)


def _event(path: str | os.PathLike[str], lines: list[tuple[int, Line]], actions: ActionSet) -> Decision:
    start, first = lines[0]
    offered = lines[1:] if first.shared else lines
    labels = [(place, number, line.label) for place, (number, line) in enumerate(offered) if line.label]
    for number, line in offered:
        if line.shared or (line.label and number != labels[0][1]):
            problem = "`shared` is not its event's first line" if line.shared else "this is a second label"
            raise at_line(path, number, f"{problem}; a blank line must end each event")
    if not labels:
        raise at_line(path, start, "this event has no action:cost:probability label")
    try:
        ids = actions.ids([line.features for _, line in offered])
    except ValueError as error:
        raise at_line(path, start, error) from None
    # The line's place identifies the action. VW ignores the number in its label.
    place, number, label = labels[0]
    return Decision(number, ids[place], label.cost, label.probability, first.features if first.shared else {})
