"""The search for a tree whose leaves' choices have the largest sum of scores.

Every question is the best of all trees of two levels, on a coarse grid. Its threshold is then placed on the
fine one. Source: Sverdrup et al. (2020), "policytree", whose hybrid search also looks a few levels ahead.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ocbjax.learners.tree._bins import Binned, Floats, Question, Rows, even_groups
from ocbjax.learners.tree._cuts import best_cut, by_taste, cost_of_sets, placed

_GRID = 24
_FEW_CATEGORIES = 8  # more can fit any noise, so they must first show evidence
_FEWEST_ROWS, _SMALLEST_SHARE = 20, 0.005  # of a leaf
_WORK = 2**28  # scores that a node may add up
_FEWEST_VIEWS, _MOST_VIEWS = 6, 32
_TOLL = 0.7  # of a split, while looking ahead, in standard deviations of its rows' sum
_FORESEEN = 0.25  # the share of a gain
_TINY = 1e-12


class Split(NamedTuple):
    question: Question
    yes: "Node"
    no: "Node"


Node = Split | int  # a leaf is the number of its choice


class _View(NamedTuple):
    """A column's bins in an order, in a few groups. Each cut between groups is a question."""

    column: int
    group: Rows


def leaves(node: Node, path: Sequence[Question] = ()) -> Iterator[tuple[Sequence[Question], int]]:
    """With the questions that lead to each. Low numbers and listed categories come first."""
    if isinstance(node, Split):
        for answer in (not node.question.yes[-1], bool(node.question.yes[-1])):
            yield from leaves(node.yes if answer else node.no, [*path, node.question.answered(answer)])
    else:
        yield path, node


