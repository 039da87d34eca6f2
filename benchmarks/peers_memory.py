"""The memory that doubly robust evaluation adds at 5,000 rows x 10,000 actions, beside obp's (on Linux)."""

import multiprocessing
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import header, row
from obp.ope import DoublyRobust
from scipy import special

import ocbjax as ocb
from ocbjax import evaluate  # now, since a name loads on first use

ROWS, ACTIONS, FEATURES = 5_000, 10_000, 32


def problem() -> tuple[ocb.Logs, np.ndarray, np.ndarray]:
    """Uniform logs, and the weights of a softmax policy and of a logistic reward model."""
    rng = np.random.default_rng(0)
    context, action = rng.normal(size=(ROWS, FEATURES)), rng.integers(ACTIONS, size=ROWS)
    policy, model = rng.normal(size=(2, FEATURES, ACTIONS)) / FEATURES**0.5
    reward = rng.random(ROWS) < special.expit(np.sum(context * model.T[action], axis=1))
    propensity = np.full(ROWS, 1 / ACTIONS)
    logs = ocb.Logs(context=context, action=action, reward=reward, propensity=propensity, n_actions=ACTIONS)
    return logs, policy, model


def by_ocbjax(logs: ocb.Logs, policy: np.ndarray, model: np.ndarray) -> float:
    scorer = ocb.models.Linear(FEATURES, ACTIONS)
    scorer.kernel[...] += policy
    return evaluate(
        logs,
        ocb.policies.Softmax(scorer),
        estimator="doubly_robust",
        reward_model=lambda context: special.expit(context @ model),
    ).value


def by_obp(logs: ocb.Logs, policy: np.ndarray, model: np.ndarray) -> float:
    return DoublyRobust().estimate_policy_value(
        reward=logs.reward,
        action=logs.action,
        pscore=logs.propensity,
        action_dist=special.softmax(logs.context @ policy, axis=1)[:, :, None],
        estimated_rewards_by_reg_model=special.expit(logs.context @ model)[:, :, None],
    )


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(estimate: Callable[..., float]) -> list[str]:
    """The peak over the resident size before, and the time, of a process's first and second calls."""
    arguments, cells = problem(), []
    for _ in range(2):
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's recorded peak
        before, started = resident_mib("VmRSS"), time.perf_counter()
        value = estimate(*arguments)
        cells += [f"{resident_mib('VmHWM') - before:.0f}", f"{time.perf_counter() - started:.1f}"]
    return [f"{value:.6f}", *cells]


def main() -> None:
    header("library", "estimate", "first call, MiB", "seconds", "second call, MiB", "seconds")
    for name, estimate in (("ocbjax", by_ocbjax), ("obp", by_obp)):
        with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
            row(name, *fresh_process.apply(measure, (estimate,)))


if __name__ == "__main__":
    main()
