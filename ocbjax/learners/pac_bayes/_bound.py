"""One of the PAC-Bayes bounds, with its options, as a function of a policy's probabilities on a batch."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax import pac_bayes
from ocbjax.batch import Batch
from ocbjax.spaces import of_action

SMOOTHED = ("log_smoothing", "moments")
NAMES = (*SMOOTHED, "bernstein", "catoni", "mcallester")


class Sizes(NamedTuple):
    """Of the certified sample. They are traced, so that new ones compile nothing."""

    rows: float
    groups: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inequality:
    name: str
    tau: float
    order: int
    baseline: float
    regulariser: Callable[[Array, Array], Array] | None = None
    independent_replays: bool = False

    def __call__(self, probs: Array, batch: Batch, *, kls: list[Any], delta: Any, sizes: Sizes) -> Array:
        """The lower bound, given probabilities [n, K], rewards in [0, 1] and the KL from each prior."""
        options = {"kl": sum(kls), "delta": delta, "tau": self.tau, "n": sizes.groups}
        if self.name == "bernstein":
            assert batch.logging_probs is not None
            if self.independent_replays:
                options |= {"n": sizes.rows, "n_contexts": sizes.groups}
            columns = probs, batch.logging_probs, batch.action, batch.reward
            return pac_bayes.bernstein(*columns, baseline=self.baseline, **options)
        p = jnp.exp(batch.log_propensity)
        if self.regulariser:
            # Row by row, and never below the true one, any regulariser is valid.
            p = jnp.fmax(p, jax.vmap(self.regulariser)(p, batch.reward))
        if self.name in SMOOTHED:
            options |= {"n_priors": len(kls)} | ({"order": self.order} if self.name == "moments" else {})
        return getattr(pac_bayes, self.name)(of_action(probs, batch.action), p, batch.reward, **options)
