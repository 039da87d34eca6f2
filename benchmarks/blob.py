"""Tables 6.2 to 6.4 of the thesis, in the RecoGym simulator: next views, and A/B tests of ads."""

import argparse
import collections
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import blob_baselines as baselines
import jax
import numpy as np
from measuring import header, row

import ocbjax as ocb

DIM = 10
THESIS_NEXT_VIEW = {
    "most viewed": 0.020,
    "item kNN": 0.020,
    "GRU": 0.035,
    "Bouchard, linear: encoder, Monte Carlo": 0.082,
    "Bouchard, linear: encoder, mean": 0.082,
    "Bouchard, linear: em, Monte Carlo": 0.117,
    "Bouchard, linear: em, mean": 0.117,
    "ELBO, deep: encoder, Monte Carlo": 0.090,
    "ELBO, deep: encoder, mean": 0.080,
    "ELBO, deep: em, Monte Carlo": 0.090,
    "ELBO, deep: em, mean": 0.090,
}
THESIS_CLICKS = {  # 100 items without and with flips, then 1,000
    "random": (1.09, 1.11, 1.13, 1.12),
    "logistic regression": (1.37, 1.21, 1.26, 1.30),
    "IPS": (1.37, 1.09, 1.38, 1.29),
    "item kNN": (1.39, 0.92, 1.39, 0.87),
    "MultiVAE": (2.43, 0.76, 2.43, 1.15),
    "BLO": (2.42, 0.76, 2.42, 1.13),
    "BLOB-NQ, thesis's priors": (2.42, 1.57, 2.40, 1.51),
    "BLOB-MNQ, thesis's priors": (2.40, 1.56, 2.39, 1.62),
}


class Size(NamedTuple):
    catalogues: int
    next_view_items: int
    ad_items: tuple[int, ...]
    logged_users: int
    organic_users: int
    test_users: int
    steps: int | None  # of BLO and BLOB; None is their default
    baseline_steps: int


FULL = Size(3, 2000, (100, 1000), 1000, 20_000, 4000, None, 1000)
QUICK = Size(1, 200, (100,), 500, 2000, 500, 300, 200)


def next_view_slates(
    train: ocb.Sessions, histories: ocb.Sessions, size: Size
) -> Iterator[tuple[str, np.ndarray | jax.Array]]:
    for name, scorer in (
        ("most viewed", baselines.most_viewed(train)),
        ("item kNN", baselines.correlated_items(train, last_only=True)),
        ("GRU", baselines.gru(train, size.baseline_steps)),
    ):
        yield name, np.argsort(-scorer(histories), axis=1)[:, :5]
    for name, options, methods in (
        ("Bouchard, linear", {"bound": "bouchard", "dim": DIM}, ("encoder", "em")),
        ("ELBO, deep", {"encoder": "deep", "dim": DIM}, ("encoder", "em", "newton")),
        ("default", {}, ("encoder", "newton")),
    ):
        model = ocb.fit_blo(train, steps=size.steps, progress=False, **options)
        for method in methods:
            taste = model.posterior(histories, inference=method)
            yield f"{name}: {method}, Monte Carlo", model.recommend(taste, 5, key=jax.random.key(0))
            yield f"{name}: {method}, mean", model.recommend(taste, 5)


def next_view_table(size: Size, first_seed: int) -> None:
    results = collections.defaultdict(list)
    for seed in range(first_seed, first_seed + size.catalogues):
        world = ocb.datasets.RecoGym(size.next_view_items, dim=DIM, drift=0, seed=seed)
        train, test = (world.simulate(size.logged_users, seed=2 * seed + part).sessions for part in (0, 1))
        lists = test[test.lengths > 1].tolist()
        histories = ocb.Sessions([views[:-1] for views in lists], n_items=world.n_items)
        last = np.array([views[-1:] for views in lists])
        for name, slates in next_view_slates(train, histories, size):
            results[name].append([ocb.metrics.recall(slates, last), ocb.metrics.dcg(slates, last)])
    header("model: taste, prediction", "recall@5", "DCG@5", "thesis's recall@5")
    for name, parts in results.items():
        cells = [
            f"{terms.mean():.3f} ± {1.96 * terms.std() / len(terms) ** 0.5:.3f}"
            for terms in np.concatenate(parts, axis=1)
        ]
        row(name, *cells, f"{THESIS_NEXT_VIEW[name]:.3f}" if name in THESIS_NEXT_VIEW else "")


