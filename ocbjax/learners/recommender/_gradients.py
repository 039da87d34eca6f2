"""Which gradient estimators run, and whether the reward meets their needs."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax.learners.recommender._users import Users, rewards_of
from ocbjax.objectives import LGP, Covariance, Gradient, gradient_needs, item_rewards

_PROBED_USERS = 256
_PROBED_ITEMS = 16


def chosen_gradients(
    given: Gradient | Sequence[Gradient] | None,
    users: Users,
    n_items: int,
    slate_size: int,
    train_items: bool,
) -> tuple[list[Gradient], bool]:
    """The estimators to run in turn, and whether candidates may answer their searches."""
    if given is None:
        has_support = users.reward.support is not None
        if not (has_support or train_items or users.reward._salient is not None):
            return [LGP()], False
        log = has_support and bool(_single_item_rewards(users, n_items, slate_size).min() >= 0)
        return [Covariance(log=log), LGP()], True
    gradients = list(given) if isinstance(given, Sequence) else [given]
    if not gradients or any(isinstance(each, type) or not isinstance(each, Gradient) for each in gradients):
        raise ValueError(
            f"gradient must be an estimator, such as objectives.LGP(), or a list of them, got {given!r}"
        )
    if train_items and all(gradient_needs(each).fixed_items for each in gradients):
        raise ValueError("LGP has no gradient in the embeddings, so train_items needs another estimator too")
    for each in gradients:
        if gradient_needs(each).non_negative:
            rewards = _single_item_rewards(users, n_items, slate_size)
            rule = f"must not be negative for {type(each).__name__}(log=True)"
            _checks.require("the reward", rewards, rewards >= 0, rule)
        if weights := gradient_needs(each).position_weights:
            _require_additive(weights(slate_size), users.take(slice(_PROBED_USERS)), n_items, slate_size)
    return gradients, all(gradient_needs(each).candidates_suffice for each in gradients)


def _single_item_rewards(users: Users, n_items: int, slate_size: int) -> NDArray[np.floating]:
    """What each item of the support [n, m] earns on its own; without a support, a few items spread evenly."""
    ids = users.reward.support
    if ids is None:
        ids = np.tile(np.linspace(0, n_items - 1, _PROBED_ITEMS, dtype=np.int32), (len(users.contexts), 1))
        ids = ids if users.reward._salient is None else np.hstack([users.reward._salient, ids])
    rewards = rewards_of(users, ids, slate_size)
    _checks.require("the reward of a single item", rewards, np.isfinite(rewards), "must be finite")
    return rewards


def _require_additive(weights: Array, users: Users, n_items: int, slate_size: int) -> None:
    """Try one slate a user, filled from the support first, since other items may all earn 0."""
    rng, reward = np.random.default_rng(0), users.reward
    supports = np.zeros((len(users.contexts), 0), int) if reward.support is None else reward.support
    others = rng.choice(n_items, slate_size, replace=False)
    slates = jnp.array(
        [rng.permutation(list(dict.fromkeys([*ids[ids >= 0], *others]))[:slate_size]) for ids in supports]
    )
    summed = np.asarray(item_rewards(reward, slates, slate_size) @ weights)
    whole = np.asarray(reward(slates))
    if not np.allclose(summed, whole, rtol=1e-3, atol=1e-4 * np.abs(whole).max()):
        raise ValueError(
            "PLRank needs a reward that is a sum over the slate's items, weighted by position_weights, with "
            "nothing for an empty slot. Give the right weights, or use Reinforce or LGP"
        )
