"""Axes, and users' names made fit to draw."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ocbjax import _display

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDTH, HEIGHT, _ROW_HEIGHT = 7.0, 3.4, 0.36  # inches
_LABEL_WIDTH = 28  # characters


def library() -> Any:
    try:
        import matplotlib.pyplot
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "ocbjax.plots needs matplotlib: `pip install matplotlib`, or `pip install '.[plot]'` in a clone"
        ) from error
    return matplotlib


def axes(ax: "Axes | None", height: float) -> "Axes":
    matplotlib = library()
    if ax is None:
        new = matplotlib.pyplot.subplots(figsize=(_WIDTH, height), layout="constrained")[1]
        new.spines[["top", "right"]].set_visible(False)
        return new
    if not isinstance(ax, matplotlib.axes.Axes):
        raise ValueError(f"ax must be one matplotlib Axes, got a {type(ax).__name__}")
    return ax


def by_name(name: str, records: Any, kind: type) -> dict[Any, Any]:
    if isinstance(records, Mapping):
        named = dict(records)
    else:
        named = dict(enumerate(records)) if isinstance(records, Iterable) else {"": records}
    if not named:
        raise ValueError(f"{name} is empty")
    for record in named.values():
        if not isinstance(record, kind):
            has_one = isinstance(getattr(record, "certificate", None), kind)
            raise ValueError(
                f"{name} must be a {kind.__name__}, or a list or a dict of them, "
                f"got a {type(record).__name__}{': pass its .certificate' if has_one else ''}"
            )
    return named


def label_of(name: Any) -> str:
    """A user's text on a few short lines. A long one loses its middle, as names often differ at the end."""
    text = _display.printable(name)
    if len(text) > 2 * _LABEL_WIDTH:
        text = f"{text[: _LABEL_WIDTH - 1]}…{text[-_LABEL_WIDTH:]}"
    text = textwrap.fill(text, _LABEL_WIDTH)
    # Unlike a flag on one Text, the escape survives shared axes and a legend that is drawn again.
    return text.replace("$", r"\$") if library().rcParams["text.parse_math"] else text


def rows_of(ax: "Axes | None", names: Iterable[Any]) -> "Axes":
    """Axes with a row for each name, from the top down, and a spare one above for the legend."""
    labels = [label_of(name) for name in names]
    lines = 1 + max(label.count("\n") for label in labels)
    ax = axes(ax, 0.7 + max(_ROW_HEIGHT, 0.2 * lines) * (len(labels) + 1))
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -1.5)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", alpha=0.25)
    ax.set_axisbelow(True)
    return ax
