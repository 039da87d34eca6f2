"""An estimate of a policy's value, with an interval and the diagnostics that qualify it."""

from typing import Any

import jax
import numpy as np

from ocbjax import _checks
from ocbjax.logs import Logs
from ocbjax.objectives import IPS, SNIPS, ControlVariate, Direct, DoublyRobust
from ocbjax.objectives._estimates import Weighted
from ocbjax.workflows._estimation import Estimation
from ocbjax.workflows._evidence import Evidence
from ocbjax.workflows._intervals import ASYMPTOTIC, FINITE_SAMPLE
from ocbjax.workflows._pairing import obstacle
from ocbjax.workflows._predictions import predict
from ocbjax.workflows._tabular import line_up
from ocbjax.workflows._weights import Target, effective_sample_size
from ocbjax.workflows.report import Report

Record = IPS | SNIPS | ControlVariate | Direct | DoublyRobust

_RECORDS = IPS(), SNIPS(), ControlVariate(), Direct(), DoublyRobust(), DoublyRobust(self_normalised=True)
_ESTIMATORS: dict[str, Weighted | Direct] = {record._name: record for record in _RECORDS}
_ROUNDING = 1e-5


def evaluate(
    logs: Logs,
    target: Target,
    *,
    estimator: str | Record = "ips",
    interval: str | None = None,
    reward_model: Any = None,
    weight_limit: float | None = None,
    delta: float = 0.05,
    group_limit: int | None = None,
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
        group_limit: as in `certify`.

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
    logs, target = line_up(logs, target)
    evidence = Evidence.gather(logs, target, group_limit)
    _check_weight_limit(weight_limit, evidence)
    modelled = predict(logs, target, reward_model) if isinstance(record, Direct | DoublyRobust) else None
    with jax.enable_x64(True):
        reason = obstacle(record, evidence, modelled, weight_limit)
        interval = interval or ("dro_kl" if reason else "betting")
        finite_sample = interval in FINITE_SAMPLE
        if finite_sample and reason:
            raise ValueError(
                f"the {interval} bound would not hold for {record._name}: {reason}. "
                'An asymptotic interval, such as "dro_kl", takes any estimator'
            )
        estimate = Estimation.of(record, evidence, modelled, weight_limit)
        ends, notes = (estimate.bounds if finite_sample else estimate.approximate)(interval, delta)
    if reward_model is not None and modelled is None:
        notes += (f'{record._name} ignores the reward model; estimator="doubly_robust" would use it.',)
    low, high = logs.reward_range
    # The ends cross only if one has failed, and then no order is wrong.
    lower, upper = (low + (high - low) * float(end) for end in np.sort(np.clip(ends, 0, 1)))
    return Report(
        value=low + (high - low) * float(estimate.terms.mean()),
        lower=lower,
        upper=upper,
        delta=float(delta),
        estimator=("regularised " if estimate.regularised else "") + record._name,
        interval=interval,
        finite_sample=finite_sample,
        rows=len(evidence.w),
        group_limit=evidence.group_limit if finite_sample else group_limit,
        effective_sample_size=effective_sample_size(evidence.w),
        mean_weight=float(evidence.w.mean()),
        max_weight=float(evidence.w.max()),
        notes=evidence.notes + notes,
    )


def _record(estimator: Any) -> Weighted | Direct:
    record = _ESTIMATORS.get(estimator) if isinstance(estimator, str) else estimator
    if not isinstance(record, Weighted | Direct):
        raise ValueError(
            f"estimator must be one of {', '.join(_ESTIMATORS)}, or the record of one, such as "
            f"objectives.IPS(clip=10.0); got {estimator!r}"
        )
    return record


def _check_weight_limit(weight_limit: float | None, evidence: Evidence) -> None:
    if weight_limit is None:
        return
    if not 1 <= weight_limit < np.inf:
        raise ValueError(f"weight_limit must be finite and at least 1, got {weight_limit!r}")
    if evidence.w.max() > weight_limit * (1 + _ROUNDING):
        raise ValueError(
            f"weight_limit is {weight_limit}, but the logs hold a weight of {evidence.w.max():.6g}"
        )
