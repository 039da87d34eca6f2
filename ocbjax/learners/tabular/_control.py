"""The reward model that a certificate uses as its control variate, whatever the learner."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray
from scipy import special

from ocbjax import _devices
from ocbjax._columns import Schema, cells
from ocbjax._encoding import encoded, fit_schema
from ocbjax._scaling import Standardiser
from ocbjax.learners.tabular._sampling import sample_of, thinned
from ocbjax.learners.tabular._shrunk import Shrunk, most_features
from ocbjax.logs import Logs
from ocbjax.streams import LogStream, in_parts

_MOST_ROWS = 50_000
_MOST_CELLS = 2**22
_WORK = 2**25


def control_model(
    logs: Logs | LogStream, seed: int, mesh: Mesh | None
) -> Callable[[Any], NDArray[np.float64]]:
    """A map from raw contexts [m, features] to expected rewards [m, n_actions], within `reward_range`.

    It is `Shrunk`, fitted on a sample of these logs of single actions. Every process gets the same.
    """
    sample = logs if isinstance(logs, Logs) and not in_parts(logs, mesh) else sample_of(logs, seed, mesh)
    sample = thinned(sample, _most_rows(sample.context.shape[1]), seed)
    schema = fit_schema(sample)
    if schema and schema.columns:
        sample = thinned(sample, _most_rows(sum(column.width for column in schema.columns)), seed)
    sample = encoded(sample, schema)
    scaler, (low, high) = Standardiser.fit(sample.context), sample.reward_range
    context = scaler.scaled(sample.context)
    basis = _principal(context, most_features(sample, _WORK), seed)
    fit = Shrunk.fit(sample._replace(context=context @ basis)._in_unit_range(), seed)
    kernel, bias = _devices.gathered(((basis @ fit.kernel).astype(np.float32), fit.bias), mesh)[0]

    def predict(context: Any) -> NDArray[np.float64]:
        logits = scaler.scaled(_features(np.asarray(context), schema)) @ kernel + bias
        return np.clip(low + (high - low) * special.expit(logits), low, high)

    return predict


def _most_rows(width: int) -> int:
    return min(_MOST_ROWS, _MOST_CELLS // (width + 1) + 1)


def _principal(context: NDArray[Any], most: int, seed: int) -> NDArray[Any]:
    """Orthonormal directions [features, at most `most`] along which the contexts vary most."""
    if context.shape[1] <= most:
        return np.eye(context.shape[1], dtype=np.float32)
    basis = np.random.default_rng(seed).standard_normal((context.shape[1], most), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(context.T @ (context @ basis))[0]
    return basis


def _features(context: NDArray[Any], schema: Schema | None) -> NDArray[Any]:
    """Text counts as missing in a column where the sample held only numbers."""
    if schema is None or schema.columns is None:
        return context
    numeric = np.array([column.kind == "number" for column in schema.columns], bool)
    return schema.encode(np.where(numeric & cells.is_text(context), np.nan, context))
