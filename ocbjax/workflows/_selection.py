"""Choosing a model, an objective and a stopping point on training rows."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax.batch import Batch
from ocbjax.logs import Logs
from ocbjax.policies import Greedy
from ocbjax.policies._serving import Model
from ocbjax.training import Loss, Trained, annealed_adam, train
from ocbjax.workflows._weights import importance_weights

_VALIDATION_SHARE = 0.2
_MOST_VALIDATION_SCORES = 2**24
_FEWEST_UNITS_TO_VALIDATE = 20
_CHECKS = 20

Candidate = tuple[Any, Loss]


@dataclasses.dataclass(frozen=True)
class Fitting:
    """The settings with which every candidate is trained."""

    encoder: Model | None
    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    progress: bool | None

    def best(self, candidates: Sequence[Candidate], logs: Logs) -> Any:
        """The candidate that does best on a part of `logs`, trained again on all of them."""
        chosen, steps = candidates[0], self.steps
        if logs._units().max() + 1 >= _FEWEST_UNITS_TO_VALIDATE:
            chosen, steps = self._choose(candidates, logs)
        return self._train(chosen, self._batch(logs), steps).params if steps else chosen[0]

    def _choose(self, candidates: Sequence[Candidate], logs: Logs) -> tuple[Candidate, int]:
        affordable = _MOST_VALIDATION_SCORES / max(logs.n_actions, 128) / len(logs)
        fit, validation = logs.split(1 - min(_VALIDATION_SHARE, affordable), seed=self.seed + 1)
        batch, validation_batch = self._batch(fit), self._batch(validation)
        runs = []
        for model, objective in candidates:
            # Its own loss is a far less noisy guide to a candidate's stopping point than its value is.
            validate = functools.partial(_negative_loss, objective, validation_batch)
            runs.append(self._train((model, objective), batch, self.steps, validate))
        w = np.stack(
            [importance_weights(validation, Greedy(run.params, encoder=self.encoder)) for run in runs]
        )
        winner = _most_certifiable(w, validation._unit_reward(), validation.n_actions)
        # Annealed to its end, a run twice as long travels as far, and ends without the steps' noise.
        return candidates[winner], min(2 * runs[winner].step, self.steps)

    def _train(
        self, candidate: Candidate, batch: Batch, steps: int, validate: Callable[[Any], Array] | None = None
    ) -> Trained[Any]:
        model, objective = candidate
        return train(
            objective,
            model,
            batch,
            key=jax.random.key(self.seed),
            optimizer=annealed_adam(self.learning_rate, steps),
            batch_size=self.batch_size,
            steps=steps,
            validate=validate,
            check_every=-(-self.steps // _CHECKS),
            progress=self.progress,
        )

    def _batch(self, logs: Logs) -> Batch:
        batch = logs.batch()._replace(reward=jnp.asarray(logs._unit_reward()))
        return batch._replace(context=self.encoder(logs.context)) if self.encoder else batch


@functools.partial(jax.jit, static_argnums=0)
def _negative_loss(objective: Loss, batch: Batch, model: Any) -> Array:
    return -objective(model, batch, jax.random.key(0), None)[0]


def _most_certifiable(w: NDArray[np.float64], reward: NDArray[np.float64], n_actions: int) -> int:
    """Which policy, given its weights [policies, n], promises the best certificate on rows like these."""

    def error(terms: NDArray[np.float64]) -> NDArray[np.float64]:
        return terms.std(axis=1) / len(reward) ** 0.5

    # Capping the weights and centring the rewards take most of the noise out of the comparison.
    w = np.minimum(w, max(n_actions, len(reward) ** 0.5))
    terms = w * (reward - reward.mean())
    # A certificate counts 0 for actions that the logger never plays, and charges for variance.
    unlogged = np.maximum(1 - w.mean(axis=1) - error(w), 0)
    promise = terms.mean(axis=1) - reward.mean() * unlogged - error((w - 1) * reward)
    # The first policy is the safest, so another must lead it clearly.
    return int(np.argmax(promise - 0.5 * error(terms - terms[0])))
