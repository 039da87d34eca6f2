"""Choosing how much of a BlockIndex to search, from where sample queries' true neighbours lie."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax.retrieval._partition import BLOCK

# Costs relative to one item of the shared scan, measured on a CPU at 32 queries.
_PROBED_ITEM_COST = 5.0
_SUMMARY_COST = 2.0
# The part of the allowed misses that may go to blocks of small norm that are never ranked.
_MISSES_OUT_OF_REACH = 0.05

Integers = NDArray[np.integer]


class Plan(NamedTuple):
    """All queries scan the first `shared` blocks; each then probes its best `probes` below `reach`."""

    shared: int
    probes: int = 0
    reach: int = 0

    @property
    def cost(self) -> float:
        ranking = _SUMMARY_COST * (self.reach - self.shared) if self.probes else 0
        return BLOCK * (self.shared + _PROBED_ITEM_COST * self.probes) + ranking


def plan_number(k: int) -> int:
    """Plan 0 serves k = 1, plan 1 serves k = 2, plan 2 serves 3 and 4, plan 3 serves 5 to 8, ..."""
    return (k - 1).bit_length()


def within_budget(plan: Plan, blocks: int) -> Plan:
    """`plan`, or a cut-down one if it costs more than a scan of 4,096 + 16 sqrt(items) items."""
    budget = (4096 + 16 * math.sqrt(BLOCK * blocks)) / BLOCK
    if plan.shared + _PROBED_ITEM_COST * plan.probes <= budget:
        return plan
    shared = min(plan.shared, int(budget / 2))
    return Plan(shared, int((budget - shared) / _PROBED_ITEM_COST), plan.reach if plan.probes else blocks)


def cheapest_plans(
    neighbours: Integers, promise: NDArray[np.floating], sizes: Integers, target: float
) -> tuple[tuple[Plan, ...], NDArray[np.float64]]:
    """The cheapest plans that reach the `target` recall, and the recall [largest k] measured with them.

    Args:
        neighbours: [queries, largest k], the block of each true neighbour, best first.
        promise: [queries, blocks], the score by which a query ranks the blocks.
        sizes: [blocks], the number of items in each.
        target: the recall that every k must reach.
    """
    ranking = np.argsort(-promise, axis=1, kind="stable")
    plans, recall = [], []
    for number in range(plan_number(neighbours.shape[1]) + 1):
        served, first = neighbours[:, : 2**number], 2**number // 2 + 1
        plan = _cheapest_plan(served, first, ranking, sizes, target)
        found = _probes_needed(served, ranking, plan.shared, plan.reach) <= plan.probes
        plans.append(plan)
        recall.append((found.mean(axis=0).cumsum() / np.arange(1, served.shape[1] + 1))[first - 1 :])
    return tuple(plans), np.concatenate(recall)


def _cheapest_plan(
    neighbours: Integers, first: int, ranking: Integers, sizes: Integers, target: float
) -> Plan:
    """The plan for every k from `first` to the width of `neighbours`."""
    last = neighbours.shape[1]
    reach = 1 + int(np.quantile(neighbours, 1 - _MISSES_OUT_OF_REACH * (1 - target), method="higher"))
    # Leaves room for the rarer neighbours that the sample is too small to show.
    reach = min(reach + reach // 4, len(sizes))
    ranking = ranking[ranking < reach].reshape(len(ranking), reach)
    best = Plan(len(sizes))
    for shared in _steps(len(sizes)):
        if Plan(shared).cost >= best.cost:
            break
        if sizes[:shared].sum() < last:  # the shared scan alone must be able to fill a result
            continue
        needed = _probes_needed(neighbours, ranking, shared, reach)
        affordable = [n for n in (0, *_steps(reach - shared)) if Plan(shared, n, reach).cost < best.cost]
        for probes in reversed(affordable):
            if min(cautious_recall(needed[:, :k] <= probes) for k in (first, last)) < target:
                break
            best = Plan(shared, probes, reach)
    return best


def cautious_recall(found: NDArray[np.bool_]) -> float:
    """Two standard errors below the mean, so that the plan picked on these queries holds on others."""
    per_query = np.count_nonzero(found, axis=1) / found.shape[1]
    return float(per_query.mean() - 2 * per_query.std() / len(per_query) ** 0.5)


def _probes_needed(neighbours: Integers, ranking: Integers, shared: int, reach: int) -> NDArray[np.int32]:
    """The number of probes that finds each neighbour: 0 in the shared scan, too many beyond `reach`."""
    probed = (ranking >= shared) & (ranking < reach)
    needed = np.full((len(ranking), ranking.shape[1] + 1), np.iinfo(np.int32).max, np.int32)
    np.put_along_axis(needed, ranking, np.cumsum(probed, axis=1, dtype=np.int32), axis=1)
    needed = np.take_along_axis(needed, np.where(neighbours < reach, neighbours, -1), axis=1)
    return np.where(neighbours < shared, 0, needed)


def _steps(limit: int) -> Iterator[int]:
    """1, 2, 3, ..., rising by about a quarter each time, below `limit`."""
    step = 1
    while step < limit:
        yield step
        step += max(1, step // 4)
