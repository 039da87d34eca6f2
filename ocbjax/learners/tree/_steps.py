"""A regression of rewards on a few regions of the context, found one at a time.

    E[r | x, a] = level(x) + scale(x) sum_j [x in region_j] effect_ja

The scale is the rewards' spread, so that a big spender's row is no noisier than another. It is positive, and
the best action thus depends on the regions alone.

A region is one to three conditions. It joins if it tells the actions apart better than chance would among
all those tried, and leaves once others make it needless. The search is that of Friedman (1991),
"Multivariate adaptive regression splines", with steps for hinges, and thresholds that are placed again.
"""

import itertools
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from ocbjax.learners.tree._baseline import Additive, Spread
from ocbjax.learners.tree._bins import Binned, Floats, Mask, Question, Rows
from ocbjax.learners.tree._cuts import best_cut, fit_of, placed

Region = frozenset[tuple[int, bool]]  # the numbers of questions, with their answers

_MOST_CONDITIONS = 3
_MOST_ROUNDS, _PATIENCE = 16, 3
_PARENTS_OF_A_ROUND = 4  # beside those that were never scanned
_HALVED_COLUMNS = 8
_FEWEST_ROWS = 5  # of each action on each side of a cut, for each unit of the rewards' kurtosis
_COST_OF_A_QUESTION, _COST_OF_A_REGION = 4.0, 2.0  # in nats
_COST_OF_A_CHOICE, _COST_OF_A_COEFFICIENT = 2.0, 0.5
_TINY = 1e-12


class Steps(NamedTuple):
    level: Additive
    scale: Spread
    regions: list[list[Question]]  # the first is everything
    effects: Floats  # [regions, actions]
    lead: float  # in nats, over a slope for each column, in explaining how the actions differ

    @classmethod
    def fit(cls, table: Binned, action: Rows, reward: Floats, unit: Rows, n_actions: int) -> Self:
        """Rows of one unit may depend on each other."""
        order = np.argsort(action, kind="stable")
        table, action, reward = table.take(order), action[order], reward[order]
        means = np.bincount(action, reward, n_actions) / np.bincount(action, None, n_actions).clip(min=1)
        level = Additive.fit(table, reward - means[action])
        level = level._replace(mean=float(reward.mean()))
        error = reward - level(table)
        scale = Spread.fit(table, error - means[action] + level.mean)
        search = _Search(table, action, n_actions, unit[order], error / scale(table))
        search.run()
        return cls(level, scale, list(map(search.asked, search.regions)), search.effects, search.lead())

    @property
    def questions(self) -> list[Question]:
        """Those that the regions ask, each once."""
        asked = (question.answered(question.yes[1]) for region in self.regions for question in region)
        return list({(question.column, question.yes.tobytes()): question for question in asked}.values())

    def __call__(self, table: Binned) -> Floats:
        """[rows, actions]"""
        inside = np.column_stack([table.inside(region) for region in self.regions])
        return self.level(table)[:, None] + self.scale(table)[:, None] * (inside @ self.effects)


def _repetition(unit: Rows, arm: Rows, arms: int, error: Floats) -> float:
    """How many rows are worth one independent row, in telling the arms apart: a design effect."""
    if unit.max() + 1 >= len(unit) and np.bincount(unit).max() == 1:
        return 1.0
    own = np.bincount(np.unique(unit * arms + arm, return_inverse=True)[1], error)
    between = own @ own - np.sum(np.bincount(unit, error) ** 2) / arms
    return max(float(between / (error @ error * (1 - 1 / arms) + _TINY)), 1.0)


def histogram(
    table: Binned, column: int, rows: Rows, arm: Rows, error: Floats, precision: Floats
) -> tuple[Floats, Floats]:
    """As `best_cut` takes it, from the arms and errors of these rows, and each arm's precision."""
    arms, size = len(precision), len(table.bins[column])
    cell = table.codes[column].take(rows) * np.intp(arms) + arm
    totals, precisions = (
        np.bincount(cell, each, size * arms).reshape(size, arms) * precision[None] for each in (error, None)
    )
    return totals, precisions


