"""The multi-label data sets of the thesis's chapter 3, and the logger that plays them."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
from numpy.typing import NDArray
from sklearn.datasets import load_svmlight_files
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MultiLabelBinarizer

import ocbjax as ocb
from ocbjax import objectives

FULL_BATCH = {"optimizer": optax.lbfgs(), "batch_size": None, "steps": 50, "check_every": 5}
# Adam's scaling of each coordinate overfits here, as standardising the features does.
CLIPPED_SGD = optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(20.0))
MINIBATCH = {"optimizer": CLIPPED_SGD, "batch_size": 256, "epochs": 40}
DIVERGENCES = ("chi2", "kl", "burg", "hellinger")
LAMBDAS = (0.25, 1.0, 3.0)


class Examples(NamedTuple):
    context: NDArray[np.float32]
    labels: NDArray[np.int64]

    def take(self, rows: NDArray[np.intp]) -> "Examples":
        return Examples(self.context[rows], self.labels[rows])


def arguments(description: str | None, *, seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the NAME_{train,test}.svm.gz")
    parser.add_argument("--seeds", type=int, default=seeds, help="how many repetitions")
    return parser


def load(folder: Path, name: str, *, centred: bool = True) -> tuple[Examples, Examples]:
    """The training and the test examples, centred on the former's mean.

    Centring leaves the linear policies the same. Without it a first step lowers every label's odds
    at once, and rare labels stay switched off, where the gradient vanishes.
    """
    paths = [str(folder / f"{name}_{part}.svm.gz") for part in ("train", "test")]
    x, y, test_x, test_y = load_svmlight_files(paths, multilabel=True, dtype=np.float32)
    binariser = MultiLabelBinarizer().fit(y + test_y)
    mean = x.toarray().mean(axis=0) if centred else 0
    return (
        Examples(x.toarray() - mean, binariser.transform(y)),
        Examples(test_x.toarray() - mean, binariser.transform(test_y)),
    )


def fit_logger(examples: Examples, rng: np.random.Generator, *, shuffled: bool) -> ocb.models.Linear:
    """A logistic regression for each label; if `shuffled`, after half of the examples swap their labels."""
    context, labels = examples.context, examples.labels.copy()
    if shuffled:
        half = rng.choice(len(labels), len(labels) // 2, replace=False)
        labels[half] = labels[rng.permutation(half)]
    # A mean example with every label and one with none let a label that is absent here be fitted too.
    context = np.vstack([context, np.tile(context.mean(axis=0), (2, 1))])
    fits = [LogisticRegression(max_iter=1000).fit(context, [*column, 0, 1]) for column in labels.T]
    model = ocb.models.Linear(context.shape[1], len(fits))
    model.kernel[...] += np.stack([fit.coef_[0] for fit in fits], axis=1)
    model.bias[...] += np.array([fit.intercept_[0] for fit in fits])
    return model


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One repetition: a logger fitted on 5% of the training examples, and its logs."""

    logger: ocb.models.Linear
    logs: ocb.Logs
    seed: int

    @classmethod
    def run(cls, train: Examples, seed: int, *, passes: float, shuffled: bool) -> "Experiment":
        """The logger plays every example `passes` times or, below 1, that share of them once."""
        rng, n = np.random.default_rng(seed).spawn(1)[0], len(train.context)
        logger = fit_logger(train.take(rng.permutation(n)[: n // 20]), rng, shuffled=shuffled)
        played = train.take(rng.permutation(n)[: int(n * passes)])
        logs = ocb.datasets.multilabel_to_bandit(
            *played, logger=ocb.policies.Factorised(logger), replays=max(int(passes), 1), seed=seed
        )
        return cls(logger, logs, seed)

    @property
    def clip(self) -> float:
        return len(self.logs) ** 0.5

    def train(self, objective: ocb.Loss, logs: ocb.Logs, schedule: dict) -> ocb.models.Linear:
        """The last parameters of a run that starts at the logger."""
        batch, options = logs.batch(), {"key": jax.random.key(self.seed), "progress": False, **schedule}
        if isinstance(objective, objectives.DRODual):
            return ocb.train(objective, objective.init(self.logger, batch), batch, **options).params.model
        refresh = objectives.reanchor if isinstance(objective, objectives.ConvexSurrogate) else None
        return ocb.train(objective, self.logger, batch, refresh=refresh, **options).params

    def validate(self, candidates: Sequence[ocb.Loss], schedule: dict) -> tuple[ocb.Loss, ocb.models.Linear]:
        """The best objective and its model: trained on 3/4 of the contexts, judged on the others' logs."""
        fit, validation = self.logs.split(0.75, seed=self.seed)
        models = [self.train(objective, fit, schedule) for objective in candidates]
        estimator, batch = objectives.ControlVariate(clip=self.clip), validation.batch()
        best = np.argmax([estimator.terms(model, batch).mean() for model in models])
        return candidates[best], models[best]


def summary(losses: Sequence[float]) -> str:
    return f"{np.mean(losses):.3f} ({np.std(losses):.2f})"
