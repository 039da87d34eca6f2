"""Figure 3.1 of the thesis: the coverage and the width of 95% intervals on Scene and Yeast."""

import collections

import multilabel
import numpy as np
from measuring import header, row
from multilabel import DIVERGENCES, Examples, fit_logger

import ocbjax as ocb
from ocbjax.policies import Factorised

REPLAYS = (1, 4, 16)
LOGS_PER_SEED = 10
INTERVALS = (
    *(f"dro_{name}" for name in DIVERGENCES),
    *("empirical_likelihood", "betting", "log_smoothing", "bernstein", "hoeffding"),
)


def trials(examples: Examples, seeds: int) -> dict[tuple[str, int], list[tuple[bool, float]]]:
    """For each interval and replay count, whether it held the true value, and its width in labels."""
    results, (n, n_labels) = collections.defaultdict(list), examples.labels.shape
    for seed in range(seeds):
        rng = np.random.default_rng(seed).spawn(1)[0]
        *fitted_on, rest = map(examples.take, np.split(rng.permutation(n), [n // 20, n // 10]))
        logger, target = (
            np.asarray(Factorised(fit_logger(part, rng, shuffled=True)).probs(rest.context), float)
            for part in fitted_on
        )
        true = 1 - ocb.datasets.hamming_loss(target, *rest) / n_labels
        limit = np.maximum(target / logger, (1 - target) / (1 - logger)).prod(axis=1).max()
        for replays in np.repeat(REPLAYS, LOGS_PER_SEED):
            # Drawn with replacement, the rows are independent and their true value is known exactly.
            drawn = rng.integers(len(logger), size=replays * len(logger))
            logs = ocb.datasets.multilabel_to_bandit(
                np.zeros((len(drawn), 0)), rest.labels[drawn], logger=logger[drawn], seed=rng.integers(2**31)
            )
            for interval in INTERVALS:
                report = ocb.evaluate(logs, target[drawn], interval=interval, weight_limit=limit)
                width = n_labels * (report.upper - report.lower)
                results[interval, replays].append((report.lower <= true <= report.upper, width))
    return results


def main() -> None:
    options = multilabel.arguments(__doc__, seeds=20).parse_args()
    scene, yeast = (
        trials(multilabel.load(options.data, name)[0], options.seeds) for name in ("scene", "yeast")
    )
    header("interval", *(f"{name}, {replays}" for name in ("Scene", "Yeast") for replays in REPLAYS))
    for interval in INTERVALS:
        means = (np.mean(results[interval, count], axis=0) for results in (scene, yeast) for count in REPLAYS)
        row(interval, *(f"{coverage:.1%}, {width:.2f}" for coverage, width in means))


if __name__ == "__main__":
    main()
