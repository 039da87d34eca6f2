"""Choosing how much of a BlockIndex to search, from where sample queries' true neighbours lie."""

import bisect
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax.retrieval._block_codes import GROUP, MOST_LANES
from ocbjax.retrieval._block_partition import BLOCK
from ocbjax.retrieval._recall import LARGE_K, Integers, depths, reaches, recall_by_k

# Costs relative to one item of the shared scan, measured on a CPU. They affect speed, never recall.
_GATHERED_ITEM_COST = 20.0
_TILE_COST = 3500.0
_SUMMARY_COST = 1.5
_TYPICAL_QUERIES = 256
# The part of the allowed misses that may go to blocks of small norm that are never ranked.
_MISSES_OUT_OF_REACH = 0.05
# With a floor, hard queries may probe this many times the blocks that would do for all alike.
_WIDENING = 1.3
_FEWEST_PROBES_TO_THIN = 16
_MOST_RANKED = 4096
_NEVER = np.iinfo(np.int32).max


class Plan(NamedTuple):
    """The search for any k up to `depth`.

    All queries scan the first `shared` blocks, and each probes its best `probes` of those below `reach`.
    With `kept`, a probe reads the codes, and only so many groups of items are scored exactly.
    With `floor` too, a query skips the probes whose `standing` is lower, so that easy queries cost less.
    """

    shared: int
    probes: int = 0
    reach: int = 0
    kept: int = 0
    depth: int = 0
    floor: float | None = None

    @property
    def cost(self) -> float:
        return self.cost_of_items + (_SUMMARY_COST * (self.reach - self.shared) if self.probes else 0)

    @property
    def cost_of_items(self) -> float:
        if not self.kept:
            return BLOCK * (self.shared + _GATHERED_ITEM_COST * self.probes)
        # A tile for each block that some query probes, and more for the popular ones.
        ranked = self.reach - self.shared
        touched = -ranked * math.expm1(-self.probes * _TYPICAL_QUERIES / ranked)
        tiles = touched / _TYPICAL_QUERIES + self.probes / MOST_LANES
        return BLOCK * self.shared + _TILE_COST * tiles + _GATHERED_ITEM_COST * GROUP * self.kept


def _groups_to_keep(depth: int) -> int:
    """The top k lie in k groups at most. The others make up for the codes' rounding."""
    return depth + 3 + depth // 16


def within_budget(plan: Plan, blocks: int) -> Plan:
    """`plan`, or a cut-down one if it reads over 4,096 + 16 sqrt(items) items; a probed one counts twice."""
    budget = (4096 + 16 * math.sqrt(BLOCK * blocks)) / BLOCK
    if plan.shared + 2 * plan.probes <= budget:
        return plan
    shared = min(plan.shared, int(budget / 2))
    probes, reach = int(budget - shared) // 2, plan.reach if plan.probes else blocks
    options = (Plan(shared, probes, reach, kept, plan.depth) for kept in (0, _groups_to_keep(plan.depth)))
    best = min(options, key=lambda option: option.cost)
    return best._replace(floor=0.0) if best.kept else best  # no floor of its own, which would compile anew


def standing(some: Any, promise: Any) -> Any:
    """Where `some` [n, m] lie between the average (0) and the best (1) of each row of `promise`."""
    average = promise.mean(axis=1, keepdims=True)
    return (some - average) / (promise.max(axis=1, keepdims=True) - average + 1e-30)


def cheapest_plans(planners: Sequence["Planner"], max_k: int) -> tuple[tuple[Plan, ...], NDArray[np.float64]]:
    """A plan for each of `depths`, and the recall [max_k] with them. A large k has a planner of its own."""
    plans, recall = [], np.zeros(0)
    for depth in depths(max_k):
        planner = planners[depth > LARGE_K]
        plans.append(planner.cheapest(len(recall) + 1, depth))
        recall = np.append(recall, recall_by_k(planner.found(plans[-1]))[len(recall) :])
    return tuple(plans), recall


