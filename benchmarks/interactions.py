"""Recommenders from interactions alone, beside item kNN and `implicit`'s ALS, on held-out users.

Every learner gets the training users' whole histories, and then the seen half of each test user's.
Seconds cover fitting, compiling and recommending; the first two learners also count the task's SVD.
"""

import argparse
import functools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from measuring import header, row, timed
from scipy import sparse

import ocbjax as ocb
from ocbjax.datasets import SessionTask

K = 10
SETS = {
    "gowalla": ("gowalla.csv.gz", {"delimiter": ",", "skiprows": 1}),
    "movielens": ("u.data", {"delimiter": "\t"}),
}


def untrained(task: SessionTask, seed: int) -> Any:
    return best_unseen(task, lambda users: users.contexts @ task.embeddings.T)


def recommender(task: SessionTask, seed: int) -> Any:
    train = task.train
    learned = ocb.learn_recommender(
        train.contexts, task.embeddings, train.relevant, slate_size=K, exclude=train.seen, seed=seed
    )
    return learned.policy.recommend(task.test.contexts, K, exclude=task.test.seen)


def from_sessions(task: SessionTask, seed: int) -> Any:
    learned = ocb.learn_from_sessions(task.train.sessions(hidden=True), seed=seed)
    return learned.policy.recommend(task.test.sessions(), K)


def item_knn(task: SessionTask, seed: int, *, neighbours: int | None) -> Any:
    """An item scores the sum of its cosines with the seen items that are among its nearest."""
    train = matrix(task.train.sessions(hidden=True))
    train = train.multiply(np.maximum(np.asarray(train.sum(axis=0)), 1) ** -0.5).tocsr()
    cosines = train.T.tocsr() @ train
    if neighbours is not None:
        for weights in np.split(cosines.data, cosines.indptr[1:-1]):
            if len(weights) > neighbours + 1:  # an item is its own nearest
                weights[np.argpartition(-weights, neighbours + 1)[neighbours + 1 :]] = 0
        cosines.eliminate_zeros()
        cosines = cosines.T.tocsr()
    return best_unseen(task, lambda users: (matrix(users.sessions()) @ cosines).toarray())


def als(task: SessionTask, seed: int, *, alpha: float, regularization: float) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # as implicit asks, since it has threads of its own
        model = AlternatingLeastSquares(64, regularization, alpha, random_state=seed)
        model.fit(matrix(task.train.sessions(hidden=True)), show_progress=False)
        seen = matrix(task.test.sessions())
        return model.recommend(np.arange(len(task.test)), seen, N=K, recalculate_user=True)[0]


def matrix(sessions: ocb.Sessions) -> sparse.csr_matrix:
    items, edges = np.concatenate(sessions.tolist()), np.r_[0, sessions.lengths.cumsum()]
    return sparse.csr_matrix(
        (np.ones(len(items), np.float32), items, edges), (len(sessions), sessions.n_items)
    )


def best_unseen(task: SessionTask, score: Callable[[ocb.datasets.Users], np.ndarray]) -> np.ndarray:
    slates = []
    for start in range(0, len(task.test), 128):
        users = task.test[start : start + 128]
        scores = score(users)
        scores[matrix(users.sessions()).nonzero()] = -np.inf
        slates.append(jax.lax.top_k(scores, K)[1])
    return np.vstack(slates)


# No one setting of a peer suits both sets, so each has a row: compare with the best.
LEARNERS: dict[str, dict[str, Callable[[SessionTask, int], Any]]] = {
    "svd": {"untrained SVD": untrained},
    "recommender": {"learn_recommender": recommender},
    "sessions": {"learn_from_sessions": from_sessions},
    "knn": {
        f"cosine item kNN, {count or 'all'} neighbours": functools.partial(item_knn, neighbours=count)
        for count in (100, 500, None)
    },
    "als": {
        f"implicit ALS, alpha {alpha}, regularization {weight}": functools.partial(
            als, alpha=alpha, regularization=weight
        )
        for alpha, weight in ((1, 10), (100, 100))
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of gowalla.csv.gz and u.data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="each fixes a split and the fits")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    options = parser.parse_args()

    header("set", "learner", f"recall@{K}", f"NDCG@{K}", "seconds", "recall by seed")
    for name in options.sets:
        file, layout = SETS[name]
        pairs, results = np.loadtxt(options.data / file, int, usecols=(0, 1), **layout), defaultdict(list)
        for seed in options.seeds:
            task, preparing = timed(ocb.datasets.session_task, pairs, seed=seed)
            for kind in options.learners:
                for label, learner in LEARNERS[kind].items():
                    jax.clear_caches()  # so that every run pays for its compilation
                    slates, seconds = timed(learner, task, seed)
                    metrics = (
                        f(slates, task.test.relevant).mean() for f in (ocb.metrics.recall, ocb.metrics.ndcg)
                    )
                    results[label].append([*metrics, seconds + preparing * (kind in ("svd", "recommender"))])
        for label, runs in results.items():
            recall, ndcg, seconds = np.mean(runs, axis=0)
            by_seed = ", ".join(f"{run[0]:.4f}" for run in runs)
            row(name, label, f"{recall:.4f}", f"{ndcg:.4f}", f"{seconds:.1f}", by_seed)


if __name__ == "__main__":
    main()
