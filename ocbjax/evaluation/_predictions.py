"""What an estimator reads beside the weights: a reward model's predictions, and tables of all actions."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ocbjax import _checks
from ocbjax._columns import schema_of
from ocbjax._provenance import Fingerprint, ordered_digest
from ocbjax.batch import Batch, Source
from ocbjax.evaluation._fold import Chunk
from ocbjax.evaluation._matching import match_rewards
from ocbjax.evaluation._reward_model import fit_reward_model
from ocbjax.evaluation._targets import Places
from ocbjax.intervals import Terms
from ocbjax.logs import Logs
from ocbjax.objectives import Declaration, RewardModel, Rows, predictions
from ocbjax.streams import LogStream, in_parts, own_chunks

_ROUNDING = 1e-6


class Void(ValueError):
    """Why a bound would not hold."""


def estimator_rows(
    chunk: Chunk, w: Terms, declared: Declaration, reward_model: Any, mesh: Mesh | None, *, strict: bool
) -> Rows:
    """With no `reward_model`, one is cross-fitted if needed. A `strict` bound must be able to trust it."""
    on_logs, logs, rows = chunk.on_logs, chunk.on_logs.logs, Rows(w, chunk.reward)
    if not (declared.uses_tables or declared.uses_reward_model):
        return rows
    table, (low, high) = on_logs.table(declared.name), logs.reward_range
    if declared.uses_tables:
        _checks.fits(f"the table for {declared.name}", len(logs), logs.space.n_scores, "evaluate fewer rows")
    if reward_model is None and declared.uses_reward_model:
        reward_model = fit_reward_model(logs, mesh=mesh)
    predict = None if reward_model is None else _predictor(logs, reward_model, strict)

    def of_chunk(places: Places) -> dict[str, Any]:
        found = {"probs": table(places)}
        if predict:
            found["predicted"] = (np.asarray(predict(places), np.float64) - low) / (high - low)
            if strict and np.any(np.abs(found["predicted"] - 0.5) > 0.5 + _ROUNDING):
                raise Void("the reward model predicts outside reward_range; clip its predictions")
            logged, direct = predictions(found["probs"], found["predicted"], logs.action[places])
            found = (found if declared.uses_tables else {}) | {"predicted_logged": logged, "direct": direct}
        return found

    users_function = callable(reward_model) and not isinstance(reward_model, RewardModel)
    with np.errstate(invalid="ignore"):
        found = on_logs.in_chunks(of_chunk, pad=not users_function)
    if (direct := found.get("direct")) is not None:
        _checks.require("the reward model's predictions", direct, np.isfinite(direct), "must be finite")
    if declared.uses_tables:
        source = Source(len(w), chunk.counts.groups, (0.0, 1.0), logs.space)
        columns = logs.context, logs.action, logs._unit_reward(), logs.log_propensity, logs.logging_probs
        found["batch"] = Batch(*columns, logs._units(), source)  # pyright: ignore[reportArgumentType]
    return rows._replace(**jax.tree.map(lambda column: column[chunk.kept], found))


def flipped(rows: Rows) -> Rows:
    """The same rows, with 1 minus each reward and prediction."""
    names = "reward", "predicted_logged", "direct", "predicted"
    others = {name: 1 - column for name in names if (column := getattr(rows, name)) is not None}
    return rows._replace(**others, batch=rows.batch and rows.batch._replace(reward=others["reward"]))


def check_reward_model(reward_model: Any, logs: Logs | LogStream, mesh: Mesh | None) -> None:
    """Refuse one that cannot follow a stream, or that saw these rows and cannot tell their folds."""
    if isinstance(logs, LogStream) and not (reward_model is None or callable(reward_model)):
        raise ValueError("on a stream, reward_model must be a function of contexts")
    chunks, whole = own_chunks(logs, mesh), isinstance(logs, Logs) and not in_parts(logs, mesh)
    if not isinstance(reward_model, RewardModel) or (whole and _knows_folds(reward_model, logs)):
        return
    schema = schema_of(reward_model._encoder)
    given = Fingerprint.of_all(chunks, mesh, columns=schema.names if schema else None)
    if Fingerprint.from_array(reward_model._fingerprint).shares_rows(given):
        raise ValueError(
            "the reward model has seen some of these rows, and cannot tell their folds: fit it on "
            "exactly these logs, or on others"
        )


def _knows_folds(reward_model: Any, logs: Any) -> bool:
    return isinstance(reward_model, RewardModel) and np.array_equal(
        reward_model._digest, ordered_digest(logs)
    )


def _predictor(logs: Logs, reward_model: Any, strict: bool) -> Callable[[Places], Any]:
    if _knows_folds(reward_model, logs):
        if strict:
            raise Void("the reward model was fitted on these logs; pass a reward_model fitted on others")
        unit, out_of_fold = logs._units(), match_rewards(logs, reward_model, reward_model._out_of_fold)
        return lambda rows: out_of_fold(logs.context[rows], unit[rows])
    if callable(reward_model):
        matched = match_rewards(logs, reward_model, reward_model)
        return lambda rows: matched(logs.context[rows])
    table = _checks.numeric("reward_model", reward_model, ndim=logs.action.ndim + 1)
    _checks.same_rows("reward_model", len(table), "the logs", len(logs))
    return table.__getitem__
