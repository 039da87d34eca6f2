"""Learn the tree with the best doubly robust value."""

import dataclasses
import itertools
import math

import numpy as np
from jax import Array
from jax.sharding import Mesh

from ocbjax._encoding import fit_schema
from ocbjax.learners._protocol import seed_of
from ocbjax.learners.tabular import sample_of
from ocbjax.learners.tree._bins import Floats, Mask, Rows
from ocbjax.learners.tree._search import Search, leaves
from ocbjax.learners.tree._table import Table
from ocbjax.logs import Logs
from ocbjax.policies import Greedy
from ocbjax.spaces import OneOf
from ocbjax.streams import LogStream, first_row

_MOST_ACTIONS = 1000
_MOST_SCORES, _MOST_ROWS = 2**23, 2**19
_MOST_RANKINGS = 30


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Tree:
    """A `Learner` with the options of `Holdout`. It searches on a sample of logs that are in parts."""

    depth: int
    explore: float = 0.0
    mesh: Mesh | None = None

    def __call__(self, logs: Logs | LogStream, key: Array) -> Greedy:
        _require_single_actions(first_row(logs))
        seed, mesh = seed_of(key), self.mesh
        logs = sample_of(logs, seed, mesh)
        choices = max(logs.n_actions, 0 if logs.eligible is None else _MOST_RANKINGS)
        table = Table.of(logs, fit_schema(logs), min(_MOST_ROWS, _MOST_SCORES // choices), seed)
        steps, eligible = table.steps(), None if logs.eligible is None else logs.eligible[table.rows]
        scores, predicted = (
            _supported(each, table) for each in (_doubly_robust(table, seed), steps(table.binned))
        )
        rankings = _rankings(scores, eligible)
        scores, predicted = (_of_rankings(each, rankings, eligible) for each in (scores, predicted))
        tree = Search(table.binned, scores, predicted, table.unit, steps.questions).run(self.depth)
        regions, chosen = zip(*leaves(tree), strict=True)
        points = -np.argsort(rankings[list(chosen)], axis=1).astype(np.float64)
        return table.policy(regions, points, np.zeros(logs.n_actions), self.explore, leaves=True)


def _require_single_actions(like: Logs) -> None:
    if type(like.space) is not OneOf:
        raise ValueError(f'model="tree" picks one action for each row, but these logs have {like.space}')
    if like.action_features is not None and like.action_features.ndim == 3:
        raise ValueError('model="tree" knows actions by their ids, but here each row has its own candidates')
    if like.n_actions > _MOST_ACTIONS:
        raise ValueError(f'model="tree" takes at most {_MOST_ACTIONS:,} actions, got {like.n_actions:,}')


def _doubly_robust(table: Table, seed: int) -> Floats:
    """m(x, a) + [a logged] w (r - m(x, a)), [rows, actions]. Each half of the units gets the other's m."""
    logs, action, reward = table.logs, table.action, table.reward
    first = np.random.default_rng(seed).spawn(1)[0].permutation(table.unit.max() + 1)[table.unit] % 2 == 0
    scores = np.full((len(action), logs.n_actions), reward.mean())
    for own in (first, ~first) if first.any() and not first.all() else ():
        scores[own] = table.take(~own).steps()(table.take(own).binned).clip(0, 1)
    every, cap = np.arange(len(action)), max(2 * logs.n_actions, len(action) ** 0.5)
    w = np.exp(np.minimum(-logs.log_propensity[table.rows], np.log(cap)))
    scores[every, action] += w * (reward - scores[every, action])
    return scores


def _supported(scores: Floats, table: Table) -> Floats:
    """In place. As in a certificate, what the logger could not play earns the least; if never, less still."""
    if table.logs.logging_probs is not None:
        scores[table.logs.logging_probs[table.rows] == 0] = 0
    scores[:, np.bincount(table.action, minlength=scores.shape[1]) == 0] = -1
    return scores


def _rankings(scores: Floats, eligible: Mask | None) -> Rows:
    """What a leaf may choose from, [choices, actions]. A few places are free, and the rest go by score."""
    n_actions, excess = scores.shape[1], scores - scores.mean(axis=1, keepdims=True)
    usual = np.argsort(
        -excess.sum(axis=0, where=True if eligible is None else eligible), kind="stable"
    ).tolist()
    affordable = [
        size for size in range(1, min(n_actions, 4)) if math.perm(n_actions, size) <= _MOST_RANKINGS
    ]
    firsts = itertools.permutations(usual, 1 if eligible is None else max(affordable, default=1))
    return np.array([[*first, *(each for each in usual if each not in first)] for first in firsts])


def _of_rankings(scores: Floats, rankings: Rows, eligible: Mask | None) -> Floats:
    """[rows, choices]: the score of each ranking's first eligible action."""
    if eligible is None:
        return scores.take(rankings[:, 0], axis=1)
    every = np.arange(len(scores))
    return np.column_stack([scores[every, each[eligible[:, each].argmax(axis=1)]] for each in rankings])
