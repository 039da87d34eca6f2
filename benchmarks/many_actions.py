"""Estimators' errors against the number of actions, and POTEC beside the default learner."""

import argparse
import collections
import time
from typing import Any, NamedTuple

import numpy as np
from measuring import header, row
from scipy import special

import ocbjax as ocb
from ocbjax.objectives import MIPS, OffCEM

SIZES = (10, 100, 1000, 5000)
CONTEXTS, CLUSTERS, DIRECT, EXPLORE = 100, 5, 0.15, 0.1
ESTIMATORS = ("IPS", "doubly robust", "MIPS", "OffCEM")


class World(NamedTuple):
    """A click's probability is a cluster's effect, plus an action's own of at most `direct` either way."""

    clusters: np.ndarray
    features: np.ndarray
    tastes: np.ndarray
    direct: float

    @classmethod
    def of(cls, actions: int, n_clusters: int, direct: float) -> "World":
        tastes, features = (np.random.default_rng(n).normal(size=(n, 4)) for n in (n_clusters, actions + 1))
        return cls(np.arange(actions) % n_clusters, features[1:], tastes, direct)

    def effects(self, context: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        of_cluster = 0.2 + 0.6 * special.expit(context @ self.tastes.T)
        return of_cluster[:, self.clusters], self.direct * np.tanh(context @ self.features.T / 4)

    def logs(self, rng: np.random.Generator, context: np.ndarray, rate: np.ndarray, **more: Any) -> ocb.Logs:
        """Of a uniform logger."""
        n, count = rate.shape
        action = rng.integers(count, size=n)
        fields = {"reward": rng.random(n) < rate[np.arange(n), action], "propensity": np.full(n, 1 / count)}
        return ocb.Logs(context=context, action=action, n_actions=count, **fields, **more)


def with_error(values: list[float], digits: str) -> str:
    return f"{np.mean(values):{digits}} ± {np.std(values, ddof=1) / len(values) ** 0.5:{digits}}"


def trials(actions: int, direct: float, rows: int, runs: int) -> dict[tuple[str, str], list]:
    """For each reward model and estimator, every run's squared error, and whether its interval held."""
    world, rng = World.of(actions, CLUSTERS, direct), np.random.default_rng([actions, bool(direct)])
    contexts = np.random.default_rng(0).normal(size=(CONTEXTS, 4))
    shared, own = world.effects(contexts)
    best = np.arange(actions)[None] == (shared + own).argmax(axis=1)[:, None]
    target = ((1 - EXPLORE) * best + EXPLORE / actions).astype(np.float32)
    rate, off = np.float32(shared + own), rng.uniform(-0.05, 0.05, (CONTEXTS, CLUSTERS))[:, world.clusters]
    models = {"local": np.float32(rate + off)} | (
        {"half": np.float32(rate + off - own / 2)} if direct else {}
    )
    true, found = (target * rate).sum(axis=1, dtype=float).mean(), collections.defaultdict(list)
    for _ in range(runs):
        x = rng.integers(CONTEXTS, size=rows)
        logs, probs = world.logs(rng, contexts[x], rate[x]), target[x]
        reports = {
            ("any", "IPS"): ocb.evaluate(logs, target[x, logs.action], interval="betting"),
            ("any", "MIPS"): ocb.evaluate(logs, probs, estimator=MIPS(clusters=world.clusters)),
        }
        for kind, model in models.items():
            for name, estimator in (
                ("doubly robust", "doubly_robust"),
                ("OffCEM", OffCEM(clusters=world.clusters)),
            ):
                options = {"estimator": estimator, "reward_model": model[x], "interval": "dro_chi2"}
                reports[kind, name] = ocb.evaluate(logs, probs, **options)
        for key, each in reports.items():
            found[key].append(
                ((each.value - true) ** 2, each.lower <= true <= each.upper, each.upper - each.lower)
            )
    return found


def compare_estimators(rows: int, runs: int) -> None:
    results = {(direct, size): trials(size, direct, rows, runs) for direct in (0, DIRECT) for size in SIZES}
    cases = {
        "no direct effect": (0, "local"),
        "direct effect": (DIRECT, "local"),
        "direct effect, and a model that misses half of it": (DIRECT, "half"),
    }
    summaries = (
        lambda squares, held, width: with_error(1000 * squares, ".1f"),
        lambda squares, held, width: f"{held.mean():.0%}, {width.mean():.2f}",
    )
    for summary in summaries:
        header("rewards", "actions", *ESTIMATORS)
        for case, (direct, model) in cases.items():
            for size in SIZES:
                found = results[direct, size]
                each = (found.get((model, name)) or found["any", name] for name in ESTIMATORS)
                row(
                    case if size == SIZES[0] else "",
                    f"{size:,}",
                    *(summary(*np.transpose(one)) for one in each),
                )


def compare_learners(actions: int, rows: int, seeds: int) -> None:
    world = World.of(actions, 10, DIRECT)
    fresh = np.random.default_rng(0).normal(size=(2000, 4))
    rate = np.add(*world.effects(fresh))
    print(f"\nThe logger earns {rate.mean():.3f}, and the best policy {rate.max(axis=1).mean():.3f}.")
    header("action features", "learner", "true value", "certified value", "CPU seconds")
    for shown, features in (
        ("without the cluster", world.features),
        ("with the cluster", np.c_[world.features, np.eye(10)[world.clusters]]),
    ):
        for name, learner in (("default", None), ("POTEC", ocb.POTEC(clusters=world.clusters))):
            true, certified, started = [], [], time.process_time()
            for seed in range(seeds):
                context = (rng := np.random.default_rng([1, seed])).normal(size=(rows, 4))
                logs = world.logs(rng, context, np.add(*world.effects(context)), action_features=features)
                result = ocb.learn(logs, method=ocb.Holdout(learner=learner), seed=seed)
                true.append((np.asarray(result.policy.probs(fresh)) * rate).sum(axis=1).mean())
                certified.append(result.certificate.value)
            seconds = (time.process_time() - started) / seeds
            row(shown, name, with_error(true, ".3f"), with_error(certified, ".2f"), f"{seconds:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=80, help="logs for each estimator; 0 skips them")
    parser.add_argument("--seeds", type=int, default=3, help="logs for each learner; 0 skips them")
    options = parser.parse_args()
    if options.runs:
        compare_estimators(1000, options.runs)
    if options.seeds:
        compare_learners(500, 10_000, options.seeds)


if __name__ == "__main__":
    main()
