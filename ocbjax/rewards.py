"""What a recommender earns for a slate."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ocbjax import _checks
from ocbjax._chunks import in_chunks
from ocbjax._columns import cells
from ocbjax.logs import Logs, checked_logs

__all__ = ["Reward"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Reward:
    """A reward for any slate of any row. It is a pytree, so `train` cuts it into minibatches.

    Attributes:
        function: pure, `(slates [n, L], data) -> rewards [n]`. An id of -1 is an empty slot.
        data: an array, or a tuple or dict of arrays, with one row for each context.
        support: [n, m] distinct ids padded with -1, if only these items can earn anything.
        fixed: a pytree that all rows share, such as a table of items. If given, it is `function`'s third
            argument. It has no rows, so with `train` move it from the batch to that call's `fixed`.

    >>> reward = Reward.from_relevant([[3, 7, -1]])
    >>> reward(jnp.array([[7, 1, 3]])).tolist()
    [1.25]
    """

    function: Callable[..., Array] = dataclasses.field(metadata={"static": True})
    data: Any
    support: Any = None
    fixed: Any = None
    # [n, m] ids whose rewards stand out, in a reward with no support. Draws would hardly ever find them.
    _salient: Any = dataclasses.field(default=None, repr=False, kw_only=True)

    @classmethod
    def from_relevant(cls, relevant: ArrayLike) -> Self:
        """A relevant item earns 2^-k at position k, from 0. `relevant` is [n, m] ids padded with -1."""
        ids = distinct_ids("relevant items", relevant, count=np.iinfo(np.int32).max)
        return cls(_discounted_hits, ids, ids)

    @classmethod
    def from_logs(
        cls,
        logs: Logs,
        *,
        clip: float | None = None,
        predict: Callable[[Array, Array], Array] | None = None,
    ) -> Self:
        """The reward whose mean under a policy is its IPS estimate or, with a model, its doubly robust one.

        In a row with action b, reward r and propensity p, and with the model's predictions m, item a earns

            IPS:            [a = b] min(1 / p, clip) (r - low)
            doubly robust:  [a = b] min(1 / p, clip) (r - m(b)) + m(a) - low

        at the top of a slate, and 2^-k of that at position k. Both count from `low`, the bottom of
        `reward_range`. IPS has the logged action as its support; doubly robust has none, and can be
        negative. Source: Sakhi (2023), chapter 7.

        Args:
            logs: with single actions. Train on `logs.context`, or on other features of the same rows.
            clip: at least 1. It trades variance for bias, by flooring the propensity at 1 / clip.
            predict: pure, `(context [n, features], ids [n, m]) -> predicted rewards [n, m]`.
                Hold its tables in a pytree, such as an NNX module or
                `jax.tree_util.Partial(function, table)`: one that is closed over becomes a compiled constant.

        >>> logs = Logs(action=[4, 2], reward=[1, 1], propensity=[0.5, 0.01], n_actions=9)
        >>> Reward.from_logs(logs, clip=10)(jnp.array([[4], [2]])).tolist()
        [2.0, 10.0]
        """
        weight, low = _inverse_propensity(logs, clip), logs.reward_range[0]
        if predict is None:
            earned = _in_float32(weight, logs.reward - low)
            return cls(_ips, (logs.action, earned), np.where(earned > 0, logs.action, -1)[:, None])
        cells.require_numbers(logs.context, logs.columns, "predict")
        model = _as_pytree(predict)
        correction = _in_float32(weight, logs.reward - _predict_logged(model, logs))
        lows = np.full(len(logs), low, np.float32)
        data = logs.context, lows, (logs.action, correction)
        return cls(_doubly_robust, data, fixed=model, _salient=logs.action[:, None])

    def __call__(self, slates: Array) -> Array:
        """The rewards [n, ...] of slates [n, ..., L]."""
        if slates.ndim > 2:
            return jax.vmap(self.__call__, in_axes=1, out_axes=1)(slates)
        shared = () if self.fixed is None else (self.fixed,)
        rewards = jnp.asarray(self.function(slates, self.data, *shared), float)
        if rewards.shape != slates.shape[:1]:
            raise ValueError(
                f"the reward function must return shape {slates.shape[:1]} for slates of shape "
                f"{slates.shape}, got {rewards.shape}"
            )
        return rewards


def distinct_ids(name: str, ids: ArrayLike, *, count: int) -> np.ndarray:
    """Checked rows of item ids, in which repeats have become padding."""
    rows = np.sort(_checks.ids(name, ids, ndim=2, low=-1, count=count), axis=1)
    _checks.item_lists(name, rows, rows.shape[1] if rows.shape[1] >= 8 else count)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
    return rows


def _discounted_hits(slates: Array, relevant: Array) -> Array:
    hits = (slates[:, :, None] == relevant[:, None, :]).any(axis=2) & (slates >= 0)
    return _discounted(hits)


def _ips(slates: Array, logged: tuple[Array, Array]) -> Array:
    action, earned = logged
    return earned * _discounted(slates == action[:, None])


def _doubly_robust(slates: Array, data: Any, model: Callable[[Array, Array], Array]) -> Array:
    context, low, logged = data
    direct = model(context, jnp.maximum(slates, 0)) - low[:, None]
    return _discounted(jnp.where(slates >= 0, direct, 0)) + _ips(slates, logged)


def _discounted(by_position: Array) -> Array:
    return jnp.sum(by_position * 0.5 ** jnp.arange(by_position.shape[1])[None], axis=1)


def _inverse_propensity(logs: Logs, clip: float | None) -> np.ndarray:
    if checked_logs(logs).n_labels:
        raise ValueError("logs must have one item id for each action, not sets of labels")
    if clip is not None and not clip >= 1:
        raise ValueError(f"clip limits 1 / propensity, so it must be at least 1, got {clip!r}")
    return np.minimum(1 / np.maximum(logs.propensity, 1e-200), np.inf if clip is None else clip)


def _in_float32(weight: np.ndarray, reward: np.ndarray) -> np.ndarray:
    product = weight * reward
    fits = np.abs(product) <= np.finfo(np.float32).max
    _checks.require("reward / propensity", product, fits, "must fit in float32 (set clip)")
    return product.astype(np.float32)


def _as_pytree(model: Any) -> Any:
    if not callable(model):
        raise ValueError(f"predict must be a function of (context, ids), got a {type(model).__name__}")
    # The copy is out of reach of later in-place updates, which would no longer match the corrections.
    is_function = jax.tree_util.all_leaves([model])
    return jax.tree_util.Partial(model) if is_function else jax.tree.map(jnp.asarray, model)


def _predict_logged(model: Any, logs: Logs) -> np.ndarray:
    def predict(rows: Any) -> np.ndarray:
        context, ids = map(jnp.asarray, rows)
        predicted = np.asarray(model(context, ids), np.float64)
        if predicted.shape != ids.shape:
            raise ValueError(f"predict must return its ids' shape {ids.shape}, got {predicted.shape}")
        return predicted[:, 0]

    # The model runs uncompiled, so its chunks are large.
    predicted = in_chunks(predict, (logs.context, logs.action[:, None]), min(len(logs), 4096))
    _checks.require("the reward model's predictions", predicted, np.isfinite(predicted), "must be finite")
    return predicted
