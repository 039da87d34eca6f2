"""What an estimator reads beside the weights: a reward model's predictions, and tables of all actions."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ocbjax import _checks
from ocbjax._candidates import Candidates, scores_of
from ocbjax._columns import schema_of
from ocbjax._provenance import Fingerprint, ordered_digest
from ocbjax.evaluation._fold import Chunk
from ocbjax.evaluation._inputs import by_labels
from ocbjax.evaluation._matching import as_trained_on, match_rewards
from ocbjax.evaluation._targets import Places
from ocbjax.intervals import Terms
from ocbjax.logs import Logs
from ocbjax.objectives import Declaration, RewardModel, Rows, of_eligible, predictions
from ocbjax.streams import LogStream, in_parts, own_chunks

_ROUNDING = 1e-6
FITTED_HERE = "the reward model was fitted on these logs; pass a reward_model fitted on others"


class Void(ValueError):
    """Why a bound would not hold."""


def estimator_rows(chunk: Chunk, w: Terms, declared: Declaration, *, strict: bool) -> Rows:
    """A `strict` bound must be able to trust the reward model."""
    on_logs, logs, rows = chunk.on_logs, chunk.on_logs.logs, Rows(w, chunk.reward)
    if not (declared.uses_tables or declared.uses_reward_model):
        return rows
    table = on_logs.table(declared.name)
    if declared.uses_tables:
        _checks.fits(f"the table for {declared.name}", len(logs), logs.space.n_scores, "evaluate fewer rows")
    reward_model = chunk.reward_model
    predict = None if reward_model is None else predictor(logs, reward_model, strict)

    def of_chunk(places: Places) -> dict[str, Any]:
        found = {"probs": table(places)}
        if predict:
            found["predicted"] = predict(places)
            if strict and np.any(np.abs(found["predicted"] - 0.5) > 0.5 + _ROUNDING):
                raise Void("the reward model predicts outside reward_range; clip its predictions")
            logged, direct = predictions(found["probs"], found["predicted"], logs.action[places])
            found = (found if declared.uses_tables else {}) | {"predicted_logged": logged, "direct": direct}
        return found

    with np.errstate(invalid="ignore"):
        found = on_logs.in_chunks(of_chunk)
    if (direct := found.get("direct")) is not None:
        _checks.require("the reward model's predictions", direct, np.isfinite(direct), "must be finite")
    if declared.uses_tables:
        logs = logs._in_unit_range()
        found["batch"] = logs._as_batch()._replace(source=logs._source(len(w), chunk.counts.groups))
    return rows._replace(**jax.tree.map(lambda column: column[chunk.kept], found))


def flipped(rows: Rows) -> Rows:
    """The same rows, with 1 minus each reward and prediction."""
    names = "reward", "predicted_logged", "direct", "predicted"
    others = {name: 1 - column for name in names if (column := getattr(rows, name)) is not None}
    if slots := rows.slots:
        others["slots"] = slots._replace(reward=1 - slots.reward, zero=1 - slots.zero)
    return rows._replace(**others, batch=rows.batch and rows.batch._replace(reward=others["reward"]))


def check_reward_model(
    reward_model: Any, logs: Logs | LogStream, mesh: Mesh | None, *, strict: bool = False
) -> None:
    """Refuse one that saw these rows, unless it can tell their folds and no `strict` bound will use it."""
    chunks = own_chunks(logs, mesh)
    if not in_parts(logs, mesh) and knows_folds(reward_model, logs):
        if strict:
            raise Void(FITTED_HERE)
        return
    if not isinstance(reward_model, RewardModel):
        return
    schema = schema_of(reward_model._encoder)
    chunks = (as_trained_on(chunk, schema) for chunk in chunks)
    given = Fingerprint.of_all(
        chunks, mesh, columns=schema.names if schema else None, actions=reward_model._action_encoder
    )
    if Fingerprint.from_array(reward_model._fingerprint).shares_rows(given):
        raise ValueError(
            "the reward model has seen some of these rows, and cannot tell their folds: fit it on "
            "exactly these logs, or on others"
        )


def knows_folds(reward_model: Any, logs: Any) -> bool:
    return (
        isinstance(reward_model, RewardModel)
        and isinstance(logs, Logs)
        and np.array_equal(reward_model._digest, ordered_digest(logs))
    )


def predictor(logs: Logs, reward_model: Any, strict: bool) -> Callable[[Places], Terms]:
    """Every action's predicted reward in some rows, mapped as the rewards are."""
    predict, (low, high) = _predictor(logs, reward_model, strict), logs.reward_range

    def mapped(rows: Places) -> Terms:
        # A user's function gets the logs' rows, and none of the copies that pad a chunk.
        own = rows if isinstance(reward_model, RewardModel) else np.unique(rows)
        predicted = np.asarray(predict(own), np.float64)
        _checks.same_rows(
            "the reward model's predictions", len(np.atleast_1d(predicted)), "the contexts", len(own)
        )
        predicted = (predicted[np.searchsorted(own, rows)] - low) / (high - low)
        return of_eligible(predicted, Candidates(logs.eligible).take(rows).offered)

    return mapped


def _predictor(logs: Logs, reward_model: Any, strict: bool) -> Callable[[Places], Any]:
    if knows_folds(reward_model, logs):
        if strict:
            raise Void(FITTED_HERE)
        unit = logs._units()
        return match_rewards(
            logs, reward_model, lambda x, features, rows: reward_model._out_of_fold(x, unit[rows], features)
        )
    if callable(reward_model):
        matched = match_rewards(
            logs, reward_model, lambda x, features, _: scores_of(reward_model, x, features)
        )
        return lambda rows: by_labels("reward_model", matched(rows), logs)[0]
    return _checks.numeric("reward_model", reward_model, ndim=logs.action.ndim + 1).__getitem__
