"""Each user's context, reward and excluded items: checked, and split for training and validation."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax._chunks import in_chunks
from ocbjax._coded import Coded
from ocbjax.objectives import item_rewards
from ocbjax.policies import checked_exclusions
from ocbjax.retrieval import without
from ocbjax.rewards import Reward, distinct_ids

_VALIDATION_SHARE = 0.1
_FEWEST_VALIDATION_USERS = 200
_MOST_VALIDATION_USERS = 4096


class Users(NamedTuple):
    contexts: Any
    reward: Reward
    excluded: Any  # [n, m]
    candidates_row: Any = None  # [n], if training keeps a table of candidates

    def take(self, rows: Any) -> "Users":
        return jax.tree.map(lambda column: column[rows], self.sharing(None)).sharing(self.reward.fixed)

    def sharing(self, fixed: Any) -> "Users":
        """With another `Reward.fixed`. That part has no rows, so it must not be cut into minibatches."""
        return self._replace(reward=dataclasses.replace(self.reward, fixed=fixed))


def checked_users(
    contexts: ArrayLike, reward: Reward | ArrayLike, exclude: ArrayLike | None, n_items: int
) -> Users:
    contexts = contexts if isinstance(contexts, Coded) else _checks.finite_matrix("contexts", contexts)
    if len(contexts) < 2 or contexts.shape[1] == 0:
        raise ValueError(
            f"contexts needs two rows (one to validate on) and a feature, got shape {contexts.shape}"
        )
    excluded = checked_exclusions(
        np.zeros((len(contexts), 0)) if exclude is None else exclude, len(contexts), n_items
    )
    if not isinstance(reward, Reward):
        relevant = _checks.ids("reward", reward, ndim=2, low=-1, count=n_items)
        _checks.item_lists("reward", relevant, n_items)
        reward = Reward.from_relevant(relevant)
    data = jax.tree.map(np.asarray, reward.data, is_leaf=lambda node: isinstance(node, list))
    reward = dataclasses.replace(reward, data=data, fixed=jax.device_put(reward.fixed))
    for column in jax.tree.leaves(reward.data):
        _checks.same_rows("reward", len(column) if column.ndim else 0, "contexts", len(contexts))
    if reward.support is not None:
        support = distinct_ids("the reward's support", reward.support, count=n_items)
        _checks.same_rows("the reward's support", len(support), "contexts", len(contexts))
        reward = dataclasses.replace(reward, support=_offered(support, excluded))
        if not (reward.support >= 0).any():
            which = " that is not in exclude" if (support >= 0).any() else ""
            raise ValueError(f"reward names no item{which} for any row, so there is nothing to learn")
    if reward._salient is not None:
        reward = dataclasses.replace(reward, _salient=_offered(reward._salient, excluded))
    return Users(contexts, reward, excluded)


def _offered(ids: NDArray[np.int32], excluded: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.asarray(without(ids, excluded)) if excluded.size else ids


def split_users(users: Users, seed: int) -> tuple[Users, Users]:
    n = len(users.contexts)
    held = int(np.clip(_VALIDATION_SHARE * n, _FEWEST_VALIDATION_USERS, _MOST_VALIDATION_USERS))
    held = min(held, max(n // 4, 1))
    order = np.random.default_rng(seed).permutation(n)
    return users.take(order[held:]), users.take(order[:held])


def rewards_of(users: Users, ids: NDArray[np.integer], slate_size: int) -> NDArray[np.floating]:
    """What each of ids [n, m] earns on its own."""

    def earned(rows: tuple[Users, Any]) -> jax.Array:
        return _item_rewards(rows[0].sharing(users.reward.fixed).reward, rows[1], slate_size)

    return in_chunks(earned, (users.sharing(None), ids))


_item_rewards = jax.jit(item_rewards, static_argnums=2)
