"""Contexts, item embeddings and a reward in; a recommender out."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.typing import ArrayLike

from ocbjax import _checks
from ocbjax._scaling import Whitener
from ocbjax.models import QueryTower
from ocbjax.objectives import LGP, Covariance, Gradient
from ocbjax.policies import TwoTower
from ocbjax.retrieval import BlockIndex, ExactIndex, Index
from ocbjax.retrieval._protocol import checked_embeddings
from ocbjax.rewards import Reward
from ocbjax.training import Trained, annealed_adam, train
from ocbjax.workflows._recommender_task import Users, check_index, checked_users, split_users, support_rewards
from ocbjax.workflows._recommender_training import Catalogue, TowerLoss, inverse_temperature, mean_reward

_MOST_ITEMS_TO_SCAN = 4096
_HIDDEN = (128,)
_CHECKS = 10

Tower = Literal["linear", "mlp"] | nnx.Module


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
    scale: bool = True,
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
        index: a built index over `embeddings`. By default a `BlockIndex`, sized afterwards for the
            trained queries, or an `ExactIndex` up to 4,096 items.
        tower: "linear", "mlp", or an NNX module from contexts to [n, d] queries. The first two start
            at the identity map if features = d and that beats a random start.
        scale: whiten the contexts. Turn it off for a module that expects them raw.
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
    estimators = _estimators(gradient, users, slate_size)
    fit, validation = split_users(users, seed)
    starts = _starts(tower, fit.contexts, vectors.shape[1], scale, seed)
    if steps is None:
        steps = int(np.clip(20 * len(fit.contexts) // _checks.count("batch_size", batch_size), 500, 4000))
    if learning_rate is None:
        learning_rate = _default_learning_rate(tower, *fit.contexts.shape, vectors.shape[1])
    _checks.positive("learning_rate", learning_rate)
    optimizer = annealed_adam(learning_rate, _checks.count("steps", steps))

    search = _default_index(vectors, estimators, slate_size, seed) if index is None else index
    check_index(search, len(vectors))
    table = jnp.asarray(vectors)
    model, encoder = max(
        starts,
        key=lambda start: float(mean_reward(start[0], _encoded(validation, start[1]), search, slate_size)),
    )
    validate = functools.partial(
        mean_reward, users=_encoded(validation, encoder), index=search, slate_size=slate_size
    )
    batch, stages = _encoded(fit, encoder), []
    for number, estimator in enumerate(estimators):
        trained = train(
            TowerLoss(estimator, slate_size),
            model,
            batch,
            fixed=Catalogue(table, search, inverse_temperature(model, batch, table, search)),
            key=jax.random.fold_in(jax.random.key(seed), number),
            optimizer=optimizer,
            batch_size=batch_size,
            steps=steps,
            validate=validate,
            check_every=-(-steps // _CHECKS),
            progress=progress,
        )
        model = trained.params
        stages.append(trained)

    policy = TwoTower(model, search, encoder=encoder)
    if index is None and isinstance(search, BlockIndex):
        policy = dataclasses.replace(
            policy, index=search.calibrate(policy.queries(validation.contexts), seed=seed)
        )
    return LearnedRecommender(
        policy, stages[0].validation[0], stages[-1].validation[stages[-1].step], tuple(stages)
    )


def _estimators(
    gradient: Gradient | Sequence[Gradient] | None, users: Users, slate_size: int
) -> list[Gradient]:
    rewards = None if users.reward.support is None else support_rewards(users, slate_size)
    if gradient is None:
        return [LGP()] if rewards is None else [Covariance(log=bool(rewards.min() >= 0)), LGP()]
    estimators = list(gradient) if isinstance(gradient, Sequence) else [gradient]
    if not estimators or any(isinstance(each, type) or not isinstance(each, Gradient) for each in estimators):
        raise ValueError(
            f"gradient must be an estimator, such as objectives.LGP(), or a list of them, got {gradient!r}"
        )
    if rewards is not None and any(isinstance(each, Covariance) and each.log for each in estimators):
        _checks.require("the reward", rewards, rewards >= 0, "must not be negative for Covariance(log=True)")
    return estimators


def _default_index(vectors: np.ndarray, estimators: list[Gradient], slate_size: int, seed: int) -> Index:
    if len(vectors) <= _MOST_ITEMS_TO_SCAN:
        return ExactIndex.build(vectors)
    heads = [each.head for each in estimators if isinstance(each, Covariance)]
    return BlockIndex.build(vectors, max_k=max(slate_size, 16, *heads), seed=seed)


def _default_learning_rate(tower: Tower, n_users: int, n_features: int, dim: int) -> float:
    # With fewer users than weights, a full step size overfits before the first validation.
    caution = min(1.0, math.sqrt(n_users / (n_features * dim)))
    return min(0.1 * caution / math.sqrt(n_features), 0.05 if isinstance(tower, str) else 0.005)


def _starts(
    tower: Tower, contexts: np.ndarray, dim: int, scale: bool, seed: int
) -> list[tuple[Any, Whitener | None]]:
    """Towers to start from, each with its encoder. The first wins a tie."""
    n_features = contexts.shape[1]
    centred = Whitener.fit(contexts, centred=True) if scale else None
    if isinstance(tower, nnx.Module):
        _checks.maps_to("tower", tower, n_features, dim)
        return [(tower, centred)]
    if tower not in ("linear", "mlp"):
        raise ValueError(f'tower must be "linear", "mlp" or an NNX module, got {tower!r}')
    kernels = [(np.random.default_rng(seed).normal(size=(n_features, dim)), centred)]
    if n_features == dim:
        # Uncentred, so that a short context keeps its direction under the training's noise.
        encoder = Whitener.fit(contexts, centred=False) if scale else None
        kernels.insert(0, (encoder.inverse() if encoder else np.eye(dim), encoder))
    hidden = _HIDDEN if tower == "mlp" else ()
    # At this norm the queries have unit scale, so one learning rate suits any data.
    return [
        (
            QueryTower(
                jnp.asarray(kernel * dim**0.5 / np.linalg.norm(kernel)), hidden=hidden, rngs=nnx.Rngs(seed)
            ),
            encoder,
        )
        for kernel, encoder in kernels
    ]


def _encoded(users: Users, encoder: Whitener | None) -> Users:
    contexts = encoder(users.contexts) if encoder else jnp.asarray(users.contexts, float)
    return jax.device_put(users._replace(contexts=contexts))