class Planner:
    """What any plan would find for the sample queries.

    Args:
        neighbours: [queries, m], the block of each true neighbour, best first.
        coded_ranks: [queries, m], their order by the codes.
        promise: [queries, blocks], the score by which a query ranks the blocks.
        sizes: [blocks], the number of items in each.
        target: the recall that every k must reach.
    """

    def __init__(
        self,
        neighbours: Integers,
        coded_ranks: Integers,
        promise: NDArray[np.floating],
        sizes: Integers,
        target: float,
    ) -> None:
        self.neighbours, self.coded_ranks, self.promise = neighbours, coded_ranks, promise
        self.sizes, self.target = sizes, target
        ranked = min(max(_MOST_RANKED, len(sizes) // 8), len(sizes))  # to probe more would be no gain
        self.ranking, self.places = np.empty((len(promise), ranked), np.int32), np.empty_like(neighbours)
        for row, doubt in enumerate(map(np.negative, promise)):
            best, place = np.argpartition(doubt, ranked - 1)[:ranked], np.full(len(sizes), ranked)
            self.ranking[row] = best[np.argsort(doubt[best])]
            place[self.ranking[row]] = np.arange(ranked)
            self.places[row] = place[neighbours[row]]
        self.probes_needed = functools.cache(self._probes_needed)
        self.standings = functools.cache(self._standings)

    def found(self, plan: Plan) -> NDArray[np.bool_]:
        """Whether the plan finds each neighbour [queries, depth]."""
        blocks, probed = self.neighbours[:, : plan.depth], False
        if plan.probes:
            probed = (blocks < plan.reach) & (self.probes_needed(plan.shared)[:, : plan.depth] <= plan.probes)
        if plan.kept:  # errs low, as neighbours may share a group
            probed &= self.coded_ranks[:, : plan.depth] < plan.kept
        if plan.floor is not None:
            probed &= self.standings(plan.shared, plan.reach)[:, : plan.depth] >= plan.floor
        return (blocks < plan.shared) | probed

    def cheapest(self, first: int, last: int) -> Plan:
        """The plan for every k from `first` to `last`."""
        blocks, least = len(self.sizes), functools.partial(self._least, first)
        # The shared scan alone must be able to fill a result.
        shared = min(int(np.searchsorted(np.cumsum(self.sizes), last)) + 1, blocks)
        reach = 1 + int(np.quantile(self.neighbours[:, :last], 1 - _MISSES_OUT_OF_REACH * (1 - self.target)))
        # Leaves room for the rarer neighbours that the sample is too small to show.
        reach = min(reach + reach // 4, blocks)
        best = least(functools.partial(Plan, depth=last), range(shared, blocks + 1))[0]
        while shared < reach and Plan(shared).cost < best.cost:
            probes = range(1, min(reach - shared, self.ranking.shape[1]) + 1)
            probing = [
                plan
                for kept in (0, _groups_to_keep(last))
                for plan in least(functools.partial(Plan, shared, reach=reach, kept=kept, depth=last), probes)
            ]
            best, shared = min([best, *probing], key=lambda plan: plan.cost), 2 ** shared.bit_length()
        if not best.kept or best.probes < _FEWEST_PROBES_TO_THIN:
            return best
        wide = best._replace(probes=min(round(_WIDENING * best.probes), reach - best.shared))
        return (*least(lambda step: wide._replace(floor=1 - step / 256), range(1, 257)), best)[0]

    def _least(self, first: int, plan_of: Callable[[int], Plan], efforts: range) -> list[Plan]:
        """The plan of the least effort that reaches the target, if any does."""

        def suffices(effort: int) -> bool:
            return reaches(self.found(plan_of(effort)), first, self.target)

        return [plan_of(effort) for effort in efforts[bisect.bisect(efforts, False, key=suffices) :][:1]]

    def _probes_needed(self, shared: int) -> Integers:
        """To find each neighbour. It errs high, by the blocks beyond a plan's reach that rank above it."""
        counts = np.full((len(self.ranking), self.ranking.shape[1] + 1), _NEVER, np.int32)
        np.cumsum(self.ranking >= shared, axis=1, out=counts[:, :-1])
        return np.take_along_axis(counts, self.places, axis=1)

    def _standings(self, shared: int, reach: int) -> NDArray[np.floating]:
        of_neighbours = np.take_along_axis(self.promise, self.neighbours, axis=1)
        return standing(of_neighbours, self.promise[:, shared:reach])
