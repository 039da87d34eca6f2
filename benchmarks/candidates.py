"""Learning among each row's own candidates, judged on items that the logs never held, beside Vowpal Wabbit.

Each fit runs in a fresh process, so its time includes compilation, and its memory is its own.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import multilabel
import numpy as np
from measuring import header, host_peak, row
from scipy import special

import ocbjax as ocb

LATER_ROWS = 20_000
VOWPAL_WABBIT = ("-q ua", "-q ua -l 0.05", "-q ua -l 0.01", "-q ua --cb_type dr -l 0.05")


class Offers(NamedTuple):
    context: np.ndarray
    features: np.ndarray
    eligible: np.ndarray
    rate: np.ndarray
    logger: np.ndarray

    def take(self, rows: slice) -> "Offers":
        return self._make(column[rows] for column in self)

    def logs(self, rng: np.random.Generator) -> ocb.Logs:
        scores = np.where(self.eligible, np.log(self.logger + 1e-300), -np.inf)
        at = np.arange(len(scores)), np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
        return ocb.Logs(
            context=self.context,
            eligible=self.eligible,
            action_features=self.features,
            action=at[1],
            propensity=self.logger[at],
            reward=rng.random(len(scores)) < self.rate[at],
        )


def exploring(scores: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    softmax = special.softmax(np.where(eligible, scores, -np.inf), axis=1)
    return 0.8 * softmax + 0.2 * eligible / eligible.sum(axis=1, keepdims=True)


def front_page(rows: int, width: int, rng: np.random.Generator) -> tuple[Offers, Offers]:
    """From 4 to `width` of the live articles. One article enters, and one leaves, every 100 requests."""
    total, live = rows + LATER_ROWS, 60 * width // 16
    taste, quality = (np.linalg.qr(rng.normal(size=shape))[0] for shape in ((8, 6), (6, 2)))
    articles = rng.normal(size=(total // 100 + live, 6))
    shown = np.arange(total)[:, None] // 100 + rng.random((total, live)).argsort(axis=1)[:, :width]
    eligible = np.arange(width) < rng.integers(4, width + 1, size=(total, 1))
    context, features = rng.normal(size=(total, 8)), articles[shown]
    appeal, length = features @ quality[:, 0], features @ quality[:, 1]
    match = np.einsum("nf,nkf->nk", context @ taste / 4, features)
    rate = special.expit(0.3 * appeal + match - 0.3 * np.abs(length) * (context[:, :1] > 0) - 3.5)
    offers = Offers(
        context, features, eligible, rate * eligible, exploring(0.7 * appeal + match / 2, eligible)
    )
    return offers.take(slice(rows)), offers.take(slice(rows, None))


def bookmarks(folder: Path, rng: np.random.Generator) -> tuple[Offers, Offers]:
    """Delicious: a page, and 4 to 16 tags drawn by popularity. Logged and judged tags are different halves.

    A quarter of the training pages describe each tag, by their number and their mean in 16 directions.
    """
    train, test = multilabel.load(folder, "delicious")
    spare, train = map(train.take, np.split(rng.permutation(len(train.labels)), [len(train.labels) // 4]))
    basis, counts = np.linalg.svd(spare.context, full_matrices=False)[2][:16].T, spare.labels.sum(axis=0) + 1
    tags = np.column_stack([spare.labels.T @ spare.context @ basis / (counts[:, None] + 5), np.log(counts)])

    def offers(pages: multilabel.Examples, half: np.ndarray) -> Offers:
        shown = half[
            np.argsort(-np.log(counts[half]) - rng.gumbel(size=(len(pages.labels), len(half))))[:, :16]
        ]
        shown = rng.permuted(shown, axis=1)
        eligible = np.arange(16) < rng.integers(4, 17, size=(len(shown), 1))
        rate = np.take_along_axis(pages.labels, shown, axis=1) * eligible
        return Offers(
            pages.context @ basis, tags[shown], eligible, rate, exploring(tags[shown, -1] / 2, eligible)
        )

    return tuple(map(offers, (train, test), np.array_split(rng.permutation(len(tags)), 2)))


def by_ocbjax(logs: ocb.Logs, later: Offers, seed: int) -> tuple[Any, float, ocb.Certificate]:
    started = time.perf_counter()
    learned = ocb.learn(logs, seed=seed, progress=False)
    seconds = time.perf_counter() - started
    probs = learned.policy.probs(later.context, eligible=later.eligible, action_features=later.features)
    return np.argmax(probs, axis=1), seconds, learned.certificate


def by_vowpal_wabbit(logs: ocb.Logs, later: Offers, options: str) -> tuple[Any, float, None]:
    """One pass over a text file, which is written beforehand, through its own reader."""
    import vowpalwabbit

    def event(context: Any, features: Any, eligible: Any, action: int = -1, label: str = "") -> list[str]:
        def words(values: Any) -> str:
            return " ".join(f"{place}:{value:.5g}" for place, value in enumerate(values.tolist()))

        own = (f"{label * (place == action)} |a {words(features[place])}" for place in range(eligible.sum()))
        return [f"shared |u {words(context)}", *own]

    with tempfile.NamedTemporaryFile("w", suffix=".vw") as file:
        labels = (f"0:{-reward}:{p}" for reward, p in zip(logs.reward, logs.propensity, strict=True))
        for each in zip(
            logs.context, logs.action_features, logs.eligible, logs.action.tolist(), labels, strict=True
        ):
            file.write("\n".join(event(*each)) + "\n\n")
        file.flush()
        started = time.perf_counter()
        learner = vowpalwabbit.Workspace(f"--cb_adf --quiet {options} -d {file.name}")
        seconds = time.perf_counter() - started
    return [np.argmin(learner.predict(event(*each))) for each in zip(*later[:3], strict=True)], seconds, None


def fit(task: tuple[int, int] | Path, seed: int, options: str | None) -> tuple[Any, ...]:
    rng = np.random.default_rng(seed)
    offers, later = bookmarks(task, rng) if isinstance(task, Path) else front_page(*task, rng)
    logs = offers.logs(rng)
    del offers
    before = host_peak(lambda: None)[1] or 0
    (action, seconds, certificate), peak = host_peak(
        lambda: by_vowpal_wabbit(logs, later, options) if options else by_ocbjax(logs, later, seed)
    )
    start, best = np.sum(later.logger * later.rate, axis=1).mean(), later.rate.max(axis=1).mean()
    value = later.rate[np.arange(len(action)), action].mean()
    certified = (
        f"{certificate.value:.4f}, {'Deploy' if certificate.deploy else 'no Deploy'}" if certificate else ""
    )
    figures = f"{start:.4f}", f"{value:.4f}", f"{(value - start) / (best - start):.2f}"
    return *figures, certified, f"{seconds:.1f}", f"{((peak or 0) - before) / 2**20:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with delicious_{train,test}.svm.gz")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peer-seeds", type=int, default=0, help="on how many to run Vowpal Wabbit too")
    parser.add_argument("--scaling", action="store_true", help="vary the rows and the candidates instead")
    options = parser.parse_args()
    tasks = [(200_000, 16), *filter(None, [options.data])]
    if options.scaling:
        tasks, options.seeds = [(50_000, 16), (200_000, 16), (800_000, 16), (200_000, 64)], 1
    header("task", "seed", "learner", "logger", "value", "share of the gain", "certified", "seconds", "MiB")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for task in tasks:
            name = "Delicious" if isinstance(task, Path) else f"{task[0]:,} x {task[1]}"
            for seed in range(options.seeds):
                for peer in (None, *VOWPAL_WABBIT * (seed < options.peer_seeds)):
                    row(name, seed, peer or "ocbjax", *pool.submit(fit, task, seed, peer).result())


if __name__ == "__main__":
    main()
