"""Training under `vmap` or `jit`, where nothing may return to Python."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state

from ocbjax.training._steps import State
from ocbjax.training._trained import Trained


def is_traced() -> bool:
    """The arguments cannot tell: a swept learning rate hides inside its optimiser."""
    here = get_opaque_trace_state()
    with jax.core.eval_context():  # pyright: ignore[reportAttributeAccessIssue]
        return here != get_opaque_trace_state()


def train_traced(
    scan: Callable[[State, Any, Array, Array], tuple[State, dict[str, Array], Array]],
    state: State,
    fixed: Any,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    length: int,
    refresh: Callable[[Any, Any], Any] | None,
    validate: Callable[[Any], Any] | None,
) -> Trained[Any]:
    """The steps of `train`, with its checks as an outer scan. A run that diverges ends in NaN."""

    def score_of(params: Any) -> Array:
        return jnp.asarray(validate(params) if validate else jnp.nan, float)

    def stretch(carry: Any, stop: Array) -> tuple[Any, Any]:
        state, fixed, best = carry
        state, record, finite = scan(state, fixed, (stop - 1) // length * length, stop)
        score = score_of(state.params)
        better = (score > best[0]) | jnp.isnan(best[0])
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), (score, state.params, stop), best)
        if refresh:
            state, fixed = state.on_another_loss(optimizer), refresh(state.params, fixed)
        return (state, fixed, best), (record, score, finite)

    stops = [*range(length, steps, length), steps]
    first = score_of(state.params), state.params, jnp.asarray(0)
    carry = state, refresh(state.params, fixed) if refresh else fixed, first
    (_, _, (_, params, step)), (records, scores, finite) = lax.scan(stretch, carry, jnp.array(stops))
    history = {name: jnp.concatenate(values)[:steps] for name, values in records.items()}
    sound = finite.all() & jnp.isfinite(history["loss"]).all()
    params = jax.tree.map(lambda leaf: jnp.where(sound, leaf, jnp.nan), params)
    validation = dict(zip([0, *stops], [first[0], *scores], strict=True)) if validate else {}
    return Trained(params, history, step, validation)  # pyright: ignore[reportArgumentType]
