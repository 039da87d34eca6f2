"""The certificate of a posterior: the bound on all its rows, with accurate probabilities, in float64."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax import _checks, _devices
from ocbjax.batch import Batch
from ocbjax.certificate import Certificate
from ocbjax.evaluation import Overlap, TargetOnLogs, importance_weights
from ocbjax.learners.pac_bayes._bound import Inequality
from ocbjax.learners.pac_bayes._posterior import Setting, divergences
from ocbjax.logs import Logs
from ocbjax.pac_bayes import lowest_rate
from ocbjax.policies import GaussianPolicy


def certify_posterior(
    policy: GaussianPolicy, logs: Logs, bound: Inequality, setting: Setting, reward_range: tuple[float, float]
) -> Certificate:
    """The improvement is the bound at delta / 2, less an upper bound at delta / 2 on the logger's value.

    The rewards of `logs` are already mapped from `reward_range` to [0, 1].
    """
    on_logs = TargetOnLogs.of(logs, policy)
    probs = on_logs.in_chunks(on_logs.table("PacBayes"))
    _checks.require("the posterior's probabilities", probs, np.isfinite(probs), "must be finite")
    reward, (low, high) = logs.reward, reward_range
    tables = logs.logging_probs.astype(np.float64) if bound.name == "bernstein" else None  # pyright: ignore[reportOptionalMemberAccess]
    batch = Batch(None, logs.action, reward, logs.log_propensity, tables)  # pyright: ignore[reportArgumentType]
    mean, scale = [np.asarray(part, np.float64) for part in (policy.model.mean[...], policy.model.scale)]  # pyright: ignore[reportFunctionMemberAccess]
    with _devices.float64():
        value, at_half, logger = map(
            float, _bounds(bound, probs, batch, mean, scale, jax.device_get(setting))
        )
    w = importance_weights(logs, logs._log_prob_under(probs))
    return Certificate(
        value=low + (high - low) * float(np.clip(value, 0, 1)),
        improvement=(high - low) * (float(np.clip(at_half, 0, 1)) - logger),
        delta=float(setting.delta),
        bound=f"PAC-Bayes {bound.name}",
        rows=len(logs),
        logger_value=low + (high - low) * float(reward.mean()),
        group_limit=None if logs.group is None else len(logs) // logs._count_units(),
        notes=Overlap.of(w, logs.log_propensity).notes(trained_here=True),
    )


@functools.partial(jax.jit, static_argnums=0)
def _bounds(
    bound: Inequality, probs: Array, batch: Batch, mean: Array, scale: Array, setting: Setting
) -> tuple[Array, Array, Array]:
    kls, delta = divergences(mean, scale, setting), setting.delta
    each = delta / setting.choices
    value, at_half = (bound(probs, batch, kls=kls, delta=d, sizes=setting.sizes) for d in (each, each / 2))
    penalty = (math.log(2) - jnp.log(delta)) / setting.sizes.groups
    return value, at_half, 1 - lowest_rate(1 - batch.reward.mean(), penalty)
