"""The likelihood of each row's embedding under every action, from a classifier of the logged actions.

By Bayes' rule p(a | x, e) is proportional to logger(a | x) exp(s(e, a)), where s is the log-likelihood.
Among a row's action and others drawn from the logger, the logged one is found by a softmax of s alone, so a
training step need not score every action. Source: Ma and Collins (2018).
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax._chunks import in_chunks, rows_at_once
from ocbjax.logs import Logs
from ocbjax.models import default_models
from ocbjax.objectives._marginal._fitting import Folds, best_fit, scores_at

Table = Callable[[NDArray[np.intp]], NDArray[Any]]

_RIVALS = 32


def fit_likelihood(logs: Logs, embeddings: NDArray[Any], logger: Table, seed: int) -> Table:
    """It is 0 for an action that the logger never plays, of which the classifier can know nothing."""
    folds = Folds.of(logs._replace(context=embeddings, columns=None, action_names=None), seed)
    context, features, unit = folds.encoded.context, folds.encoded.action_features, logs._units()
    rng, size = np.random.default_rng(seed), rows_at_once(logs.n_actions)
    rivals = in_chunks(lambda rows: _drawn(logger(rows), rng), np.arange(len(logs)), size, pad=False)
    data = jax.device_put((context, features, np.column_stack([logs.action, rivals])))
    shape, options = (context.shape[1], logs.n_actions), {"level": 0.5, "seed": seed}
    starts = default_models(None, *shape, action_features=features, **options)
    if features is not None:  # they may say nothing of the embeddings
        starts += default_models("linear", *shape, **options)
    models = [best_fit(_cross_entropy, starts, rows, unit[rows], data, seed) for rows in folds.outside]
    fitted = folds.scores(models, (0.0, 1.0))

    def likelihood(rows: NDArray[np.intp]) -> NDArray[Any]:
        scores = fitted._out_of_fold(embeddings[rows], unit[rows], logs._candidates.take(rows)[1])
        scores = np.where(logger(rows) > 0, np.asarray(scores, np.float64), -np.inf)
        return np.exp(scores - scores.max(axis=1, keepdims=True))

    return likelihood


def _drawn(probs: NDArray[Any], rng: np.random.Generator) -> NDArray[np.int32]:
    ends = probs.cumsum(axis=1)
    draws = rng.random((len(ends), _RIVALS)) * ends[:, -1:]
    return np.array([np.searchsorted(*row, side="right") for row in zip(ends, draws, strict=True)], np.int32)


def _cross_entropy(model: Any, rows: Array, key: Any, data: Any) -> tuple[Array, dict[str, Array]]:
    embeddings, features, offered = data
    return -jnp.mean(
        jax.nn.log_softmax(scores_at(model, embeddings, features, rows, offered[rows]))[:, 0]
    ), {}
