"""A reward model from the logs alone, cross-fitted so that no row's prediction has seen its reward."""

import math
import os
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._candidates import Candidates, score_at, scores_of
from ocbjax._encoding import Encoding
from ocbjax.logs import Logs, checked_logs
from ocbjax.models import Predictor, check_model, default_models, fit_predictor, is_predictor, reads_pairs
from ocbjax.objectives import RewardModel
from ocbjax.spaces import of_action
from ocbjax.training import Runtime, Schedule

_VALIDATION_SHARE = 0.2
_MOST_VALIDATION_SCORES = 2**22


def fit_reward_model(
    logs: Logs,
    *,
    model: Literal["linear", "mlp"] | nnx.Module | Predictor | None = None,
    folds: int = 3,
    seed: int = 0,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> RewardModel:
    """Fit each action's expected reward, for the direct method and the doubly robust estimators.

    The groups are dealt into folds. For each fold, a model minimises the cross-entropy between
    sigmoid(scores) and the other folds' rewards, and stops early on a fifth of them. Only the encoding
    and scaling of the contexts, which see no reward, are shared.
    Source: Chernozhukov et al. (2018), "Double/debiased machine learning".

    Args:
        model: as in `Holdout`. For multi-label logs a module gives [n, 2 n_labels] scores, for each
            label off and on, and a set's reward is the mean of its labels' sigmoids. Or a scikit-learn style
            regressor or classifier, which is cloned for each fold and action, and reads unscaled features.
        folds: how many models to fit.
        seed, mesh, checkpoint, progress: as in `learn`.

    Returns:
        A pytree that maps raw contexts, and any `action_features`, to rewards [n, n_actions] in their own
        units. Pass it to `evaluate` or put it in `objectives.Fixed`. On `logs` themselves they ask each row's
        prediction of the model that left it out; on any other logs, the models' mean. So fit it on
        exactly the rows to be evaluated or on none of them: `evaluate` refuses an overlap that it notices.
    """
    checked_logs(logs)
    if not logs.space.independent or logs.space.shape[1:] not in ((), (2,)):
        raise ValueError(
            f"fit_reward_model has no table of rewards for {logs.space}: pass a model of your own"
        )
    if not is_predictor(model):
        check_model(model)
    runtime = Runtime(progress, mesh, checkpoint)
    runtime.require_one_process("fit_reward_model")
    _checks.scorable(logs.space.n_scores, "use an estimator with no reward model, or pass your own")
    folds, seed = _checks.count("folds", folds, minimum=2), _checks.seed(seed)
    place, actions = logs._dealt(folds, seed), reads_pairs(model) and logs.action.ndim == 1
    encoding = Encoding.fit(logs, standardise=not is_predictor(model), actions=actions)
    if is_predictor(model):
        parts = (logs._take(place[logs._units()] % folds != number) for number in range(folds))
        models = [fit_predictor(model, part, encoding, seed, logits=True) for part in parts]
    else:
        models = _networks(model, encoding.applied(logs), place, folds, seed, runtime)
    return RewardModel._of(models, logs, encoding, place % folds)


def _networks(
    model: Any, logs: Logs, place: NDArray[np.intp], folds: int, seed: int, runtime: Runtime
) -> list[Any]:
    """For each fold, the best one trained on the other folds of these encoded logs."""
    unit, n_outputs = logs._units(), math.prod(logs.space.shape)
    share = min(_VALIDATION_SHARE, _MOST_VALIDATION_SCORES / max(n_outputs, 128) / len(logs))
    fold, validates = (place % folds)[unit], (place < max(folds, share * len(place)))[unit]
    data = jax.device_put((logs.context, logs.action, logs.reward, logs.action_features))
    schedule = Schedule.for_scorer(len(logs), logs.context.shape[1], model, seed=seed, runtime=runtime)
    training, validation = (
        _equally_long([np.flatnonzero(part & (fold != number)) for number in range(folds)])
        for part in (~validates, validates)
    )
    models = []
    for rows, validation_rows in zip(training, validation, strict=True):
        starts = default_models(
            model,
            logs.context.shape[1],
            n_outputs,
            level=logs.reward[rows].mean(),
            seed=seed,
            action_features=logs.action_features,
        )
        models.append(schedule.best_of(_cross_entropy, starts, rows, validation_rows, data))
    return models


def _equally_long(parts: list[NDArray[np.intp]]) -> list[NDArray[np.intp]]:
    """Repeating a few rows lets every fold share one compiled program."""
    return [np.resize(part, max(map(len, parts))) for part in parts]


def _cross_entropy(
    model: Any, rows: Array, key: Any, data: tuple[Array, ...]
) -> tuple[Array, dict[str, Array]]:
    context, action, reward = (column[rows] for column in data[:3])
    features = Candidates(None, data[3]).take(rows).action_features
    if (scores := score_at(model, context, features, action)) is None:
        scores = of_action(scores_of(model, context, features).reshape(*action.shape, -1), action)
    scores = scores.reshape(len(rows), -1)
    # The logarithms of the mean sigmoid over labels and of 1 minus it, up to a constant.
    success, failure = (jax.nn.logsumexp(jax.nn.log_sigmoid(side), axis=1) for side in (scores, -scores))
    return -jnp.mean(reward * success + (1 - reward) * failure), {}
