"""Cascade-DR's predictions: what a slot and those below it earn under the target."""

from typing import Any

import numpy as np

from ocbjax import _checks
from ocbjax.evaluation._matching import ask
from ocbjax.evaluation._predictions import predictor
from ocbjax.evaluation._ranked import Ranked
from ocbjax.evaluation._reward_model import fit_reward_model
from ocbjax.evaluation._targets import Places, TargetOnLogs
from ocbjax.intervals import Terms
from ocbjax.spaces import OneOf

_FEWEST_TO_FIT = 30


def tail_predictions(on_logs: TargetOnLogs, reward_model: Any) -> tuple[Terms, Terms]:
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
    for slot in reversed(range(size)):
        filled, tail = logs.action[:, slot] >= 0, logs._unit_slot_reward()[:, slot] + later
        if len(np.unique(logs._units()[filled])) >= _FEWEST_TO_FIT:
            single = logs._replace(
                action=logs.action[:, slot].clip(min=0),
                reward=tail,
                reward_range=(0.0, float(size - slot)),
                space=OneOf(logs.space.n_scores),
                eligible=None,
                logging_probs=None,
                action_names=None,
                _actions_inferred=False,
            )._take(filled)
            predict = predictor(single, fit_reward_model(single, model="linear"), strict=False)
            place = np.maximum(np.cumsum(filled) - 1, 0)
            found[:, [slot]] = at(
                lambda rows: (size - slot) * predict(place[rows])[:, None], slice(slot, slot + 1)
            )
        later = np.where(filled, found[:, slot, 1], tail)
    return found[..., 0], found[..., 1]
