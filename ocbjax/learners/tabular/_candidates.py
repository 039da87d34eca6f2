"""Running any objective on some logs, with whatever it needs beside the model."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
from jax import Array

from ocbjax.batch import Batch
from ocbjax.evaluation._reward_model import fit_reward_model
from ocbjax.evaluation._schedule import Schedule
from ocbjax.logs import Logs
from ocbjax.objectives import (
    ConvexSurrogate,
    Direct,
    DoublyRobust,
    DRODual,
    Fixed,
    Imitation,
    NearLogger,
    reanchor,
)
from ocbjax.objectives._penalties import find
from ocbjax.objectives._robust import without_duals
from ocbjax.training import Loss


class Candidate(NamedTuple):
    model: Any
    objective: Loss
    imitate: bool


class Stopped(NamedTuple):
    model: Any
    step: int
    loss: float  # on the validation rows


@dataclasses.dataclass(frozen=True)
class Stage:
    """Logs to train on, and what the candidates share: a reward model, and imitations of the logger."""

    logs: Logs
    schedule: Schedule
    _loggers: dict[int, Any] = dataclasses.field(default_factory=dict)

    def fit(self, candidate: Candidate, steps: int, *, on: tuple[Any, Schedule] | None = None) -> Any:
        """The model after so many steps: on these logs, or `on` another batch, by another schedule."""
        params, options = self._start(candidate)
        batch, schedule = on or (self._batch, self.schedule)
        if steps:
            params = schedule.train(candidate.objective, params, batch, steps=steps, **options).params
        return without_duals(params)

    def stop_early(self, candidate: Candidate, validation: Batch) -> Stopped:
        """The model with the least loss on `validation`."""
        params, options = self._start(candidate)

        # Its own loss is a far less noisy guide to a candidate's stopping point than its value is.
        def validate(params: Any) -> Array:
            fixed = reanchor(params, options["fixed"]) if options["refresh"] else options["fixed"]
            return _negative_loss(candidate.objective, params, validation, fixed)

        run = self.schedule.train(candidate.objective, params, self._batch, validate=validate, **options)
        return Stopped(without_duals(run.params), run.step, -run.validation[run.step])

    def _start(self, candidate: Candidate) -> tuple[Any, dict[str, Any]]:
        objective = candidate.objective
        fixed = Fixed(
            reward_model=self._reward_model if find(objective, Direct, DoublyRobust) else None,
            logger=self._logger(candidate.model) if find(objective, NearLogger) else None,
        )
        params = self._logger(candidate.model) if candidate.imitate else candidate.model
        if dual := find(objective, DRODual):
            params = dual.init(params, self._batch, fixed)
        return params, {"fixed": fixed, "refresh": reanchor if find(objective, ConvexSurrogate) else None}

    def _logger(self, model: Any) -> Any:
        if id(model) not in self._loggers:
            self._loggers[id(model)] = self.schedule.train(Imitation(), model, self._batch).params
        return self._loggers[id(model)]

    @functools.cached_property
    def _batch(self) -> Batch:
        with self.schedule.runtime.staging():
            return self.logs.batch()

    @functools.cached_property
    def _reward_model(self) -> Any:
        return fit_reward_model(self.logs, seed=self.schedule.seed, **self.schedule.runtime.for_next_run())


@functools.partial(jax.jit, static_argnums=0)
def _negative_loss(objective: Loss, params: Any, batch: Batch, fixed: Fixed) -> Array:
    return -objective(params, batch, jax.random.key(0), fixed)[0]
