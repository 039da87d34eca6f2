"""The compiled part of training: a scan over minibatches."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from ocbjax._linen import is_bridge
from ocbjax.training._minibatches import Rows
from ocbjax.training._optimizers import remembers_curvature, unless_uphill

_LONGEST_BLOCK = 64
_PLACES_AT_ONCE = 2**22

# The first operand on a CPU, and else the second. `lax.platform_dependent` would lower to a conditional.
_on_cpu_else = Primitive("on_cpu_else")
_on_cpu_else.def_impl(lambda on_cpu, _: on_cpu)
_on_cpu_else.def_abstract_eval(lambda on_cpu, _: on_cpu)
mlir.register_lowering(_on_cpu_else, lambda _, on_cpu, elsewhere: [elsewhere])
mlir.register_lowering(_on_cpu_else, lambda _, on_cpu, elsewhere: [on_cpu], platform="cpu")


class Loss(Protocol):
    """What `train` minimises: a scalar, with a mapping of named metrics to record beside it."""

    def __call__(
        self, params: Any, batch: Any, key: Array, fixed: Any, /
    ) -> tuple[Array, Mapping[str, Any]]: ...


class State(NamedTuple):
    params: Any
    memory: optax.OptState

    @classmethod
    def fresh(cls, params: Any, optimizer: optax.GradientTransformation) -> "State":
        # Weak types, which a step makes strong, would compile the scan twice.
        params = jax.device_put(jax.tree.map(_strongly_typed, params))
        return cls(params, jax.tree.map(_strongly_typed, optimizer.init(_trained_part(params))))

    def on_another_loss(self, optimizer: optax.GradientTransformation) -> "State":
        """L-BFGS must forget its past steps."""
        return State.fresh(self.params, optimizer) if remembers_curvature(self.memory) else self


@functools.partial(jax.jit, static_argnames=("loss", "optimizer", "length", "static"))
def scan_steps(
    loss: Loss,
    optimizer: optax.GradientTransformation,
    length: int,
    state: State,
    rows: Rows,
    fixed: Any,
    key: Array,
    start: Any,
    stop: Any,
    static: bool = False,
) -> tuple[State, dict[str, Array], Array]:
    """Steps `start` to `stop`, at most `length` of them: a short last stretch needs no second program.

    A GPU waits for the host at each conditional, and at each turn of a loop of unknown length. So steps
    go in blocks of a fixed size, and those of the last block that pass `stop` are run and discarded.
    A CPU ends that block early. With `static`, every loop has its full length, as `jax.grad` needs.

    Returns the state, each step's metrics, and whether the parameters are still finite.
    """
    whole = rows.whole() if rows.batch_size is None else None
    longest = _LONGEST_BLOCK if rows.batch_size is None else -(-_PLACES_AT_ONCE // rows.batch_size)
    blocks = -(-length // min(longest, _LONGEST_BLOCK))
    size = -(-length // blocks)

    @jax.jit  # traced once, for its shapes and for the loop
    def take_step(state: State, places: Any, first: Array, place: Any) -> tuple[State, dict[str, Array]]:
        params, memory, step = _trained_part(state.params), state.memory, first + place
        batch = whole if places is None else rows.take(places[place])

        def objective(params: Any) -> tuple[Array, Mapping[str, Any]]:
            result = loss(_filled_from(state.params, params), batch, jax.random.fold_in(key, step), fixed)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
                raise ValueError("loss must return (scalar, metrics), with metrics a dict, even if empty")
            return result

        (value, metrics), grad = jax.value_and_grad(objective, has_aux=True)(params)
        updates, memory = optax.with_extra_args_support(optimizer).update(
            grad, memory, params, value=value, grad=grad, value_fn=lambda params: objective(params)[0]
        )
        updates = unless_uphill(updates, memory, value)
        params = _filled_from(state.params, optax.apply_updates(params, updates))
        return State(params, memory), {**metrics, "loss": value}

    def take_block(block: Array, carry: Any) -> Any:
        first = start + block * size
        places = rows.places(key, first, size)

        def take_if_due(place: Array, carry: Any) -> Any:
            (old, record), step = carry, first + place
            new, metrics = take_step(old, places, first, jnp.asarray(place, int))
            due = step < stop if static else _on_cpu_else.bind(jnp.array(True), step < stop)
            write = functools.partial(lax.dynamic_update_index_in_dim, index=step - start, axis=0)
            return optax.tree.where(due, new, old), jax.tree.map(write, record, metrics)

        count = size if static else _on_cpu_else.bind(jnp.minimum(stop - first, size), jnp.asarray(size))
        return lax.fori_loop(0, count, take_if_due, carry)

    start = jnp.asarray(start, int)
    metrics = jax.eval_shape(lambda: take_step(state, rows.places(key, start, size), start, start)[1])
    record = jax.tree.map(lambda value: jnp.zeros((blocks * size, *value.shape), value.dtype), metrics)
    needed = blocks if static or blocks == 1 else -((start - stop) // size)
    state, record = lax.fori_loop(0, needed, take_block, (state, record))
    record = jax.tree.map(lambda column: column[:length], record)
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)]).all()
    if rows.layout:  # every process reads the record
        everywhere = jax.sharding.NamedSharding(rows.layout.mesh, jax.sharding.PartitionSpec())
        record = lax.with_sharding_constraint(record, everywhere)
    return state, record, finite


def require_trainable(params: Any) -> None:
    parts = jax.tree.leaves_with_path(params, is_leaf=lambda node: _is_variable(node) or is_bridge(node))
    for path, leaf in parts:
        if is_bridge(leaf):  # Linen sees to it that its other variables are only read
            continue
        if isinstance(leaf, nnx.Variable):
            kind, trains = type(leaf).__name__, isinstance(leaf, nnx.Param)
        else:
            kind, trains = jnp.result_type(leaf), jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)
        if not trains:
            raise ValueError(
                f"params{jax.tree_util.keystr(path)} is {kind}, which has no gradient to follow: a model "
                "holds only parameters, so pass keys in, put constants in fixed, and use no BatchNorm"
            )


def _trained_part(params: Any) -> Any:
    """With None for a bridged module's batch statistics, which even weight decay must not move."""
    return jax.tree.map(lambda node: None if _is_held(node) else node, params, is_leaf=_is_variable)


def _filled_from(params: Any, trained: Any) -> Any:
    return jax.tree.map(lambda old, new: old if _is_held(old) else new, params, trained, is_leaf=_is_variable)


def _is_variable(node: Any) -> bool:
    return isinstance(node, nnx.Variable)


def _is_held(node: Any) -> bool:
    return _is_variable(node) and not isinstance(node, nnx.Param)


def _strongly_typed(leaf: Any) -> Any:
    # `jnp.asarray` would compile a program for each shape of NumPy array.
    return (jnp if isinstance(leaf, Array) else np).asarray(leaf, jnp.result_type(leaf))