class _Search:
    """Least squares of `target` on regions, for each arm apart. The rows are in the order of their arms."""

    def __init__(self, table: Binned, arm: Rows, arms: int, unit: Rows, target: Floats) -> None:
        self.table, self.arm, self.target = table, arm, target
        self.slices = [slice(*ends) for ends in itertools.pairwise(arm.searchsorted(np.arange(arms + 1)))]
        self.ordered = [column for column, bins in enumerate(table.bins) if bins.ordered and len(bins) > 2]
        self.questions: list[Question] = []
        self.answers: list[Mask] = []
        self.regions: list[Region] = [frozenset()]
        self.promise: dict[Region, float] = {}  # of each parent, when it was last scanned
        self.precision = np.full(arms, 1 / (np.mean(target**2) + _TINY))
        self.halved, self.repetition = False, 1.0
        self._solve()
        kurtosis = float(np.mean((self.error**2 * self.precision[arm]) ** 2))
        self.repetition = _repetition(unit, arm, arms, self.error)
        self.fewest = _FEWEST_ROWS * max(kurtosis, 1) * arms * self.repetition
        self.precision /= self.repetition

    def run(self) -> None:
        for done in range(1, _MOST_ROUNDS):
            evidence = self._grow(self._parents()) or self._grow(self._halves())
            # Steps would chase smooth effects for ever, so they stop when a few more could not catch up.
            hope = _PATIENCE * (evidence + _COST_OF_A_QUESTION + 1)
            if not evidence or (done % _PATIENCE == 0 and self.lead() + hope < 0):
                break
        for _ in range(2):
            self._place(frozenset().union(*self.regions))
            self._solve()

    def lead(self) -> float:
        """What the steps explain beyond slopes. Coefficients pay, and so do questions, for being picked."""
        steps = np.array([self._inside(region) for region in self.regions], np.float32)
        slopes = [
            special.ndtri(self._quantiles(column)).astype(np.float32).take(self.table.codes[column])
            for column in self.ordered
        ]
        more = (len(steps[1:]) - len(slopes)) * (len(self.slices) - 1)
        questions = {number for region in self.regions for number, _ in region}
        costs = _COST_OF_A_COEFFICIENT * more + _COST_OF_A_CHOICE * len(questions)
        return self._explained(steps) - self._explained(np.vstack([steps[0], *slopes])) - costs

    def _quantiles(self, column: int) -> Floats:
        """The middle one of each bin of numbers."""
        mass = np.bincount(self.table.codes[column], minlength=len(self.table.bins[column]))[1:]
        return np.append(0.5, (mass.cumsum() - mass / 2 + 0.5) / (mass.sum() + 1))

    def _explained(self, features: np.ndarray) -> float:
        """The log-likelihood that they gain by having a coefficient for each arm, and not one for all."""
        gram, pull = self._moments(features)
        gram, pull = (np.concatenate([each, each.sum(axis=0, keepdims=True)]) for each in (gram, pull))
        gains = np.sum(
            pull * np.linalg.solve(gram + np.eye(len(features))[None], pull[..., None])[..., 0], axis=1
        )
        return float(gains[:-1].sum() - gains[-1]) / 2

    def _moments(self, inside: np.ndarray) -> tuple[Floats, Floats]:
        """Each arm's normal equations, for the features [regions, rows]."""
        gram = np.stack([inside[:, own] @ inside[:, own].T for own in self.slices])
        pull = np.stack([inside[:, own] @ self.target[own].astype(np.float32) for own in self.slices])
        return gram * self.precision[:, None, None], pull * self.precision[:, None]

    def asked(self, region: Region) -> list[Question]:
        return [self.questions[number].answered(answer) for number, answer in sorted(region)]

    def _inside(self, region: Region) -> Mask:
        inside = np.ones(len(self.arm), bool)
        for number, answer in region:
            inside &= self.answers[number] == answer
        return inside

    def _number(self, question: Question) -> int:
        self.questions.append(question)
        self.answers.append(self.table.inside([question]))
        return len(self.questions) - 1

    def _parents(self) -> list[Region]:
        """The regions, and those a condition away. Only the new and the most promising are scanned again."""
        near: list[Region] = []
        for region in self.regions:
            near.append(region)
            for number, answer in sorted(region):
                rest = region - {(number, answer)}
                near += [rest, rest | {(number, not answer)}]
        near = [region for region in dict.fromkeys(near) if len(region) < _MOST_CONDITIONS]
        known = sorted((each for each in near if each and each in self.promise), key=self.promise.__getitem__)
        return [each for each in near if each not in known[:-_PARENTS_OF_A_ROUND]]

    def _halves(self) -> list[Region]:
        """Once: parents in which to see effects that cancel out in every single column."""
        if self.halved:
            return []
        self.halved, halves = True, []
        for column in self.ordered[:_HALVED_COLUMNS]:
            bins = self.table.bins[column]
            number = self._number(Question(column, bins.below((len(bins) - 1) // 2, False)))
            halves += [frozenset({(number, answer)}) for answer in (True, False)]
        return halves

    def _grow(self, parents: list[Region]) -> float:
        """The evidence for the region that it adds, or 0."""
        found = [(self._scan(parent), parent) for parent in parents]
        if not found:
            return 0.0
        (evidence, question), parent = max(found, key=lambda pair: pair[0][0])
        if evidence <= 0 or question is None:
            return 0.0
        number = self._known(question, parent)
        number = self._number(question) if number is None else number
        before = list(self.regions)
        sides = [parent | {(number, answer)} for answer in (True, False)]
        self.regions += [side for side in sides if side not in before]
        self._solve()
        self._place(sides[0])
        self._solve()
        return evidence * (self.regions != before)

    def _scan(self, parent: Region) -> tuple[float, Question | None]:
        rows, best = np.flatnonzero(self._inside(parent)), (-np.inf, None)
        if len(rows) >= 2 * self.fewest:
            arm, error = self.arm[rows], self.error[rows]
            # A parent may be noisier than the scale foresaw.
            precision = self.precision / max(np.mean(error**2 * self.precision[arm]) * self.repetition, 1)
            for column, bins in enumerate(self.table.bins):
                sums = histogram(self.table, column, rows, arm, error, precision)
                evidence, yes = best_cut(bins, *sums, self.fewest / len(rows))
                evidence -= np.log(len(self.table.bins)) + _COST_OF_A_REGION * bool(parent)
                best = (evidence, Question(column, yes)) if evidence > best[0] else best
        self.promise[parent] = best[0]
        return best

    def _known(self, question: Question, parent: Region) -> int | None:
        """A question in use that does nearly as well. Sharing it, regions place its threshold together."""
        rows, (column, yes) = np.flatnonzero(self._inside(parent)), question
        sums = histogram(self.table, column, rows, self.arm[rows], self.error[rows], self.precision)
        used = {number for region in self.regions for number, _ in region} - {number for number, _ in parent}
        fits = {
            n: fit_of(self.questions[n].yes, *sums)
            for n in sorted(used)
            if self.questions[n].column == column
        }
        best = max(fits, key=fits.__getitem__, default=None)
        return best if best is not None and fits[best] > fit_of(yes, *sums) - _COST_OF_A_QUESTION else None

    def _place(self, conditions: Region) -> None:
        """Move each of these questions' thresholds, given all else."""
        for number in sorted({number for number, _ in conditions}):
            shift = np.zeros(len(self.arm))  # of the prediction, if the answer turns from no to yes
            for region, effects in zip(self.regions, self.effects, strict=True):
                for answer in (True, False):
                    if (number, answer) in region:
                        inside = self._inside(region - {(number, answer)})
                        shift += inside * (effects if answer else -effects).take(self.arm)
            if not len(rows := np.flatnonzero(shift)):
                continue
            (column, yes), if_no = self.questions[number], self.error + shift * self.answers[number]
            for_yes = (shift * (if_no - shift / 2) * self.precision.take(self.arm))[rows]
            sums = self.table.sums(column, rows, for_yes), self.table.sums(column, rows)
            self.questions[number] = Question(column, placed(self.table.bins[column], yes, *sums))
            self.answers[number] = self.table.inside([self.questions[number]])
            self.error = if_no - shift * self.answers[number]

    def _solve(self) -> None:
        """The effects, under a weak prior, of the regions that are worth their cost."""
        inside = np.array([self._inside(region) for region in self.regions], np.float32)
        gram, pull = self._moments(inside)
        kept, played = np.arange(len(self.regions)), np.count_nonzero(gram[:, 0, 0])
        while True:
            covariance = np.linalg.inv(gram[:, kept][:, :, kept] + np.eye(len(kept))[None])
            effects = np.einsum("aij,aj->ai", covariance, pull[:, kept])
            weight = 1 / np.einsum("aii->ai", covariance)
            common = np.sum(weight * effects, axis=0, keepdims=True) / weight.sum(axis=0, keepdims=True)
            worth = np.sum(weight * (effects - common) ** 2, axis=0)[1:] / 2
            if not len(worth) or worth.min() > _COST_OF_A_REGION + played - 1:
                break
            kept = np.delete(kept, 1 + worth.argmin())
        self.regions, self.effects = [self.regions[place] for place in kept], effects.T
        every = np.zeros((len(effects), len(inside)), np.float32)
        every[:, kept] = effects
        self.error = self.target - np.concatenate(
            [row @ inside[:, own] for row, own in zip(every, self.slices, strict=True)]
        )
        # An arm's variance counts the pooled one as a few more rows.
        arms, pooled = len(self.slices), np.mean(self.error**2) + 1e-4
        rows, squares = (np.bincount(self.arm, each, arms) for each in (None, self.error**2))
        self.precision = 1 / self.repetition / np.maximum((squares + 20 * pooled) / (rows + 20), pooled / 10)
