"""The reward model that a certificate uses as its control variate, whatever the learner."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray
from scipy import special

from ocbjax import _devices
from ocbjax._candidates import features_at
from ocbjax._columns import Schema, cells
from ocbjax._encoding import Encoding, fit_schema
from ocbjax.learners.tabular._sampling import sample_of, thinned
from ocbjax.learners.tabular._shrunk import Shrunk, most_features
from ocbjax.logs import Logs
from ocbjax.models import host_scores
from ocbjax.policies import run
from ocbjax.streams import LogStream

_MOST_ROWS = 50_000
_MOST_CELLS = 2**22
_WORK = 2**25
_CROSSED = 10  # directions of the context, and of the action features


def control_model(logs: Logs | LogStream, seed: int, mesh: Mesh | None) -> Callable[..., NDArray[np.float64]]:
    """A map from raw contexts, and any action features, to rewards [m, n_actions] within `reward_range`.

    It is `Shrunk`, fitted on a sample of these logs of single actions. Every process gets the same.
    """
    sample = sample_of(logs, seed, mesh)
    sample = thinned(sample, _most_rows(sample.context.shape[1]), seed)
    if (schema := fit_schema(sample)) and schema.columns:
        sample = thinned(sample, _most_rows(sum(column.width for column in schema.columns)), seed)
    if sample.action_features is not None and sample.action_features.ndim == 3:
        sample = thinned(sample, 4 * _MOST_CELLS // sample.action_features[0].size + 1, seed)
    encoding, (low, high) = Encoding.fit(sample), sample.reward_range
    sample = encoding.applied(sample)
    features = sample.action_features
    basis = _principal(sample.context, most_features(sample, _WORK) if features is None else _CROSSED, seed)
    sides = None if features is None else _principal(features_at(features, sample.action), _CROSSED, seed)
    sample = sample._replace(
        context=sample.context @ basis, action_features=None if sides is None else features @ sides
    )
    model, basis, sides = _devices.gathered(
        (Shrunk.fit(sample, seed).model(sample, only_played=False), basis, sides), mesh
    )[0]

    def predict(context: Any, action_features: Any = None) -> NDArray[np.float64]:
        assert encoding.scaler is not None
        context = encoding.scaler.scaled(_features(np.asarray(context), encoding.schema)) @ basis
        if encoding.actions is None:
            logits = host_scores(model, context)
        else:
            logits = np.asarray(
                run(model, None, context, action_features=encoding.actions.compact(action_features) @ sides)
            )
        return np.clip(low + (high - low) * special.expit(logits.astype(np.float64)), low, high)

    return predict


def _most_rows(width: int) -> int:
    return min(_MOST_ROWS, _MOST_CELLS // (width + 1) + 1)


def _principal(context: NDArray[Any], most: int, seed: int) -> NDArray[Any]:
    """Orthonormal directions [features, at most `most`] along which the contexts vary most."""
    if context.shape[1] <= most:
        return np.eye(context.shape[1], dtype=np.float32)
    context = np.asarray(context)
    basis = np.random.default_rng(seed).standard_normal((context.shape[1], most), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(context.T @ (context @ basis))[0]
    return basis


def _features(context: NDArray[Any], schema: Schema | None) -> NDArray[Any]:
    """Text counts as missing in a column where the sample held only numbers."""
    if schema is None or schema.columns is None:
        return context
    numeric = np.array([column.kind == "number" for column in schema.columns], bool)
    return schema.compact(np.where(numeric & cells.is_text(context), np.nan, context))