def agents(
    events: ocb.Events, true_rates: np.ndarray, size: Size
) -> Iterator[tuple[str, Callable[..., Any]]]:
    sessions, n_items = events.sessions, events.n_items
    yield "random", baselines.constant(np.full(n_items, 1 / n_items))
    yield "logger", ocb.datasets.session_popularity
    for name, scorer in (
        ("most viewed", baselines.most_viewed(sessions)),
        ("most clicked", baselines.most_clicked(events)),
        ("best fixed ad (oracle)", baselines.constant(true_rates.mean(axis=0))),
        ("logistic regression", baselines.logistic_regression(events)),
        ("IPS", baselines.ips(events)),
        ("item kNN", baselines.correlated_items(sessions, last_only=False)),
        ("MultiVAE", baselines.multi_vae(sessions, size.baseline_steps)),
    ):
        yield name, lambda histories, scorer=scorer: scorer(histories).argmax(axis=1)
    organic = ocb.fit_blo(sessions, steps=size.steps, progress=False)
    yield "BLO", lambda histories: organic.recommend(histories, 1)
    for suffix, priors in (
        (", thesis's priors", ocb.models.ClickPriors.thesis()),
        ("", ocb.models.ClickPriors()),
    ):
        for posterior in ("nq", "mnq"):
            blob = ocb.fit_blob(
                events, organic=organic, priors=priors, posterior=posterior, steps=size.steps, progress=False
            )
            yield (
                f"BLOB-{posterior.upper()}{suffix}",
                lambda histories, blob=blob: blob.recommend(histories, 1),
            )


def click_table(n_items: int, size: Size, first_seed: int) -> None:
    tests, oracle = collections.defaultdict(lambda: ([], [])), []
    for seed in range(first_seed, first_seed + size.catalogues):
        for column, flips in enumerate((0, n_items // 2)):
            world = ocb.datasets.RecoGym(n_items, dim=DIM, flips=flips, drift=0, seed=seed)
            events = world.simulate(size.logged_users, organic_users=size.organic_users, seed=2 * seed)
            true_rates = np.asarray(world.click_probs(np.random.default_rng(seed).normal(size=(10_000, DIM))))
            oracle.append(true_rates.max(axis=1).mean())
            for name, policy in agents(events, true_rates, size):
                tests[name][column].append(world.ab_test(policy, size.test_users, seed=2 * seed + 1))
    columns = ("by catalogue", "thesis")
    header(f"{n_items:,} items", "no flips", *columns, f"{n_items // 2} flips", *columns)
    for name, by_flips in tests.items():
        cells = []
        for column, runs in enumerate(by_flips):
            rates = 100 * np.array([run.click_rate for run in runs])
            margin = 100 * np.linalg.norm([run.upper - run.click_rate for run in runs]) / len(runs)
            thesis = (
                f"{THESIS_CLICKS[name][column + 2 * (n_items > 100)]:.2f}" if name in THESIS_CLICKS else ""
            )
            cells += [f"{rates.mean():.2f} ± {margin:.2f}", " ".join(f"{rate:.2f}" for rate in rates), thesis]
        row(name, *cells)
    row("best ad for the true taste (oracle)", *[f"{100 * np.mean(oracle):.2f}", "", ""] * 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one small catalogue, few users and few steps")
    parser.add_argument("--seed", type=int, default=0, help="of the first catalogue")
    arguments = parser.parse_args()
    size, started = QUICK if arguments.quick else FULL, time.perf_counter()
    next_view_table(size, arguments.seed)
    for n_items in size.ad_items:
        click_table(n_items, size, arguments.seed)
    print(f"\n{(time.perf_counter() - started) / 60:.1f} minutes in all")


if __name__ == "__main__":
    main()
