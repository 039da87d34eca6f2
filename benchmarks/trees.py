"""Trees beside EconML's, and the default learner beside LightGBM, on simulated logs with known means.

The peers train on all the rows, while `learn` keeps over a third for its certificate.
"""

import argparse
import itertools
from collections.abc import Callable
from typing import NamedTuple

import lightgbm
import numpy as np
from econml.policy import DRPolicyTree
from measuring import header, row, timed
from scipy import special
from sklearn.dummy import DummyClassifier

import ocbjax as ocb
from ocbjax.learners.tabular import Tabular
from ocbjax.training import Runtime

FRESH = 20_000
SEGMENTS = np.array(["new", "occasional", "loyal", "lapsed", "business", "student"])
COLUMNS = ["age", "spend", "visits", "tenure", "distance", "segment"]

# The best of three actions, given six columns in a random order and three thresholds.
SHAPES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "nested": lambda x, at: np.where(x[:, 0] > at[0], 0, np.where(x[:, 1] > at[1], 1, 2)),
    "four leaves": lambda x, at: np.where(x[:, 0] > at[0], 1 + (x[:, 1] > at[1]), 1 * (x[:, 1] > at[2])),
    "corner": lambda x, at: 2 * ((x[:, 0] > at[0]) & (x[:, 1] > at[1])),
    "crossed": lambda x, at: 1 * ((x[:, 0] > at[0] / 4) ^ (x[:, 1] > at[1] / 4)),
}


class World(NamedTuple):
    logs: ocb.Logs
    numbers: np.ndarray  # the logs' contexts for a peer, with a number for each segment
    fresh: np.ndarray
    fresh_numbers: np.ndarray
    means: np.ndarray  # [fresh rows, actions]

    def value(self, action: np.ndarray) -> float:
        return float(self.means[np.arange(len(action)), action].mean())

    def share(self, action: np.ndarray) -> float:
        """Of the best policy's gain over the uniform one."""
        return (self.value(action) - self.means.mean()) / (self.means.max(axis=1).mean() - self.means.mean())


def regions(shape: str, rows: int, seed: int) -> World:
    """One of three actions doubles a 10% rate, in regions cut by two of six columns."""
    rng = np.random.default_rng([seed, list(SHAPES).index(shape)])
    x, action = rng.normal(size=(rows + FRESH, 6)), rng.integers(3, size=rows)
    means = 0.1 + 0.1 * np.eye(3)[SHAPES[shape](x[:, rng.permutation(6)], rng.uniform(-0.7, 0.7, 3))]
    reward = rng.random(rows) < means[np.arange(rows), action]
    logs = ocb.Logs(context=x[:rows], action=action, reward=reward, propensity=1 / 3, n_actions=3)
    return World(logs, x[:rows], x[rows:], x[rows:], means[rows:])


