"""Which gradient estimators run, and whether the reward meets their needs."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from ocbjax import _checks
from ocbjax.learners.recommender._candidates import OnCandidates
from ocbjax.learners.recommender._task import Users, single_item_rewards
from ocbjax.objectives import LGP, Covariance, FullSoftmax, Gradient, PLRank
from ocbjax.objectives._catalogue import item_rewards

_PROBED_USERS = 256


def checked_estimators(
    gradient: Gradient | Sequence[Gradient] | None,
    users: Users,
    n_items: int,
    slate_size: int,
    *,
    train_items: bool,
) -> list[Gradient]:
    if gradient is None and users.reward.support is None:
        needs_softmax = train_items or users.reward._salient is not None
        return [OnCandidates(Covariance(log=False)), OnCandidates(LGP())] if needs_softmax else [LGP()]
    if gradient is None:
        log = bool(single_item_rewards(users, n_items, slate_size).min() >= 0)
        return [OnCandidates(Covariance(log=log)), OnCandidates(LGP())]
    estimators = list(gradient) if isinstance(gradient, Sequence) else [gradient]
    if not estimators or any(isinstance(each, type) or not isinstance(each, Gradient) for each in estimators):
        raise ValueError(
            f"gradient must be an estimator, such as objectives.LGP(), or a list of them, got {gradient!r}"
        )
    if train_items and all(isinstance(each, LGP) for each in estimators):
        raise ValueError("LGP has no gradient in the embeddings, so items needs another estimator too")
    for each in estimators:
        if isinstance(each, Covariance | FullSoftmax) and each.log:
            rewards = single_item_rewards(users, n_items, slate_size)
            rule = f"must not be negative for {type(each).__name__}(log=True)"
            _checks.require("the reward", rewards, rewards >= 0, rule)
        if isinstance(each, PLRank):
            _require_additive(each, users.take(slice(_PROBED_USERS)), n_items, slate_size)
    return estimators


def _require_additive(estimator: PLRank, users: Users, n_items: int, slate_size: int) -> None:
    """Try one slate a user, filled from the support first, since other items may all earn 0."""
    rng, reward = np.random.default_rng(0), users.reward
    supports = np.zeros((len(users.contexts), 0), int) if reward.support is None else reward.support
    others = rng.choice(n_items, slate_size, replace=False)
    slates = jnp.array(
        [rng.permutation(list(dict.fromkeys([*ids[ids >= 0], *others]))[:slate_size]) for ids in supports]
    )
    summed = np.asarray(item_rewards(reward, slates, slate_size) @ estimator._relative_weights(slate_size))
    whole = np.asarray(reward(slates))
    if not np.allclose(summed, whole, rtol=1e-3, atol=1e-4 * np.abs(whole).max()):
        raise ValueError(
            "PLRank needs a reward that is a sum over the slate's items, weighted by position_weights, with "
            "nothing for an empty slot. Give the right weights, or use Reinforce or LGP"
        )
