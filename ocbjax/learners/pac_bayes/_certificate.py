"""The certificate of a posterior: the bound on all its rows, with accurate probabilities, in float64."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax import _checks, _devices
from ocbjax.batch import Batch
from ocbjax.certificate import Certificate
from ocbjax.evaluation import (
    REFUTATION,
    Audit,
    Claims,
    Overlap,
    TargetOnLogs,
    importance_weights,
    refuted_propensities,
    rival_upper,
)
from ocbjax.learners.pac_bayes._bound import Inequality
from ocbjax.learners.pac_bayes._posterior import Setting, divergences
from ocbjax.logs import Logs
from ocbjax.pac_bayes import lowest_rate
from ocbjax.policies import GaussianPolicy


def certify_posterior(
    policy: GaussianPolicy, logs: Logs, bound: Inequality, setting: Setting, claims: Claims
) -> Certificate:
    """The improvement is the bound at delta / 2, less an upper bound at delta / 2 on the rival's value.

    `logs` are those of `claims`, encoded, and with rewards mapped to [0, 1].
    """
    audit, delta, (low, high) = claims.audit, float(setting.delta), claims.limits
    logs = audit.rounding.corrected(logs)
    on_logs = TargetOnLogs.of(logs, policy)
    probs = on_logs.in_chunks(on_logs.table("PacBayes"))
    _checks.require("the posterior's probabilities", probs, np.isfinite(probs), "must be finite")
    tables, unpaid = _logger(logs, probs, bound, audit) if bound.name == "bernstein" else (None, 0.0)
    batch = Batch(None, logs.action, logs.reward, audit.rounding.log_ends(logs.log_propensity)[1], tables)  # pyright: ignore[reportArgumentType]
    mean, scale = [np.asarray(part, np.float64) for part in (policy.model.mean[...], policy.model.scale)]  # pyright: ignore[reportFunctionMemberAccess]
    with _devices.float64():
        *bounds, logger = map(float, _bounds(bound, probs, batch, mean, scale, jax.device_get(setting)))
    value, at_half, least_mean_weight = np.array(bounds) - unpaid
    overlap = Overlap.of(importance_weights(logs, logs._log_prob_under(probs)), logs.log_propensity)
    faults = audit.faults
    if max(value, least_mean_weight) > 1:
        weights = f"The weights average {overlap.mean:.3g} where at most 1 is expected"
        faults = faults or (refuted_propensities(weights, cause=", or the prior was fitted on these rows"),)
    steady = logs.time is None and claims.inputs.baseline is None
    rival = low + (high - low) * logger if steady else rival_upper(claims, delta / 2)
    return Certificate(
        value=low + (high - low) * float(np.clip(value, 0, 1)),
        improvement=low + (high - low) * float(np.clip(at_half, 0, 1)) - rival,
        delta=delta,
        bound=f"PAC-Bayes {bound.name}",
        rows=len(logs),
        logger_value=low + (high - low) * float(logs.reward.mean()),
        group_limit=None if logs.group is None else len(logs) // logs._count_units(),
        notes=overlap.notes() + audit.rounding.notes,
        faults=faults + claims.inputs.doubts,
        assumptions=audit.assumptions(allows_learning=claims.allows_learning),
        baseline=claims.inputs.rival(audit.like),
        per=None if logs.group is None else "row",
        anytime=False,
    )


def _logger(logs: Logs, probs: Any, bound: Inequality, audit: Audit) -> tuple[Any, float]:
    """The most that its probabilities can be, and by how much that may flatter the Bernstein bound."""
    tables = audit.logger(logs, np.arange(len(logs)))
    half_width = audit.rounding.half_width(tables)
    flattery = probs * 2 * half_width / np.maximum(tables + half_width, bound.tau)
    return tables + half_width, bound.baseline * float(flattery.sum(axis=1).mean())


@functools.partial(jax.jit, static_argnums=0)
def _bounds(
    bound: Inequality, probs: Array, batch: Batch, mean: Array, scale: Array, setting: Setting
) -> tuple[Array, ...]:
    kls, delta = divergences(mean, scale, setting), setting.delta
    # With every reward 1, the value is the weights' mean: a test of the propensities that pays for training.
    rewards = jnp.stack([batch.reward, batch.reward, jnp.ones_like(batch.reward)])
    levels = jnp.stack([delta, delta / 2, REFUTATION]) / setting.choices
    bounds = jax.lax.map(
        lambda row: bound(probs, batch._replace(reward=row[0]), kls=kls, delta=row[1], sizes=setting.sizes),
        (rewards, levels),
    )
    penalty = (math.log(2) - jnp.log(delta)) / setting.sizes.groups
    return *bounds, 1 - lowest_rate(1 - batch.reward.mean(), penalty)
