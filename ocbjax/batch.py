"""Logs as a pytree, which is what a loss sees."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import NDArray

from ocbjax._candidates import Candidates, scores_of
from ocbjax.spaces import ActionSpace, masked


@dataclasses.dataclass(frozen=True)
class Shared:
    """An array that all rows share, and that `jit` tells from others by its contents."""

    array: NDArray[Any] = dataclasses.field(compare=False, repr=False)
    identity: str = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        digest = hashlib.blake2b(self.array.tobytes(), digest_size=16).hexdigest()
        object.__setattr__(self, "identity", f"{self.array.shape} {digest}")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Source:
    """The logs that a batch came from. It has no rows, so every minibatch carries it unchanged."""

    rows: int
    groups: int
    reward_range: tuple[float, float]
    space: ActionSpace | None = None
    action_features: Shared | None = None


class Batch(NamedTuple):
    """Logs as a pytree of device arrays, with the row on the first axis.

    Attributes:
        context, action, reward, log_propensity, logging_probs, eligible: as in `Logs`.
        action_features: [n, K, f]. A table [K, f] for all rows travels in `source`.
        slot_reward, slot_log_propensity: [n, L], for slates. `reward` and `log_propensity` are their sums,
            and the source's `reward_range` is of that sum.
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
    eligible: Array | None = None
    action_features: Array | None = None
    slot_reward: Array | None = None
    slot_log_propensity: Array | None = None

    def scores(self, model: Any) -> Array:
        """The scores [n, K] of `model(context)` or `model(context, action_features)`; -inf if ineligible."""
        return masked(scores_of(model, self.context, self.features), Candidates(self.eligible).offered)

    @property
    def features(self) -> Any:
        """The actions' features, wherever they travel."""
        shared = self.source and self.source.action_features
        return self.action_features if shared is None else jnp.asarray(shared.array)
