"""Pictures of estimates, weights, training runs and certificates. They need the `plot` extra.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks, _display
from ocbjax.certificate import Certificate
from ocbjax.evaluation import Inputs, Overlap, Report, Target, TargetOnLogs, importance_weights
from ocbjax.logs import Logs, checked_logs
from ocbjax.training import Trained

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["certified", "estimates", "progress", "training", "weights"]

_True = ArrayLike | Mapping[Any, float]

_WIDTH, _HEIGHT, _ROW_HEIGHT = 7.0, 3.4, 0.36  # inches
_LABEL_WIDTH = 28  # characters
_SMALLEST_WEIGHT = 1e-3  # a sharp softmax would otherwise stretch the axis over dozens of empty decades
_BINS = 40
_MOST_NAMED_CURVES = 10  # the length of matplotlib's cycle of colours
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
    named = _named("reports", reports, Report)
    truth = _true_values(true, named)
    ax = _rows(ax, named)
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
    named = _named("certificates", certificates, Certificate)
    truth = _true_values(true, named)
    ax = _rows(ax, named)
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
    looks = list(_named("certificates", certificates, Certificate).values())
    rows, bounds = [look.rows for look in looks], [look.improvement for look in looks]
    ax = _axes(ax, _HEIGHT)
    ax.axhline(0, color=_GREY, linewidth=1)
    ax.plot(rows, [look.estimated_gain for look in looks], color="C1", linestyle="dashed", label="estimate")
    ax.plot(rows, bounds, color="C0", label="certified")
    if first := next((look for look in looks if look.deploy), None):
        ax.plot(first.rows, first.improvement, "o", color=_display.GOOD, label="first Deploy")
    ax.set_xlabel("rows" + _at_confidence("bounds", looks))
    ax.set_ylabel(_label(f"gain over {looks[-1].baseline}"))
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

    ax = _axes(ax, _HEIGHT)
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


def training(
    trained: Trained[Any] | Iterable[Trained[Any]],
    *,
    metric: str = "loss",
    labels: Sequence[Any] | None = None,
    window: int = 1,
    ax: "Axes | None" = None,
) -> "Axes":
    """A metric against the step, with one curve for each run.

    Args:
        trained: what `train` returned, also under `vmap`; or a list or a dict of such results.
        metric: a key of `history`, or "validation" for the scores of `validate`.
        labels: a name for each run; nested sweeps count in row-major order. Beyond ten runs the colours
            form a scale, and the legend names only some.
        window: draw the mean of every so many steps, which calms a minibatch's noise.
    """
    _checks.count("window", window)
    named = _named("trained", trained, Trained)
    curves, names = [], []
    for key, result in named.items():
        steps, runs = _curves(result, metric, window)
        curves += [(steps, run) for run in runs]
        names += [key] if len(runs) == 1 else [f"{key} [{run}]".strip() for run in range(len(runs))]
    if labels is not None:
        if isinstance(labels, str) or not isinstance(labels, Iterable) or len(labels) != len(curves):
            raise ValueError(f"labels must be a list that names each of {len(curves)} runs, got {labels!r}")
        names = labels

    ax = _axes(ax, _HEIGHT)
    lines = []
    for run, ((steps, values), name) in enumerate(zip(curves, names, strict=True)):
        many = len(curves) > _MOST_NAMED_CURVES
        color = _matplotlib().colormaps["viridis"](run / len(curves)) if many else None
        marker = "." if len(steps) <= 30 else ""
        lines += ax.plot(steps, values, color=color, marker=marker, linewidth=1.2, label=_label(name))
    if labels is not None or not isinstance(trained, Trained) or len(lines) > 1:
        some = np.unique(np.linspace(0, len(lines) - 1, _MOST_NAMED_CURVES).round().astype(int))
        shown = [lines[run] for run in some]
        ax.legend(shown, [str(line.get_label()) for line in shown], fontsize="small")
    smoothed = window > 1 and all(metric in result.history for result in named.values())
    ax.set_xlabel(f"step (means of {window:,})" if smoothed else "step")
    ax.set_ylabel(_label(metric))
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True)
    return ax


def _curves(trained: Trained[Any], metric: str, window: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The steps [m], and each run's values [runs, m]."""
    if metric == "validation" and metric not in trained.history and trained.validation:
        scores = np.stack(list(trained.validation.values()), axis=-1)
        return np.array(list(trained.validation)), scores.reshape(-1, len(trained.validation))
    _checks.one_of("metric", metric, (*trained.history, *(["validation"] if trained.validation else [])))
    values = np.asarray(trained.history[metric], float)
    if values.shape != np.shape(trained.history["loss"]):
        raise ValueError(f"metric {metric!r} must be one number a step, but has shape {values.shape}")
    length = values.shape[-1]
    starts = np.arange(0, length, window)
    ends = np.minimum(starts + window, length)
    with np.errstate(invalid="ignore", over="ignore"):  # a run of a sweep may have diverged
        return ends, np.add.reduceat(values.reshape(-1, length), starts, axis=1) / (ends - starts)


def _matplotlib() -> Any:
    try:
        import matplotlib.pyplot
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "ocbjax.plots needs matplotlib: `pip install matplotlib`, or `pip install '.[plot]'` in a clone"
        ) from error
    return matplotlib


def _axes(ax: "Axes | None", height: float) -> "Axes":
    matplotlib = _matplotlib()
    if ax is None:
        new = matplotlib.pyplot.subplots(figsize=(_WIDTH, height), layout="constrained")[1]
        new.spines[["top", "right"]].set_visible(False)
        return new
    if not isinstance(ax, matplotlib.axes.Axes):
        raise ValueError(f"ax must be one matplotlib Axes, got a {type(ax).__name__}")
    return ax


def _named(name: str, records: Any, kind: type) -> dict[Any, Any]:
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


def _label(name: Any) -> str:
    """A user's text on a few short lines. A long one loses its middle, as names often differ at the end."""
    text = _display.printable(name)
    if len(text) > 2 * _LABEL_WIDTH:
        text = f"{text[: _LABEL_WIDTH - 1]}…{text[-_LABEL_WIDTH:]}"
    text = textwrap.fill(text, _LABEL_WIDTH)
    # Unlike a flag on one Text, the escape survives shared axes and a legend that is drawn again.
    return text.replace("$", r"\$") if _matplotlib().rcParams["text.parse_math"] else text


def _rows(ax: "Axes | None", names: Iterable[Any]) -> "Axes":
    """Axes with a row for each name, from the top down, and a spare one above for the legend."""
    labels = [_label(name) for name in names]
    lines = 1 + max(label.count("\n") for label in labels)
    ax = _axes(ax, 0.7 + max(_ROW_HEIGHT, 0.2 * lines) * (len(labels) + 1))
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -1.5)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", alpha=0.25)
    ax.set_axisbelow(True)
    return ax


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
