"""A study of IPS, self-normalised IPS and doubly robust, beside the same study with obp; and its memory."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from measuring import header, host_peak, row
from obp.dataset import SyntheticBanditDataset, logistic_reward_function
from obp.ope import (
    DoublyRobust,
    InverseProbabilityWeighting,
    OffPolicyEvaluation,
    RegressionModel,
    SelfNormalizedInverseProbabilityWeighting,
)
from scipy import special
from sklearn.linear_model import Ridge

import ocbjax as ocb

RUNS, ROWS, ACTIONS, FEATURES = 1000, 1000, 10, 5
OURS = {"ips": ocb.objectives.IPS(), "snips": ocb.objectives.SNIPS(), "dr": ocb.objectives.DoublyRobust()}
THEIRS = [InverseProbabilityWeighting(), SelfNormalizedInverseProbabilityWeighting(), DoublyRobust()]


def target_of(mean_reward: np.ndarray) -> np.ndarray:
    return special.softmax(10 * mean_reward, axis=1)


def model_of(mean_reward: np.ndarray) -> np.ndarray:
    return 0.8 * mean_reward


def from_population(env: ocb.environments.Population) -> Callable[[], tuple[Any, ...]]:
    """The logs of `env` by NumPy, with every table made once, so that obp pays only for its estimates."""
    context, mean, logger = (np.asarray(t, float) for t in (env.context, env.mean_reward, env.logging_probs))
    rng, target, model = np.random.default_rng(0), target_of(mean), model_of(mean)
    cumulative = logger.cumsum(axis=1)[:, :-1]

    def draw() -> tuple[Any, ...]:
        place = rng.integers(len(context), size=ROWS)
        action = (cumulative[place] <= rng.random((ROWS, 1))).sum(axis=1)
        reward = (rng.random(ROWS) < mean[place, action]).astype(int)
        logs = {"context": context[place], "action": action, "reward": reward, "position": None}
        return logs | {"pscore": logger[place, action]}, target[place], model[place]

    return draw


def from_simulator() -> Callable[[], tuple[Any, ...]]:
    """As obp's own examples do it: a problem of the same size, with new contexts in each run."""
    dataset = SyntheticBanditDataset(ACTIONS, FEATURES, reward_function=logistic_reward_function, beta=1.0)

    def draw() -> tuple[Any, ...]:
        logs = dataset.obtain_batch_bandit_feedback(ROWS)
        return logs, target_of(logs["expected_reward"]), model_of(logs["expected_reward"])

    return draw


def with_obp(draw: Callable[[], tuple[Any, ...]], fits: bool) -> np.ndarray:
    """Estimates [runs, 3], with no intervals: obp's are by bootstrap, and would cost it far more."""
    found = []
    for _ in range(RUNS):
        logs, target, predicted = draw()
        columns = logs["context"], logs["action"], logs["reward"]
        regression = RegressionModel(Ridge(), ACTIONS) if fits else None
        model = regression.fit_predict(*columns, n_folds=2) if regression else predicted[..., None]
        values = OffPolicyEvaluation(logs, THEIRS).estimate_policy_values(target[..., None], model)
        found.append(list(values.values()))
    return np.array(found)


def clocks(function: Callable[[], Any]) -> tuple[Any, np.ndarray]:
    """The result, and the seconds on the wall and of the processor."""
    started = np.array([time.perf_counter(), time.process_time()])
    return function(), np.array([time.perf_counter(), time.process_time()]) - started


def shown(pair: np.ndarray) -> str:
    return f"{pair[0]:.3g} ({pair[1]:.3g})"


def main() -> None:
    env = ocb.environments.synthetic(ACTIONS, features=FEATURES)
    mean = np.asarray(env.mean_reward, float)
    study = partial(ocb.study, env, target_of(mean), OURS, rows=ROWS)
    print("Seconds on the wall (and of the processor).")
    header("reward model", "compiling", "ocbjax", "obp's logs", "obp", "ratio", "1,000 MSE: ours; obp's")
    for fits in (False, True):
        ours = partial(study, runs=RUNS, reward_model=None if fits else model_of(mean))
        table, first = clocks(ours)
        warm = np.median([clocks(ours)[1] for _ in range(5)], axis=0)
        sources = {} if fits else {"its simulator": from_simulator()}
        for source, draw in (sources | {"NumPy": from_population(env)}).items():
            found, taken = clocks(partial(with_obp, draw, fits))
            both = [each.mse for each in table.values()], ((found - table["ips"].truth) ** 2).mean(axis=0)
            errors = "; ".join(", ".join(f"{1000 * mse:.2f}" for mse in side) for side in both)
            figures = shown(first - warm), shown(warm), source, shown(taken), shown(taken / warm)
            row("cross-fitted ridge" if fits else "given", *figures, errors if source == "NumPy" else "")

    header("runs", "peak resident MiB")
    for runs in (100, 1000, 10_000, 100_000):
        peak = host_peak(partial(study, runs=runs, reward_model=model_of(mean)))[1]
        row(f"{runs:,}", "unknown" if peak is None else f"{peak / 2**20:.0f}")


if __name__ == "__main__":
    main()
