"""What a slate estimator reads beside its weights: the slots' rewards, and Cascade-DR's predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ocbjax import _checks
from ocbjax.evaluation._fold import Chunk
from ocbjax.evaluation._matching import ask
from ocbjax.evaluation._predictions import predictor
from ocbjax.evaluation._ranked import Ranked
from ocbjax.evaluation._reward_model import fit_reward_model
from ocbjax.evaluation._targets import Places, TargetOnLogs
from ocbjax.intervals import Terms
from ocbjax.logs import Logs
from ocbjax.objectives import Declaration, Rows, Slots
from ocbjax.spaces import OneOf

_FEWEST_TO_FIT = 30


def slot_rows(chunk: Chunk, declared: Declaration) -> Rows:
    logs = chunk.on_logs.logs
    low, high = logs.reward_range
    columns = logs._unit_slot_reward(), np.full((len(logs), 1), -low / (high - low))
    predicted = _tail_predictions(chunk.on_logs, chunk.reward_model) if declared.uses_reward_model else ()
    slots = Slots(chunk.slot_w[0], *(column[chunk.kept] for column in (*columns, *predicted)))
    return Rows(chunk.w, chunk.reward, slots=slots)


def _tail_predictions(on_logs: TargetOnLogs, reward_model: Any) -> tuple[Terms, Terms]:
    """`Slots.predicted_logged` and `Slots.direct`, from a user's Q [n, L, K], or else by cross-fitting."""
    logs, size = on_logs.logs, on_logs.logs.space.slots
    if not isinstance(on_logs.target, Ranked):
        raise ValueError(
            "slate_cascade_doubly_robust needs every item's probability: pass a policies.InSpace"
        )

    def at(predict: Any, slots: slice) -> Terms:
        def of_chunk(rows: Places) -> Terms:
            action, predicted = logs.action[rows], predict(rows)
            table = np.exp(ask(on_logs.target.log_table, logs, rows, action))[:, slots]
            if predicted.shape != table.shape:
                raise ValueError(f"the reward model must give shape {table.shape}, got {predicted.shape}")
            logged = np.take_along_axis(predicted, action[:, slots, None], axis=-1)[..., 0]
            direct = np.sum(table * np.where(table > 0, predicted, 0), axis=-1)
            return np.where(action[:, slots, None] < 0, 0, np.stack([logged, direct], axis=-1))

        return on_logs.in_chunks(of_chunk)

    if reward_model is not None:
        predict, (low, high) = predictor(logs, reward_model, strict=False), logs.reward_range
        below = -low / (high - low) * np.arange(size)[None, :, None]  # a tail holds fewer slots than a page
        found = at(lambda rows: size * predict(rows) - below, slice(None))
        _checks.require("the reward model's predictions", found, np.isfinite(found), "must be finite")
        return found[..., 0], found[..., 1]
    found, later = np.zeros((len(logs), size, 2)), np.zeros(len(logs))
    reward, unit = logs._unit_slot_reward(), logs._units()
    for slot in reversed(range(size)):
        filled, tail = logs.action[:, slot] >= 0, reward[:, slot] + later
        if len(np.unique(unit[filled])) >= _FEWEST_TO_FIT:
            found[:, [slot]] = at(_fitted(logs, slot, tail), slice(slot, slot + 1))
        later = np.where(filled, found[:, slot, 1], tail)
    return found[..., 0], found[..., 1]


def _fitted(logs: Logs, slot: int, tail: Terms) -> Callable[[Places], Terms]:
    """A regression of `tail` on the context and one slot's item, which gives [m, 1, K] out of fold."""
    filled, most = logs.action[:, slot] >= 0, float(logs.space.slots - slot)
    single = logs._replace(
        action=logs.action[:, slot],
        reward=tail,
        reward_range=(0.0, most),
        space=OneOf(logs.space.n_scores),
        _actions_inferred=False,
        **dict.fromkeys(
            ("eligible", "logging_probs", "action_names", "_slot_reward", "_slot_log_propensity")
        ),
    )._take(filled)
    predict = predictor(single, fit_reward_model(single, model="linear"), strict=False)
    place = np.maximum(np.cumsum(filled) - 1, 0)
    return lambda rows: most * predict(place[rows])[:, None]
