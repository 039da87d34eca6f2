"""Training the item embeddings along with the tower."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax.learners.recommender._task import Users, check_index
from ocbjax.learners.recommender._training import Catalogue, Served, TowerLoss, Training
from ocbjax.objectives import Gradient
from ocbjax.retrieval import Index
from ocbjax.retrieval._build import unplanned
from ocbjax.training import Trained


@dataclasses.dataclass(frozen=True, kw_only=True)
class ItemTraining:
    """Lets `learn_recommender` train the item embeddings too. Source: Sakhi (2023), section 7.5, RQ0.

    Adam then holds two more copies of the table and updates all of it, so a step is linear in the
    number of items. `LGP` has no gradient in the embeddings, and trains the tower alone.

    Attributes:
        learning_rate: Adam's, at the start of a cosine decay, relative to the embeddings' root mean square.
        rebuild_every: steps between rebuilds of the index, each followed by a validation; by default a
            tenth of the run. In between, a stale index retrieves and the current embeddings score.
        build: makes an index from embeddings, such as `retrieval.FaissIndex.build`. By default the kind
            that `learn_recommender` would pick.
    """

    learning_rate: float = 0.02
    rebuild_every: int | None = None
    build: Callable[[NDArray[np.float32]], Index] | None = None

    def __post_init__(self) -> None:
        _checks.positive("learning_rate", self.learning_rate)
        if self.rebuild_every is not None:
            _checks.count("rebuild_every", self.rebuild_every)
        if self.build is not None and not callable(self.build):
            raise ValueError(f"build must be a function such as BlockIndex.build, got {self.build!r}")

    def _index(self, embeddings: NDArray[np.float32], training: Training) -> Index:
        index = self.build(embeddings) if self.build else unplanned(embeddings, training.seed)
        check_index(index, len(embeddings))
        return index

    def _improve(
        self, training: Training, best: Served, gradient: Gradient, key: Array
    ) -> tuple[Served, Trained[Any]]:
        # Held in these units, the table moves at its own rate under the tower's optimiser.
        unit = (
            (float(jnp.sqrt(jnp.mean(best.embeddings**2))) or 1) * self.learning_rate / training.learning_rate
        )
        latest: Served | None = None
        catalogue = training.catalogue(best)

        def rebuild_and_validate(params: tuple[Any, Array]) -> float:
            nonlocal best, latest
            if latest is None:
                latest = best
            else:
                embeddings = unit * params[1]
                latest = training.serve(params[0], embeddings, self._index(np.asarray(embeddings), training))
                best = latest if latest.reward > best.reward else best
            return latest.reward

        trained = training.run(
            _JointLoss(TowerLoss(gradient, training.slate_size)),
            (best.tower, best.embeddings / unit),
            key,
            fixed=dataclasses.replace(
                catalogue, embeddings=None, inverse_temperature=unit * catalogue.inverse_temperature
            ),
            validate=rebuild_and_validate,
            refresh=lambda _, fixed: dataclasses.replace(fixed, index=(latest or best).training_index),
            check_every=self.rebuild_every,
        )
        return best, dataclasses.replace(trained, params=(best.tower, best.embeddings))


@dataclasses.dataclass(frozen=True)
class _JointLoss:
    loss: TowerLoss

    def __call__(
        self, params: tuple[Any, Array], users: Users, key: Array, fixed: Catalogue
    ) -> tuple[Array, dict[str, Array]]:
        return self.loss(params[0], users, key, dataclasses.replace(fixed, embeddings=params[1]))
