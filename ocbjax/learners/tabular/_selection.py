"""Choosing a model, an objective, a stopping point and a way of acting, on training rows."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray
from scipy import special

from ocbjax import _devices
from ocbjax.batch import Batch
from ocbjax.evaluation import TargetOnLogs, importance_weights
from ocbjax.learners._splitting import set_aside
from ocbjax.learners.tabular._bilinear import Bilinear
from ocbjax.learners.tabular._candidates import Candidate, Fitter
from ocbjax.learners.tabular._shrunk import Shrunk
from ocbjax.logs import Logs
from ocbjax.models import host_scores
from ocbjax.objectives import RewardRegression
from ocbjax.policies import ScoringPolicy, policy_in, run

_MOST_VALIDATION_SCORES = 2**24
_NUMBERS_OF_A_PAIR = 8
_SHRUNK_LEAD = 2.0  # in standard errors
_SHRUNK, _RIVAL = -1, -2  # in place of a candidate's
_RAREST = 1e-4

Regression = type[Shrunk | Bilinear]
Split = Callable[[Logs], tuple[Logs, Logs]]


class Rival(Protocol):
    """A regression of another family, which holds the same logs with their raw contexts."""

    @property
    def head_start(self) -> float:
        """By how many standard errors it may trail in the trial, on the strength of other evidence."""
        ...

    def trial(self, split: Split) -> NDArray[np.float64]:
        """Fitted on the first part, its rewards [rows, actions] in [0, 1] for the second."""
        ...

    def policy(self, explore: float) -> ScoringPolicy:
        """Fitted on all the rows."""
        ...


class Choice(NamedTuple):
    candidate: Candidate | None  # None for the `Regression`
    greedy: bool
    steps: int  # for which to train it on all the logs
    rival_won: bool = False


def choose(
    candidates: Sequence[Candidate],
    fitter: Fitter,
    mesh: Mesh | None,
    shrunk: Regression | None,
    rival: Rival | None = None,
) -> Choice:
    """The candidate that does best on a part of the logs. All processes of `mesh` follow the first.

    Estimated values are noisy, so a favourite wins unless another leads it clearly. That is the first
    candidate or, if `Shrunk` or a `rival` competes, the regression that best tells the actions apart.
    """
    logs, schedule = fitter.logs, fitter.schedule
    # Among actions of many choices, the logger may never have played a greedy policy's exact one.
    ways, n_scores = (False, True) if logs.action.ndim > 1 else (True,), logs.space.n_scores
    numbers = max(n_scores * (1 if logs.action_features is None else _NUMBERS_OF_A_PAIR), 128)
    split = functools.partial(set_aside, most_rows=_MOST_VALIDATION_SCORES / numbers, seed=schedule.seed)
    fit, validation = split(logs)
    if validation is fit:
        return Choice(None if shrunk else candidates[0], ways[0], schedule.steps)
    options, w, network, its_option = [], [], None, 0
    for place, model, steps in _finalists(
        candidates, dataclasses.replace(fitter, logs=fit), validation.batch()
    ):
        if candidates[place].objective == RewardRegression():
            network, its_option = model, len(options)
        for greedy in ways:
            policy = policy_in(logs.space, model, greedy=greedy)
            options.append((place, greedy, steps))
            w.append(importance_weights(validation, TargetOnLogs.of(validation, policy).log_prob()))
    favourite, errors, most = 0, candidates[0].lead, np.inf
    leader = _scores(network, validation) if network is not None and (shrunk or rival) else None
    if shrunk and candidates[0].stops_early:  # a blurred network stays the favourite
        favourite = its_option
    regressions = _regressions(shrunk, rival, split, fit, validation, schedule.seed)
    for place, scores, known, head_start in regressions:
        offered = _offered(validation)
        leads = leader is None or _contrasts_better(scores, leader, validation, head_start)
        if leads or place != _RIVAL:
            action = np.where(offered & np.reshape(known, (1, -1)), scores, -np.inf).argmax(axis=1)
            options.append((place, True, 0))
            w.append(importance_weights(validation, np.where(action == validation.action, 0, -np.inf)))
        if leads:
            # A switch cannot lose much more than the favourite's gain, so no lead need exceed that.
            rate, leader = special.expit(scores) * offered, scores
            favourite, errors = len(options) - 1, _SHRUNK_LEAD
            most = np.mean(rate.max(axis=1) - _played(rate, validation))
    promise, error = _promises(np.stack(w), validation, favourite)
    standing = promise - np.minimum(errors * error, most)
    best = standing.argmax() if standing.max() > standing[favourite] else favourite
    place, greedy, steps = _devices.gathered(options[best], mesh)[0]
    candidate = candidates[int(place)] if place >= 0 else None
    return Choice(candidate, bool(greedy), int(steps), bool(place == _RIVAL))


def clearly_beats(challenger: tuple[Any, bool], favourite: tuple[Any, bool], logs: Logs) -> bool:
    """Of two models, each with whether it is played greedily."""
    policies = (policy_in(logs.space, model, greedy=greedy) for model, greedy in (challenger, favourite))
    first, second = (importance_weights(logs, TargetOnLogs.of(logs, each).log_prob()) for each in policies)
    gap = (first - second) * (logs.reward - logs.reward.mean())
    return bool(gap.mean() > _SHRUNK_LEAD * gap.std() / len(logs) ** 0.5)


def _regressions(
    shrunk: Regression | None, rival: Rival | None, split: Split, fit: Logs, validation: Logs, seed: int
) -> Iterator[tuple[int, NDArray[Any], Any, float]]:
    """For each: its place, its logits on the validation rows, the actions that it knows, its head start."""
    if shrunk:
        regression = shrunk.fit(fit, seed)
        known = regression.played | (fit.action_features is not None)
        yield _SHRUNK, _scores(regression.model(fit, only_played=False), validation), known, 0.0
    if rival:
        logits = special.logit(rival.trial(split).clip(_RAREST, 1 - _RAREST))
        yield _RIVAL, logits, np.bincount(fit.action, minlength=fit.n_actions) > 0, rival.head_start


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
        place, best = min(runs.items(), key=lambda pair: pair[1].loss)
        # Annealed to its end, a run twice as long travels as far, and ends without the steps' noise.
        yield place, best.model, min(2 * best.step, most) if fitter.schedule.batch_size else best.step


def _scores(model: Any, logs: Logs) -> NDArray[Any]:
    if logs.action_features is None:
        return host_scores(model, logs.context)
    return np.asarray(run(model, None, logs.context, action_features=logs.action_features))


def _offered(logs: Logs) -> NDArray[np.bool_]:
    return np.ones((1, logs.n_actions), bool) if logs.eligible is None else logs.eligible


def _played(table: NDArray[Any], logs: Logs) -> NDArray[Any]:
    return table[np.arange(len(logs)), logs.action]


def _contrasts_better(first: NDArray[Any], second: NDArray[Any], logs: Logs, head_start: float) -> bool:
    """Whether the first logits [n, actions] predict no worse than the second how the actions differ.

    Both are moved to one level in each context, since knowing who pays says nothing of what to play.
    """
    shares = np.bincount(logs.action, minlength=first.shape[1])[None] * _offered(logs)
    half_gap = np.sum((first - second) * shares, axis=1) / shares.sum(axis=1) / 2
    logits = np.stack([_played(first, logs) - half_gap, _played(second, logs) + half_gap])
    excess = np.subtract(*(np.logaddexp(0, logits) - logs.reward * logits))
    return bool(excess.mean() <= head_start * excess.std() / len(logs) ** 0.5)


def _promises(
    w: NDArray[np.float64], logs: Logs, favourite: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Given weights [policies, n]: the certificates to expect, and their errors against the favourite."""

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
    return promise, error(terms - terms[favourite])
