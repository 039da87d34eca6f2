"""A reward model h(x, a) + g(x, cluster), where h is fitted to the differences within clusters alone.

Source: Saito, Ren and Joachims (2023).
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy import special

from ocbjax._candidates import scores_of
from ocbjax._chunks import in_chunks, rows_at_once
from ocbjax._provenance import row_hashes
from ocbjax._splits import place_in_group
from ocbjax.logs import Logs
from ocbjax.models import default_models
from ocbjax.objectives._marginal._fitting import Folds, Scores, best_fit, scores_at

_SLOPE = 0.25  # a sigmoid's, for which the default steps are made
_PARTNERS, _LARGEST_CELL = 4, 12
_FEWEST_PAIRED, _FEWEST_CELLS = 0.5, 10


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Summed:
    """Rewards [n, K] in about [0, 1], from a model of actions and a model of clusters."""

    within: Any
    between: Any
    clusters: Array

    _pairwise = True

    def __call__(self, context: Array, action_features: Any = None) -> Array:
        own = scores_of(self.within, context, action_features)
        return _SLOPE * (own + self.between(context)[..., self.clusters])


def fit_in_two_steps(logs: Logs, clusters: NDArray[np.int32], seed: int) -> Scores | None:
    """Cross-fitted. None unless most rows share their context and cluster with a row of another action."""
    folds, rng, cluster = Folds.of(logs, seed), np.random.default_rng(seed), clusters[logs.action]
    context, features, reward = folds.encoded.context, folds.encoded.action_features, folds.encoded.reward
    cell = np.unique(row_hashes(*jax.tree.leaves(context), cluster[:, None]), return_inverse=True)[1]
    # Cut up, a large cell can both train and validate, with no row on both sides.
    part = place_in_group(cell, rng.random(len(cell))) // _LARGEST_CELL
    cell = np.unique(part * len(cell) + cell, return_inverse=True)[1]
    paired = [_pairs(rows, cell, logs.action, rng) for rows in folds.outside]
    for rows, pairs in zip(folds.outside, paired, strict=True):
        if len(np.unique(pairs)) < _FEWEST_PAIRED * len(rows) or len(np.unique(cell[pairs])) < _FEWEST_CELLS:
            return None
    data = jax.device_put((context, features, logs.action, reward))
    starts = default_models(
        None, context.shape[1], logs.n_actions, level=0.5, seed=seed, action_features=features
    )
    models, size = [], rows_at_once(logs.n_actions if features is None else 1)
    for rows, pairs in zip(folds.outside, paired, strict=True):
        within = best_fit(_differences, starts, pairs, cell[pairs[:, 0]], data, seed)
        left = in_chunks(jax.tree_util.Partial(_residuals, within, data=data), np.arange(len(logs)), size)
        level = float(special.expit(left[rows].mean() / _SLOPE))
        flat = default_models(None, context.shape[1], int(clusters.max()) + 1, level=level, seed=seed)
        of_clusters = jax.device_put((data[0], None, cluster, left))
        between = best_fit(_squares, flat, rows, logs._units()[rows], of_clusters, seed)
        models.append(Summed(within, between, jnp.asarray(clusters)))
    return folds.scores(models, logs.reward_range)


def _pairs(
    rows: NDArray[np.intp], cell: NDArray[np.intp], action: NDArray[np.int32], rng: np.random.Generator
) -> NDArray[np.intp]:
    """[m, 2]: each row with a few others of its cell that took other actions."""
    orders = [rows[np.lexsort((rng.random(len(rows)), cell[rows]))] for _ in range(_PARTNERS)]
    pairs = np.concatenate([np.column_stack([order[:-1], order[1:]]) for order in orders])
    return pairs[(np.diff(cell[pairs]) == 0)[:, 0] & (np.diff(action[pairs]) != 0)[:, 0]]


@jax.jit
def _residuals(model: Any, rows: Array, data: Any) -> Array:
    context, features, action, reward = data
    return reward[rows] - _SLOPE * scores_at(model, context, features, rows, action[rows][:, None])[:, 0]


def _differences(model: Any, pairs: Array, key: Any, data: Any) -> tuple[Array, dict[str, Array]]:
    return jnp.mean((_residuals(model, pairs[:, 0], data) - _residuals(model, pairs[:, 1], data)) ** 2), {}


def _squares(model: Any, rows: Array, key: Any, data: Any) -> tuple[Array, dict[str, Array]]:
    return jnp.mean(_residuals(model, rows, data) ** 2), {}
