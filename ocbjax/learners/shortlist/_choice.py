"""Choosing a recommender, and how widely it spreads its choice, by the certificate that it promises."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ocbjax._chunks import in_chunks
from ocbjax._coded import dense_cells, dense_rows_at_once
from ocbjax.logs import Logs
from ocbjax.objectives import capped_weights
from ocbjax.policies import Shortlist, TwoTower
from ocbjax.retrieval import traits_of

_SIZES = (2, 4, 8, 16, 32, 64, 128)
# In units of the typical drop in score from the first item of a shortlist to the last.
_TEMPERATURES = (1 / 8, 1 / 4, 1 / 2, 1, 4)
_LAMBDAS = np.geomspace(1e-5, 10, 19)
# About ln(1 / delta), plus what the betting bound pays for not knowing its best stake.
_CONFIDENCE = 4.5
# A longer shortlist is slower to serve, so it must promise this much more.
_LEAD = 1e-3


def most_certifiable(
    recommenders: Sequence[TwoTower], validation: Logs, *, explore: float, certified_rows: float
) -> Shortlist:
    """The policy whose bound on `certified_rows` rows like `validation` would be highest; the first if tied.

    A greedy policy meets the logged action rarely and with a large weight. Spreading over the top few
    gives up some value, and can save more than that in variance.
    """
    n_actions, earns = validation.n_actions, validation._unit_reward() > 0
    best, highest = Shortlist(recommenders[0], n_actions=n_actions, explore=explore), -np.inf
    if not earns.any():
        return best
    rows = validation._take(earns)  # the others add 0 to every policy's estimate
    unit, at_once = rows._units(), dense_rows_at_once(dense_cells(rows.context), len(rows))
    earned = rows._unit_reward() * capped_weights(-rows.log_propensity)
    for recommender in recommenders:
        most = min(_SIZES[-1], n_actions, traits_of(recommender.index).max_k or n_actions)
        widest = Shortlist(recommender, n_actions=n_actions, size=most)
        ids, scores = in_chunks(widest._retrieve, rows.context, at_once, pad=False)
        for size, temperature, prob in _spreads(ids, scores, rows.action):
            sums = np.bincount(unit, earned * ((1 - explore) * prob + explore / n_actions))
            promise = _promise(sums, len(validation), certified_rows)
            if promise - _LEAD * abs(promise) > highest:
                highest = promise
                best = Shortlist(
                    recommender, n_actions=n_actions, size=size, temperature=temperature, explore=explore
                )
    return best


def baseline_notes(logs: Logs) -> tuple[str, ...]:
    """A note if most rows earn the same, and more than the least: the few others then drown in noise."""
    usual = np.median(logs.reward)
    if usual in (logs.reward_range[0], logs.reward.max()) or np.mean(logs.reward == usual) <= 0.5:
        return ()
    return (
        f"Most rewards are {usual:g}, above the bottom of reward_range. That loosens the bounds and keeps "
        "the policy near the logger. If only higher rewards matter, count the others as the bottom.",
    )


def _spreads(
    ids: NDArray[np.integer], scores: NDArray[np.floating], action: NDArray[np.integer]
) -> Iterator[tuple[int, float, NDArray[np.float64]]]:
    """Sizes and temperatures, each with its probabilities [n] of the logged actions."""
    hit, real = ids == action[:, None], ids >= 0
    yield 1, 1.0, hit[:, 0].astype(np.float64)
    scores = np.where(real, scores, 0).astype(np.float64)
    drop = np.where(real, scores[:, :1] - scores, 0)
    for size in sorted({min(size, ids.shape[1]) for size in _SIZES} - {1}):
        typical = float(drop[:, :size].max(axis=1).mean()) or 1.0
        found = hit[:, :size].any(axis=1)
        for relative in _TEMPERATURES:
            logits = np.where(real[found, :size], -drop[found, :size] / (relative * typical), -np.inf)
            prob = np.zeros(len(ids))
            prob[found] = special.softmax(logits, axis=1)[hit[found, :size]]
            yield size, relative * typical, prob


def _promise(sums: NDArray[np.number], rows: int, certified_rows: float) -> float:
    """The log-smoothing bound, which tracks the betting bound, and needs only the groups that earned."""
    smoothed = np.log1p(_LAMBDAS[:, None] * sums[None, sums > 0]).sum(axis=1) / rows
    return float(np.max((smoothed - _CONFIDENCE / certified_rows) / _LAMBDAS))
