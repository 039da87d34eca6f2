"""Choosing a model, an objective, a stopping point and a way of acting, on training rows."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax.batch import Batch
from ocbjax.evaluation import TargetOnLogs, importance_weights
from ocbjax.learners._splitting import set_aside
from ocbjax.learners.tabular._candidates import Candidate, Fitter
from ocbjax.policies import policy_in

_MOST_VALIDATION_SCORES = 2**24


class Choice(NamedTuple):
    candidate: Candidate
    greedy: bool
    steps: int  # for which to train it on all the logs


def choose(candidates: Sequence[Candidate], fitter: Fitter, mesh: Mesh | None) -> Choice:
    """The candidate that does best on a part of the logs. All processes of `mesh` follow the first."""
    logs, schedule = fitter.logs, fitter.schedule
    # Among actions of many choices, the logger may never have played a greedy policy's exact one.
    ways, n_scores = (False, True) if logs.action.ndim > 1 else (True,), logs.space.n_scores
    fit, validation = set_aside(logs, _MOST_VALIDATION_SCORES / max(n_scores, 128), schedule.seed)
    if validation is fit:
        return Choice(candidates[0], ways[0], schedule.steps)
    options, w = [], []
    for place, model, steps in _finalists(
        candidates, dataclasses.replace(fitter, logs=fit), validation.batch()
    ):
        for greedy in ways:
            policy = policy_in(logs.space, model, greedy=greedy)
            options.append((place, greedy, steps))
            w.append(importance_weights(validation, TargetOnLogs.of(validation, policy).log_prob()))
    best = _most_certifiable(np.stack(w), validation.reward, n_scores, candidates[0].lead)
    place, greedy, steps = _devices.gathered(options[best], mesh)[0]
    return Choice(candidates[int(place)], bool(greedy), int(steps))


def _finalists(
    candidates: Sequence[Candidate], fitter: Fitter, validation: Batch
) -> Iterator[tuple[int, Any, int]]:
    """For each objective, the place, model and steps to repeat of the candidate with the least loss."""
    most = fitter.schedule.steps
    for objective in dict.fromkeys(candidate.objective for candidate in candidates):
        rivals = [place for place, candidate in enumerate(candidates) if candidate.objective == objective]
        if not candidates[rivals[0]].stops_early:
            yield rivals[0], fitter.fit(candidates[rivals[0]], most), most
            continue
        runs = {place: fitter.stop_early(candidates[place], validation) for place in rivals}
        place, run = min(runs.items(), key=lambda pair: pair[1].loss)
        # Annealed to its end, a run twice as long travels as far, and ends without the steps' noise.
        yield place, run.model, min(2 * run.step, most) if fitter.schedule.batch_size else run.step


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
