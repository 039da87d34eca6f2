"""Choosing a model, an objective, a stopping point and a way of acting, on training rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax.batch import Batch
from ocbjax.evaluation._schedule import Schedule
from ocbjax.evaluation._weights import importance_weights, target_log_prob
from ocbjax.learners.tabular._blurred import BlurredRegression
from ocbjax.learners.tabular._candidates import Candidate, Stage
from ocbjax.logs import Logs
from ocbjax.policies import Factorised, Greedy, GreedyFactorised
from ocbjax.policies._scoring import ScoringPolicy

_VALIDATION_SHARE = 0.2
_MOST_VALIDATION_SCORES = 2**24
_FEWEST_UNITS_TO_VALIDATE = 20

Acting = type[ScoringPolicy]


class Choice(NamedTuple):
    acting: Acting
    candidate: Candidate
    steps: int  # for which to train it on all the logs


def choose(
    candidates: Sequence[Candidate], logs: Logs, schedule: Schedule, mesh: Mesh | None = None
) -> Choice:
    """The candidate that does best on a part of `logs`. All processes of `mesh` follow the first."""
    # Among many labels, the logger may never have played a greedy policy's exact set.
    ways = (Factorised, GreedyFactorised) if logs.n_labels else (Greedy,)
    if logs._count_units() < _FEWEST_UNITS_TO_VALIDATE:
        return Choice(ways[0], candidates[0], schedule.steps)
    acting, chosen, steps = _choose(ways, candidates, logs, schedule)
    place = [candidate is chosen for candidate in candidates].index(True)
    way, place, steps = map(int, _devices.gathered((ways.index(acting), place, steps), mesh)[0])
    return Choice(ways[way], candidates[place], steps)


def _choose(
    ways: Sequence[Acting], candidates: Sequence[Candidate], logs: Logs, schedule: Schedule
) -> tuple[Acting, Candidate, int]:
    affordable = _MOST_VALIDATION_SCORES / max(logs._n_scores, 128) / len(logs)
    fit, validation = logs.split(1 - min(_VALIDATION_SHARE, affordable), seed=schedule.seed + 1)
    options, w = [], []
    for candidate, model, steps in _finalists(candidates, Stage(fit, schedule), validation.batch()):
        for acting in ways:
            options.append((acting, candidate, steps))
            w.append(importance_weights(validation, target_log_prob(validation, acting(model))))
    # Where the blurred candidate is tried it is usually the best, and the rows are too few to show it.
    lead = 1.0 if isinstance(candidates[0].objective, BlurredRegression) else 0.5
    return options[_most_certifiable(np.stack(w), validation._unit_reward(), logs._n_scores, lead)]


def _finalists(
    candidates: Sequence[Candidate], stage: Stage, validation: Batch
) -> Iterator[tuple[Candidate, Any, int]]:
    """For each objective, the candidate with the least loss, its model, and the steps to repeat it."""
    schedule = stage.schedule
    for objective in dict.fromkeys(candidate.objective for candidate in candidates):
        rivals = [candidate for candidate in candidates if candidate.objective == objective]
        if isinstance(objective, BlurredRegression):
            yield rivals[0], stage.fit(rivals[0], schedule.steps), schedule.steps
        else:
            runs = [(rival, stage.stop_early(rival, validation)) for rival in rivals]
            winner, run = min(runs, key=lambda pair: pair[1].loss)
            yield winner, run.model, schedule.steps_to_repeat(run.step)


def _most_certifiable(
    w: NDArray[np.float64], reward: NDArray[np.float64], n_actions: int, lead: float
) -> int:
    """Which policy, given its weights [policies, n], promises the best certificate on rows like these."""

    def error(terms: NDArray[np.float64]) -> NDArray[np.float64]:
        return terms.std(axis=1) / len(reward) ** 0.5

    # Capping the weights and centring the rewards take most of the noise out of the comparison.
    w = np.minimum(w, max(n_actions, len(reward) ** 0.5))
    terms = w * (reward - reward.mean())
    # A certificate counts 0 for actions that the logger never plays, and charges for variance.
    unlogged = np.maximum(1 - w.mean(axis=1) - error(w), 0)
    promise = terms.mean(axis=1) - reward.mean() * unlogged - error((w - 1) * reward)
    # The first policy is the safest, so another must lead it by so many standard errors.
    return int(np.argmax(promise - lead * error(terms - terms[0])))
