"""Choosing how much of a graph index to scan and how much to ask of its graph, from measured recall."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax.retrieval._recall import Integers, reaches, recall_by_k, were_found

# Costs relative to one scanned item, roughly, on a CPU at 32 queries. They affect speed, never recall.
GRAPH_COST = 8192
_ASKED_ITEM_COST = 100
_FEWEST_ASKED = 16
_FEWEST_SCANNED = 1024  # without a graph; fewer would save next to nothing
_SCAN_STEP = 256


class Effort(NamedTuple):
    """Scan the first `scanned` items, and ask the graph for its best `asked`."""

    scanned: int
    asked: int = 0

    @property
    def cost(self) -> int:
        return self.scanned + (GRAPH_COST + _ASKED_ITEM_COST * self.asked if self.asked else 0)


def plan_number(k: int) -> int:
    """Effort 0 serves k = 1, effort 1 serves k = 2, effort 2 serves 3 and 4, effort 3 serves 5 to 8, ..."""
    return (k - 1).bit_length()


def cheapest_efforts(
    neighbours: Integers,
    ask: Callable[[int], Integers],
    *,
    items: int,
    start: int,
    target: float,
    beam: int | None,
) -> tuple[tuple[Effort, ...], NDArray[np.float64]]:
    """The cheapest effort that reaches `target` for each `plan_number`, and the recall [largest k].

    Args:
        neighbours: [queries, largest k], the positions of the true neighbours, best first.
        ask: the positions [queries, count] that the graph finds when asked for `count`.
        items: the size of the catalogue.
        start: the position of the graph's first item.
        target: the recall that every k must reach.
        beam: if given, the graph alone is searched, and recall is only measured.
    """

    @functools.cache
    def in_graph(asked: int) -> NDArray[np.bool_]:
        return were_found(neighbours, ask(asked))

    def found(effort: Effort, k: int) -> NDArray[np.bool_]:
        scanned = neighbours[:, :k] < effort.scanned
        return scanned | in_graph(effort.asked)[:, :k] if effort.asked else scanned

    def cheapest(first: int, last: int) -> Effort:
        best = Effort(items)
        for asked in (0, *_ladder(max(last, _FEWEST_ASKED), items - start)):
            for scanned in _ladder(
                start if asked else max(last, _FEWEST_SCANNED), items, least_step=_SCAN_STEP
            ):
                effort = Effort(scanned, asked)
                if effort.cost >= best.cost:
                    break
                if reaches(found(effort, last), first, target):
                    best = effort
        return best

    efforts, recall = [], []
    for number in range(plan_number(neighbours.shape[1]) + 1):
        first, last = 2**number // 2 + 1, min(2**number, neighbours.shape[1])
        efforts.append(Effort(0, last) if beam else cheapest(first, last))
        recall.append(recall_by_k(found(efforts[-1], last))[first - 1 :])
    return tuple(efforts), np.concatenate(recall)


def _ladder(low: int, limit: int, *, least_step: int | None = None) -> Iterator[int]:
    """Sizes from `low` to below `limit`: doubling, or with `least_step` rising by a quarter."""
    while low < limit:
        yield low
        low += low if least_step is None else max(least_step, low // 4)
