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
from ocbjax.learners.tree._bins import Floats, Question, Rows
from ocbjax.learners.tree._search import Search, leaves
from ocbjax.learners.tree._table import Table
from ocbjax.logs import Logs
from ocbjax.policies import Greedy
from ocbjax.spaces import OneOf
from ocbjax.streams import LogStream, first_row, in_parts

_MOST_ACTIONS = 1000
_MOST_SCORES, _MOST_ROWS = 2**23, 2**19
_MOST_RANKINGS = 30
_FOLDS = 3


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Tree:
    """A `Learner` with the options of `Holdout`. It searches on a sample of logs that are in parts."""

    depth: int
    explore: float = 0.0
    mesh: Mesh | None = None

    def __call__(self, logs: Logs | LogStream, key: Array) -> Greedy:
        _require_single_actions(first_row(logs))
        seed, mesh = seed_of(key), self.mesh
        logs = logs if isinstance(logs, Logs) and not in_parts(logs, mesh) else sample_of(logs, seed, mesh)
        choices = max(logs.n_actions, 0 if logs.eligible is None else _MOST_RANKINGS)
        table = Table.of(logs, fit_schema(logs), min(_MOST_ROWS, _MOST_SCORES // choices), seed)
        unit = logs._units()[table.rows]
        scores, hints = _doubly_robust(table, unit, seed)
        rankings, scores = _choices(scores, None if logs.eligible is None else logs.eligible[table.rows])
        tree = Search(table.binned, scores, unit, hints).run(self.depth)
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


def _doubly_robust(table: Table, unit: Rows, seed: int) -> tuple[Floats, list[Question]]:
    """m(x, a) + [a logged] w (r - m(x, a)), [rows, actions]; and the questions that one of the m asks.

    Each row's m is fitted on the other folds' units. An action that the logger could not have played scores
    the least reward, as it does in a certificate.
    """
    logs, action, reward = table.logs, table.action, table.reward
    fold = np.random.default_rng(seed).spawn(1)[0].permutation(unit.max() + 1)[unit] % _FOLDS
    scores, hints = np.full((len(action), logs.n_actions), reward.mean()), {}
    for own in (fold == each for each in range(_FOLDS)):
        if own.any() and not own.all():
            steps = table.take(~own).steps()
            scores[own] = steps(table.take(own).binned).clip(0, 1)
            hints = {
                (column, (yes == yes[1]).tobytes()): Question(column, yes == yes[1])
                for region in steps.regions
                for column, yes in region
            }
    every, cap = np.arange(len(action)), max(2 * logs.n_actions, len(action) ** 0.5)
    w = np.exp(np.minimum(-logs.log_propensity[table.rows], np.log(cap)))
    scores[every, action] += w * (reward - scores[every, action])
    if logs.logging_probs is not None:
        scores[logs.logging_probs[table.rows] == 0] = 0
    scores[:, np.bincount(action, minlength=logs.n_actions) == 0] = -1
    return scores, list(hints.values())


def _choices(scores: Floats, eligible: np.ndarray | None) -> tuple[Rows, Floats]:
    """What a leaf may choose from: rankings [choices, actions], and their scores [rows, choices].

    A ranking plays its first eligible action. Its first few places are free, and the rest go by mean score.
    """
    n_actions = scores.shape[1]
    offered = np.ones((1, n_actions), bool) if eligible is None else eligible
    usual = np.argsort(
        -np.mean((scores - scores.mean(axis=1, keepdims=True)) * offered, axis=0), kind="stable"
    ).tolist()
    affordable = [
        size for size in range(1, min(n_actions, 4)) if math.perm(n_actions, size) <= _MOST_RANKINGS
    ]
    firsts = itertools.permutations(usual, 1 if eligible is None else max(affordable, default=1))
    rankings = np.array([[*first, *(each for each in usual if each not in first)] for first in firsts])
    every = np.arange(len(scores))
    return rankings, np.column_stack(
        [scores[every, each[offered[:, each].argmax(axis=1)]] for each in rankings]
    )
