"""Choosing a model, an objective, a stopping point and a way of acting, on training rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax.logs import Logs
from ocbjax.policies import Factorised, Greedy, GreedyFactorised
from ocbjax.policies._scoring import ScoringPolicy
from ocbjax.workflows._schedule import Schedule
from ocbjax.workflows._stage import Candidate, Stage
from ocbjax.workflows._weights import importance_weights, target_log_prob

_VALIDATION_SHARE = 0.2
_MOST_VALIDATION_SCORES = 2**24
_FEWEST_UNITS_TO_VALIDATE = 20

Acting = type[ScoringPolicy]


def best(candidates: Sequence[Candidate], logs: Logs, schedule: Schedule) -> tuple[Acting, Any]:
    """The candidate that does best on a part of `logs`, trained again on all of them, and how it acts."""
    # Among many labels, the logger may never have played a greedy policy's exact set.
    ways = (Factorised, GreedyFactorised) if logs.n_labels else (Greedy,)
    acting, chosen, steps = ways[0], candidates[0], schedule.steps
    if logs._count_units() >= _FEWEST_UNITS_TO_VALIDATE:
        acting, chosen, steps = _choose(ways, candidates, logs, schedule)
    return acting, Stage(logs, schedule).fit(chosen, steps)


def _choose(
    ways: Sequence[Acting], candidates: Sequence[Candidate], logs: Logs, schedule: Schedule
) -> tuple[Acting, Candidate, int]:
    affordable = _MOST_VALIDATION_SCORES / max(logs._n_scores, 128) / len(logs)
    fit, validation = logs.split(1 - min(_VALIDATION_SHARE, affordable), seed=schedule.seed + 1)
    stage, validation_batch = Stage(fit, schedule), validation.batch()
    options, w = [], []
    for candidate in candidates:
        model, step = stage.stop_early(candidate, validation_batch)
        for acting in ways:
            options.append((acting, candidate, schedule.steps_to_repeat(step)))
            w.append(importance_weights(validation, target_log_prob(validation, acting(model))))
    return options[_most_certifiable(np.stack(w), validation._unit_reward(), logs._n_scores)]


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
