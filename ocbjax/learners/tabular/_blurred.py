"""The candidate for logs with few contexts for each feature: a wide network, trained on noisy contexts."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax.batch import Batch
from ocbjax.learners.tabular._candidates import Candidate
from ocbjax.logs import Logs
from ocbjax.models import default_models
from ocbjax.objectives import RewardRegression
from ocbjax.training import hashed

_FEW_GROUPS_PER_FEATURE = 30
_HIDDEN = (256,)


@dataclasses.dataclass(frozen=True)
class BlurredRegression:
    """`RewardRegression` on standardised contexts plus noise of variance 1.

    The noise acts as a kernel smoother does. It takes the place of early stopping, which would come
    too soon: the loss on clean contexts rises while the ranking of the actions still improves.
    """

    def __call__(self, model: Any, batch: Batch, key: Array, fixed: Any) -> Any:
        # Uniform noise is cheaper to draw than Gaussian, and a sum over features hides the difference.
        cell = jnp.arange(batch.context.size, dtype=jnp.uint32).reshape(batch.context.shape)
        noise = hashed(jax.random.key_data(key)[0], cell).astype(jnp.int32) * (3**0.5 / 2**31)
        return RewardRegression()(model, batch._replace(context=batch.context + noise), key, fixed)


def blurred_candidates(logs: Logs, seed: int) -> list[Candidate]:
    """One if the logs are scarce, and else none."""
    n_features, level = logs.context.shape[1], float(logs.reward.mean())
    if logs._count_units() >= _FEW_GROUPS_PER_FEATURE * n_features:
        return []
    (model,) = default_models("mlp", n_features, logs.space.n_scores, level=level, seed=seed, hidden=_HIDDEN)
    # Where it is tried it is usually the best, and the rows are too few to show it.
    return [Candidate(model, BlurredRegression(), imitate=False, stops_early=False, lead=1.0)]
