"""The compiled part of training: a scan over minibatches."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array, lax

from ocbjax.training._minibatches import Rows
from ocbjax.training._optimizers import remembers_curvature, unless_uphill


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
        params = jax.tree.map(_strongly_typed, params)
        return cls(params, jax.tree.map(_strongly_typed, optimizer.init(params)))

    def on_another_loss(self, optimizer: optax.GradientTransformation) -> "State":
        """L-BFGS must forget its past steps."""
        return State.fresh(self.params, optimizer) if remembers_curvature(self.memory) else self


@functools.partial(jax.jit, static_argnames=("loss", "optimizer", "length"))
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
) -> tuple[State, dict[str, Array], Array]:
    """Steps `start` to `stop`, at most `length` of them: a short last stretch needs no second program.

    Returns the state, each step's metrics, and whether the parameters are still finite.
    """
    order_key, loss_key = jax.random.split(key)
    whole = rows.whole() if rows.order is None else None

    def take_step(carry: Any, step: Array) -> tuple[Any, dict[str, Array]]:
        (params, memory), turns = carry
        batch, turns = (whole, None) if rows.order is None else rows.minibatch(order_key, step, turns)

        def objective(params: Any) -> tuple[Array, Mapping[str, Any]]:
            result = loss(params, batch, jax.random.fold_in(loss_key, step), fixed)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
                raise ValueError("loss must return (scalar, metrics), with metrics a dict, even if empty")
            return result

        (value, metrics), grad = jax.value_and_grad(objective, has_aux=True)(params)
        updates, memory = optax.with_extra_args_support(optimizer).update(
            grad, memory, params, value=value, grad=grad, value_fn=lambda params: objective(params)[0]
        )
        updates = unless_uphill(updates, memory, value)
        return (State(optax.apply_updates(params, updates), memory), turns), {**metrics, "loss": value}

    carry = state, None if rows.order is None else rows.turns_at(order_key, start)
    take_step = jax.jit(take_step)  # traced once, for its shapes and for the scan
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(take_step, carry, start + jnp.arange(length)[0])[1])

    def step_if_due(carry: Any, step: Array) -> tuple[Any, dict[str, Array]]:
        return lax.cond(step < stop, take_step, lambda carry, _: (carry, blank), carry, step)

    (state, _), record = lax.scan(step_if_due, carry, start + jnp.arange(length))
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)]).all()
    if rows.layout:  # every process reads the record
        everywhere = jax.sharding.NamedSharding(rows.layout.mesh, jax.sharding.PartitionSpec())
        record = lax.with_sharding_constraint(record, everywhere)
    return state, record, finite


def require_trainable(params: Any) -> None:
    for path, leaf in jax.tree.leaves_with_path(params, is_leaf=lambda node: isinstance(node, nnx.Variable)):
        if isinstance(leaf, nnx.Variable):
            kind, trains = type(leaf).__name__, isinstance(leaf, nnx.Param)
        else:
            kind, trains = jnp.result_type(leaf), jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)
        if not trains:
            raise ValueError(
                f"params{jax.tree_util.keystr(path)} is {kind}, which has no gradient to follow: a model "
                "holds only parameters, so pass keys in, put constants in fixed, and use no BatchNorm"
            )


def _strongly_typed(leaf: Any) -> Array:
    return jnp.asarray(leaf, jnp.result_type(leaf))
