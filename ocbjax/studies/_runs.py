"""The runs of one setting: of estimators, compiled together, or of learners, one by one."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from ocbjax import _checks
from ocbjax.environments import Population
from ocbjax.evaluation import ESTIMATORS
from ocbjax.intervals import bootstrap, normal
from ocbjax.learners import Holdout, PacBayes, learn
from ocbjax.objectives import Estimator
from ocbjax.studies._draws import Draw, drawing, logs_of
from ocbjax.studies._estimates import estimated
from ocbjax.studies._figures import OfEstimator, OfLearner

_MOST_RUNS_AT_ONCE = 128
_NUMBERS_ON_A_CPU, _NUMBERS_ELSEWHERE = 2**19, 2**24  # the first stay in a core's cache
_UNTRACEABLE = jax.errors.JAXTypeError, jax.errors.JAXIndexError


def of_estimators(
    env: Any,
    target: Any,
    named: Mapping[Any, Any],
    rows: int,
    runs: int,
    key: Array,
    delta: float,
    interval: Any,
    reward_model: Any,
) -> tuple[dict[Any, OfEstimator], list[str]]:
    """With notes for the table."""
    if not (interval is None or callable(interval)) or interval in (normal, bootstrap):
        raise ValueError(
            "interval must be a function (terms, *, delta) that gives a lower bound, like "
            f"intervals.betting_lower, or None for the normal interval; got {interval!r}"
        )
    records = tuple(_record(name, given) for name, given in named.items())
    marginals = any(getattr(record, "_reads", None) == "marginal" for record in records)
    draw, truth = drawing(env, target, reward_model, marginals=marginals), float(env.value(target))
    plan, notes = (records, interval, float(delta), rows), []
    with jax.default_matmul_precision("highest"):
        try:
            found = _together(plan, draw, key, runs, own=type(env) is not Population)
        except _UNTRACEABLE as error:
            notes.append(f"Tracing raised {type(error).__name__}, so runs went one by one.")
            found = np.stack([_run(plan, draw, key, run) for run in range(runs)])
    figures = {}
    for name, (estimates, *ends) in zip(named, found.astype(np.float64).transpose(1, 2, 0), strict=True):
        _checks.require(
            f"the estimates of {name!r}, one to a row,", estimates, np.isfinite(estimates), "must be finite"
        )
        figures[name] = OfEstimator.of(truth, estimates, *ends)
        if np.isnan(ends).any():
            notes.append(
                f"The interval gave NaN for {name}, as a bound on non-negative terms does for others."
            )
    return figures, notes


def of_learners(
    env: Any, named: Mapping[Any, Any], rows: int, runs: int, key: Array, delta: float
) -> dict[Any, OfLearner]:
    for name, learner in named.items():
        if isinstance(learner, type | Estimator) or not (
            callable(learner) or isinstance(learner, Holdout | PacBayes)
        ):
            raise ValueError(
                f"with no target, {name!r} must be a learner: Holdout(), PacBayes() or a function "
                f"(logs, key) -> policy; got {learner!r}"
            )
    found: dict[Any, list[Any]] = {name: [] for name in named}
    for run in range(runs):
        logs = logs_of(env.sample(own := jax.random.fold_in(key, run), rows))
        seed = int(jax.random.bits(jax.random.fold_in(own, 2**31), dtype=np.uint32))
        for name, learner in named.items():
            if callable(learner):
                found[name].append((env.value(learner(logs, jax.random.key(seed))), math.nan, math.nan))
            else:
                result = learn(logs, method=learner, delta=delta, seed=seed, progress=False)
                found[name].append(
                    (env.value(result.policy), result.certificate.value, result.certificate.deploy)
                )
    return {name: OfLearner.of(*np.array(each, float).T) for name, each in found.items()}


def _record(name: Any, given: Any) -> Any:
    record = ESTIMATORS.get(given) if isinstance(given, str) else given
    if isinstance(record, type) or not isinstance(record, Estimator):
        raise ValueError(
            f"{name!r} must be an estimator, such as objectives.IPS() or one of {', '.join(ESTIMATORS)}; got "
            f"{given!r}. To compare learners, give None as the target"
        )
    if record.declare(math.inf).holds_rows:
        raise ValueError(f"{name!r} holds an array for the rows of one log, but every run draws its own")
    return record


def _together(plan: Any, draw: Draw, key: Array, runs: int, *, own: bool) -> np.ndarray:
    """[runs, estimators, 3], from a program whose size does not depend on the number of runs."""
    records, interval = plan[:2]
    functions = [interval, *(each for record in records for each in getattr(record, "__dict__", {}).values())]
    parts = [*map(type, records), *filter(callable, functions)]
    # Users' code may read values that have changed since, so it is traced for each study.
    if not own and all(getattr(part, "__module__", "").startswith("ocbjax.") for part in parts):
        chunk = functools.partial(_compiled_chunk, plan)
    else:
        chunk = jax.jit(functools.partial(_chunk, plan))
    first = np.asarray(chunk(draw, key, 0))
    starts = range(len(first), runs, len(first))
    return np.concatenate([first, *(np.asarray(chunk(draw, key, start)) for start in starts)])[:runs]


def _chunk(plan: Any, draw: Draw, key: Array, start: int) -> Array:
    batch, tables = jax.eval_shape(lambda: draw(key, plan[-1]))
    numbers = max(batch.context.size, tables.scores.size * math.prod(batch.action.shape[1:]))
    room = _NUMBERS_ON_A_CPU if jax.default_backend() == "cpu" else _NUMBERS_ELSEWHERE
    size = min(max(room // numbers, 1), _MOST_RUNS_AT_ONCE)
    return jax.vmap(functools.partial(_run, plan, draw, key))(start + np.arange(size))


def _run(plan: Any, draw: Draw, key: Array, run: Any) -> Array:
    records, interval, delta, rows = plan
    return estimated(records, interval, delta, *draw(jax.random.fold_in(key, run), rows))


_compiled_chunk = jax.jit(_chunk, static_argnums=0)