def campaign(kind: str, rows: int, arms: int, seed: int) -> World:
    """Every arm but the first lifts the response of one or two audiences, which the seed draws."""
    rng, n = np.random.default_rng([seed, rows, arms, *kind.encode()]), rows + FRESH
    age, spend = np.round(18 + rng.gamma(2.5, 8, n)), rng.lognormal(4, 1, n).round(2)
    visits, tenure, distance = rng.negative_binomial(1, 0.2, n), rng.exponential(400, n), rng.pareto(2, n)
    segment = rng.choice(len(SEGMENTS), n, p=[0.3, 0.25, 0.2, 0.12, 0.08, 0.05])

    def condition(column: int) -> np.ndarray:
        if column == 3:
            return np.isin(segment, rng.choice(len(SEGMENTS), rng.integers(2, 4), replace=False))
        values = (age, spend, visits)[column]
        return (values > np.quantile(values, rng.uniform(0.2, 0.85))) == rng.integers(2)

    def audience() -> np.ndarray:
        columns = rng.choice(4, rng.integers(1, 3), replace=False, p=[0.35, 0.35, 0.1, 0.2])
        return np.all([condition(column) for column in columns], axis=0)

    lifts = [sum(rng.uniform(0.5, 1) * audience() for _ in range(rng.integers(1, 3))) for _ in range(1, arms)]
    lift, cost = np.column_stack([np.zeros(n), *lifts]), np.linspace(0, 1, arms)[None]
    base = (0.08 + 0.04 * condition(1) + 0.02 * np.tanh(np.log1p(visits) - 1))[:, None]
    action, luck = rng.integers(arms, size=n), rng.random(n)
    if kind == "clicks":
        rate, worth = base + 0.08 * lift - 0.025 * (cost > 0), np.ones((n, arms))
    elif kind == "profit":  # a discount costs margin on every sale
        rate, worth = base * (1 + 1.2 * lift), np.broadcast_to(30 - 12 * cost, (n, arms))
    elif kind == "basket profit":  # and big spenders have big baskets
        rate, worth = base * (1 + 1.2 * lift), (20 + spend.clip(max=500))[:, None] * (0.3 - 0.12 * cost)
    else:  # everybody pays something
        rate, worth = np.ones((n, arms)), 10 + 2 * np.log(spend)[:, None] + 2 * lift - cost
    earned = (worth * (luck[:, None] < rate))[np.arange(n), action]
    earned = (earned + rng.uniform(-7, 7, n) * (kind == "revenue"))[:rows]
    numbers = np.column_stack([age, spend, visits, tenure, distance, segment])
    table = np.column_stack([numbers[:, :-1].astype(object), SEGMENTS[segment]])
    logs = ocb.Logs(
        context=table[:rows],
        columns=COLUMNS,
        action=action[:rows],
        reward=earned,
        propensity=1 / arms,
        n_actions=arms,
        reward_range=(min(worth.min() - 7, 0) * (kind == "revenue"), worth.max() + 7 * (kind == "revenue")),
    )
    return World(logs, numbers[:rows], table[rows:], numbers[rows:], (rate * worth)[rows:])


def smooth(kind: str, rows: int, arms: int, seed: int) -> World:
    """Clicks whose log-odds have no step."""
    rng = np.random.default_rng([seed, rows, arms, *kind.encode()])
    x, action = rng.normal(size=(rows + FRESH, 8)), rng.integers(arms, size=rows)
    one, other = (x[:, rng.integers(4, size=arms)] * rng.choice([-1, 1], (1, arms)) for _ in range(2))
    taste = {
        "all columns": x @ rng.normal(size=(8, arms)) / 8**0.5,
        "one column": np.linspace(-1, 1, arms)[None] * x[:, :1],
        "curved": (np.sin(1.5 * one) + np.abs(other) - 0.8),
        "products": np.tanh(one * np.roll(x, 4, axis=1)[:, rng.integers(4, size=arms)] + other / 2),
    }[kind]
    means = special.expit(-2 + 0.4 * x[:, -1:] + rng.uniform(0.2, 0.6) * taste)
    reward = rng.random(rows) < means[np.arange(rows), action]
    logs = ocb.Logs(context=x[:rows], action=action, reward=reward, propensity=1 / arms, n_actions=arms)
    return World(logs, x[:rows], x[rows:], x[rows:], means[rows:])


def by_ocbjax(world: World, seed: int, **options: object) -> np.ndarray:
    policy = ocb.learn(world.logs, method=ocb.Holdout(**options), seed=seed, progress=False).policy
    return np.asarray(policy.probs(world.fresh)).argmax(axis=1)


def by_econml(world: World, seed: int) -> np.ndarray:
    peer = DRPolicyTree(
        max_depth=2, model_regression=regressor(seed), model_propensity=DummyClassifier(), random_state=seed
    )
    return peer.fit(world.logs.reward, world.logs.action, X=world.numbers).predict(world.fresh_numbers)


def regressor(seed: int, **options: object) -> lightgbm.LGBMRegressor:
    return lightgbm.LGBMRegressor(random_state=seed, verbose=-1, n_jobs=1, **options)


