"""Pictures of training runs."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax.plots._canvas import HEIGHT, axes, by_name, label_of, library
from ocbjax.training import Trained

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED_CURVES = 10  # the length of matplotlib's cycle of colours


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
    named = by_name("trained", trained, Trained)
    curves, names = [], []
    for key, result in named.items():
        steps, runs = _curves(result, metric, window)
        curves += [(steps, run) for run in runs]
        names += [key] if len(runs) == 1 else [f"{key} [{run}]".strip() for run in range(len(runs))]
    if labels is not None:
        if isinstance(labels, str) or not isinstance(labels, Iterable) or len(labels) != len(curves):
            raise ValueError(f"labels must be a list that names each of {len(curves)} runs, got {labels!r}")
        names = labels

    ax = axes(ax, HEIGHT)
    lines = []
    for run, ((steps, values), name) in enumerate(zip(curves, names, strict=True)):
        many = len(curves) > _MOST_NAMED_CURVES
        color = library().colormaps["viridis"](run / len(curves)) if many else None
        marker = "." if len(steps) <= 30 else ""
        lines += ax.plot(steps, values, color=color, marker=marker, linewidth=1.2, label=label_of(name))
    if labels is not None or not isinstance(trained, Trained) or len(lines) > 1:
        some = np.unique(np.linspace(0, len(lines) - 1, _MOST_NAMED_CURVES).round().astype(int))
        shown = [lines[run] for run in some]
        ax.legend(shown, [str(line.get_label()) for line in shown], fontsize="small")
    smoothed = window > 1 and all(metric in result.history for result in named.values())
    ax.set_xlabel(f"step (means of {window:,})" if smoothed else "step")
    ax.set_ylabel(label_of(metric))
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
