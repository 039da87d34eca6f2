"""Training the item embeddings along with the tower."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax.learners.recommender._searches import for_training
from ocbjax.learners.recommender._stages import Served, TowerLoss, Training
from ocbjax.objectives import Gradient
from ocbjax.retrieval import Index, checked_index, unplanned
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
        _checks.where_given(self, rebuild_every=_checks.count)
        if self.build is not None and not callable(self.build):
            raise ValueError(f"build must be a function such as BlockIndex.build, got {self.build!r}")

    def _index(self, embeddings: NDArray[np.float32], seed: int) -> Index:
        index = self.build(embeddings) if self.build else unplanned(embeddings, seed)
        return checked_index(index, len(embeddings))

    def _improve(
        self, training: Training, best: Served, gradient: Gradient, key: Array
    ) -> tuple[Served, Trained[Any]]:
        schedule, catalogue, latest = training.schedule, training.catalogue(best), best
        # Held in these units, the table moves at its own rate under the tower's optimiser.
        size = float(jnp.sqrt(jnp.mean(best.embeddings**2))) or 1
        unit, checks = size * self.learning_rate / schedule.learning_rate, itertools.count()

        def rebuild_and_validate(params: tuple[Any, Array]) -> float:
            nonlocal best, latest
            if next(checks):  # the first is of the start
                embeddings = unit * params[1]
                latest = training.serve(
                    params[0], embeddings, self._index(np.asarray(embeddings), schedule.seed)
                )
                best = latest if latest.reward > best.reward else best
            return latest.reward

        trained = schedule.train(
            TowerLoss(gradient, training.slate_size),
            (best.tower, best.embeddings / unit),
            training.fit.sharing(None),
            key=key,
            fixed=catalogue._replace(embeddings=None, sharpness=unit * catalogue.sharpness),
            validate=rebuild_and_validate,
            refresh=lambda _, fixed: fixed._replace(search=for_training(latest.search)),
            check_every=self.rebuild_every,
        )
        return best, dataclasses.replace(trained, params=(best.tower, best.embeddings))
