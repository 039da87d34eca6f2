"""Logs as a pytree, which is what a loss sees."""

import dataclasses
from typing import NamedTuple

import jax
from jax import Array

from ocbjax.spaces import ActionSpace


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Source:
    """The logs that a batch came from. It holds no array, so every minibatch carries it unchanged."""

    rows: int
    groups: int
    reward_range: tuple[float, float]
    space: ActionSpace | None = None


class Batch(NamedTuple):
    """Logs as a pytree of device arrays, with the row on the first axis.

    Attributes:
        context, action, reward, log_propensity, logging_probs: as in `Logs`.
        group: the number, from 0, of each row's group; in logs without groups, of the row.
        source: the `rows`, `groups`, `reward_range` and `space` of the whole logs, which a penalty
            needs on a minibatch. Without it the batch is the whole, with rewards in [0, 1].
    """

    context: Array
    action: Array
    reward: Array
    log_propensity: Array
    logging_probs: Array | None = None
    group: Array | None = None
    source: Source | None = None
