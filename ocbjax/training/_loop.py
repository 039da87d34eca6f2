"""A scan over minibatches on the device, which returns to Python only to report and to validate."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array, lax
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax.logs import Logs
from ocbjax.training._minibatches import minibatch_rows, turns_at
from ocbjax.training._optimizers import remembers_curvature, unless_uphill, without_init
from ocbjax.training._progress import progress_bar

Params = TypeVar("Params")

_DEFAULT_OPTIMIZER = optax.adam(1e-2)
_DEFAULT_EPOCHS = 10
_FEWEST_DEFAULT_STEPS = 1000
_DEFAULT_CHECKS = 20


class Loss(Protocol):
    """What `train` minimises: a scalar, with a mapping of named metrics to record beside it."""

    def __call__(
        self, params: Any, batch: Any, key: Array, fixed: Any, /
    ) -> tuple[Array, Mapping[str, Any]]: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Trained(Generic[Params]):
    """The result of `train`.

    Attributes:
        params: the last parameters or, with `validate`, the best.
        history: "loss" and each metric, with one entry for each step taken.
        step: the number of steps that led to `params`.
        validation: the score at each step where `validate` was called.
    """

    params: Params = dataclasses.field(repr=False)
    history: dict[str, NDArray[Any]] = dataclasses.field(repr=False)
    step: int
    validation: dict[int, float]


def train(
    loss: Loss,
    params: Params,
    batch: Any,
    *,
    key: Array,
    fixed: Any = None,
    optimizer: optax.GradientTransformation = _DEFAULT_OPTIMIZER,
    batch_size: int | None = 256,
    steps: int | None = None,
    epochs: int | None = None,
    refresh: Callable[[Params, Any], Any] | None = None,
    validate: Callable[[Params], Any] | None = None,
    check_every: int | None = None,
    patience: int | None = None,
    progress: bool | None = None,
) -> Trained[Params]:
    """Minimise `loss(params, minibatch, key, fixed) -> (scalar, metrics)`.

    As with `jax.jit`, a later call compiles nothing if it has the same `loss` and `optimizer`
    objects, shapes, `batch_size` and `check_every`.

    Args:
        loss: a pure function; each step hands it a fresh key.
        params: any pytree of floats, such as a Flax NNX module. It is not changed.
        batch: all the data, a pytree of arrays whose first axis is the row.
        key: drives the order of the rows and the keys of `loss`.
        fixed: a pytree that `loss` reads but does not train, such as embeddings or an index.
        optimizer: any optax optimiser, also one with a line search.
        batch_size: rows in each step; None means all.
        steps: how long to train. By default 10 epochs, and at least 1,000 steps.
        epochs: the same, in passes over the rows.
        refresh: `(params, fixed) -> fixed`, called at the start and at each check, for an outer
            iteration. L-BFGS then forgets its past steps, which were on another loss.
        validate: scores parameters, larger being better. It is called at the start and at each
            check, and the best parameters are returned.
        check_every: steps between returns to Python; by default a twentieth of the run.
        patience: stop after this many checks in a row with no better score.
        progress: show a bar on stderr; by default on long runs in a terminal or a notebook.

    Raises:
        FloatingPointError: if the loss or a parameter stops being finite.

    >>> def loss(centre, rows, key, fixed):
    ...     return jnp.mean((rows - centre) ** 2), {}
    >>> trained = train(loss, 0.0, jnp.array([1.0, 2.0, 3.0]), key=jax.random.key(0))
    >>> round(float(trained.params), 2), trained.history["loss"].shape
    (2.0, (1000,))
    """
    if isinstance(batch, Logs):
        raise ValueError("batch must be a pytree of arrays: pass logs.batch()")
    if not isinstance(loss, Hashable):
        raise ValueError("loss must be hashable, as a function or a frozen dataclass is")
    batch, fixed = jax.device_put((batch, fixed))
    rows = _count_rows(batch)
    batch_size = rows if batch_size is None else min(rows, _checks.count("batch_size", batch_size))
    steps = _count_steps(steps, epochs, steps_per_epoch=-(-rows // batch_size))
    length = (
        -(-steps // _DEFAULT_CHECKS) if check_every is None else _checks.count("check_every", check_every)
    )
    if patience is not None and validate is None:
        raise ValueError("patience needs validate, whose scores it watches")
    patience = steps if patience is None else _checks.count("patience", patience)

    params = _trainable(params)
    state = _fresh_state(params, optimizer)
    updater = without_init(optimizer)
    shuffle_key, key = jax.random.split(key)
    order = jax.random.permutation(shuffle_key, rows) if batch_size < rows else None
    records, best, best_step = [], params, 0
    scores = {0: float(validate(params))} if validate else {}
    with progress_bar(steps, progress) as report:
        for start in range(0, steps, length):
            stop = min(start + length, steps)
            if refresh:
                fixed = refresh(state[0], fixed)
                state = _fresh_state(state[0], optimizer) if remembers_curvature(state[1]) else state
            state, record, finite = _scan_steps(
                loss, updater, batch_size, length, state, batch, fixed, order, key, start, stop
            )
            records.append({name: np.asarray(values)[: stop - start] for name, values in record.items()})
            _require_finite(records[-1]["loss"], bool(finite), start)
            report(stop, float(records[-1]["loss"].mean()))
            if validate:
                scores[stop] = float(validate(state[0]))
            if not validate or scores[stop] > scores[best_step] or np.isnan(scores[best_step]):
                best, best_step = state[0], stop
            if stop - best_step >= patience * length:
                break
    history = {name: np.concatenate([record[name] for record in records]) for name in records[0]}
    return Trained(best, history, best_step, scores)


@functools.partial(jax.jit, static_argnames=("loss", "optimizer", "batch_size", "length"))
def _scan_steps(
    loss: Loss,
    optimizer: optax.GradientTransformation,
    batch_size: int,
    length: int,
    state: tuple[Any, Any],
    data: Any,
    fixed: Any,
    order: Array | None,
    key: Array,
    start: int,
    stop: int,
) -> tuple[tuple[Any, Any], dict[str, Array], Array]:
    """Steps `start` to `stop`, at most `length` of them: a short last stretch needs no second program."""
    order_key, loss_key = jax.random.split(key)

    def take_step(carry: Any, step: Array) -> tuple[Any, dict[str, Array]]:
        (params, memory), turns = carry
        batch = data
        if order is not None:
            rows, turns = minibatch_rows(order, order_key, step, turns)
            batch = jax.tree.map(lambda column: column[rows], data)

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
        return ((optax.apply_updates(params, updates), memory), turns), {**metrics, "loss": value}

    carry = state, None if order is None else turns_at(order, order_key, start, batch_size)
    take_step = jax.jit(take_step)  # traced once, for its shapes and for the scan
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(take_step, carry, start + jnp.arange(length)[0])[1])

    def step_if_due(carry: Any, step: Array) -> tuple[Any, dict[str, Array]]:
        return lax.cond(step < stop, take_step, lambda carry, _: (carry, blank), carry, step)

    (state, _), record = lax.scan(step_if_due, carry, start + jnp.arange(length))
    return state, record, jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state[0])]).all()


def _fresh_state(params: Any, optimizer: optax.GradientTransformation) -> tuple[Any, Any]:
    # It may hold weak types that a step makes strong, which would compile the scan twice.
    return params, jax.tree.map(_strongly_typed, optimizer.init(params))


def _count_rows(batch: Any) -> int:
    shapes = {jax.tree_util.keystr(path): leaf.shape for path, leaf in jax.tree.leaves_with_path(batch)}
    rows = {shape[:1] for shape in shapes.values()}
    if len(rows) != 1 or rows & {(), (0,)}:
        raise ValueError(f"the arrays of batch must have the same number of rows, at least one; got {shapes}")
    return rows.pop()[0]


def _count_steps(steps: int | None, epochs: int | None, *, steps_per_epoch: int) -> int:
    if steps is not None and epochs is not None:
        raise ValueError("give steps or epochs, not both")
    if steps is not None:
        return _checks.count("steps", steps)
    if epochs is not None:
        return _checks.count("epochs", epochs) * steps_per_epoch
    return max(_DEFAULT_EPOCHS * steps_per_epoch, _FEWEST_DEFAULT_STEPS)


def _trainable(params: Params) -> Params:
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
    return jax.tree.map(_strongly_typed, params)


def _strongly_typed(leaf: Any) -> Array:
    return jnp.asarray(leaf, jnp.result_type(leaf))


def _require_finite(losses: NDArray[Any], params_finite: bool, start: int) -> None:
    bad = np.flatnonzero(~np.isfinite(losses))
    if len(bad) or not params_finite:
        what = f"the loss is {losses[bad[0]]}" if len(bad) else "the parameters are not finite"
        step = start + (bad[0] + 1 if len(bad) else len(losses))
        raise FloatingPointError(f"{what} at step {step}: lower the learning rate, or check the loss")
