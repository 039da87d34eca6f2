"""Estimators for logged slates that weigh each slot, by assuming how users read the page."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax import _checks
from ocbjax.batch import Batch
from ocbjax.objectives import _rows
from ocbjax.objectives._estimator import Declaration, Estimate, Rows, capped_weights
from ocbjax.objectives._rows import Model


class Slots(NamedTuple):
    """What a `BySlot` estimator gets of n slates, with each slot's reward mapped to [0, 1]."""

    w: Any  # [n, L], from its `_slot_weights`
    reward: Any  # [n, L]; or [n, 1], the whole page's
    zero: Any  # [n, 1], what a reward of 0 was mapped to
    predicted_logged: Any = None  # [n, L], of the sum of this slot's reward and the later ones'
    direct: Any = None  # [n, L], that prediction's mean under the target


class BySlot(abc.ABC):
    """An `Estimator` whose terms are the mean of one for each slot.

    Attributes:
        _reads: which probabilities of the logged items `_slot_weights` takes. "conditional" ones [n, L] are
            given the slots above. "marginal" ones [n, L, L] are of each slot's item being shown in each slot.
            "separate" ones are conditional, from slots that are drawn independently.
        _splits_reward: whether it needs a reward for each slot.
    """

    _reads: ClassVar[Literal["conditional", "marginal", "separate"]]
    _splits_reward: ClassVar[bool] = True

    @abc.abstractmethod
    def declare(self, weight_limit: float) -> Declaration:
        """As in `Estimator`."""

    @abc.abstractmethod
    def _slot_weights(self, target: Any, logger: Any) -> Any:
        """[n, L], from the two policies' probabilities."""

    def _mean_weight(self, w: Any) -> Any:
        """[n], which averages 1 if the logger covers the target."""
        return w.mean(axis=1)

    def _multipliers(self, w: Any) -> Any:
        """What the rewards are multiplied by."""
        return w

    def _slot_terms(self, slots: Slots) -> Any:
        """[n, L], whose means estimate each slot's mapped reward."""
        return self._multipliers(slots.w) * slots.reward

    def row_terms(self, rows: Rows) -> Any:
        """The mean of `_slot_terms`."""
        return self._slot_terms(rows.slots).mean(axis=1)

    def _sized(self, slots: int) -> Self:
        """For slates of so many."""
        return self

    def row_weights(self, log_prob: Any, log_propensity: Any) -> Any:
        """The whole slate's, which only checks read."""
        return capped_weights(log_prob - log_propensity)


def _certifiable(name: str, assumes: str, floor: float | None = None) -> Declaration:
    """With no floor, the terms are weights times rewards."""
    return Declaration(
        name=name,
        uses_tables=False,
        rowwise=True,
        bias="low",
        floor=floor or 0.0,
        linear=floor is None,
        assumes=assumes,
    )


@dataclasses.dataclass(frozen=True)
class Cascade(BySlot, Estimate):
    """`estimators.slate_cascade`, as a loss on logged slates and as an estimator."""

    _reads = "conditional"
    row_terms = BySlot.row_terms  # which `evaluate` then prefers to `terms`

    def declare(self, weight_limit: float) -> Declaration:
        return _certifiable("slate_cascade", "that a slot's reward depends on no slot below it")

    def _slot_weights(self, target: Any, logger: Any) -> Any:
        xp = target.__array_namespace__()
        with np.errstate(divide="ignore"):
            return capped_weights(xp.cumsum(xp.log(target) - xp.log(logger), axis=1))

    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        if batch.slot_reward is None or batch.slot_log_propensity is None:
            raise ValueError("Cascade needs logs of slates with a reward for each slot")
        scores, size = batch.scores(model), batch.action.shape[1]
        space = _rows.space_of(batch, scores.shape[-1])
        log_w = (
            space.choice_log_probs(scores, batch.action, eligible=batch.eligible) - batch.slot_log_propensity
        )
        w = jnp.exp(jnp.minimum(jnp.cumsum(log_w, axis=1), _rows.LARGEST_LOG_WEIGHT))
        return jnp.mean(w * _rows.in_unit_range(size * batch.slot_reward, batch), axis=1)


