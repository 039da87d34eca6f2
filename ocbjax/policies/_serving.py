"""Running a frozen model on users' contexts."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import Tracer

from ocbjax import _checks

Model = Callable[[Any], Array]

_UNCHANGED = jax.tree_util.Partial(jnp.asarray)


def frozen(model: Model) -> Model:
    """A copy that later in-place updates of an NNX module do not reach. A function becomes a pytree."""
    if callable(model) and jax.tree_util.all_leaves([model]):
        return jax.tree_util.Partial(model)
    return jax.tree.map(lambda leaf: leaf, model)


def features_of(encoder: Model | None, context: Any) -> Array:
    if not isinstance(context, Tracer):
        context = _checks.finite_matrix("context", context)
    return jnp.asarray(context, float) if encoder is None else encoder(context)


def run(model: Model, encoder: Model | None, context: Any, finish: Model = _UNCHANGED) -> Array:
    """`finish` of the model's outputs [n, width], at the precision that certificates assume everywhere."""
    with jax.default_matmul_precision("highest"):
        features = features_of(encoder, context)
        # A function is not compiled, which would pin whatever it closes over to today's values.
        apply = _apply if isinstance(model, jax.tree_util.Partial) else _compiled_apply
        return apply(model, features, finish)


def _apply(model: Model, features: Array, finish: Model) -> Array:
    outputs = jnp.asarray(model(features))
    if outputs.shape[:-1] != features.shape[:-1]:
        raise ValueError(
            f"the model must give one row for each context, got {outputs.shape} for {features.shape}"
        )
    return finish(outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32)))


_compiled_apply = jax.jit(_apply)
