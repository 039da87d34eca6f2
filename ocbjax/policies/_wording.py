"""A linear model of `Regions`, in words."""

from typing import Any, NamedTuple, Self

import numpy as np

from ocbjax import _display
from ocbjax._columns import Column, Condition, Regions, Schema, TableEncoder, cells, schema_of
from ocbjax._kinds import name_of


class Rules(NamedTuple):
    """What a greedy policy does: a headline, pairs of a condition and its consequence, and notes."""

    headline: str
    lines: list[tuple[str, str]]
    notes: list[str]

    @classmethod
    def of(cls, model: Any, encoder: Any, explore: float) -> Self | None:
        """None for a policy of any other kind."""
        regions = encoder.scaler if isinstance(encoder, TableEncoder) else encoder
        if not (isinstance(regions, Regions) and name_of(model) == "linear"):
            return None
        schema = schema_of(encoder) or Schema(None, None)
        kernel, bias = np.asarray(model.kernel.get_value()), np.asarray(model.bias.get_value())
        names = schema.action_names or [f"action {action}" for action in range(len(bias))]
        columns = schema.columns or [Column(f"context[{place}]") for place in range(regions.n_features)]
        wheres = [_where(region, columns) for region in regions.regions]
        notes = [f"With probability {explore:g} it plays a random action instead."] if explore else []
        if regions.leaves:
            rankings = np.argsort(-(kernel + bias), axis=1, kind="stable")[:, : None if regions.ranked else 1]
            thens = [", else ".join(names[action] for action in ranking) for ranking in rankings]
            headline = "Play the first eligible action" if regions.ranked else "Play the action"
            return cls(f"{headline} of the one rule that fits.", list(zip(wheres, thens, strict=True)), notes)
        lines = [
            (where, ", ".join(f"{name} {each:+.4g}" for name, each in zip(names, points, strict=True)))
            for where, points in zip(["always", *wheres], [bias, *kernel], strict=True)
        ]
        return cls("Add the points of all rules that fit, and play the action with the most.", lines, notes)

    def __str__(self) -> str:
        lines = [self.headline, *(f"  {where}: {then}" for where, then in self.lines), *self.notes]
        return "\n".join(map(_display.printable, lines))

    def html(self) -> str:
        return _display.card(self.headline, [(where, then, "") for where, then in self.lines], self.notes)


def _where(region: tuple[Condition, ...], columns: Any) -> str:
    parts = [_worded(condition, columns[condition.column]) for condition in region]
    return f"if {' and '.join(parts)}" if parts else "always"


def _worded(condition: Condition, column: Column) -> str:
    """It speaks of missing values only if training had some."""
    name, low, high = column.name, condition.low, condition.high
    if condition.categories == () if condition.categories is not None else low >= high:
        if not condition.others:
            return f"{name} is missing"
        low, high = -np.inf, np.inf
    if condition.categories:
        labels = dict(zip(column.categories, column.labels, strict=False))
        listed = sorted(
            repr(labels.get(code, "?")) if code >= cells.TEXT else _number(code)
            for code in condition.categories
        )
        verb = ("is not" if condition.others else "is") + ("" if len(listed) == 1 else " one of")
        said = f"{name} {verb} {', '.join(listed)}"
    elif low == -np.inf:
        if high == np.inf:
            return f"{name} is not missing"
        said = f"{name} < {_number(high)}"
    else:
        said = (
            f"{name} >= {_number(low)}" if high == np.inf else f"{_number(low)} <= {name} < {_number(high)}"
        )
    return f"({said} or missing)" if condition.missing and column.flagged else said


def _number(value: float) -> str:
    """With all its digits, since it is the very threshold that is applied."""
    return cells.shown(value + 0.0, {})
