"""A reward model's predictions for a target, a chunk of rows at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _checks, _devices
from ocbjax._columns import schema_of
from ocbjax._provenance import Fingerprint
from ocbjax.evaluation._lining_up import line_up_rewards
from ocbjax.evaluation._reward_model import digest_of, fit_reward_model
from ocbjax.evaluation._weights import Target, chunks
from ocbjax.logs import Logs
from ocbjax.objectives._estimates import Predictions
from ocbjax.objectives._reward_model import RewardModel
from ocbjax.policies import Policy

Table = Callable[[slice], Any]

_ROUNDING = 1e-6


class Modelled(NamedTuple):
    predictions: Predictions  # for rewards mapped to [0, 1]
    cross_fitted: bool
    within_range: bool


def predict(logs: Logs, target: Target, reward_model: Any, mesh: Mesh | None) -> Modelled:
    """With no `reward_model`, one is cross-fitted on the logs."""
    probs = _target_table(logs, target)
    reward_model = fit_reward_model(logs, mesh=mesh) if reward_model is None else reward_model
    predicted, cross_fitted = _reward_table(logs, reward_model)
    parts = []
    for rows in chunks(logs):
        with jax.default_matmul_precision("highest"):
            tables = np.asarray(probs(rows)), np.asarray(predicted(rows))
        with _devices.float64():
            parts.append(np.asarray(_summarise(*tables, logs.action[rows], *logs.reward_range)))
    logged, direct, least, most = np.concatenate(parts, axis=1)
    _checks.require("the reward model's predictions", direct, np.isfinite(direct), "must be finite")
    within_range = bool(least.min() >= -_ROUNDING and most.max() <= 1 + _ROUNDING)
    return Modelled(Predictions(logged, direct), cross_fitted, within_range)


@jax.jit
def _summarise(probs: Array, predicted: Array, action: Array, low: float, high: float) -> Array:
    """[4, n]: the `Predictions`, and each row's least and greatest prediction."""
    probs, predicted = probs.astype(jnp.float64), (predicted.astype(jnp.float64) - low) / (high - low)
    probs = jnp.stack([1 - probs, probs], axis=-1) if action.ndim == 2 else probs
    logged, direct = Predictions.of(probs, predicted, action)
    cells = predicted.reshape(len(predicted), -1)
    return jnp.stack([logged, direct, cells.min(axis=1), cells.max(axis=1)])


def _target_table(logs: Logs, target: Any) -> Table:
    if isinstance(target, Policy) and hasattr(target, "probs"):
        return lambda rows: target.probs(logs.context[rows])  # pyright: ignore[reportAttributeAccessIssue]
    if isinstance(target, Policy) or np.ndim(target) != 2:
        raise ValueError(
            "a reward model needs the target's probability of every action: pass a policy with "
            f"probs, or an array [n, {logs._n_scores}]"
        )
    return _checks.numeric("target", target, ndim=2).__getitem__


def _reward_table(logs: Logs, reward_model: Any) -> tuple[Table, bool]:
    if isinstance(reward_model, RewardModel) and np.array_equal(reward_model._digest, digest_of(logs)):
        unit, out_of_fold = logs._units(), line_up_rewards(logs, reward_model, reward_model._out_of_fold)
        return lambda rows: out_of_fold(logs.context[rows], unit[rows]), True
    if isinstance(reward_model, RewardModel):
        schema = schema_of(reward_model._encoder)
        given = Fingerprint.of(logs, columns=schema.names if schema else None)
        if Fingerprint.from_array(reward_model._fingerprint).shares_rows(given):
            raise ValueError(
                "the reward model has seen some of these rows, and cannot tell their folds: fit it on "
                "exactly these logs, or on others"
            )
    if callable(reward_model):
        lined_up = line_up_rewards(logs, reward_model, reward_model)
        return lambda rows: lined_up(logs.context[rows]), False
    table: NDArray[Any] = _checks.numeric("reward_model", reward_model, ndim=logs.action.ndim + 1)
    _checks.same_rows("reward_model", len(table), "the logs", len(logs))
    return table.__getitem__, False