def by_lightgbm(world: World, seed: int, **options: object) -> np.ndarray:
    """The greedy policy of one model of the context and the action."""
    logs, fresh = world.logs, world.fresh_numbers
    model = regressor(seed, **options)
    model.fit(np.column_stack([world.numbers, logs.action]), logs.reward, categorical_feature=[5, 6])
    each = [np.column_stack([fresh, np.full(len(fresh), action)]) for action in range(logs.n_actions)]
    return np.argmax([model.booster_.predict(rows, num_threads=1) for rows in each], axis=0)


def trees(seeds: range) -> None:
    header(
        "regions",
        "best action",
        "at worst",
        "EconML's",
        "value",
        "EconML's",
        "no lower in",
        "time / EconML's",
    )
    for shape in SHAPES:
        runs = []
        for seed in seeds:
            world = regions(shape, 60_000, seed)
            found = timed(by_ocbjax, world, seed, model="tree", depth=2), timed(by_econml, world, seed)
            best = world.means.argmax(axis=1)
            runs.append(
                [(np.mean(action == best), world.value(action), seconds) for action, seconds in found]
            )
        right, value, seconds = np.transpose(runs)  # each [learners, seeds]
        row(
            shape,
            *(f"{each:.1%}" for each in (right[0].mean(), right[0].min(), right[1].mean())),
            *(f"{each:.4f}" for each in value.mean(axis=1)),
            f"{np.sum(value[0] >= value[1])} of {len(seeds)}",
            f"{np.median(seconds[0] / seconds[1]):.2f}",
        )


def defaults(seeds: range) -> None:
    """Each figure is a share of the best policy's true gain."""
    header(
        "rewards", "rows", "arms", "default", "tree", "LightGBM", "small LightGBM", "no lower than either in"
    )
    small = {"num_leaves": 8, "min_child_samples": 100, "learning_rate": 0.05, "n_estimators": 200}
    for kind, (rows, arms) in itertools.product(KINDS, SIZES):
        shares = []
        for seed in seeds:
            world = campaign(kind, rows, arms, seed)
            ours = by_ocbjax(world, seed), by_ocbjax(world, seed, model="tree")
            shares.append(
                [*map(world.share, (*ours, by_lightgbm(world, seed), by_lightgbm(world, seed, **small)))]
            )
        wins = [f"{sum(each[0] >= each[peer] for each in shares)}" for peer in (2, 3)]
        row(kind, f"{rows:,}", arms, *(f"{each:.3f}" for each in np.mean(shares, axis=0)), " and ".join(wins))


def without_steps(seeds: range) -> None:
    header("effects", "rows", "arms", "default", "without steps", "chose steps in", "warm time / without")
    smooth_only = Tabular(runtime=Runtime(progress=False))
    for kind, (rows, arms) in itertools.product(SMOOTH, SIZES[:3]):
        runs = []
        for seed in seeds:
            world = smooth(kind, rows, arms, seed)
            by_ocbjax(world, seed, learner=smooth_only)  # compiles
            found = timed(by_ocbjax, world, seed), timed(by_ocbjax, world, seed, learner=smooth_only)
            runs.append([(world.share(action), seconds) for action, seconds in found])
        share, seconds = np.transpose(runs)
        changed, slower = np.sum(share[0] != share[1]), np.median(seconds[0] / seconds[1])
        row(
            kind, f"{rows:,}", arms, *(f"{each:.3f}" for each in share.mean(axis=1)), changed, f"{slower:.2f}"
        )


TABLES = {"trees": trees, "steps": defaults, "smooth": without_steps}
KINDS = ("clicks", "profit", "basket profit", "revenue")
SMOOTH = ("all columns", "one column", "curved", "products")
SIZES = ((10_000, 2), (30_000, 3), (60_000, 4), (200_000, 5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--first-seed", type=int, default=1000, help="seeds below 100 served to design the learners"
    )
    options = parser.parse_args()
    for table in options.tables:
        TABLES[table](range(options.first_seed, options.first_seed + options.seeds))


if __name__ == "__main__":
    main()