@dataclasses.dataclass(frozen=True)
class Search:
    table: Binned
    scores: Floats  # [rows, choices]
    predicted: Floats  # the same by a reward model, which has no noise but may miss effects
    unit: Rows  # rows of one unit may depend on each other
    hints: Sequence[Question]  # tried beside the grid's

    def run(self, depth: int) -> Node:
        rows = np.arange(len(self.table))
        # Of thousands of questions the noisy scores alone would pick a lucky one, so the model has a say in
        # proposing them. What stays, and what each leaf plays, is for the scores to decide.
        guided = dataclasses.replace(self, scores=self.scores + self.predicted)
        tree = self._pruned(guided._grown(rows, depth), rows)
        return self._pruned(guided._polished(tree, rows), rows)

    @property
    def _fewest(self) -> float:
        return max(_FEWEST_ROWS, _SMALLEST_SHARE * len(self.table))

    def _leaf(self, rows: Rows) -> int:
        return int(self.scores[rows].sum(axis=0).argmax())

    def _sides(self, question: Question, rows: Rows) -> tuple[Rows, Rows]:
        answers = self.table.answers(question, rows)
        return rows[answers], rows[~answers]

    def _earned(self, node: Node, rows: Rows) -> Floats:
        if not isinstance(node, Split):
            return self.scores[rows, node]
        answers, earned = self.table.answers(node.question, rows), np.empty(len(rows))
        earned[answers] = self._earned(node.yes, rows[answers])
        earned[~answers] = self._earned(node.no, rows[~answers])
        return earned

    def _lead(self, gain: Floats, rows: Rows) -> float:
        """The sum of these rows' gains, in standard errors."""
        return float(gain.sum() / np.sqrt(np.sum(np.bincount(self.unit[rows], gain) ** 2) + _TINY))

    def _grown(self, rows: Rows, depth: int) -> Node:
        question = self._best_question(rows, depth > 1) if depth and len(rows) >= 2 * self._fewest else None
        if question is None:
            return self._leaf(rows)
        # With the threshold left coarse, the levels below would spend themselves on mending it.
        ahead = Split(
            question, *(self._grown(side, min(depth - 1, 1)) for side in self._sides(question, rows))
        )
        question = self._moved(ahead, rows)
        return Split(question, *(self._grown(side, depth - 1) for side in self._sides(question, rows)))

    def _polished(self, node: Node, rows: Rows) -> Node:
        if not isinstance(node, Split):
            return self._leaf(rows)
        yes, no = self._sides(question := self._moved(node, rows), rows)
        return Split(question, self._polished(node.yes, yes), self._polished(node.no, no))

    def _pruned(self, node: Node, rows: Rows) -> Node:
        """A split must beat a leaf, and each branch alone, by more than the luckiest of many would.

        Any gain will do if the reward model foresees it, since that model's steps passed a test of their own.
        """
        if not isinstance(node, Split):
            return self._leaf(rows)
        (column, asked), (yes, no) = node.question, self._sides(node.question, rows)
        node = Split(node.question, self._pruned(node.yes, yes), self._pruned(node.no, no))
        cost = np.log(2 * len(self.table.bins) * max(self.scores.shape[1] - 1, 1))
        if not self.table.bins[column].ordered:
            seen = self.table.sums(column, rows) > 0
            cost += max(float(cost_of_sets(int(seen.sum()), int(asked[seen].sum()))), 0)
        model, small = dataclasses.replace(self, scores=self.predicted), min(len(yes), len(no)) < self._fewest
        earned, expected = self._earned(node, rows), model._earned(node, rows).sum()
        enough = []
        for simpler, by_model in (
            (self._leaf(rows), model._leaf(rows)),
            (node.yes, node.yes),
            (node.no, node.no),
        ):
            gain = earned - self._earned(simpler, rows)
            foreseen = expected - model._earned(by_model, rows).sum() > _FORESEEN * gain.sum() > 0
            if small or not (foreseen or self._lead(gain, rows) > np.sqrt(2 * cost)):
                enough.append((gain.sum(), simpler))
        return self._pruned(min(enough, key=lambda pair: pair[0])[1], rows) if enough else node

    def _moved(self, node: Split, rows: Rows) -> Question:
        """Its question, with the threshold or the categories that best suit its branches."""
        (column, yes), gain = node.question, self._earned(node.yes, rows) - self._earned(node.no, rows)
        matter, gain = rows[gain != 0], gain[gain != 0]
        if not len(matter):
            return node.question
        bins, variance = self.table.bins[column], gain.var() + _TINY
        sums, mass = self.table.sums(column, matter, gain), self.table.sums(column, matter)
        effect = max(sums[yes].sum() - sums[~yes].sum(), 0) / len(matter)
        best = Question(column, placed(bins, yes, 2 * effect * sums / variance, mass))
        return best if min(map(len, self._sides(best, rows))) >= self._fewest else node.question

    def _best_question(self, rows: Rows, look_ahead: bool) -> Question | None:
        scores = self.scores[rows]
        scores -= scores.mean(axis=1, keepdims=True)
        views = self._views(rows, scores)
        groups = [view.group.take(self.table.codes[view.column].take(rows)) for view in views]
        sizes = [view.group.max() + 1 for view in views]
        values = np.column_stack([scores, np.ones(len(rows))])
        running = [
            _sums(group, size, values).cumsum(axis=0) for group, size in zip(groups, sizes, strict=True)
        ]
        sides = [np.stack([each, each[-1:] - each]) for each in running]  # [2, cuts, choices + 1]
        worth = [side[..., :-1].max(axis=-1) for side in sides]
        toll = _TOLL * scores.std()
        for first, second in itertools.combinations_with_replacement(range(len(views) * look_ahead), 2):
            grid = _sums(groups[first] * sizes[second] + groups[second], sizes[first] * sizes[second], values)
            grid = grid.reshape(sizes[first], sizes[second], -1).cumsum(axis=0).cumsum(axis=1)
            for top, own in ((first, grid), (second, grid.swapaxes(0, 1))):
                below = np.stack([own, own[-1:] - own])
                split = self._worth(below, below[:, :, -1:] - below).max(axis=-1)
                worth[top] = np.maximum(worth[top], split - toll * np.sqrt(sides[top][..., -1]))
        best, question = scores.sum(axis=0).max() + 1e-9, None
        for view, side, each in zip(views, sides, worth, strict=True):
            total = np.where(side[..., -1].min(axis=0) >= self._fewest, each.sum(axis=0), -np.inf)
            if total.max() > best:
                best, question = total.max(), Question(view.column, view.group <= total.argmax())
        return question

    def _worth(self, yes: Floats, no: Floats) -> Floats:
        large = np.minimum(yes[..., -1], no[..., -1]) >= self._fewest
        return np.where(large, yes[..., :-1].max(axis=-1) + no[..., :-1].max(axis=-1), -np.inf)

    def _views(self, rows: Rows, scores: Floats) -> list[_View]:
        """As many as a node can afford: the hints, and then the columns with the most evidence."""
        found, variance = [], scores.var() + _TINY
        for column, bins in enumerate(self.table.bins):
            mass = self.table.sums(column, rows)
            totals = _sums(self.table.codes[column].take(rows), len(bins), scores) / variance
            precisions = np.broadcast_to(mass[:, None] / variance, totals.shape)
            evidence = best_cut(bins, totals, precisions, self._fewest / len(rows)).evidence
            if bins.ordered:
                group = bins.coarse(mass, _GRID)
                found.append((evidence, _View(column, group)))
                if mass[0]:  # the missing cells may go with either end
                    found.append((evidence, _View(column, np.append(_GRID + 1, group[1:]))))
            elif evidence > 0 or np.count_nonzero(mass) <= _FEW_CATEGORIES:
                order, group = by_taste(totals, precisions), np.empty(len(bins), np.intp)
                group[order] = even_groups(np.sign(mass[order]), _GRID)
                found.append((evidence, _View(column, np.where(mass > 0, group, group[mass.argmax()]))))
        most = int(np.clip(np.sqrt(2 * _WORK / scores.size), _FEWEST_VIEWS, _MOST_VIEWS))
        hinted = [_View(column, (~yes).astype(np.intp)) for column, yes in self.hints[: most // 3]]
        return [*hinted, *(view for _, view in sorted(found, key=lambda pair: -pair[0]))][:most]


def _sums(group: np.ndarray, size: int, values: Floats) -> Floats:
    """[size, k]: of the values [rows, k] in each group."""
    rows = len(group)
    return sparse.csc_array((np.ones(rows), group, np.arange(rows + 1)), shape=(size, rows)) @ values
