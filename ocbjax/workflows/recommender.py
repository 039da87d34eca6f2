"""Contexts, item embeddings and a reward in; a recommender out."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from ocbjax import _checks
from ocbjax._scaling import Whitener
from ocbjax.objectives import LGP, Covariance, Gradient
from ocbjax.policies import TwoTower
from ocbjax.retrieval import BlockIndex, ExactIndex, Index
from ocbjax.retrieval._protocol import checked_embeddings
from ocbjax.rewards import Reward
from ocbjax.training import Trained, annealed_adam
from ocbjax.workflows._recommender_start import Tower, default_learning_rate, starting_towers
from ocbjax.workflows._recommender_task import (
    Users,
    check_index,
    checked_users,
    single_item_rewards,
    split_users,
)
from ocbjax.workflows._recommender_training import Training

_MOST_ITEMS_TO_SCAN = 4096
_LARGEST_PLANNED_K = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class LearnedRecommender:
    """The result of `learn_recommender`.

    Attributes:
        policy: serves through `recommend(contexts, k)`.
        starting_reward: the mean reward of the validation users before training.
        validation_reward: the same for the parameters kept. They were chosen on these users, so
            it errs high, and is no certificate.
        stages: what `train` returned for each gradient estimator in turn.
    """

    policy: TwoTower
    starting_reward: float
    validation_reward: float
    stages: tuple[Trained[Any], ...] = dataclasses.field(repr=False)


def learn_recommender(
    contexts: ArrayLike,
    embeddings: ArrayLike,
    reward: Reward | ArrayLike,
    *,
    slate_size: int = 1,
    gradient: Gradient | Sequence[Gradient] | None = None,
    index: Index | None = None,
    tower: Tower = "linear",
    whiten: bool = True,
    steps: int | None = None,
    batch_size: int = 128,
    learning_rate: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> LearnedRecommender:
    """Train a query tower so that the top items by query . embedding earn the most reward.

    Retrieval runs inside the compiled step, whose cost is sublinear in the number of items. Some
    users are set aside, and the parameters that serve them best are kept, the starting ones included.
    Source: Sakhi (2023), chapters 7 and 8.

    Args:
        contexts: [n, features], one row for each user.
        embeddings: [items, d]. They stay fixed.
        reward: [n, m] ids of relevant items padded with -1, where position k of a slate weighs
            2^-k; or any `Reward`.
        slate_size: the number of items shown together.
        gradient: an estimator, or several to run in turn. By default `Covariance` if the reward has
            a support, and then `LGP`, which tunes for the slate that is really served.
        index: a built index over `embeddings`. By default a `BlockIndex`, or an `ExactIndex` up
            to 4,096 items. The policy gets a copy of any `BlockIndex`, sized for the trained queries.
        tower: "linear", "mlp", or an NNX module from contexts to [n, d] queries. The first two start
            at the identity map if features = d and that beats a random start.
        whiten: decorrelate and scale the contexts. Turn it off for a module that expects them raw.
        steps: for each estimator; by default 20 epochs, but from 500 to 4,000 steps.
        batch_size: users in each step.
        learning_rate: Adam's, at the start of a cosine decay. By default 0.1 / sqrt(features),
            less if there are fewer users than features x d, and at most 0.005 for a module.
        seed: fixes the validation users, the starting parameters and the draws.
        progress: as in `train`.
    """
    vectors = checked_embeddings(embeddings)
    users = checked_users(contexts, reward, len(vectors))
    if _checks.count("slate_size", slate_size) > len(vectors):
        raise ValueError(f"slate_size is {slate_size} but embeddings has only {len(vectors)} items")
    estimators = _estimators(gradient, users, len(vectors), slate_size)
    fit, validation = split_users(users, _checks.count("seed", seed, minimum=0))
    (n_users, n_features), dim = fit.contexts.shape, vectors.shape[1]
    encoder = Whitener.fit(fit.contexts) if whiten else None
    towers = starting_towers(tower, n_features, dim, encoder, seed)
    epoch = n_users / _checks.count("batch_size", batch_size)
    steps = int(np.clip(20 * epoch, 500, 4000)) if steps is None else _checks.count("steps", steps)
    learning_rate = (
        default_learning_rate(tower, n_users, n_features, dim) if learning_rate is None else learning_rate
    )
    _checks.positive("learning_rate", learning_rate)
    training = Training(
        fit=_encoded(fit, encoder),
        validation=_encoded(validation, encoder),
        embeddings=jnp.asarray(vectors),
        slate_size=slate_size,
        optimizer=annealed_adam(learning_rate, steps),
        steps=steps,
        batch_size=batch_size,
        seed=seed,
        progress=progress,
        max_k=max(slate_size, *(getattr(estimator, "head", 1) for estimator in estimators)),
    )
    search = _default_index(vectors, training.max_k, seed) if index is None else index
    check_index(search, len(vectors))

    best = start = training.start(towers, search)
    stages = []
    for estimator, key in zip(
        estimators, jax.random.split(jax.random.key(seed), len(estimators)), strict=True
    ):
        best, trained = training.improve(best, estimator, key)
        stages.append(trained)
    max_k = len(index._recall) if isinstance(index, BlockIndex) else _LARGEST_PLANNED_K
    best = training.serve(best.tower, best.search, max(max_k, slate_size))
    return LearnedRecommender(
        TwoTower(best.tower, best.search, encoder=encoder), start.reward, best.reward, tuple(stages)
    )


def _estimators(
    gradient: Gradient | Sequence[Gradient] | None, users: Users, n_items: int, slate_size: int
) -> list[Gradient]:
    if gradient is None and users.reward.support is None:
        return [LGP()]
    if gradient is None:
        return [Covariance(log=bool(single_item_rewards(users, n_items, slate_size).min() >= 0)), LGP()]
    estimators = list(gradient) if isinstance(gradient, Sequence) else [gradient]
    if not estimators or any(isinstance(each, type) or not isinstance(each, Gradient) for each in estimators):
        raise ValueError(
            f"gradient must be an estimator, such as objectives.LGP(), or a list of them, got {gradient!r}"
        )
    if any(isinstance(each, Covariance) and each.log for each in estimators):
        rewards = single_item_rewards(users, n_items, slate_size)
        _checks.require("the reward", rewards, rewards >= 0, "must not be negative for Covariance(log=True)")
    return estimators


def _default_index(vectors: np.ndarray, max_k: int, seed: int) -> Index:
    if len(vectors) <= _MOST_ITEMS_TO_SCAN:
        return ExactIndex.build(vectors)
    return BlockIndex.build(vectors, max_k=max_k, seed=seed)


def _encoded(users: Users, encoder: Whitener | None) -> Users:
    contexts = encoder(users.contexts) if encoder else jnp.asarray(users.contexts, float)
    return jax.device_put(users._replace(contexts=contexts))
