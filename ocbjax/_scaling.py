"""Encoders that bring raw contexts to unit scale. Fit them on training rows only.

They work on NumPy input in its own precision, so a large offset is removed before float32 rounds it.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

_FITTED_CELLS = 20_000_000
_FEWEST_FITTED_ROWS = 4096
_TAIL = 0.01
_SOFT_LIMIT = 3.0
_HARD_LIMIT = 20.0
_MOST_WHITENED_FEATURES = 2048
_RIDGE = 0.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Standardiser:
    """3 asinh(z / 3) of each feature's z-score: z itself in the bulk, damped and capped for outliers."""

    centre: Any
    scale: Any

    @classmethod
    def fit(cls, context: NDArray[Any]) -> Self:
        sample = _sample(context)
        low, high = np.quantile(sample, [_TAIL, 1 - _TAIL], axis=0, method="nearest")
        bulk = sample.clip(low, high)
        # A rare feature has no spread in the bulk; its range keeps it from dwarfing the others.
        scale = np.where(high > low, np.maximum(bulk.std(axis=0), (high - low) / 5), np.ptp(sample, axis=0))
        return cls(bulk.mean(axis=0).astype(context.dtype), _or_infinite(scale).astype(context.dtype))

    def __call__(self, context: Any) -> Array:
        z = _z_scores(context, self.centre, self.scale).clip(-_HARD_LIMIT, _HARD_LIMIT).astype(np.float32)
        return jnp.asarray(_SOFT_LIMIT * z.__array_namespace__().asinh(z / _SOFT_LIMIT))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Whitener:
    """An affine map to uncorrelated features, so that one step size suits every direction."""

    centre: Any
    scale: Any
    mixing: Any  # None if there are too many features to decorrelate

    @classmethod
    def fit(cls, context: NDArray[Any], *, centred: bool) -> Self:
        sample = _sample(context)
        centre = np.where(np.ptp(sample, axis=0) > 0, sample.mean(axis=0), sample[0]) * centred
        scale = np.sqrt(np.mean((sample - centre) ** 2, axis=0))
        scale = np.where(scale > 0, scale, scale.max() or 1)
        if sample.shape[1] > _MOST_WHITENED_FEATURES:
            return cls(centre, scale, None)
        z = (sample - centre) / scale
        spread, axes = np.linalg.eigh(z.T @ z / len(z))
        return cls(centre, scale, ((axes / np.sqrt(spread + _RIDGE)) @ axes.T).astype(np.float32))

    def __call__(self, context: Any) -> Array:
        z = jnp.asarray(_z_scores(context, self.centre, self.scale), jnp.float32)
        return z if self.mixing is None else z @ self.mixing

    def inverse(self) -> NDArray[np.float64]:
        """The matrix that takes encoded contexts back to the contexts less `centre`."""
        return np.diag(self.scale) if self.mixing is None else np.linalg.inv(self.mixing) * self.scale


def _sample(context: NDArray[Any]) -> NDArray[np.float64]:
    rows = max(_FITTED_CELLS // max(context.shape[1], 8), _FEWEST_FITTED_ROWS)
    if len(context) > rows:
        context = context[np.random.default_rng(0).choice(len(context), rows, replace=False)]
    return context.astype(np.float64)


def _or_infinite(scale: NDArray[np.float64]) -> NDArray[np.float64]:
    """A feature that never varied taught the model nothing, so it is mapped to 0 for good."""
    return np.where(scale > 0, scale, np.inf)


def _z_scores(context: Any, centre: Any, scale: Any) -> Any:
    if context.shape[-1] != len(centre):
        raise ValueError(
            f"context has {context.shape[-1]} features but the policy was fitted on {len(centre)}"
        )
    return (context - centre[None]) / scale[None]
