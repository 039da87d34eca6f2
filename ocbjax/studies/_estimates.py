"""Any estimator's estimate and interval on one batch, in code that can be compiled."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax._candidates import Candidates
from ocbjax.batch import Batch
from ocbjax.distributions import plackett_luce_slot_log_probs
from ocbjax.evaluation import flipped
from ocbjax.intervals import normal
from ocbjax.objectives import BySlot, Rows, Slots, Vouched, log_marginals, of_eligible, predictions
from ocbjax.spaces import of_action
from ocbjax.studies._draws import Tables, logs_of
from ocbjax.studies._ridge import cross_fitted


def estimated(records: tuple[Any, ...], interval: Any, delta: float, batch: Any, tables: Tables) -> Array:
    """[estimators, 3]: each one's estimate, and the two ends of its interval, in the rewards' units."""
    (low, high), slates = batch.source.reward_range, batch.source.space.slots
    if tables.predicted is not None and not slates:
        tables = tables._replace(predicted=(tables.predicted - low) / (high - low))
    elif not slates and any(record.declare(math.inf).uses_reward_model for record in records):
        tables = tables._replace(predicted=cross_fitted(batch))
    found = []
    for record in records:
        estimator = Vouched(record)
        declared = estimator.declare(math.inf)
        rows = (_slate_rows if slates else _rows)(record, batch, tables)
        terms = jnp.asarray(estimator.row_terms(rows))
        if terms.shape != batch.reward.shape:
            raise ValueError(f"{declared.name} must give a term for each row, got shape {terms.shape}")
        mapped = terms + low / (high - low) * (rows.w - 1) if low and declared.linear else terms
        mean, floor = mapped.mean(), declared.floor
        if interval is None:
            ends = normal(mapped, delta=delta)
        else:  # as in `evaluate`: non-negative terms for both ends, if the estimator has them
            strict = declared.rowwise and declared.bias == "low" and floor > -math.inf
            sides = (terms, estimator.row_terms(flipped(rows))) if strict else (mapped, 1 - mapped)
            shift = floor if strict else 0.0
            lower, upper = (interval(side - shift, delta=delta / 2) + shift for side in sides)
            ends = lower, 1 - upper
        found.append(jnp.stack([mean, *(jnp.clip(end, 0, 1) for end in ends)]))
    return low + (high - low) * jnp.stack(found)


def _rows(record: Any, batch: Any, tables: Tables) -> Rows:
    declared, (low, high) = Vouched(record).declare(math.inf), batch.source.reward_range
    if isinstance(record, BySlot):
        raise ValueError(f"{declared.name} needs an environment of slates, but this has {batch.source.space}")
    probs, pair = jnp.exp(tables.scores), (tables.log_prob, batch.log_propensity)
    if declared.marginal:
        if batch.logging_probs is None:
            raise ValueError(f"{declared.name} needs a Batch with logging_probs")
        pair = log_marginals(probs, batch.logging_probs, _likelihood(record, batch, probs.shape[1]))
    rows = Rows(record.row_weights(*pair), (batch.reward - low) / (high - low))
    predicted = None if tables.predicted is None else of_eligible(tables.predicted, batch.eligible)
    if predicted is not None:
        rows = Rows(rows.w, rows.reward, *(tables.predictions or predictions(probs, predicted, batch.action)))
    if not declared.uses_tables:
        return rows
    source = dataclasses.replace(batch.source, reward_range=(0.0, 1.0))
    return rows._replace(
        batch=batch._replace(reward=rows.reward, source=source), probs=probs, predicted=predicted
    )


def _likelihood(record: Any, batch: Batch, size: int) -> Any:
    if hasattr(record, "_likelihood"):
        return record._likelihood(batch.action, Candidates(batch.eligible, batch.features), size)
    likelihoods = record.likelihoods(logs_of(batch), np.asarray(batch.logging_probs).__getitem__)
    return jnp.asarray(likelihoods(np.arange(len(batch.action))))


def _slate_rows(record: Any, batch: Any, tables: Tables) -> Rows:
    declared, space, action = Vouched(record).declare(math.inf), batch.source.space, batch.action
    log_probs, reward = plackett_luce_slot_log_probs(tables.scores, action), batch.reward / space.slots
    if not isinstance(record, BySlot):
        if declared.uses_reward_model or declared.uses_tables or declared.marginal:
            raise ValueError(f"{declared.name} needs a table of all actions, which slates lack")
        return Rows(record.row_weights(log_probs.sum(axis=1), batch.log_propensity), reward)
    if record._reads == "separate":
        raise ValueError(
            f"{declared.name} needs a logger that draws the slots independently, unlike this one"
        )
    if record._reads == "marginal":
        pair = (table[jnp.arange(len(action))[:, None], :, action] for table in tables.marginals)
    else:
        pair = jnp.exp(log_probs), jnp.exp(batch.slot_log_propensity)
    slots = Slots(record._slot_weights(*pair), batch.slot_reward, jnp.zeros((len(action), 1)))
    if declared.uses_reward_model:
        if tables.predicted is None:
            raise ValueError(f"in a study, {declared.name} needs a reward_model [m, L, n_items]")
        direct = (jnp.exp(space.log_table(tables.scores, action)) * tables.predicted).sum(axis=-1)
        slots = slots._replace(predicted_logged=of_action(tables.predicted, action), direct=direct)
    return Rows(jnp.exp(log_probs.sum(axis=1) - batch.log_propensity), reward, slots=slots)
