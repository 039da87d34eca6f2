"""Choosing a model, an objective, a stopping point and a way of acting, on training rows."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray
from scipy import special

from ocbjax import _devices
from ocbjax.batch import Batch
from ocbjax.evaluation import TargetOnLogs, importance_weights
from ocbjax.learners._splitting import set_aside
from ocbjax.learners.tabular._candidates import Candidate, Fitter
from ocbjax.learners.tabular._shrunk import Shrunk
from ocbjax.logs import Logs
from ocbjax.policies import policy_in

_MOST_VALIDATION_SCORES = 2**24
_TINY = 1e-12


class Choice(NamedTuple):
    candidate: Candidate | None  # None for `Shrunk`
    greedy: bool
    steps: int  # for which to train it on all the logs


def choose(candidates: Sequence[Candidate], fitter: Fitter, mesh: Mesh | None, *, shrunk: bool) -> Choice:
    """The candidate that does best on a part of the logs. All processes of `mesh` follow the first.

    The safest one, which is `Shrunk` if it competes and else the first, wins unless another leads clearly.
    """
    logs, schedule = fitter.logs, fitter.schedule
    # Among actions of many choices, the logger may never have played a greedy policy's exact one.
    ways, n_scores = (False, True) if logs.action.ndim > 1 else (True,), logs.space.n_scores
    fit, validation = set_aside(logs, _MOST_VALIDATION_SCORES / max(n_scores, 128), schedule.seed)
    if validation is fit:
        return Choice(None if shrunk else candidates[0], ways[0], schedule.steps)
    options, w = [], []
    for place, model, steps in _finalists(
        candidates, dataclasses.replace(fitter, logs=fit), validation.batch()
    ):
        for greedy in ways:
            policy = policy_in(logs.space, model, greedy=greedy)
            options.append((place, greedy, steps))
            w.append(importance_weights(validation, TargetOnLogs.of(validation, policy).log_prob()))
    if shrunk:
        own, gain = _of_shrunk(Shrunk.fit(fit, schedule.seed), validation)
        options.insert(0, (len(candidates), True, 0))
        promise, error = _promises(np.stack([own, *w]), validation)
        # Rivals differ by some share of the gain, so the more errors the gain spans, the fewer a lead
        # needs. Nor can a switch lose much more than the gain. The two limits meet at two errors.
        lead = np.minimum(gain, (2 * error) ** 2 / max(gain, _TINY))
    else:
        promise, error = _promises(np.stack(w), validation)
        lead = candidates[0].lead * error
    place, greedy, steps = _devices.gathered(options[np.argmax(promise - lead)], mesh)[0]
    return Choice([*candidates, None][int(place)], bool(greedy), int(steps))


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


def _of_shrunk(fit: Shrunk, validation: Logs) -> tuple[NDArray[np.float64], float]:
    """Its greedy policy's weights [n], and the gain that it expects of itself."""
    scores = validation.context @ fit.kernel + fit.bias
    rate = special.expit(scores)
    gain = np.mean(rate.max(axis=1) - rate[np.arange(len(rate)), validation.action])
    log_prob = np.where(scores.argmax(axis=1) == validation.action, 0, -np.inf)
    return importance_weights(validation, log_prob), float(gain)


def _promises(w: NDArray[np.float64], logs: Logs) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Given weights [policies, n]: the certificates to expect, and their errors against the first."""

    def error(terms: NDArray[np.float64]) -> NDArray[np.float64]:
        return terms.std(axis=1) / len(logs) ** 0.5

    # Capping the weights and centring the rewards take most of the noise out of the comparison.
    w, level = np.minimum(w, max(logs.space.n_scores, len(logs) ** 0.5)), logs.reward.mean()
    terms = w * (logs.reward - level)
    # A certificate counts 0 for actions that the logger never plays, and charges for variance.
    # With single actions a control variate removes the level's share of that.
    control, doubt = (level, 3) if logs.action.ndim == 1 else (0, 1)
    unlogged = np.maximum(1 - w.mean(axis=1) - doubt * error(w), 0)
    promise = terms.mean(axis=1) - level * unlogged - error((w - 1) * (logs.reward - control))
    return promise, error(terms - terms[0])
