"""Contexts, item embeddings and a reward in; a recommender out."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from ocbjax import _checks, _devices, _display, retrieval
from ocbjax._scaling import Whitener
from ocbjax.learners.recommender._gradients import chosen_gradients
from ocbjax.learners.recommender._items import ItemTraining
from ocbjax.learners.recommender._searches import candidate_count, checked_recall, for_training, search_depth
from ocbjax.learners.recommender._stages import Training
from ocbjax.learners.recommender._towers import Tower, default_learning_rate, regression, starting_towers
from ocbjax.learners.recommender._users import Users, checked_users, split_users
from ocbjax.objectives import Gradient, gradient_needs
from ocbjax.policies import TwoTower
from ocbjax.retrieval import Index
from ocbjax.rewards import Reward
from ocbjax.training import Runtime, Schedule, Trained

_LARGEST_PLANNED_K = 1024
# Full steps would throw away what a tower that starts at a regression already knows.
_FROM_A_FIT = 0.4


@dataclasses.dataclass(frozen=True, eq=False)
class LearnedRecommender:
    """The result of `learn_recommender`.

    Attributes:
        policy: serves through `recommend(contexts, k)`.
        starting_reward: the mean reward of the validation users before training.
        validation_reward: the same for the parameters kept. They were chosen on these users, so
            it errs high, and is no certificate.
        recall: the share of the true top items that training's searches find for the final queries.
            Below 0.7 there is a warning.
        embeddings: the items' vectors: those given, unless they were trained.
        stages: what `train` returned for each gradient estimator in turn.
    """

    policy: TwoTower
    starting_reward: float
    validation_reward: float
    recall: float
    embeddings: Array = dataclasses.field(repr=False)
    stages: tuple[Trained[Any], ...] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        headline, rows = self._words()
        return "\n".join((headline, *(f"  {name:<19}{figure}  ({remark})" for name, figure, remark in rows)))

    _repr_pretty_ = _display.pretty

    def _repr_html_(self) -> str:
        return _display.card(*self._words())

    def _words(self) -> tuple[str, list[tuple[str, str, str]]]:
        return f"A recommender over {len(self.embeddings):,} items.", [
            ("starting reward", f"{self.starting_reward:.4g}", "on the validation users, before training"),
            ("validation reward", f"{self.validation_reward:.4g}", "errs high, and is no certificate"),
            ("recall", f"{self.recall:.3g}", "of the true top items, in training's searches"),
        ]


def learn_recommender(
    contexts: ArrayLike,
    embeddings: ArrayLike,
    reward: Reward | ArrayLike,
    *,
    slate_size: int = 1,
    exclude: ArrayLike | None = None,
    gradient: Gradient | Sequence[Gradient] | None = None,
    index: Index | None = None,
    tower: Tower = "linear",
    train_items: ItemTraining | None = None,
    standardise: bool = True,
    steps: int | None = None,
    batch_size: int = 128,
    learning_rate: float | None = None,
    seed: int = 0,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> LearnedRecommender:
    """Train a query tower so that the top items by query . embedding earn the most reward.

    A step's cost is sublinear in the number of items. Some users are set aside, and the parameters
    that serve them best are kept, the starting ones included.
    If fewer than about 30 of them earn anything, as with IPS on sparse logs, they cannot tell, and the
    first estimator's last parameters are kept.
    Source: Sakhi (2023), chapters 7 and 8.

    Args:
        contexts: [n, features], one row for each user.
        embeddings: [items, d]. They stay fixed, unless `train_items` is given.
        reward: [n, m] ids of relevant items padded with -1, where position k of a slate weighs
            2^-k; or any `Reward`.
        slate_size: the number of items shown together.
        exclude: [n, m] ids padded with -1, such as the items that each user has seen. As in
            `recommend` they are never offered, so they earn nothing and are no rivals of the others.
        gradient: an estimator, or several to run in turn. By default `Covariance` if the reward has
            a support or comes from logs, and then `LGP`, which tunes for the slate that is really served.
            Where a search is costly, these two read candidates that are kept for each user and renewed
            when stale, and stop once they gain nothing. An estimator that you name searches at every step.
        index: a built index over `embeddings`. By default that of `retrieval.build(host=False)`.
            If it measures its recall, the policy gets a copy that is sized for the trained queries.
            With one that is split over a mesh, training runs on that mesh and splits `embeddings` too.
        tower: "linear", "mlp", or an NNX module from contexts to [n, d] queries. The first two start
            at a regression to the support's embeddings (at random, if `gradient` is given), or at the
            identity map if that serves better.
        train_items: an `ItemTraining`, to train the embeddings too. It builds its own indexes.
        standardise: decorrelate and scale the contexts. Turn it off for a module that expects them raw.
        steps: for each estimator; by default 20 epochs, but from 500 to 4,000 steps.
        batch_size: users in each step.
        learning_rate: Adam's, at the start of a cosine decay. By default 0.1 / sqrt(features),
            less if there are fewer users than features x d, 0.4 of that after a regression, and at most
            0.005 for a module.
        seed: fixes the validation users, the starting parameters and the draws.
        mesh, checkpoint, progress: as in `train`, in one process.
    """
    split_over = retrieval.mesh_of(index)
    if split_over is not None and _devices.checked_mesh(mesh) not in (None, split_over):
        raise ValueError("mesh differs from the mesh that index is split over: leave it out")
    runtime = Runtime(progress, mesh if split_over is None else split_over, checkpoint)
    runtime.require_one_process("learn_recommender")
    vectors, seed = retrieval.checked_embeddings(embeddings), _checks.seed(seed)
    users = checked_users(contexts, reward, exclude, n_items := len(vectors))
    if _checks.count("slate_size", slate_size) > n_items:
        raise ValueError(f"slate_size is {slate_size} but embeddings has only {n_items} items")
    if not isinstance(train_items, ItemTraining | None):
        raise ValueError(f"train_items must be a record such as ItemTraining(), got {train_items!r}")
    if train_items and index is not None:
        raise ValueError(
            "a built index cannot follow embeddings that train: give ItemTraining(build=...) instead"
        )
    gradients, on_candidates = chosen_gradients(gradient, users, n_items, slate_size, bool(train_items))

    fit, validation = split_users(users, seed)
    (n_users, n_features), dim = fit.contexts.shape, vectors.shape[1]
    encoder = Whitener.fit(fit.contexts) if standardise else None
    fit, validation = _encoded(fit, encoder), _encoded(validation, encoder)
    # An estimator that the user names runs as published, from a random start.
    fitted = regression(fit, vectors, slate_size) if on_candidates and isinstance(tower, str) else None
    towers = starting_towers(tower, n_features, dim, encoder, fitted, seed)
    epoch = n_users / _checks.count("batch_size", batch_size)
    steps = int(np.clip(20 * epoch, 500, 4000)) if steps is None else _checks.count("steps", steps)
    if learning_rate is None:
        learning_rate = default_learning_rate(tower, n_users, n_features, dim)
        learning_rate *= 1 if fitted is None else _FROM_A_FIT
    _checks.positive("learning_rate", learning_rate)
    schedule = Schedule(
        steps=steps, batch_size=batch_size, learning_rate=learning_rate, seed=seed, runtime=runtime, checks=10
    )
    max_k = depth = search_depth(candidate_count(slate_size), users.excluded)
    if train_items or not on_candidates:  # the steps search too
        head = max(slate_size, *(getattr(each, "head", None) or 16 for each in gradients))
        max_k = max(depth, head + users.excluded.shape[1])
    training = Training(fit, validation, schedule, slate_size, n_items, max_k, on_candidates)

    items = train_items or ItemTraining()
    search = items._index(vectors, seed) if index is None else retrieval.checked_index(index, n_items)
    best = start = training.start(towers, retrieval.placed(vectors, split_over), search)
    if index is not None:  # a wrong index should not cost a whole run
        checked_recall(start.search, training.queries(start.tower), start.embeddings, depth)
    stages = []
    for each, key in zip(gradients, jax.random.split(jax.random.key(seed), len(gradients)), strict=True):
        if train_items and not gradient_needs(each).fixed_items:
            best, trained = train_items._improve(training, best, each, key)
        else:
            best, trained = training.improve(best, each, key, first=not stages)
        stages.append(trained)

    recall = checked_recall(for_training(best.search), training.queries(best.tower), best.embeddings, depth)
    served_k = _LARGEST_PLANNED_K if index is None else retrieval.traits_of(index).max_k or 0
    search = training.sized(best.tower, best.search, max(served_k, slate_size))
    if index is None and not items.build:
        search = retrieval.or_exact(search, best.embeddings)
    return LearnedRecommender(
        policy=TwoTower(best.tower, search, encoder=encoder),
        starting_reward=training.served_reward(start.tower, start.search if train_items else search),
        validation_reward=training.served_reward(best.tower, search),
        recall=recall,
        embeddings=best.embeddings if split_over is None else _on_host(vectors),
        stages=tuple(stages),
    )


def _on_host(vectors: ArrayLike) -> Array:
    with _devices.on_host():
        return jnp.asarray(vectors)


def _encoded(users: Users, encoder: Whitener | None) -> Users:
    contexts = encoder(users.contexts) if encoder else users.contexts.astype(jnp.result_type(float))
    return users._replace(contexts=jax.device_get(contexts))
