"""BLO with sampled negatives on Gowalla: from a new user's other places, find one that is hidden."""

import argparse
from pathlib import Path

import blob_baselines as baselines
import numpy as np
from measuring import header, row, timed

import ocbjax as ocb

SLATE = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of gowalla.csv.gz")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    pairs = np.loadtxt(arguments.data / "gowalla.csv.gz", int, delimiter=",", skiprows=1)
    user, item = np.random.default_rng(arguments.seed).permutation(pairs).T  # the file has no times
    train, test = ocb.Events(user=user, item=item, n_items=item.max() + 1).split(0.9, seed=arguments.seed)
    lists = test.sessions.tolist()
    histories = ocb.Sessions([views[:-1] for views in lists], n_items=train.n_items)
    hidden = np.array([views[-1:] for views in lists])

    def report(name: str, slates: np.ndarray, seconds: float) -> None:
        terms = [
            metric(slates[:, :k], hidden)
            for k in (5, SLATE)
            for metric in (ocb.metrics.recall, ocb.metrics.dcg)
        ]
        row(
            name, *(f"{t.mean():.3f} ± {1.96 * t.std() / len(t) ** 0.5:.3f}" for t in terms), f"{seconds:.0f}"
        )

    header("model", "recall@5", "DCG@5", "recall@20", "DCG@20", "seconds to fit")
    for name, fit in (("most viewed", baselines.most_viewed), ("item kNN", baselines.cosine_items)):
        scorer, seconds = timed(fit, train.sessions)
        scores = np.where(histories.counts() > 0, -np.inf, scorer(histories))
        report(name, np.argsort(-scores, axis=1)[:, :SLATE], seconds)
    for name, options in (
        ("BLO, default", {}),
        ("BLO, dim=64", {"dim": 64}),
        ("BLO, one_vs_each", {"bound": "one_vs_each"}),
        ("BLO, bouchard", {"bound": "bouchard"}),
    ):
        model, seconds = timed(ocb.fit_blo, train.sessions, progress=False, **options)
        report(name, model.recommend(histories, SLATE, exclude=histories), seconds)


if __name__ == "__main__":
    main()
