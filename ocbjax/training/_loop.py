"""The host's side of training: it hands steps to the devices, and validates, saves and reports."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _checks, _devices
from ocbjax._linen import without_bridge_keys
from ocbjax.training import _steps
from ocbjax.training._checkpoints import Checkpoints, Identity, Record, joined
from ocbjax.training._feeds import Resident, Streamed, feed_of
from ocbjax.training._optimizers import without_init
from ocbjax.training._progress import progress_bar
from ocbjax.training._sharding import plain, replicated
from ocbjax.training._steps import Loss, State, require_trainable
from ocbjax.training._traced import is_traced, train_traced
from ocbjax.training._trained import Params, Trained

_DEFAULT_OPTIMIZER = optax.adam(1e-2)
_DEFAULT_EPOCHS = 10
_FEWEST_DEFAULT_STEPS = 1000
_DEFAULT_CHECKS = 20
_STEPS_TO_RECOGNISE_A_RUN = 2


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
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Trained[Params]:
    """Minimise `loss(params, minibatch, key, fixed) -> (scalar, metrics)`.

    As with `jax.jit`, a later call compiles nothing if it has the same `loss` and `optimizer`
    objects, shapes, `batch_size` and `check_every`.

    Under `jax.vmap` or `jax.jit` the whole run is one program, for sweeps over keys or hyperparameters,
    an objective's own included. Then `refresh` and `validate` must be JAX functions, and a run that
    diverges returns NaN parameters.

    Args:
        loss: a pure function; each step hands it a fresh key.
        params: any pytree of floats, such as a Flax NNX module or a Linen one in `nnx.bridge.ToNNX`. It is
            not changed.
        batch: all the data, a pytree of arrays whose first axis is the row; or `LogStream.batch()`.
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
        mesh: split the rows over these devices, which changes the result by rounding only. If it spans
            processes, each passes its own rows; the first one's `params`, `fixed` and `key` are used,
            and the scores of `validate` are averaged.
        checkpoint: a folder in which to save the run at each check. The same call resumes from it.
        progress: show a bar on stderr; by default on long runs in a terminal or a notebook.

    Raises:
        FloatingPointError: if the loss or a parameter stops being finite.

    >>> import jax.numpy as jnp
    >>> def loss(centre, rows, key, fixed):
    ...     return jnp.mean((rows - centre) ** 2), {}
    >>> trained = train(loss, 0.0, jnp.array([1.0, 2.0, 3.0]), key=jax.random.key(0))
    >>> round(float(trained.params), 2), trained.history["loss"].shape
    (2.0, (1000,))
    """
    if not isinstance(loss, Hashable):
        raise ValueError("loss must be hashable, as a function or a frozen dataclass is")
    if patience is not None and validate is None:
        raise ValueError("patience needs validate, whose scores it watches")
    if (traced := is_traced()) and not (patience is mesh is checkpoint is None):
        raise ValueError("patience, mesh and checkpoint need the host, so they do not work under vmap or jit")
    params, fixed = without_bridge_keys(params), without_bridge_keys(fixed)
    require_trainable(params)
    mesh = _devices.checked_mesh(mesh)
    if checkpoint is not None and jax.process_count() > 1 and not _devices.spans_processes(mesh):
        raise ValueError("under jax.distributed, checkpoint needs a mesh that spans every process")
    feed = feed_of(batch, batch_size, key, mesh)
    steps = _count_steps(steps, epochs, steps_per_epoch=feed.steps_per_epoch)
    length = (
        -(-steps // _DEFAULT_CHECKS) if check_every is None else _checks.count("check_every", check_every)
    )
    if traced:
        loss = functools.partial(loss)  # hashed by identity, since a traced setting has no hash
        # A short last stretch costs as much as the others.
        length = min(length, steps) if refresh or validate else steps
    patience = steps if patience is None else _checks.count("patience", patience)
    settings = steps, length, patience, batch_size, bool(refresh), bool(validate)
    _devices.require_same("options", str((*settings, checkpoint is None)), mesh)
    stepper = _Stepper(loss, without_init(optimizer), length, feed, replicated(key, mesh), mesh)
    state = replicated(State.fresh(params, optimizer), mesh)
    if traced:
        checks = {"refresh": refresh, "validate": validate}
        return train_traced(stepper.scan, state, fixed, optimizer, steps=steps, length=length, **checks)

    def score(params: Params) -> float:
        assert validate
        return float(np.mean(_devices.gathered(float(validate(params)), mesh)))

    best = params = plain(state.params, mesh)
    scores = {0: score(params)} if validate else {}
    placed, saved, records, step, best_step = replicated(fixed, mesh), None, [], 0, 0
    with progress_bar(steps, progress) as report:
        while step < steps and step - best_step < patience * length:
            if refresh:
                fixed = refresh(params, fixed)
                state, placed = replicated((state.on_another_loss(optimizer), fixed), mesh)
            if checkpoint is not None and saved is None:
                # `refresh` and `validate` may remember, so a resumed run shows them every check again.
                identity = stepper.identity(settings, state, placed)
                saved = Checkpoints(checkpoint, identity, mesh, keep_all=bool(refresh or validate))
            if saved and (restored := saved.restore_next(state)):
                step, state, record = restored
                state = replicated(state, mesh)
                records.append(record)
            else:
                start, step = step, min(step + length, steps)
                state, record = stepper.advance(state, placed, start, step)
                records.append(record)
                if saved:
                    saved.save(step, state, records)
            report(step, float(record["loss"][-length:].mean()))
            params = plain(state.params, mesh)
            if validate:
                scores[step] = score(params)
            if not validate or scores[step] > scores[best_step] or np.isnan(scores[best_step]):
                best, best_step = params, step
    return Trained(best, joined(records), best_step, scores)


@dataclasses.dataclass(frozen=True)
class _Stepper:
    """All that stays the same from one check to the next."""

    loss: Loss
    optimizer: optax.GradientTransformation
    length: int
    feed: Resident | Streamed
    key: Array
    mesh: Mesh | None

    def advance(self, state: State, fixed: Any, start: int, stop: int) -> tuple[State, Record]:
        records = []
        for rows, first, last in self.feed.between(start, stop):
            state, record, finite = self._scan(rows, state, fixed, first, last)
            records.append({name: np.asarray(values)[: last - first] for name, values in record.items()})
            _require_finite(records[-1]["loss"], bool(finite), first)
        return state, joined(records)

    def scan(self, state: State, fixed: Any, start: Any, stop: Any) -> Any:
        """`advance`, for steps that are not known yet."""
        if isinstance(self.feed, Streamed):
            raise ValueError("a stream is read on the host, so it does not work under vmap or jit")
        return self._scan(self.feed.rows, state, fixed, start, stop, static=True)

    def identity(self, settings: Any, state: State, fixed: Any) -> Identity:
        later, record = self.advance(state, fixed, 0, min(_STEPS_TO_RECOGNISE_A_RUN, self.length))
        moved = jax.tree.map(np.subtract, *jax.device_get((later.params, state.params)))
        # Checkpoints of every format hold the second half of the key.
        key = _devices.checksum(plain(jax.random.key_data(jax.random.split(self.key)), self.mesh)[1])
        own, data = (settings, key, _options_of(self.loss)), (self.feed.sample, _readable(fixed))
        return Identity.of(own, data, (moved, *record["loss"]), self.mesh)

    def _scan(self, rows: Any, state: State, fixed: Any, start: Any, stop: Any, **options: bool) -> Any:
        return _steps.scan_steps(
            self.loss, self.optimizer, self.length, state, rows, fixed, self.key, start, stop, **options
        )


def _options_of(loss: Loss) -> str:
    """Those of a named objective. Another loss's text may differ from one run to the next."""
    named = type(loss).__module__.startswith("ocbjax.objectives")
    return re.sub(r" at 0x\w+", "", repr(loss)) if named else ""


def _readable(tree: Any) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if leaf.is_fully_addressable or leaf.is_fully_replicated]


def _count_steps(steps: int | None, epochs: int | None, *, steps_per_epoch: int) -> int:
    if steps is not None and epochs is not None:
        raise ValueError("give steps or epochs, not both")
    if steps is not None:
        return _checks.count("steps", steps)
    if epochs is not None:
        return _checks.count("epochs", epochs) * steps_per_epoch
    return max(_DEFAULT_EPOCHS * steps_per_epoch, _FEWEST_DEFAULT_STEPS)


def _require_finite(losses: NDArray[Any], params_finite: bool, start: int) -> None:
    bad = np.flatnonzero(~np.isfinite(losses))
    if len(bad) or not params_finite:
        what = f"the loss is {losses[bad[0]]}" if len(bad) else "the parameters are not finite"
        step = start + (bad[0] + 1 if len(bad) else len(losses))
        raise FloatingPointError(f"{what} at step {step}: lower the learning rate, or check the loss")
