"""The error of a clipping level that is chosen from the logs, and the coverage of the interval beside it."""

import argparse

import jax
import numpy as np
from measuring import header, row
from scipy import special

import ocbjax as ocb

ROWS, CONTEXTS, DELTA = 1000, 2000, 0.05
CLIPS = (np.inf, 100.0, 50.0, 20.0, 10.0, 5.0, 2.0, 1.0)
CANDIDATES = [ocb.objectives.IPS(clip=None if clip == np.inf else clip) for clip in CLIPS]
# The number of actions, and the logger's logits as multiples of the rewards' and of unrelated noise.
WORLDS = {
    "mild, uniform logger": (10, 0.0, 0.0),
    "mild, noisy logger": (5, 0.5, 0.5),
    "heavy, noisy logger": (10, 0.0, 2.0),
    "heavy, opposed logger": (10, -1.5, 0.0),
    "heavy, 50 actions": (50, 0.5, 2.0),
}


def trials(actions: int, signal: float, noise: float, runs: int, seed: int) -> list[str]:
    rng = np.random.default_rng(seed)
    logits, unrelated = rng.normal(size=(2, CONTEXTS, actions))
    rates, target = special.expit(logits - 1), special.softmax(2 * logits, axis=1)
    logger = special.softmax(signal * logits + noise * unrelated, axis=1)
    true, reports, terms = np.mean((target * rates).sum(axis=1)), [], np.empty((runs, len(CLIPS), ROWS))
    for run in range(runs):
        x = rng.integers(CONTEXTS, size=ROWS)
        action = (rng.random((ROWS, 1)) > logger[x].cumsum(axis=1)[:, :-1]).sum(axis=1)
        reward, p, pi = rng.random(ROWS) < rates[x, action], logger[x, action], target[x, action]
        logs = ocb.Logs(action=action, reward=reward, propensity=p, n_actions=actions)
        reports.append(ocb.evaluate(logs, pi, estimator=CANDIDATES, delta=DELTA))
        terms[run] = np.minimum.outer(CLIPS, pi / p) * reward
    value, lower, upper, choice = (
        np.array([getattr(report, name) for report in reports])
        for name in ("value", "lower", "upper", "choice")
    )
    every, estimates = np.arange(runs), terms.mean(axis=2)
    by_slope = jax.vmap(ocb.intervals.slope)(estimates, terms.std(axis=2, ddof=1) / ROWS**0.5)
    errors = (estimates - true) ** 2
    # What is often reported: the chosen estimator's own normal interval, as if it had been fixed beforehand.
    low, high = jax.vmap(lambda own: ocb.intervals.normal(own, delta=DELTA))(terms[every, choice])

    def relative(squared: np.ndarray) -> str:
        ratio = squared.mean() / errors[:, 0].mean()
        return f"{ratio:.2f} ± {np.std(squared - ratio * errors[:, 0]) / errors[:, 0].mean() / runs**0.5:.2f}"

    def covered(low: np.ndarray, high: np.ndarray) -> str:
        share = np.mean((low <= true) & (true <= high))
        return (
            f"{100 * share:.1f} ± {100 * (share * (1 - share) / runs) ** 0.5:.1f}%, {np.mean(high - low):.2f}"
        )

    best = errors[:, errors.mean(axis=0).argmin()]
    return [
        f"{np.mean((target**2 / logger).sum(axis=1)):.0f}",
        *map(relative, ((value - true) ** 2, errors[every, by_slope], best)),
        covered(lower, upper),
        covered(np.asarray(low), np.asarray(high)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    header(
        "world", "E w²", "cross-validation", "SLOPE", "best fixed clip", "reported interval", "naive interval"
    )
    for seed, (name, world) in enumerate(WORLDS.items(), 1):
        row(name, *trials(*world, runs, seed))


if __name__ == "__main__":
    main()