@dataclasses.dataclass(frozen=True)
class CascadeDoublyRobust(BySlot):
    """`estimators.slate_cascade_doubly_robust`."""

    _reads = "conditional"
    _slot_weights = Cascade._slot_weights  # pyright: ignore[reportAssignmentType]

    def declare(self, weight_limit: float) -> Declaration:
        return dataclasses.replace(
            Cascade().declare(weight_limit),
            name="slate_cascade_doubly_robust",
            uses_reward_model=True,
            bias="unknown",
            linear=False,
            doubt="its terms have no floor",
        )

    def _slot_terms(self, slots: Slots) -> Any:
        above = slots.w.__array_namespace__().column_stack([np.ones(len(slots.w)), slots.w[:, :-1]])
        return slots.w * (slots.reward - slots.predicted_logged) + above * slots.direct


@dataclasses.dataclass(frozen=True)
class Independent(BySlot):
    """`estimators.slate_independent`."""

    _reads = "marginal"

    def declare(self, weight_limit: float) -> Declaration:
        return _certifiable("slate_independent", "that a slot's reward depends on no other slot")

    def _slot_weights(self, target: Any, logger: Any) -> Any:
        return target.diagonal(axis1=1, axis2=2) / logger.diagonal(axis1=1, axis2=2)


@dataclasses.dataclass(frozen=True)
class PseudoInverse(BySlot):
    """`estimators.slate_pseudo_inverse`."""

    slots: int = 1

    _reads = "separate"
    _splits_reward = False

    def _sized(self, slots: int) -> Self:
        return type(self)(slots)

    def declare(self, weight_limit: float) -> Declaration:
        assumes = "that a page's expected reward is a sum over its slots' items"
        return _certifiable("slate_pseudo_inverse", assumes, 1.0 - self.slots)

    def _slot_weights(self, target: Any, logger: Any) -> Any:
        return target / logger

    def _multipliers(self, w: Any) -> Any:
        return 1 + (w - 1).sum(axis=1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class PositionBased(BySlot):
    """`estimators.slate_independent` for `evaluate`, if E r_l = examination_l u(context, item):

        w_l = sum_k examination_k pi(a_l in slot k) / sum_k examination_k pi0(a_l in slot k)

    The logger need only show each of the target's items somewhere. Source: Li et al. (2018).

    Attributes:
        examination: how often each slot is looked at, up to a factor, and not fitted on these rows.
    """

    examination: Sequence[float]

    _reads = "marginal"

    def __post_init__(self) -> None:
        given = _checks.numeric("examination", self.examination, ndim=1)
        _checks.require("examination", given, (given > 0) & (given < np.inf), "must be positive and finite")
        object.__setattr__(self, "examination", tuple(given.tolist()))

    def declare(self, weight_limit: float) -> Declaration:
        rates = ", ".join(f"{rate:.3g}" for rate in self.examination)
        assumes = f"that an item earns in the slots in the proportions {rates}, whatever the others hold"
        return _certifiable("position_based", assumes, 1 - self._relative.mean())

    def _slot_weights(self, target: Any, logger: Any) -> Any:
        if target.shape[1] != len(self.examination):
            raise ValueError(
                f"examination has {len(self.examination)} slots but the logs have {target.shape[1]}"
            )
        # [n, L, L]: a logged slot's weight, in a part for each slot where the target would show its item.
        return target * self._relative[None, None] / (logger @ self._relative)[..., None]

    def _mean_weight(self, w: Any) -> Any:
        return w.sum(axis=2) @ self._relative / self._relative.sum()

    def _slot_terms(self, slots: Slots) -> Any:
        # The mapping's shift is not examined as a reward is, so it gets weights whose mean is known.
        relative = self._relative[None]
        xp = slots.w.__array_namespace__()
        earned = xp.einsum("nlk,nl->nk", slots.w, slots.reward + slots.zero * (relative - 1))
        return earned - slots.zero * (relative - 1)

    @property
    def _relative(self) -> Any:
        return np.array(self.examination) / min(self.examination)
