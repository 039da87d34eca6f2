"""An estimate of a policy's value, with an interval and the diagnostics that qualify it."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from ocbjax import _checks, _devices
from ocbjax._provenance import reuse_warning
from ocbjax.evaluation._estimation import Estimation
from ocbjax.evaluation._evidence import Evidence
from ocbjax.evaluation._extent import Extent
from ocbjax.evaluation._intervals import ASYMPTOTIC, FINITE_SAMPLE
from ocbjax.evaluation._pairing import is_regularised, obstacle
from ocbjax.evaluation._parts import in_parts, own_parts
from ocbjax.evaluation._predictions import predict
from ocbjax.evaluation._report import Report
from ocbjax.evaluation._summary import summarise
from ocbjax.evaluation._target import prepared
from ocbjax.evaluation._weights import Target
from ocbjax.logs import Logs
from ocbjax.objectives import IPS, SNIPS, ControlVariate, Direct, DoublyRobust
from ocbjax.objectives._estimates import Weighted
from ocbjax.streams import LogStream

Record = IPS | SNIPS | ControlVariate | Direct | DoublyRobust

_RECORDS = IPS(), SNIPS(), ControlVariate(), Direct(), DoublyRobust(), DoublyRobust(self_normalised=True)
_ESTIMATORS: dict[str, Weighted | Direct] = {record._name: record for record in _RECORDS}
_ROUNDING = 1e-5


def evaluate(
    logs: Logs | LogStream,
    target: Target,
    *,
    estimator: str | Record = "ips",
    interval: str | None = None,
    reward_model: Any = None,
    weight_limit: float | None = None,
    delta: float = 0.05,
    group_limit: int | None = None,
    mesh: Mesh | None = None,
) -> Report:
    """Estimate a fixed policy's value, with an interval.

    By default, with weights w, rewards r mapped to [0, 1], and L the bound of `intervals.betting_lower`
    at delta / 2, the estimate is mean(w r) and the interval is [L(w r), 1 - L(w (1 - r))]. That interval
    stays valid for actions that the logger never plays: each end assumes the worst of them.
    Every other estimator, and every asymptotic interval, needs the logger to cover the target.

    Args:
        logs: rows on which the target was not fitted.
        target: a policy, [n] probabilities of the logged actions, or [n, n_actions]; for multi-label
            logs, each label's probability [n, n_labels].
        estimator: "ips", "snips", "control_variate", "direct", "doubly_robust" or
            "self_normalised_doubly_robust"; or a record with options, such as `objectives.IPS(clip=10)`.
        interval: finite-sample: "betting", "log_smoothing", "hoeffding" or "bernstein". Asymptotic:
            "empirical_likelihood", or `dro.interval` as "dro_chi2", "dro_kl", "dro_burg" or
            "dro_hellinger". By default "betting" if the estimator allows it, and else "dro_kl".
        reward_model: for the estimators that use one: every action's predicted reward [n, n_actions]
            (for multi-label logs [n, n_labels, 2], as in `objectives.Fixed`), or a function from contexts
            to that, which is called in chunks. By default `fit_reward_model(logs)`. Any other must not
            have been fitted on these rows.
        weight_limit: the most that target / logger can be, over every action in any context; not the
            largest weight seen. None exists if the target plays an action that the logger never does.
        delta: the probability that the interval misses.
        group_limit, mesh: as in `certify`. Streams and several processes take only IPS, clipped or not,
            with the betting interval.

    Warns:
        UserWarning: if `learn` made the target from these rows. The report then says so too.

    Raises:
        ValueError: if the estimator would void a finite-sample interval, with the reason.

    >>> logs = Logs(action=[0, 1] * 500, reward=[0, 1] * 500, propensity=[0.5] * 1000, n_actions=2)
    >>> print(evaluate(logs, [[0.2, 0.8]] * 1000))
    value 0.8 by ips, in [0.7105, 0.8224] with 95% confidence by betting (finite-sample)
    1,000 rows, effective sample size 735.3; weights: mean 1, largest 1.6
    """
    _checks.fraction("delta", delta)
    record = _record(estimator)
    if interval not in (None, *FINITE_SAMPLE, *ASYMPTOTIC):
        raise ValueError(f"interval must be one of {', '.join(FINITE_SAMPLE + ASYMPTOTIC)}, got {interval!r}")
    mesh = _devices.checked_mesh(mesh)
    if isinstance(logs, Logs) and not in_parts(logs, mesh):
        found = _on_whole(
            logs, target, record, interval, reward_model, weight_limit, delta, group_limit, mesh
        )
    else:
        found = _on_parts(logs, target, record, interval, delta, group_limit, mesh)
    extent, notes, (low, high) = found.extent, found.notes, found.reward_range
    _check_weight_limit(weight_limit, extent)
    if reward_model is not None and not isinstance(record, Direct | DoublyRobust):
        notes += (f'{record._name} ignores the reward model; estimator="doubly_robust" would use it.',)
    if found.reuse:
        warnings.warn(found.reuse, stacklevel=2)
    # The ends cross only if one has failed, and then no order is wrong.
    lower, upper = (low + (high - low) * float(end) for end in np.sort(np.clip(found.ends, 0, 1)))
    finite_sample = found.interval in FINITE_SAMPLE
    return Report(
        value=low + (high - low) * found.value,
        lower=lower,
        upper=upper,
        delta=float(delta),
        estimator=("regularised " if is_regularised(record) else "") + record._name,
        interval=found.interval,
        finite_sample=finite_sample,
        rows=extent.rows,
        group_limit=extent.group_limit if finite_sample else group_limit,
        effective_sample_size=extent.kept_rows.effective_sample_size,
        mean_weight=extent.kept_rows.mean,
        max_weight=extent.kept_rows.largest,
        notes=((found.reuse,) if found.reuse else ()) + extent.notes + notes,
    )


class _Found(NamedTuple):
    """For rewards mapped to [0, 1]."""

    value: float
    ends: tuple[float, float]
    interval: str
    extent: Extent
    reward_range: tuple[float, float]
    notes: tuple[str, ...]
    reuse: str | None


def _on_whole(
    logs: Logs,
    target: Target,
    record: Weighted | Direct,
    interval: str | None,
    reward_model: Any,
    weight_limit: float | None,
    delta: float,
    group_limit: int | None,
    mesh: Mesh | None,
) -> _Found:
    reuse = reuse_warning(target, logs)
    logs, target = prepared(logs, target, mesh)
    evidence = Evidence.gather(logs, target, group_limit)
    _check_weight_limit(weight_limit, evidence.extent)
    modelled = (
        predict(logs, target, reward_model, mesh) if isinstance(record, Direct | DoublyRobust) else None
    )
    with _devices.float64():
        reason = obstacle(record, evidence, modelled, weight_limit)
        interval = interval or ("dro_kl" if reason else "betting")
        if interval in FINITE_SAMPLE and reason:
            raise ValueError(
                f"the {interval} bound would not hold for {record._name}: {reason}. "
                'An asymptotic interval, such as "dro_kl", takes any estimator'
            )
        estimate = Estimation.of(record, evidence, modelled, weight_limit)
        ends, notes = (estimate.bounds if interval in FINITE_SAMPLE else estimate.approximate)(
            interval, delta
        )
    return _Found(
        float(estimate.terms.mean()), ends, interval, evidence.extent, logs.reward_range, notes, reuse
    )


def _on_parts(
    logs: Logs | LogStream,
    target: Target,
    record: Weighted | Direct,
    interval: str | None,
    delta: float,
    group_limit: int | None,
    mesh: Mesh | None,
) -> _Found:
    parts = own_parts(logs, mesh, target)
    if not isinstance(record, IPS) or record.weight or record.propensity or interval not in (None, "betting"):
        raise ValueError(
            "on a stream or in several processes, evaluate takes only IPS, clipped or not, with the betting "
            "interval: the others need all the rows at once"
        )

    def sides(rows: Evidence) -> tuple[Any, Any]:
        w = np.minimum(rows.w, record.clip or np.inf)
        return w * rows.reward, w * (1 - rows.reward)

    summary, reuse = summarise(parts, target, sides, group_limit=group_limit, mesh=mesh)
    extent, ends = summary.extent, (summary.lower_bound(0, delta / 2), 1 - summary.lower_bound(1, delta / 2))
    return _Found(summary.mean(0), ends, "betting", extent, summary.reward_range, extent.looseness, reuse)


def _record(estimator: Any) -> Weighted | Direct:
    record = _ESTIMATORS.get(estimator) if isinstance(estimator, str) else estimator
    if not isinstance(record, Weighted | Direct):
        raise ValueError(
            f"estimator must be one of {', '.join(_ESTIMATORS)}, or the record of one, such as "
            f"objectives.IPS(clip=10.0); got {estimator!r}"
        )
    return record


def _check_weight_limit(weight_limit: float | None, extent: Extent) -> None:
    if weight_limit is None:
        return
    if not 1 <= weight_limit < np.inf:
        raise ValueError(f"weight_limit must be finite and at least 1, got {weight_limit!r}")
    if extent.kept_rows.largest > weight_limit * (1 + _ROUNDING):
        raise ValueError(
            f"weight_limit is {weight_limit}, but the logs hold a weight of {extent.kept_rows.largest:.6g}"
        )
