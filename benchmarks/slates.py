"""Slates of three: what the default learner earns and certifies, the rows that Deploy needs, and coverage."""

import argparse
from pathlib import Path
from typing import NamedTuple

import jax
import multilabel
import numpy as np
from measuring import header, row
from scipy import special

import ocbjax as ocb

LOOKED_AT = np.array([1.0, 0.6, 0.35])
ASSUMPTIONS = (None, "cascade", "independent")
SIZES = (2000, 4000, 8000, 16_000, 32_000, 64_000, 128_000, 256_000)


class Users(NamedTuple):
    """A click needs a look and an appealing item. In a `cascade` users also leave at their first click."""

    context: np.ndarray
    appeal: np.ndarray
    logger: np.ndarray  # Plackett-Luce scores
    cascade: bool

    def take(self, rows: slice) -> "Users":
        return Users(*(column[rows] for column in self[:3]), self.cascade)

    def value(self, scores: np.ndarray) -> float:
        """Of the slates that rank by these."""
        rate = np.take_along_axis(self.appeal, np.argsort(-scores, axis=1)[:, :3], axis=1) * LOOKED_AT
        return float(np.mean(1 - np.prod(1 - rate, axis=1) if self.cascade else rate.sum(axis=1)))

    def value_of(self, policy: ocb.policies.InSpace) -> float:
        slates, ranks = policy.sample(jax.random.key(0), self.context), np.zeros(self.appeal.shape)
        np.put_along_axis(ranks, np.asarray(slates), [[3, 2, 1]], axis=1)
        return self.value(ranks)

    def logs(self, rng: np.random.Generator) -> ocb.Logs:
        slates = np.argsort(-self.logger - rng.gumbel(size=self.logger.shape), axis=1)[:, :3]
        probs = special.softmax(self.logger, axis=1)
        shown = np.take_along_axis(probs, slates, axis=1)
        clicks = rng.random(slates.shape) < np.take_along_axis(self.appeal, slates, axis=1) * LOOKED_AT
        return ocb.Logs(
            context=self.context,
            action=slates,
            reward=clicks & (clicks.cumsum(axis=1) == 1) if self.cascade else clicks,
            propensity=shown / (1 - shown.cumsum(axis=1) + shown),
            logging_probs=probs,
            space=ocb.spaces.Slates(probs.shape[1], 3),
        )


def shoppers(rows: int, seed: int, cascade: bool) -> tuple[Users, Users]:
    """Twenty items, and a logger that knows their appeal roughly. The second part is 50,000 further users."""
    rng = np.random.default_rng(seed)
    taste, base, error = (
        0.3 * rng.normal(size=(6, 20)),
        0.4 * rng.normal(size=20),
        0.3 * rng.normal(size=(6, 20)),
    )
    context = rng.normal(size=(50_000 + rows, 6))
    users = Users(
        context, special.expit(base + context @ taste - 2.8), (base + context @ (taste + error)) / 2, cascade
    )
    return users.take(slice(50_000, None)), users.take(slice(50_000))


def reports(folder: Path, seed: int) -> tuple[Users, Users]:
    """TMC 2007: a report's true labels appeal, and the logger goes by how common the labels are."""
    context, labels = map(np.concatenate, zip(*multilabel.load(folder, "tmc2007-500"), strict=True))
    order = np.random.default_rng(seed).permutation(len(labels))  # its own two parts differ in kind
    logger = np.broadcast_to(np.log(labels.mean(axis=0)) / 2, labels.shape)
    users = Users(context[order], labels[order] * 1.0, logger, False)
    return users.take(slice(20_000)), users.take(slice(20_000, None))


def learned(users: Users, later: Users, seed: int, assume: str | None) -> tuple[float, ...]:
    """The logger's value, the policy's, its share of the best gain, the certified value, and Deploy."""
    rng = np.random.default_rng([1, seed])
    result = ocb.learn(users.logs(rng), assume=assume, seed=seed, progress=False)
    start, value = (
        later.value(later.logger + rng.gumbel(size=later.logger.shape)),
        later.value_of(result.policy),
    )
    share = (value - start) / (later.value(later.appeal) - start)
    return start, value, share, result.certificate.value, result.certificate.deploy


def learning(options: argparse.Namespace) -> None:
    tasks = {
        "independent": lambda seed: shoppers(50_000, seed, False),
        "cascade": lambda seed: shoppers(50_000, seed, True),
    } | ({"TMC 2007": lambda seed: reports(options.data, seed)} if options.data else {})
    columns = "logger", "value", "share of the gain (least)", "certified", "over the logger's value (least)"
    header("users", "assume", *columns, "true", "Deploy")
    for name, task in tasks.items():
        seeds = 2 if name == "TMC 2007" else options.seeds
        for assume in ASSUMPTIONS[: 2 if name == "cascade" else 3]:
            runs = np.array([learned(*task(seed), seed, assume) for seed in range(seeds)])
            start, value, share, certified, deploy = runs.T
            share, ratio = (f"{each.mean():.2f} ({each.min():.2f})" for each in (share, certified / start))
            counts = (f"{int(each.sum())} of {seeds}" for each in (certified < value, deploy))
            row(
                name,
                assume,
                f"{start.mean():.3f}",
                f"{value.mean():.3f}",
                share,
                f"{certified.mean():.3f}",
                ratio,
                *counts,
            )


def rows_needed(options: argparse.Namespace) -> None:
    header("users", "assume", "the first size with Deploy, by seed")
    for cascade in (False, True):
        for assume in ASSUMPTIONS[: 2 if cascade else 3]:
            sizes = [
                next(
                    (
                        f"{rows:,}"
                        for rows in SIZES
                        if learned(*shoppers(rows, seed, cascade), seed, assume)[-1]
                    ),
                    "more",
                )
                for seed in range(options.seeds)
            ]
            row("cascade" if cascade else "independent", assume, "; ".join(sizes))


def coverage(options: argparse.Namespace) -> None:
    estimators = ["ips", "slate_cascade", "slate_independent", ocb.objectives.PositionBased(LOOKED_AT)]
    header("estimator", "bias (standard error)", "root mean squared error", "coverage", "median width")
    users = shoppers(2000 * options.runs, 0, False)[0]
    policy = ocb.policies.InSpace(lambda x: x[:, 6:], space=ocb.spaces.Slates(20, 3))
    users = users._replace(context=np.column_stack([users.context, 2 * special.logit(users.appeal)]))
    truth, rng = users.value_of(policy), np.random.default_rng(1)
    logs = [users.take(slice(2000 * run, 2000 * (run + 1))).logs(rng) for run in range(options.runs)]
    for estimator in estimators:
        found = [ocb.evaluate(each, policy, estimator=estimator) for each in logs]
        error, lower, upper = np.array([(each.value, each.lower, each.upper) for each in found]).T - truth
        bias = f"{error.mean():.4f} ({error.std() / len(error) ** 0.5:.4f})"
        figures = np.mean(error**2) ** 0.5, np.mean((lower < 0) & (upper > 0)), np.median(upper - lower)
        row(found[0].estimator, bias, *(f"{each:.3f}" for each in figures))


def main() -> None:
    tables = {table.__name__: table for table in (learning, rows_needed, coverage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--data", type=Path, help="a folder with tmc2007-500_{train,test}.svm.gz")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=200, help="for coverage, of 2,000 rows each")
    options = parser.parse_args()
    tables[options.table](options)


if __name__ == "__main__":
    main()
