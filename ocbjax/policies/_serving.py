"""Running a frozen model on users' contexts."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from ocbjax import _checks
from ocbjax._candidates import Candidates, scores_of
from ocbjax._coded import Coded, dense_cells, dense_rows_at_once, expanded
from ocbjax._columns import Regions, TableEncoder, cells, schema_of
from ocbjax._encoding import ActionEncoder
from ocbjax._linen import without_bridge_keys
from ocbjax._scaling import Standardiser
from ocbjax.policies._lineage import lineage_of, mark_model

Model = Callable[..., Array]

_UNCHANGED = jax.tree_util.Partial(jnp.asarray)
_FEW_ROWS = 4096
_PAIRS_AT_ONCE = 2**15


def frozen(model: Model) -> Model:
    """A copy that later in-place updates of an NNX module do not reach. A function becomes a pytree."""
    copy = jax.tree.map(lambda leaf: leaf, without_bridge_keys(model))
    if callable(model) and jax.tree_util.all_leaves([model]):
        return jax.tree_util.Partial(model)
    mark_model(copy, lineage_of(model))
    return copy


def checked_context(encoder: Model | None, context: Any, *, serving: bool = False) -> Any:
    """A user's rows as a matrix that `encoder` can take."""
    if isinstance(encoder, TableEncoder) and encoder.schema.columns is not None:
        return encoder.schema.checked(context, serving=serving)
    if isinstance(context, dict):
        raise ValueError("this policy knows no column names: give an array, or learn from a data frame")
    if isinstance(context, Tracer):
        return context
    context = _checks.numeric("context", context, ndim=2)
    if cells.all_numbers(context):
        return context
    if cells.is_text(context).any():
        raise ValueError("context holds a table's text, which only a policy learned from a table can read")
    return _checks.finite_matrix("context", context)


def features_of(encoder: Model | None, context: Any) -> Array:
    """The one step from a user's rows to features on the device."""
    context = checked_context(encoder, context)
    return jnp.asarray(context, float) if encoder is None else encoder(context)


def host_features(encoder: Model | None, rows: Any) -> Any:
    """`features_of` checked rows, left in NumPy if they can be: a compiled call moves them faster."""
    if isinstance(encoder, TableEncoder):
        encoder, rows = encoder.scaler, encoder.unscaled(rows)
    if encoder is None:
        return rows.astype(jnp.result_type(float))
    if isinstance(encoder, (Standardiser, Regions)):
        return encoder.scaled(rows)
    with jax.default_matmul_precision("highest"):
        return encoder(rows)


def action_columns_of(encoder: Model | None) -> tuple[str, ...] | None:
    return encoder.schema.names if isinstance(encoder, ActionEncoder) else None


def candidates_of(encoder: Model | None, given: Candidates, context: Any, names: Any = None) -> Candidates:
    """The one step from a user's candidates to those that a model takes."""
    if given.eligible is not None or given.action_features is not None:
        given = given.checked(len(context), action_columns_of(encoder), names)
    if encoder is None or (given.action_features is None and not isinstance(encoder, ActionEncoder)):
        return given
    encode = encoder.compact if isinstance(encoder, ActionEncoder) else encoder
    return given._replace(action_features=encode(given.action_features))


def output_width(model: Model, features: Array, action_features: Any) -> int:
    action_features = Candidates(None, action_features).take(slice(1)).action_features
    # A plain function need not be traceable, and a module that is run may change its state.
    if isinstance(model, jax.tree_util.Partial):
        return np.shape(scores_of(model, features[:1], expanded(action_features)))[-1]
    row = jax.ShapeDtypeStruct((1, *features.shape[1:]), features.dtype)
    return _compiled_apply.eval_shape(model, row, _UNCHANGED, action_features).shape[-1]


def require_room(model: Model, features: Array, action_features: Any = None) -> None:
    """Refuse more outputs than memory holds. Only a large batch pays for asking how wide they are."""
    if not isinstance(features, Tracer) and len(features) > _FEW_ROWS:
        _require_room(len(features), output_width(model, features, action_features))


def _require_room(rows: int, width: int) -> None:
    _checks.fits("the scores of all actions", rows, width, "pass the rows in batches")


def run(
    model: Model, encoder: Model | None, context: Any, finish: Model = _UNCHANGED, action_features: Any = None
) -> Array:
    """`finish` of the model's outputs [n, width], at the precision that certificates assume everywhere."""
    if outputs := in_dense_chunks(
        functools.partial(_run, model, _UNCHANGED), encoder, context, action_features
    ):
        return finish(*outputs)
    return _run(model, finish, encoder, context, action_features)


def in_dense_chunks(
    function: Callable[..., Any], encoder: Model | None, context: Any, action_features: Any = None
) -> list[Array] | None:
    """The joined leaves of `function(encoder, context, action_features)`, if wide features need chunks."""
    schema = schema_of(encoder)
    if not (width := dense_cells(context, action_features) + (schema.coded_width if schema else 0)):
        return None
    context = context if isinstance(context, Coded) else checked_context(encoder, context)
    if (size := dense_rows_at_once(width, len(context))) == len(context):
        return None
    parts = []
    for rows in (slice(start, start + size) for start in range(0, len(context), size)):
        features = Candidates(None, action_features).take(rows).action_features
        parts.append(jax.block_until_ready(jax.tree.leaves(function(encoder, context[rows], features))))
        _require_room(len(context), parts[0][0].shape[-1])
    return [jnp.concatenate(leaves) for leaves in zip(*parts, strict=True)]


def _run(model: Model, finish: Model, encoder: Model | None, context: Any, action_features: Any) -> Array:
    with jax.default_matmul_precision("highest"):
        features = features_of(encoder, context)
        require_room(model, features, action_features)
        if isinstance(model, jax.tree_util.Partial):
            # A function is not compiled, which would pin whatever it closes over to its present values.
            return _apply(model, features, finish, jax.tree.map(jnp.asarray, expanded(action_features)))
        return _compiled_apply(model, features, finish, action_features)


def _apply(model: Model, features: Array, finish: Model, action_features: Any) -> Array:
    outputs = jnp.asarray(_in_blocks(model, features, expanded(action_features)))
    if outputs.shape[:-1] != features.shape[:-1]:
        raise ValueError(
            f"the model must give one row for each context, got {outputs.shape} for {features.shape}"
        )
    return finish(outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32)))


def _in_blocks(model: Model, features: Array, action_features: Any) -> Array:
    """A network of pairs holds many numbers for each, so it takes a large batch a few rows at a time."""
    if action_features is None or features.ndim != 2 or not getattr(model, "_pairwise", False):
        return scores_of(model, features, action_features)
    size, shared = max(_PAIRS_AT_ONCE // action_features.shape[-2], 1), action_features.ndim == 2
    if len(features) <= size:
        return model(features, action_features)
    rows = features, None if shared else action_features
    return jax.lax.map(
        lambda row: model(row[0], action_features if shared else row[1]), rows, batch_size=size
    )


_compiled_apply = jax.jit(_apply)
