"""A built-in slate policy, in the item ids of some logs."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax.distributions import plackett_luce_marginals
from ocbjax.evaluation._matching import Matched
from ocbjax.spaces import ActionSpace


@dataclasses.dataclass(frozen=True, eq=False)
class Ranked:
    """It never shows an item that it does not know."""

    matched: Matched
    space: ActionSpace

    def log_prob(self, context: Any, action: Any, **candidates: Any) -> NDArray[Any]:
        return self._logged(context, action, candidates).sum(axis=1)

    def slot_probs(self, context: Any, action: Any, **candidates: Any) -> NDArray[Any]:
        return np.exp(self._logged(context, action, candidates))

    def log_table(self, context: Any, action: Any, **candidates: Any) -> NDArray[Any]:
        """[n, L, K], of every item in each slot, given the logged ones above it."""
        scores, eligible = self.matched.scores(context, **candidates)
        policy = self.matched.policy
        return np.asarray(
            _log_table(self.space, policy.greedy, scores, action, policy.explore, eligible), np.float64
        )

    def marginals(self, context: Any, **candidates: Any) -> NDArray[Any]:
        """[n, L, K], of every item in each slot, for one mask that serves all slots."""
        policy, (scores, eligible) = self.matched.policy, self.matched.scores(context, **candidates)
        if policy.explore:
            raise ValueError("the marginals of a slate policy that explores are not known: assume a cascade")
        if policy.greedy:
            return (
                np.asarray(_best(self.space, scores, eligible))[..., None]
                == np.arange(self.space.n_scores)[None, None]
            )
        return marginals_of(np.where(eligible, scores, -np.inf), self.space.slots)

    def _logged(self, context: Any, action: Any, candidates: dict[str, Any]) -> NDArray[Any]:
        table = self.log_table(context, action, **candidates)
        return np.where(action < 0, 0, np.take_along_axis(table, action[..., None], axis=-1)[..., 0])


def marginals_of(scores: NDArray[Any], size: int) -> NDArray[np.float64]:
    return np.asarray(_marginals(scores.astype(np.float32), size), np.float64)


_marginals = jax.jit(plackett_luce_marginals, static_argnums=1)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _log_table(
    space: ActionSpace, greedy: bool, scores: Array, action: Array, explore: float, eligible: Array
) -> Array:
    return space.log_table(scores, action, greedy=greedy, explore=explore, eligible=eligible)


@functools.partial(jax.jit, static_argnums=0)
def _best(space: ActionSpace, scores: Array, eligible: Array) -> Array:
    return space.best(scores, eligible=eligible)
