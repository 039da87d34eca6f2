"""Steps, and the time to a test reward, beside Algorithm 4 in PyTorch with FAISS. Needs the peers."""

import argparse
import itertools
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch
import torch_baseline
import workloads
from measuring import header, row, timed
from stepping import BATCH, Loss, Setting, default_step, step_time

import ocbjax as ocb
from ocbjax.objectives import SampledCovariance

RATES = (0.0001, 0.0003, 0.001, 0.003)
CHECKS = 12


def minibatches(users: workloads.Users) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    contexts, relevant = torch.from_numpy(users.contexts), torch.from_numpy(np.sort(users.relevant)).long()
    while True:
        for rows in torch.randperm(len(contexts)).split(BATCH)[: len(contexts) // BATCH]:
            yield contexts[rows], relevant[rows]


def step_times(name: str, task: workloads.SessionTask, setting: Setting, graph: Any) -> None:
    learner = torch_baseline.Learner(task.embeddings, graph, setting.sharpness, RATES[0])
    batches = minibatches(task.train)

    def run() -> None:
        for batch in itertools.islice(batches, 100):
            learner.step(*batch)

    baseline = float(np.median([timed(run)[1] for _ in range(4)][1:])) / 100
    row(name, "PyTorch and FAISS, Algorithm 4", f"{baseline * 1e3:.2f}", 1, "")
    default = default_step(setting)
    for label, (seconds, compiling) in (
        ("Algorithm 4", step_time(Loss(SampledCovariance()), setting)),
        ("default", (default.mean, default.compiling)),
    ):
        row(name, label, f"{seconds * 1e3:.2f}", f"{baseline / seconds:.1f}", f"{compiling:.1f}")


def hit_rate(items: Any, users: workloads.Users) -> float:
    return float(((np.asarray(items) == users.relevant) & (users.relevant >= 0)).any(axis=1).mean())


def baselines_best(
    task: workloads.SessionTask, setting: Setting, graph: Any, rate: float, seconds: float
) -> tuple[float, float, float]:
    """The best test reward at any check, and the seconds of training until then and until it was near.

    It is served by the graph or by a `BlockIndex`, whichever earns more.
    """
    learner = torch_baseline.Learner(task.embeddings, graph, setting.sharpness, rate)
    batches, trained, checks = minibatches(task.train), 0.0, []
    for check in range(1, CHECKS + 1):
        started = time.perf_counter() - trained
        while (trained := time.perf_counter() - started) < seconds * check / CHECKS:
            learner.step(*next(batches))
        queries = learner.queries(task.test.contexts)
        served = (
            graph.search(queries, 1)[1],
            setting.fixed[1].calibrate(queries, max_k=1).search(queries, 1)[0],
        )
        checks.append((max(hit_rate(items, task.test) for items in served), trained))
    best, trained = max(checks, key=lambda check: check[0])
    error = (best * (1 - best) / len(task.test.contexts)) ** 0.5
    return best, trained, min(trained for reward, trained in checks if reward >= best - error)


def race(task: workloads.SessionTask, setting: Setting, graph: Any, building: float, seconds: float) -> None:
    header("learner", "test reward", "seconds, with the index and compilation")
    target = 0.0
    for rate in RATES:
        reward, trained, nearly = baselines_best(task, setting, graph, rate, seconds)
        target = max(target, reward)
        row(
            f"PyTorch and FAISS, rate {rate}",
            f"{reward:.3f}",
            f"{building:.0f} + {trained:.0f} ({nearly:.0f} to within a standard error)",
        )
    # Each row is a whole call from cold, and twice as long a run follows until one is good enough.
    for steps in (125, 250, 500, 1000, 2000, None):
        if steps and not target:
            continue
        jax.clear_caches()
        contexts, relevant = task.train
        result, taken = timed(
            ocb.learn_recommender,
            contexts,
            task.embeddings,
            relevant,
            steps=steps,
            batch_size=BATCH if steps else 128,
        )
        reward = hit_rate(result.policy.recommend(task.test.contexts, 1), task.test)
        row(
            f"ocbjax, {steps} steps a stage" if steps else "ocbjax, defaults", f"{reward:.3f}", f"{taken:.1f}"
        )
        target = 0.0 if reward >= target else target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=60, help="of the baseline's training at each rate")
    parser.add_argument("--seed", type=int, default=0, help="of the tasks")
    options = parser.parse_args()
    torch.manual_seed(0)
    header("embeddings", "step", "ms", "times faster", "compile s")
    for name, make in (("unit norm", workloads.unit_task), ("SVD", workloads.synthetic)):
        task = make(options.items, options.users, options.seed)
        setting, (graph, building) = Setting.of(task), timed(torch_baseline.build_index, task.embeddings)
        step_times(name, task, setting, graph)
    race(task, setting, graph, building, options.seconds)


if __name__ == "__main__":
    main()
