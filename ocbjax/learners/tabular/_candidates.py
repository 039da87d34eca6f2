"""Fitting a candidate on some logs, with whatever its objective needs beside the model."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
from jax import Array

from ocbjax._coded import dense_cells, expanded, mean_of_blocks
from ocbjax.batch import Batch
from ocbjax.evaluation import fit_reward_model
from ocbjax.learners.tabular._sharing import AnyOf, batch_of_any_size
from ocbjax.logs import Logs
from ocbjax.objectives import Fixed, Imitation, needs_of, reanchor, start_of, without_duals
from ocbjax.training import Loss, Schedule


class Candidate(NamedTuple):
    model: Any
    objective: Loss
    imitate: bool
    stops_early: bool = True
    lead: float = 0.5  # if it is the first, by how many standard errors another must beat it


class Stopped(NamedTuple):
    model: Any
    step: int
    loss: float  # on the validation rows


@dataclasses.dataclass(frozen=True)
class Fitter:
    """Logs to train on, and what the candidates share: a reward model, and imitations of the logger."""

    logs: Logs
    schedule: Schedule
    together: tuple[Loss, ...] = ()  # default objectives that share a program
    _loggers: dict[int, Any] = dataclasses.field(default_factory=dict, init=False)

    def fit(self, candidate: Candidate, steps: int, *, on: tuple[Any, Schedule] | None = None) -> Any:
        """The model after so many steps: on these logs, or `on` another batch, by another schedule."""
        loss, params, options = self._start(candidate)
        batch, schedule = on or (self._batch, self.schedule)
        if steps:
            params = schedule.train(loss, params, batch, steps=steps, **options).params
        return without_duals(params)

    def stop_early(self, candidate: Candidate, validation: Batch) -> Stopped:
        """The model with the least loss on `validation`."""
        loss, params, options = self._start(candidate)

        # Its own loss is a far less noisy guide to a candidate's stopping point than its value is.
        def validate(params: Any) -> Array:
            fixed = reanchor(params, options["fixed"]) if options["refresh"] else options["fixed"]
            return _negative_loss(loss, params, validation, fixed)

        run = self.schedule.train(loss, params, self._batch, validate=validate, **options)
        return Stopped(without_duals(run.params), run.step, -run.validation[run.step])

    def _start(self, candidate: Candidate) -> tuple[Loss, Any, dict[str, Any]]:
        needs = needs_of(candidate.objective)
        fixed = Fixed(
            reward_model=self._reward_model if "reward_model" in needs else None,
            logger=self._logger(candidate.model) if "logger" in needs else None,
        )
        model = self._logger(candidate.model) if candidate.imitate else candidate.model
        params = start_of(candidate.objective, model, self._batch, fixed)
        loss = candidate.objective
        if loss in self.together:
            loss, fixed = AnyOf(self.together), self.together.index(loss)
        return loss, params, {"fixed": fixed, "refresh": reanchor if "anchor" in needs else None}

    def _logger(self, model: Any) -> Any:
        if id(model) not in self._loggers:
            self._loggers[id(model)] = self.fit(Candidate(model, Imitation(), False), self.schedule.steps)
        return self._loggers[id(model)]

    @functools.cached_property
    def _batch(self) -> Batch:
        if self.together:  # the trial's program then serves the final fit too
            return batch_of_any_size(self.logs)
        with self.schedule.runtime.staging():
            return self.logs.batch()

    @functools.cached_property
    def _reward_model(self) -> Any:
        return fit_reward_model(self.logs, seed=self.schedule.seed, **self.schedule.runtime.for_next_run())


@functools.partial(jax.jit, static_argnums=0)
def _negative_loss(objective: Loss, params: Any, batch: Batch, fixed: Any) -> Array:
    def loss(rows: Batch) -> Array:
        return objective(params, expanded(rows), jax.random.key(0), fixed)[0]

    return -mean_of_blocks(loss, batch, dense_cells(*batch))
