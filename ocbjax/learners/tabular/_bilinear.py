"""`Shrunk` for actions with so many products of features that no Newton step can hold them.

    logit E[r | x, f] = [1, x] W [1, f],    with a Gaussian prior for each of W's four blocks

In the principal directions of x and of f the curvature is about diagonal. That scales the steps of L-BFGS,
which cost two products with W each, and stands in for the curvature in MacKay's updates of the priors.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray
from scipy import optimize, sparse, special

from ocbjax._candidates import features_at
from ocbjax._coded import Coded, joined
from ocbjax.logs import Logs
from ocbjax.models import Pairs, pairs_model

Floats = NDArray[np.floating]

_UPDATES, _STEPS = 8, 8
_FIRST_SPREAD, _MOST_VARIANCE = 0.3, 100.0  # the variance that a block adds to a logit; and one weight's
_TINY = 1e-9


@dataclasses.dataclass(frozen=True)
class Bilinear:
    crossed: Floats  # W

    played = True

    @classmethod
    def fit(cls, logs: Logs, seed: int) -> Self:
        sides = logs.context, features_at(logs.action_features, logs.action)
        (x, x_turn, x_spread, x_map), (f, f_turn, f_spread, f_map) = map(_rotated, sides)
        reward, spread = logs.reward, np.outer(x_spread, f_spread)
        block = 2 * (np.arange(len(x_spread)) > 0)[:, None] + (np.arange(len(f_spread)) > 0)[None]

        def sums(values: Floats) -> NDArray[Any]:
            return np.bincount(block.ravel(), values.ravel(), 4)

        def logits_of(crossed: Floats) -> Floats:
            return _paired(x, (x_turn @ crossed @ f_turn.T).astype(np.float32), f).astype(np.float64)

        def loss(scaled: Floats, scale: Floats, precision: Floats) -> tuple[float, Floats]:
            crossed = scaled.reshape(scale.shape) * scale
            logits = logits_of(crossed)
            error = (special.expit(logits) - reward).astype(np.float32)
            slope = x_turn.T @ (x.T @ (f * error[:, None])) @ f_turn + precision * crossed
            value = np.sum(np.logaddexp(0, logits) - reward * logits) + np.sum(precision * crossed**2) / 2
            return float(value), (slope * scale).ravel()

        variance, crossed = np.minimum(_FIRST_SPREAD / (sums(spread) + _TINY), 1), np.zeros(spread.shape)
        crossed[0, 0], freedom = special.logit(np.clip(reward.mean(), _TINY, 1 - _TINY)), 0.0
        for _ in range(_UPDATES):
            variance[0], mean = _MOST_VARIANCE, special.expit(logits_of(crossed))
            noise = np.sum((reward - mean) ** 2) * len(logs) / max(len(logs) - freedom, 1) + _TINY
            dispersion = noise / (noise + np.sum(reward * (1 - reward)))  # 1 for clicks
            curvature, precision = np.sum(mean * (1 - mean)) * spread, dispersion / variance[block]
            scale = (curvature + precision) ** -0.5
            start = (crossed / scale).ravel()
            found = optimize.minimize(
                loss, start, (scale, precision), "L-BFGS-B", True, options={"maxiter": _STEPS}
            )
            crossed, known = found.x.reshape(scale.shape) * scale, sums(curvature * scale**2)
            # The old variance counts as one more square, as in `Shrunk`.
            variance = np.minimum((sums(crossed**2) + variance) / (known + _TINY), _MOST_VARIANCE)
            freedom = known.sum()
        return cls(x_map @ crossed @ f_map.T)

    def extended(self, chunks: Iterable[Logs], mesh: Mesh | None) -> Self:
        """Of logs in parts it sees the sample alone, since each step would read them all."""
        return self

    def model(self, like: Logs, *, only_played: bool = True) -> Pairs:
        return pairs_model(self.crossed)


def _rotated(features: Any) -> tuple[Any, Any, Floats, Floats]:
    """A 1 and the principal components of each row; their mean squares; and the map to them from [1, row].

    The first come as two factors, so that the rows of `Coded` features stay sparse.
    """
    if isinstance(features, Coded):
        base, rest = features.astype(np.float64).as_sum()
        shift = rest.mean(axis=0)
        covariance = (rest.T @ rest).toarray() / len(features) - np.outer(shift, shift)
        spread, mapping = _principal(base + shift, covariance)
        rows = joined(features, np.ones((len(features), 1), np.float32)).as_sum()[1]
        return rows, np.vstack([mapping[1:], np.r_[1, base] @ mapping]), spread, mapping
    mean = features.mean(axis=0, dtype=np.float64)
    centred = (features - mean[None]).astype(np.float32)
    spread, mapping = _principal(mean, centred.T @ centred / len(centred))
    rows = np.column_stack([np.ones(len(centred), np.float32), centred @ mapping[1:, 1:].astype(np.float32)])
    return rows, sparse.eye_array(len(spread), format="csr"), spread, mapping


def _principal(mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    spread, axes = np.linalg.eigh(covariance.astype(np.float64))
    mapping = np.block([[np.ones((1, 1)), -mean[None] @ axes], [np.zeros((len(mean), 1)), axes]])
    return np.r_[1, np.maximum(spread, 0)], mapping


def _paired(x: Any, crossed: Floats, f: Any) -> Floats:
    """x W f for each row. The rows of a sparse side all have as many entries."""
    if isinstance(f, np.ndarray):
        return np.einsum("ij,ij->i", x @ crossed, f)
    total, count = np.zeros(f.shape[0], np.float32), f.shape[0]
    for place, value in zip(f.indices.reshape(count, -1).T, f.data.reshape(count, -1).T, strict=True):
        if isinstance(x, np.ndarray):
            rows, weights = x, crossed.T[place]
        else:
            rows, weights = x.data.reshape(count, -1), crossed[x.indices.reshape(count, -1), place[:, None]]
        total += value * np.einsum("ij,ij->i", rows, weights)
    return total
