"""Running many users in rounds. A policy is asked once a round, as a run of ads shares one history."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax._chunks import in_chunks
from ocbjax.datasets._recogym._world import BANDIT, GONE, ORGANIC, STEPS, World, advance, draw_views
from ocbjax.sessions import Sessions

AdPolicy = Callable[[Sessions], ArrayLike]
Column = NDArray[Any]

_ROWS_AT_ONCE = 512


class Record(NamedTuple):
    """Events, with each user's in order."""

    user: NDArray[np.intp]
    item: NDArray[np.int32]
    is_ad: NDArray[np.bool_]
    click: NDArray[np.bool_]
    click_prob: NDArray[np.float32]
    propensity: NDArray[np.float64]


def run(world: World, policy: AdPolicy, n_users: int, organic_users: int, seed: int) -> Record:
    """Users from `n_users` on leave where they would see their first ad."""
    n_items, dim = world.viewed.embeddings.shape
    taste_rng, ad_rng = np.random.default_rng(seed).spawn(2)
    user = np.arange(n_users + organic_users)
    state = np.full(len(user), ORGANIC, np.int32)
    taste = taste_rng.standard_normal((len(user), dim), np.float32)
    viewer, viewed = np.zeros(0, np.intp), np.zeros(0, np.int32)  # of the remaining users, sorted by user
    parts: list[Record] = []
    while len(user):
        spans = np.column_stack([np.searchsorted(viewer, user, side) for side in ("left", "right")])
        ads, propensity = _ask(policy, Sessions._over(viewed, spans, n_items), state == BANDIT, ad_rng)
        key = jax.random.fold_in(jax.random.key(seed), len(parts))
        state, taste, part = _play(world, key, user, state, taste, ads, propensity)
        parts.append(part)

        stays = (state == ORGANIC) | ((state == BANDIT) & (user < n_users))
        user, state, taste = user[stays], state[stays], taste[stays]
        viewer, viewed = np.append(viewer, part.user[~part.is_ad]), np.append(viewed, part.item[~part.is_ad])
        kept = np.flatnonzero(np.isin(viewer, user))
        kept = kept[np.argsort(viewer[kept], kind="stable")]
        viewer, viewed = viewer[kept], viewed[kept]
    return Record._make(map(np.concatenate, zip(*parts, strict=True)))


def _play(
    world: World, key: Array, user: Column, state: Column, taste: Column, ads: Column, propensity: Column
) -> tuple[Column, Column, Record]:
    """One round: the users' new states and tastes, and what they did."""
    step_key, view_key = jax.random.split(key)
    state, taste, steps = in_chunks(lambda rows: advance(world, step_key, *rows), (user, state, taste, ads))
    views, item = steps.state == ORGANIC, ads.copy()
    viewers = np.arange(views.sum()), steps.taste[views]
    item[views] = in_chunks(lambda rows: draw_views(world.viewed, view_key, *rows), viewers)
    columns = (
        np.broadcast_to(user[:, None], item.shape),
        item,
        ~views,
        steps.click,
        steps.click_prob,
        propensity,
    )
    return state, taste, Record._make(column[steps.state != GONE] for column in columns)


def _ask(
    policy: AdPolicy, histories: Sessions, due: Column, rng: np.random.Generator
) -> tuple[Column, Column]:
    """Ads [n, STEPS] and their propensities, for the users who are `due` to see some."""
    ads, propensity = np.zeros((len(due), STEPS), np.int32), np.ones((len(due), STEPS))
    for start in range(0, due.sum(), _ROWS_AT_ONCE):
        rows = np.flatnonzero(due)[start : start + _ROWS_AT_ONCE]
        ads[rows], propensity[rows] = _draw_ads(policy(histories[rows]), len(rows), histories.n_items, rng)
    return ads, propensity


def _draw_ads(choice: ArrayLike, rows: int, n_items: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Ads and their propensities, which broadcast to [rows, STEPS], from ids or probabilities."""
    name = "the policy's result"
    choice = _checks.numeric(name, choice, ndim=(1, 2))
    if choice.shape not in ((rows,), (rows, 1), (rows, n_items)):
        raise ValueError(
            f"{name} must be ids [{rows}] or probabilities [{rows}, {n_items}], got {choice.shape}"
        )
    if choice.shape != (rows, n_items):
        return _checks.ids(name, choice.ravel(), ndim=1, low=0, count=n_items)[:, None], 1.0
    probs = _checks.probabilities(name, choice, ndim=2).astype(np.float64)
    probs /= probs.sum(axis=1, keepdims=True)
    ads = np.array(
        [np.searchsorted(row, rng.random(STEPS) * row[-1], "right") for row in probs.cumsum(axis=1)]
    )
    return ads, np.take_along_axis(probs, ads, axis=1)
