"""Certified policies over a million actions: what is promised, what is true, and what it costs.

Each logged row shows one item to a random user of `workloads.synthetic`, who clicks if it is among their
hidden items. So true values are exact sums over the users. Each run has a process of its own, and its
time includes building the index and compiling.
"""

import argparse
import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import workloads
from measuring import header, row, timed
from scipy import special

import ocbjax as ocb

RETRIEVED = 64
POPULAR = 300


class Logger(NamedTuple):
    """Each user's items [users, m] and their probabilities, which `explore` mixes with the catalogue's."""

    ids: np.ndarray
    probs: np.ndarray
    explore: float


def make_world(n_items: int, n_users: int) -> tuple[np.ndarray, workloads.Users, dict[str, Logger]]:
    embeddings, users, _ = workloads.synthetic(n_items, n_users, 0)
    index = ocb.retrieval.BlockIndex.build(embeddings, queries=users.contexts, max_k=RETRIEVED)
    ids, scores = map(np.asarray, index.search(users.contexts, RETRIEVED))
    logits = 0.7 * scores.astype(np.float64) / (scores.std(axis=1, keepdims=True) + 1e-30)
    views = np.bincount(users.relevant[users.relevant >= 0])
    top = np.argsort(-views)[:POPULAR]
    loggers = {
        f"softmax over the top {RETRIEVED}, 5% uniform": Logger(ids, special.softmax(logits, axis=1), 0.05),
        f"the {POPULAR} most popular, by views": Logger(top[None], views[None, top] / views[top].sum(), 0.0),
    }
    return embeddings, users, loggers


def value(ids: np.ndarray, probs: np.ndarray, explore: float, relevant: np.ndarray, n_items: int) -> float:
    listed = sum(((ids == column[:, None]) * probs).sum(axis=1) for column in relevant.T)
    return float(np.mean((1 - explore) * listed + explore * (relevant >= 0).sum(axis=1) / n_items))


def play(logger: Logger, users: workloads.Users, n_items: int, rows: int, seed: int) -> ocb.Logs:
    rng = np.random.default_rng(seed)
    user = rng.integers(len(users.contexts), size=rows)
    action, propensity = np.empty(rows, int), np.empty(rows)
    for part in np.array_split(np.arange(rows), -(-rows // 10_000)):
        ids, probs = (table[user[part] % len(table)] for table in logger[:2])
        place = (rng.random((len(part), 1)) > probs.cumsum(axis=1)[:, :-1]).sum(axis=1)
        uniform, explores = rng.integers(n_items, size=len(part)), rng.random(len(part)) < logger.explore
        action[part] = np.where(explores, uniform, ids[np.arange(len(part)), place])
        listed = (probs * (ids == action[part, None])).sum(axis=1)
        propensity[part] = (1 - logger.explore) * listed + logger.explore / n_items
    click = (users.relevant[user] == action[:, None]).any(axis=1)
    return ocb.Logs(
        context=users.contexts[user], action=action, reward=click, propensity=propensity, n_actions=n_items
    )


def run(embeddings: np.ndarray, users: workloads.Users, logger: Logger, rows: int, seed: int) -> list[Any]:
    n_items = len(embeddings)
    logs = play(logger, users, n_items, rows, seed)
    result, seconds = timed(ocb.learn, logs, method=ocb.Holdout(embeddings=embeddings), seed=seed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    policy, certificate = result.policy, result.certificate
    ids, scores = policy.recommender.index.search(policy.recommender.queries(users.contexts), policy.size)
    probs = special.softmax(np.asarray(scores, np.float64) / policy.temperature, axis=1)
    true = value(np.asarray(ids), probs, policy.explore, users.relevant, n_items)
    figures = value(*logger, users.relevant, n_items), certificate.value, true, certificate.improvement
    return [*(f"{figure:.3f}" for figure in figures), policy.size, f"{seconds:.0f}", f"{peak / 1e9:.1f}"]


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=50_000)
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    embeddings, users, loggers = apart(make_world, options.items, options.users)
    print(f"{options.items:,} actions, {options.rows:,} logged rows")
    header(
        "logger",
        "its value",
        "certified value",
        "true value",
        "certified gain",
        "shortlist",
        "seconds",
        "peak GB",
    )
    for name, logger in loggers.items():
        row(name, *apart(run, embeddings, users, logger, options.rows, options.seed))


if __name__ == "__main__":
    main()
