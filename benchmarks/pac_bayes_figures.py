"""Figures 4.1, 4.2, 4.4, 5.1 and 5.2 of the thesis, in rewards, and PAC-Bayes beside the hold-out method."""

import argparse
from pathlib import Path
from typing import NamedTuple

import workloads
from measuring import header, row, timed

import ocbjax as ocb

ALPHAS = (0.1, 0.3, 1.0)
AT_LOGGER = "at the logger"  # stands for the logger's weights


def bernstein(baseline: float, replays: int = 1) -> dict:
    return {"bound": "bernstein", "baseline": baseline, "independent_replays": True, "replays": replays}


ORDER_2 = {"bound": "moments", "order": 2}
METHODS = {
    "McAllester": {"bound": "mcallester"},
    "McAllester, mixed logit": {"bound": "mcallester", "policy": "mixed_logit"},
    "Catoni": {"bound": "catoni"},
    **{f"Bernstein {baseline:g}": bernstein(baseline) for baseline in (0, 0.5)},
    **{f"Bernstein {b:g}, {m} replays": bernstein(b, m) for b in (0, 0.5) for m in (2, 4, 8)},
    **{f"order {order}": {"bound": "moments", "order": order} for order in (1, 2, 8)},
    "log smoothing": {},
    "order 2, learned near the logger": ORDER_2 | {"prior": "learned", "reference": AT_LOGGER},
    "order 2, learned": ORDER_2 | {"prior": "learned"},
    "order 2, imitation": ORDER_2 | {"prior": "imitation"},
    "log smoothing, imitation": {"prior": "imitation"},
    "log smoothing, split": {"prior": "split"},
    "hold-out": None,
}
FIGURES = {
    "4.1": ["McAllester", "McAllester, mixed logit"],
    "4.2": ["Catoni", "Bernstein 0", "Bernstein 0.5"],
    "4.4": [name for name in METHODS if name.startswith("Bernstein")],
    "5.1": ["Bernstein 0.5", "order 1", "order 2", "order 8", "log smoothing"],
    "5.2": [name for name in METHODS if name.startswith("order 2")],
}


class Outcome(NamedTuple):
    certified: float
    true: float
    gain: float
    seconds: float


def outcome(task: workloads.SoftmaxLogged, name: str, alpha: float, seed: int) -> Outcome:
    options = {"prior": AT_LOGGER} | (METHODS[name] or {})
    logs = task.logs(alpha, seed, options.pop("replays", 1))
    options |= {key: alpha * task.logger_weights for key, value in options.items() if value is AT_LOGGER}
    method = ocb.Holdout() if METHODS[name] is None else ocb.PacBayes(**options)
    result, seconds = timed(ocb.learn, logs, method=method, seed=seed, progress=False)
    true = ocb.datasets.true_value(result.policy, *task.test)
    return Outcome(result.certificate.value, true, result.certificate.improvement, seconds)


def plot(outcomes: dict[str, list[Outcome]], logger: list[float], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.2 * len(FIGURES), 9), layout="constrained")
    grid = figure.subplots(3, len(FIGURES), sharex=True)
    for column, (number, names) in zip(grid.T, FIGURES.items(), strict=True):
        for axes, field in zip(column, ("certified", "true", "gain"), strict=True):
            for name in names:
                values = [max(getattr(each, field), 0) for each in outcomes[name]]
                axes.plot(ALPHAS, values, marker="o", markersize=3, label=name)
            axes.plot(ALPHAS, [0] * len(ALPHAS) if field == "gain" else logger, "k:", label="logger")
        column[0].set_title(f"Figure {number}")
        column[-1].set_xlabel("the logger's alpha")
        column[-1].legend(loc="upper center", bbox_to_anchor=(0.5, -0.25), fontsize="small", frameon=False)
    for axes, label in zip(grid[:, 0], ("certified value", "true value", "certified gain"), strict=True):
        axes.set_ylabel(label)
    figure.suptitle(title)
    figure.savefig(path, dpi=80, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=("fashion-mnist", "tmc2007-500", "delicious"))
    parser.add_argument("--data", type=Path, required=True, help="the folder of the set's files")
    parser.add_argument("--seed", type=int, default=0, help="of the logs and of the learner")
    parser.add_argument("--alphas", type=float, nargs="+", default=ALPHAS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--plot", type=Path, help="a PNG to write; it needs matplotlib, and every run")
    options = parser.parse_args()
    if options.plot and (options.alphas != ALPHAS or options.methods != list(METHODS)):
        parser.error("--plot needs the default --alphas and --methods")
    is_fashion = options.set == "fashion-mnist"
    task = workloads.fashion(options.data) if is_fashion else workloads.any_label(options.data, options.set)
    logger, outcomes = [task.logger_value(alpha) for alpha in options.alphas], {}
    header("certified (true)", *(f"alpha {alpha}" for alpha in options.alphas), "seconds")
    row("logger", *(f"({value:.3f})" for value in logger), "")
    for name in options.methods:
        runs = outcomes[name] = [outcome(task, name, alpha, options.seed) for alpha in options.alphas]
        row(name, *(f"{run.certified:.3f} ({run.true:.3f})" for run in runs), f"{runs[-1].seconds:.0f}")
    if options.plot:
        plot(outcomes, logger, options.set, options.plot)


if __name__ == "__main__":
    main()
