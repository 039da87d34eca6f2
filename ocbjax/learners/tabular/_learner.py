"""Try a few models and objectives on training rows, and fit the best on all of them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax import Array
from jax.sharding import Mesh

from ocbjax import _checks, _devices
from ocbjax._columns import Schema
from ocbjax._encoding import Encoding
from ocbjax.learners._protocol import seed_of
from ocbjax.learners._splitting import set_aside
from ocbjax.learners.tabular._bilinear import Bilinear
from ocbjax.learners.tabular._blurred import blurred_candidates
from ocbjax.learners.tabular._candidates import Candidate, Fitter
from ocbjax.learners.tabular._ranking import Unrolling, ranker
from ocbjax.learners.tabular._sampling import sample_of
from ocbjax.learners.tabular._selection import Regression, Rival, choose, clearly_beats
from ocbjax.learners.tabular._sharing import is_short
from ocbjax.learners.tabular._shrunk import Shrunk, most_features, slopes_of
from ocbjax.logs import Logs
from ocbjax.models import default_models, pruned, reads_pairs
from ocbjax.objectives import (
    BySlot,
    ControlVariate,
    Imitation,
    RewardRegression,
    WeightedLikelihood,
    needs_of,
)
from ocbjax.policies import ScoringPolicy, policy_in
from ocbjax.streams import Census, LogStream, in_parts
from ocbjax.training import Loss, Runtime, Schedule

_LBFGS_STEPS = 60
_ROWS_OF_A_SLATE = 10
_MOST_ROWS_OF_A_SAMPLED_ONE = 8
_SHRUNK_WORK = 2**31  # about 200 features, or fewer with many actions


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Tabular:
    """A `Learner` with the options of `Holdout`.

    On logs in parts, the encoding and every choice come from a sample, and the choice trains on all rows.
    """

    runtime: Runtime
    objectives: tuple[Loss, ...] = ()
    model: str | nnx.Module | None = None
    explore: float = 0.0
    standardise: bool = True
    imitate: bool | None = None
    lbfgs: bool = False
    steps: int | None = None
    learning_rate: float | None = None
    # For slates: what the certificate will assume, and the share of all rows that these are.
    by_slot: BySlot | None = None
    train_fraction: float = 0.5
    regresses: bool = False  # whether the scores must be the logits of rewards
    rival: Callable[[Logs, Schema | None, int], Rival | None] | None = None  # of raw logs and a seed

    def __call__(self, logs: Logs | LogStream, key: Array) -> ScoringPolicy:
        if self.lbfgs and isinstance(logs, LogStream):
            raise ValueError('optimizer="lbfgs" needs all the rows at once, which a stream never holds')
        seed, mesh = seed_of(key), self.runtime.mesh
        whole, sample = not in_parts(logs, mesh), sample_of(logs, seed, mesh)
        _checks.scorable(sample.space.n_scores, "give Holdout(embeddings=...)")
        encoding = Encoding.fit(sample, standardise=self.standardise, actions=reads_pairs(self.model))
        # A rival learns from the sample alone, which would waste logs that are far longer.
        rivalled = self.rival and (
            whole or Census.of(logs, mesh).rows <= _MOST_ROWS_OF_A_SAMPLED_ONE * len(sample)
        )
        rival = self.rival(sample, encoding.schema, seed) if self.rival and rivalled else None
        sample = encoding.applied(sample)
        steps: list[Callable[[Logs], Logs]] = [encoding.applied]
        if sample.space.slots and not self.objectives:
            unrolling = Unrolling.fit(sample, with_feature=not isinstance(self.model, nnx.Module))
            steps.append(unrolling)
            learner = dataclasses.replace(self, regresses=True)
            model, _ = learner._fit(unrolling(sample), None if whole else _prepared(logs, steps, mesh), seed)
            certified = Census.of(logs, mesh).groups * (1 / self.train_fraction - 1)
            model, greedy = ranker(model, sample, unrolling, certified, self.by_slot, seed), False
            model.temperature = float(_devices.gathered(model.temperature, mesh)[0])
            if whole and len(sample) >= _ROWS_OF_A_SLATE * sample.space.n_actions:
                # Slates that recur can show what an item's appeal does not: which slot suits it.
                fit, validation = set_aside(sample, np.inf, seed)
                direct = self._fit(fit, None, seed)
                model, greedy = (
                    direct if clearly_beats(direct, (model, greedy), validation) else (model, greedy)
                )
        else:
            model, greedy = self._fit(sample, None if whole else _prepared(logs, steps, mesh), seed, rival)
            if rival and model is rival:
                return jax.device_put(_devices.gathered(rival.policy(self.explore), mesh)[0])
        encoders = {"encoder": encoding.encoder, "action_encoder": encoding.actions}
        return policy_in(sample.space, model, greedy=greedy, explore=self.explore, **encoders)

    def _fit(
        self, sample: Logs, parts: Logs | LogStream | None, seed: int, rival: Rival | None = None
    ) -> tuple[Any, bool]:
        """A model of encoded logs, or the `rival` if it wins; and whether to play it greedily."""
        mesh, runtime = self.runtime.mesh, self.runtime if parts is None else Runtime(self.runtime.progress)
        schedule = self._schedule(len(sample), sample, seed, runtime)
        share = (
            parts is None
            and not self.objectives
            and sample.action_features is None
            and is_short(schedule, sample)
        )
        regression = self._regression(sample)
        candidates = self._candidates(sample, seed, alike=share, shrunk=regression is not None)
        fitter = Fitter(sample, schedule, _objectives_of(candidates) if share else ())
        choice = choose(candidates, fitter, mesh, regression, rival)
        if choice.rival_won:
            return rival, True
        if choice.candidate is None:
            model = _shrunk_model(regression or Shrunk, sample, parts, seed, mesh)
        elif parts is None:
            model = fitter.fit(choice.candidate, choice.steps)
        else:
            model = self._fit_parts(fitter, choice.candidate, choice.steps, parts)
        return pruned(model) if self.model is None else model, choice.greedy

    def _fit_parts(self, fitter: Fitter, candidate: Candidate, steps: int, logs: Logs | LogStream) -> Any:
        mesh, rows = self.runtime.mesh, Census.of(logs, self.runtime.mesh).rows
        if isinstance(logs, LogStream):
            batch = logs.batch()
            lengths = batch.rows
        else:
            batch, lengths = logs._host_batch(), [rows]
        final = self._schedule(rows, fitter.logs, fitter.schedule.seed, self.runtime)
        steps = steps * final.steps // fitter.schedule.steps
        if self.steps is None and final.batch_size and rows > len(fitter.logs):
            steps = max(steps, sum(-(-length // final.batch_size) for length in lengths))  # every row is seen
        model = fitter.fit(candidate, steps, on=(batch, final))
        # A model that took no step together may differ between processes by rounding.
        return jax.device_put(_devices.gathered(model, mesh)[0])

    def _schedule(self, rows: int, like: Logs, seed: int, runtime: Runtime) -> Schedule:
        default = Schedule.for_scorer(rows, sum(slopes_of(like)), self.model, seed=seed, runtime=runtime)
        return dataclasses.replace(
            default,
            steps=self.steps or (_LBFGS_STEPS if self.lbfgs else default.steps),
            batch_size=None if self.lbfgs else default.batch_size,
            learning_rate=self.learning_rate or default.learning_rate,
        )

    def _regression(self, logs: Logs) -> Regression | None:
        """The one that needs no stopping point, if the options and the logs allow any."""
        defaults = not (self.lbfgs or self.objectives) and self.model in (None, "linear") and self.standardise
        if not (defaults and logs.action.ndim == 1):
            return None
        if sum(slopes_of(logs)) <= most_features(logs, _SHRUNK_WORK):
            return Shrunk
        return None if logs.action_features is None else Bilinear

    def _candidates(self, logs: Logs, seed: int, *, alike: bool, shrunk: bool) -> list[Candidate]:
        # The propensity of an action of many choices lies below any useful floor of the likelihood.
        compound = logs.action.ndim > 1
        safest = ControlVariate(clip=len(logs) ** 0.5) if compound else WeightedLikelihood()
        level = 0.5 if compound else float(logs.reward.mean())
        defaults = not (self.lbfgs or self.objectives) and self.model in (None, "mlp")
        may_blur = defaults and self.standardise and not compound and logs.action_features is None
        models = default_models(
            self.model,
            logs.context.shape[1],
            logs.space.n_scores,
            level=level,
            seed=seed,
            alike=alike,
            action_features=logs.action_features,
        )
        pairs = [
            (model, each) for model in models for each in self.objectives or (safest, RewardRegression())
        ]

        def spared(model: Any, objective: Loss) -> bool:
            if objective is safest:  # a network of pairs is slow unless it scores the logged action alone
                slow = model is not models[0] and logs.action_features is not None and not compound
                return self.regresses or slow
            # `Shrunk` takes the place of the linear model's regression, unless that leaves no rival.
            return shrunk and model is models[0] and not (self.regresses and len(models) == 1)

        return (blurred_candidates(logs, seed) if may_blur else []) + [
            Candidate(model, objective, imitate)
            for model, objective in pairs
            if not spared(model, objective)
            for imitate in self._starts(objective)
        ]

    def _starts(self, objective: Loss) -> tuple[bool, ...]:
        if self.imitate is not None:
            return (self.imitate,)
        if "imitation" not in needs_of(objective):
            return (False,)
        # Imitation would undo a module's pre-training, if it has had any.
        return (True, False) if isinstance(self.model, nnx.Module) else (True,)


def _objectives_of(candidates: list[Candidate]) -> tuple[Loss, ...]:
    """All that their fits use, but for the blurred one, which changes the contexts."""
    own = [candidate.objective for candidate in candidates if candidate.stops_early]
    return tuple(dict.fromkeys(own + [Imitation() for candidate in candidates if candidate.imitate]))


def _shrunk_model(
    regression: Regression, sample: Logs, parts: Logs | LogStream | None, seed: int, mesh: Mesh | None
) -> Any:
    fit = regression.fit(sample, seed)
    if parts is not None:
        fit = fit.extended([parts] if isinstance(parts, Logs) else parts, mesh)
    return jax.device_put(_devices.gathered(fit.model(sample), mesh)[0])


def _prepared(
    logs: Logs | LogStream, steps: list[Callable[[Logs], Logs]], mesh: Mesh | None
) -> Logs | LogStream:
    """Logs in parts, after the steps that their sample took. Only the first keeps their rows."""

    def prepared(chunk: Logs, _: int = 0) -> Logs:
        return functools.reduce(lambda logs, step: step(logs), steps, chunk) if len(chunk) else chunk

    if isinstance(logs, LogStream):
        return logs._map(prepared, same_rows=len(steps) == 1)
    with _devices.failing_together(mesh):
        return prepared(logs)
