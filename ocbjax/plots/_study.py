"""A picture of one figure of a study."""

import numbers
from typing import TYPE_CHECKING

import numpy as np

from ocbjax import _checks
from ocbjax.plots._canvas import HEIGHT, axes, label_of, rows_of
from ocbjax.studies import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def study(table: Study, figure: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """One figure of a study, with bars of two standard errors: a row for each name, or a curve over a sweep.

    An axis is logarithmic if its values are positive and span a factor of more than 10.

    Args:
        table: from `study`.
        figure: a column of the table. By default "mse", or "value" for learners.
    """
    if not isinstance(table, Study):
        raise ValueError(f"table must be what study returns, got a {type(table).__name__}")
    figure = figure or ("mse" if "mse" in table._figures else "value")
    _checks.one_of("figure", figure, table._figures)
    found = [getattr(each, figure) for each in table.values()]
    heights, bars = np.array(found), 2 * np.array([each.standard_error for each in found])
    if table.setting is None:
        ax = rows_of(ax, table)
        ax.errorbar(heights, range(len(table)), xerr=bars, fmt="o")
        ax.set(xlabel=figure, xscale=_scale(heights), ylim=(len(table) - 0.5, -0.5))
        return ax
    ax, (names, values) = axes(ax, HEIGHT), zip(*table, strict=True)
    numeric = all(isinstance(value, numbers.Real) and np.isfinite(float(value)) for value in values)
    places = np.array(values if numeric else [label_of(value) for value in values])
    curves = {name: np.array([each == name for each in names]) for name in names}
    drawn = [ax.errorbar(places[own], heights[own], bars[own], marker="o") for own in curves.values()]
    ax.legend(drawn, [label_of(name) for name in curves], frameon=False, fontsize="small")
    ax.set(xlabel=label_of(table.setting), ylabel=figure, yscale=_scale(heights))
    if numeric:
        ax.set_xscale(_scale(places))
    return ax


def _scale(values: np.ndarray) -> str:
    return "log" if 0 < 10 * values.min() < values.max() else "linear"
