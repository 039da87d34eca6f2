"""Slates: learn what each item earns from the slots as single actions, then choose how closely to follow it."""

import dataclasses
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ocbjax.logs import Logs
from ocbjax.spaces import OneOf

_TEMPERATURES = np.geomspace(0.02, 2, 25)  # in logits
_MOST_CELLS = 2**23
_MOST_VALUED = 2048
_CAUTION = 0.5  # the weight of the certified value, beside that of the true one
_DELTA = 0.05


@dataclasses.dataclass(frozen=True)
class Unrolling:
    """Turns slates into a row for each filled slot, with the slot's own log-odds of a reward as a last feature.

    A user's module takes no such feature. With one reward a page, each slot gets that.
    """

    offsets: NDArray[np.float32]  # [L, 1]; or [L, 0], for no feature

    @classmethod
    def fit(cls, logs: Logs, *, with_feature: bool) -> Self:
        filled = logs.action >= 0
        earned = np.sum(_by_slot(logs) * filled, axis=0)
        logits = special.logit((earned + logs.reward.mean() + 1e-6) / (filled.sum(axis=0) + 1 + 2e-6))
        return cls((logits - logits.mean()).astype(np.float32)[:, None][:, : int(with_feature)])

    def __call__(self, logs: Logs) -> Logs:
        row, slot = np.nonzero(logs.action >= 0)
        space: Any = logs.space
        return logs._replace(
            context=np.column_stack([logs.context[row], self.offsets[slot]]),
            action=logs.action[row, slot],
            reward=_by_slot(logs)[row, slot],
            log_propensity=np.asarray(logs._slot_log_propensity)[row, slot],
            space=OneOf(space.n_scores),
            group=logs._units()[row],
            eligible=space.available(logs.action, logs.eligible)[row, slot],
            action_features=logs._candidates.take(row).action_features,
            **dict.fromkeys(("time", "logging_probs", "_slot_reward", "_slot_log_propensity")),
        )


def _by_slot(logs: Logs) -> NDArray[np.float64]:
    return np.broadcast_to(logs._unit_slot_reward(), logs.action.shape)


def temperature_for(
    model: Any, logs: Logs, unrolling: Unrolling, certified_rows: float, assume: str | None, seed: int
) -> float:
    """The one with the most value + certified value / 2, as the model's logits and these rows' weights foretell.

    The best slate is seldom in the logs, so a cold policy earns the most and can show the least.
    """
    raise NotImplementedError
