"""Pictures of estimates, weights and certificates."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks, _display
from ocbjax.certificate import Certificate
from ocbjax.evaluation import Inputs, Overlap, Report, Target, TargetOnLogs, importance_weights
from ocbjax.logs import Logs, checked_logs
from ocbjax.plots._canvas import HEIGHT, axes, by_name, label_of, rows_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_True = ArrayLike | Mapping[Any, float]

_SMALLEST_WEIGHT = 1e-3  # a sharp softmax would otherwise stretch the axis over dozens of empty decades
_BINS = 40
_GREY = "0.55"


def estimates(
    reports: Report | Iterable[Report] | Mapping[Any, Report],
    *,
    true: _True | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each report's estimate and interval, one to a row. Asymptotic intervals are dashed.

    Args:
        reports: from `evaluate`: one, a list, or a dict whose keys name the rows.
        true: the true values, if known: one for all, or one for each report, in order or by key.
    """
    named = by_name("reports", reports, Report)
    truth = _true_values(true, named)
    ax = rows_of(ax, named)
    for finite_sample, kind in ((True, "finite-sample"), (False, "asymptotic")):
        ends = [
            (row, report.lower, report.upper)
            for row, report in enumerate(named.values())
            if report.finite_sample == finite_sample
        ]
        if ends:
            style = "solid" if finite_sample else (0, (2, 1))
            ax.hlines(*np.transpose(ends), color="C0", linewidth=2, linestyles=style, label=kind)
    _mark(ax, [report.value for report in named.values()], "o", color="C0", label="estimate")
    _mark_truth(ax, truth)
    ax.set_xlabel(f"value{_at_confidence('intervals', named.values())}")
    _legend_on_top(ax)
    return ax


def certified(
    certificates: Certificate | Iterable[Certificate] | Mapping[Any, Certificate],
    *,
    true: _True | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each certificate's lower bound on value, beside the logger's mean reward, one to a row.

    A bound above the logger's mean is not yet a certified gain, since that mean is itself an
    estimate: `Certificate.deploy` decides.

    Args:
        certificates: one, a list, or a dict whose keys name the rows.
        true: the policies' true values, if known, as in `estimates`.
    """
    named = by_name("certificates", certificates, Certificate)
    truth = _true_values(true, named)
    ax = rows_of(ax, named)
    logger, bound = np.transpose([(each.logger_value, each.value) for each in named.values()])
    ax.hlines(range(len(named)), logger, bound, color=_GREY, linewidth=1)
    _mark(ax, logger, "o", color=_GREY, label="logger's mean")
    _mark(ax, bound, ">", color="C0", markersize=8, label="certified")
    _mark_truth(ax, truth)
    ax.set_xlabel(f"value{_at_confidence('lower bounds', named.values())}")
    _legend_on_top(ax)
    return ax


def progress(certificates: Iterable[Certificate], *, ax: "Axes | None" = None) -> "Axes":
    """The estimated and the certified gain against the number of rows, for the looks that `watch` gives."""
    looks = list(by_name("certificates", certificates, Certificate).values())
    rows, bounds = [look.rows for look in looks], [look.improvement for look in looks]
    ax = axes(ax, HEIGHT)
    ax.axhline(0, color=_GREY, linewidth=1)
    ax.plot(rows, [look.estimated_gain for look in looks], color="C1", linestyle="dashed", label="estimate")
    ax.plot(rows, bounds, color="C0", label="certified")
    if first := next((look for look in looks if look.deploy), None):
        ax.plot(first.rows, first.improvement, "o", color=_display.GOOD, label="first Deploy")
    ax.set_xlabel("rows" + _at_confidence("bounds", looks))
    ax.set_ylabel(label_of(f"gain over {looks[-1].baseline}"))
    ax.legend(frameon=False, fontsize="small")
    return ax


def weights(logs: Logs, target: Target, *, ax: "Axes | None" = None) -> "Axes":
    """A histogram of the importance weights, target / logger, on a logarithmic axis.

    Bars are shares of the rows, and the outline is shares of the total weight. Where it stands far above
    the bars, an estimate rests on few rows. Weights under 0.001, zeros included, share the grey bar.

    Args:
        logs, target: as in `evaluate`, but not a stream.
    """
    target = Inputs.of(checked_logs(logs), logs, None, target=target).target
    w = importance_weights(logs, TargetOnLogs.of(logs, target).log_prob())
    small, rest = w[w < _SMALLEST_WEIGHT], w[w >= _SMALLEST_WEIGHT]
    low, high = np.log10([rest.min(initial=0.1), rest.max(initial=10)])
    step = (high - low) / _BINS
    # A bin is centred on 1, so that rounding cannot split the weights of the logger itself.
    edges = 10 ** (step * (np.arange(math.floor(low / step), math.ceil(high / step) + 2) - 0.5))
    of_rows = np.histogram(rest, edges)[0] / len(w)
    of_weight = np.histogram(rest, edges, weights=rest)[0] / (w.sum() or 1)

    ax = axes(ax, HEIGHT)
    ax.set_xscale("log")
    ax.stairs(of_rows, edges, fill=True, color="C0", label="rows")
    ax.stairs(of_weight, edges, color="C1", linewidth=1.5, label="total weight")
    stride = math.ceil((high - low) / 7)
    powers = range(math.ceil(low / stride) * stride, math.floor(high) + 1, stride)
    ticks = {10.0**power: f"{10.0**power:g}" for power in powers}
    if len(small):
        left, middle, right = edges[0] * 10 ** (step * np.array([-6, -5, -4]))
        ax.stairs([len(small) / len(w)], [left, right], fill=True, color=_GREY)
        ticks[middle] = f"< {_SMALLEST_WEIGHT:g}" if small.any() else "0"
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.set_xticks([], minor=True)
    tallest = max(of_rows.max(), of_weight.max(), len(small) / len(w))
    ax.set_ylim(0, 1.2 * tallest)  # room for the legend
    ax.set_ylabel("share")
    ax.set_xlabel(
        f"importance weight\n(largest {w.max():.3g}; effective sample size "
        f"{Overlap.of(w).effective_sample_size:,.0f} of {len(w):,} rows)"
    )
    _legend_on_top(ax)
    return ax


def _true_values(true: _True | None, named: dict[Any, Any]) -> NDArray[Any] | None:
    if true is None:
        return None
    if isinstance(true, Mapping):
        if missing := [key for key in named if key not in true]:
            raise ValueError(f"true has no value for {missing[0]!r}")
        true = [true[key] for key in named]
    values = _checks.numeric("true", np.full(len(named), true) if np.ndim(true) == 0 else true, ndim=1)
    if len(values) != len(named):
        raise ValueError(f"true must be one number, or one for each of {len(named)} rows, got {len(values)}")
    return values


def _mark(ax: "Axes", values: Any, marker: str, **style: Any) -> None:
    ax.plot(values, range(len(values)), marker=marker, linestyle="none", **style)


def _mark_truth(ax: "Axes", values: NDArray[Any] | None) -> None:
    if values is not None:
        _mark(ax, values, "|", color="C1", markersize=15, markeredgewidth=2, label="true value")


def _at_confidence(what: str, records: Iterable[Report | Certificate]) -> str:
    deltas = {record.delta for record in records}
    level = _display.confidence(deltas.pop()) if len(deltas) == 1 else "different levels of confidence"
    return f" ({what} at {level})"


def _legend_on_top(ax: "Axes") -> None:
    ax.legend(loc="upper center", ncols=4, frameon=False, fontsize="small", borderaxespad=0, columnspacing=1)
