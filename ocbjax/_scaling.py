"""Encoders that bring raw contexts to unit scale. Fit them on training rows only.

They work on NumPy input in its own precision, so a large offset is removed before float32 rounds it.
`Coded` input stays coded.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax._coded import Coded

_FITTED_CELLS = 20_000_000
_FEWEST_FITTED_ROWS = 4096
_TAIL = 0.01
_SOFT_LIMIT = 3.0
_HARD_LIMIT = 20.0
_MOST_WHITENED_FEATURES = 2048
_RIDGE = 0.01
_LARGE_OFFSET = 3.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ZScores:
    """(context - centre) / scale, for each feature."""

    centre: Any
    scale: Any
    # The features whose spread float32 would round away, such as timestamps.
    fragile: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, context: NDArray[Any], centre: NDArray[np.float64], scale: NDArray[np.float64]) -> Self:
        dtype = np.promote_types(context.dtype, np.float32)
        fragile = (np.abs(centre) * np.finfo(np.float32).eps > 0.01 * scale) & (dtype == np.float64)
        return cls(_frozen(centre, dtype), _frozen(scale, dtype), tuple(np.flatnonzero(fragile).tolist()))

    def __call__(self, context: Any) -> Any:
        if context.shape[-1] != len(self.centre):
            raise ValueError(
                f"context has {context.shape[-1]} features but the policy was fitted on {len(self.centre)}"
            )
        if isinstance(context, Coded):
            return context.by_feature(self)
        shape = (1,) * (context.ndim - 1) + self.centre.shape
        z = (context - self.centre.reshape(shape)) / self.scale.reshape(shape)
        if self.fragile and np.float32 in (context.dtype, z.dtype):
            raise ValueError(
                f"float32 cannot hold feature {self.fragile[0]}, whose offset dwarfs its spread: pass "
                "float64 NumPy contexts outside jit, or subtract the offset before learning"
            )
        return z


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Standardiser:
    """3 asinh(z / 3) of each feature's z-score: z itself in the bulk, damped and capped for outliers."""

    z_scores: ZScores

    @classmethod
    def fit(cls, context: NDArray[Any], *, constant_scale: float = np.inf) -> Self:
        """A feature that never varied gets `constant_scale`. By default it is mapped to 0 for good."""
        sample = _sample(context)
        low, high = np.quantile(sample, [_TAIL, 1 - _TAIL], axis=0, method="nearest")
        extent = np.ptp(sample, axis=0)
        bulk = sample.clip(low, high, out=sample)
        # A rare feature has no spread in the bulk; its range keeps it from dwarfing the others.
        scale = np.where(high > low, np.maximum(bulk.std(axis=0), (high - low) / 5), extent)
        return cls(ZScores.of(context, bulk.mean(axis=0), np.where(scale > 0, scale, constant_scale)))

    def __call__(self, context: Any) -> Array:
        return jax.device_put(self.scaled(context))  # unlike `jnp.asarray`, it compiles nothing

    def scaled(self, context: Any) -> Any:
        """The same, in NumPy if the context is."""
        if isinstance(context, Coded):
            return context.by_feature(jax.tree_util.Partial(Standardiser.scaled, self))
        z = self.z_scores(context).clip(-_HARD_LIMIT, _HARD_LIMIT).astype(np.float32)
        return _SOFT_LIMIT * z.__array_namespace__().asinh(z / _SOFT_LIMIT)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Whitener:
    """An affine map to uncorrelated features, so that one step size suits every direction."""

    z_scores: ZScores
    mixing: Any  # None if there are too many features to decorrelate

    @classmethod
    def fit(cls, context: NDArray[Any]) -> Self:
        sample = _sample(context)
        varies = np.ptp(sample, axis=0) > 0
        mean = np.where(varies, sample.mean(axis=0), sample[0])
        # Only large offsets go: centring would bury the direction of a short embedding under the mean.
        centre = np.where(np.abs(mean) > _LARGE_OFFSET * sample.std(axis=0), mean, 0)
        scale = np.sqrt(np.mean((sample - centre) ** 2, axis=0))
        z_scores = ZScores.of(
            context, centre, np.where(varies, scale, np.maximum(np.abs(mean), scale.max() or 1))
        )
        if sample.shape[1] > _MOST_WHITENED_FEATURES:
            return cls(z_scores, None)
        z = z_scores(sample)
        spread, axes = np.linalg.eigh(z.T @ z / len(z))
        return cls(z_scores, _frozen((axes / np.sqrt(spread + _RIDGE)) @ axes.T, np.float32))

    def __call__(self, context: Any) -> Any:
        z = self.z_scores(context)
        return z.finished_by(self) if isinstance(z, Coded) else self.finish(z)

    def finish(self, z: Any) -> Array:
        z = jnp.asarray(z, jnp.float32)
        return z if self.mixing is None else z @ self.mixing

    def inverse(self) -> NDArray[np.float64]:
        """The matrix [features + 1, features] that takes [encoded context, 1] back to the context."""
        unmixing = np.eye(len(self.z_scores.scale)) if self.mixing is None else np.linalg.inv(self.mixing)
        return np.vstack([unmixing * self.z_scores.scale, self.z_scores.centre]).astype(np.float64)


def _frozen(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """A read-only copy, since a change in place would slip past a policy's certificate."""
    copy = array.astype(dtype)
    copy.flags.writeable = False
    return copy


def _sample(context: NDArray[Any]) -> NDArray[np.float64]:
    rows = max(_FITTED_CELLS // max(context.shape[1], 8), _FEWEST_FITTED_ROWS)
    if len(context) > rows:
        context = context[np.random.default_rng(0).choice(len(context), rows, replace=False)]
    return np.array(context, np.float64)
