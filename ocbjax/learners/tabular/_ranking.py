"""Slates: learn what items earn from single slots, then choose how closely to follow their ranking."""

import dataclasses
import functools
import math
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy import special

from ocbjax._coded import joined
from ocbjax.learners.tabular._sampling import thinned
from ocbjax.logs import Logs
from ocbjax.models import Ranker
from ocbjax.objectives import BySlot, capped_weights
from ocbjax.policies import run
from ocbjax.spaces import ActionSpace, OneOf

_TEMPERATURES = np.geomspace(2e-3, 3, 32)  # in logits
_MOST_CELLS = 2**22
_MOST_VALUED = 2048
_CAUTION = 1 / 3  # the weight of the certified value, beside that of the true one
_DELTA = 0.05


@dataclasses.dataclass(frozen=True)
class Unrolling:
    """Turns slates into a row for each filled slot, whose own log-odds of a reward are a last feature.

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
            context=joined(logs.context[row], self.offsets[slot]),
            action=logs.action[row, slot],
            reward=_by_slot(logs)[row, slot],
            log_propensity=np.asarray(logs._slot_log_propensity)[row, slot],
            space=OneOf(space.n_scores),
            group=logs._units()[row],
            eligible=space._available(logs.action, logs.eligible)[row, slot],
            action_features=logs._candidates.take(row).action_features,
            **dict.fromkeys(("time", "logging_probs", "_slot_reward", "_slot_log_propensity")),
        )


def _by_slot(logs: Logs) -> NDArray[np.float64]:
    return np.broadcast_to(logs._unit_slot_reward(), logs.action.shape)


def ranker(
    model: Any, logs: Logs, unrolling: Unrolling, certified_rows: float, by_slot: BySlot | None, seed: int
) -> Ranker:
    """At the temperature with the most value + certified value / 3, as its logits and these rows foretell.

    The best slate is seldom in the logs, so the coldest policy earns the most, and can show the least.
    """
    logs = thinned(logs, max(_MOST_CELLS // math.prod(logs.space.shape), 1000), seed)
    padding = unrolling.offsets.shape[1]
    logits = np.asarray(
        run(Ranker(model, padding, 1.0), None, logs.context, action_features=logs.action_features)
    )
    value = _values(logits, logs, unrolling, seed)
    w = np.stack([_weights(logits / temperature, logs, by_slot) for temperature in _TEMPERATURES])
    relative = w / np.maximum(w.max(axis=1, keepdims=True), 1e-300)
    effective = relative.mean(axis=1) ** 2 / np.maximum(np.mean(relative**2, axis=1), 1e-300) * certified_rows
    # The bound is much like that on the mean of a count of so many rewards.
    count = np.maximum(effective * value * logs.reward.mean() / (np.mean(logs.reward**2) + 1e-300), 1e-3)
    shown = np.minimum(w.mean(axis=1), 1) * special.gammaincinv(count, _DELTA) / count
    return Ranker(model, padding, float(_TEMPERATURES[np.argmax(value * (1 + _CAUTION * shown))]))


def _values(logits: NDArray[Any], logs: Logs, unrolling: Unrolling, seed: int) -> Any:
    """At each temperature, by the model."""
    logits, logs = logits[:_MOST_VALUED], logs._take(slice(_MOST_VALUED))
    slates = np.asarray(_draws(logs.space, jax.random.key(seed), logits, logs.eligible))
    rates = special.expit(
        np.take_along_axis(logits[None], slates, axis=2) + unrolling.offsets.sum(axis=1)[None, None]
    )
    filled, level = (slates >= 0) & (logs.action >= 0)[None], logs.reward.mean()
    if logs._slot_reward is None:  # each slot then predicts the page
        return np.maximum(level + np.sum((rates - level) * filled, axis=2).mean(axis=1), 0)
    return np.mean(rates * filled, axis=(1, 2), dtype=np.float64)


@functools.partial(jax.jit, static_argnums=0)
def _draws(space: ActionSpace, key: Array, logits: Array, eligible: Array | None) -> Array:
    return jax.lax.map(
        lambda heat: space.sample(key, logits / heat, eligible=eligible), _TEMPERATURES.astype(np.float32)
    )


def _weights(scores: NDArray[Any], logs: Logs, by_slot: BySlot | None) -> NDArray[np.float64]:
    """[n], with a slot's counted by its share of the rewards. Conditional ones stand in for marginals."""
    space: Any = logs.space
    left = np.where(space._available(logs.action, logs.eligible), scores[:, None], np.float32(-1e30))
    left -= left.max(axis=2, keepdims=True)
    log_prob = np.take_along_axis(left, logs.action[..., None], axis=2)[..., 0] - np.log(
        np.exp(left).sum(axis=2)
    )
    log_w = np.where(logs.action < 0, 0, log_prob - logs._slot_log_propensity)
    if by_slot is None:
        return capped_weights(log_w.sum(axis=1))
    log_w = np.cumsum(log_w, axis=1) if by_slot._reads == "conditional" else log_w
    shares = _by_slot(logs).mean(axis=0) + 1e-9
    return capped_weights(log_w) @ shares / shares.sum()
