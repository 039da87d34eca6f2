"""An estimate of a policy's value, with an interval and the diagnostics that qualify it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from ocbjax import _checks, _devices
from ocbjax.evaluation._audit import ESTIMATED, Audit
from ocbjax.evaluation._choosing import Chosen, choose
from ocbjax.evaluation._estimation import Certified, Estimation
from ocbjax.evaluation._fold import Evidence, checked_limit, require_order
from ocbjax.evaluation._inputs import Baseline, Inputs
from ocbjax.evaluation._likelihood import LIKELIHOOD
from ocbjax.evaluation._predictions import Void, check_reward_model, knows_folds
from ocbjax.evaluation._report import Report
from ocbjax.evaluation._reward_model import fit_reward_model
from ocbjax.evaluation._slots import assumption_of
from ocbjax.evaluation._targets import Target
from ocbjax.intervals import BOUNDS, Bound, Padded, Pooled
from ocbjax.logs import Logs
from ocbjax.models import is_predictor
from ocbjax.objectives import (
    IPS,
    SNIPS,
    BySlot,
    Cascade,
    CascadeDoublyRobust,
    ControlVariate,
    Declaration,
    Direct,
    DoublyRobust,
    Estimator,
    Independent,
    PseudoInverse,
    Vouched,
)
from ocbjax.streams import LogStream, in_parts

_RECORDS = IPS(), SNIPS(), ControlVariate(), Direct(), DoublyRobust(), DoublyRobust(self_normalised=True)
_FOR_SLATES = Cascade(), Independent(), PseudoInverse(), CascadeDoublyRobust()
ESTIMATORS = {record.declare(np.inf).name: record for record in _RECORDS + _FOR_SLATES} | {"slate_ips": IPS()}
_BOUNDS = {bound.name: bound for bound in (*BOUNDS, LIKELIHOOD)}
_FEW_GROUPS = 30
_NO_WIDTH, _ROUNDING = 1e-12, 1e-6


def evaluate(
    logs: Logs | LogStream,
    target: Target,
    *,
    estimator: str | Estimator | Sequence[str | Estimator] | Mapping[Any, str | Estimator] = "ips",
    interval: str | Bound | Callable[..., Any] | None = None,
    reward_model: Any = None,
    weight_limit: float | None = None,
    delta: float = 0.05,
    group_limit: int | None = None,
    mesh: Mesh | None = None,
    baseline: Baseline | None = None,
) -> Report:
    """Estimate a fixed policy's value, with an interval.

    By default, with weights w, rewards r mapped to [0, 1], and L the bound of `intervals.betting_lower`
    at delta / 2, the estimate is mean(w r) and the interval is [L(w r), 1 - L(w (1 - r))]. That interval
    stays valid for actions that the logger never plays: each end assumes the worst of them. Where `certify`
    would use a control variate, so does the default interval, and "doubly_robust" then lends it its model.
    Apart from that and IPS with a finite-sample bound, intervals need the logger to cover the target.

    Args:
        logs: rows on which the target was not fitted.
        target: a policy, [n] probabilities of the logged actions, or [n, n_actions]; for multi-label
            logs, each label's probability [n, n_labels]; for slates, each logged item's [n, L], given the
            slots above.
        estimator: "ips", "snips", "control_variate", "direct", "doubly_robust" or
            "self_normalised_doubly_robust"; a record with options, such as `objectives.IPS(clip=10)`;
            for many actions, `objectives.MIPS`, `objectives.OffCEM` or `objectives.PolicyConvolution`;
            or your own `objectives.Estimate` or `objectives.Estimator`. Slates take "ips" (or "slate_ips"),
            "snips", "control_variate", "slate_cascade", "slate_independent", "slate_pseudo_inverse",
            "slate_cascade_doubly_robust" and `objectives.PositionBased`. Given a list or a dict of
            estimators, cross-validation against IPS chooses the one that gives the estimate. The interval
            is then that of IPS, so the choice cannot void it.
        interval: finite-sample: "betting", "log_smoothing", "hoeffding" or "bernstein" on the estimator's
            own terms, or "hedged", for one look as in `certify(anytime=False)`. Asymptotic: "normal",
            "bootstrap" (with a fixed seed), "empirical_likelihood", or `dro.interval` as "dro_chi2",
            "dro_kl", "dro_burg" or "dro_hellinger". By default "betting" if the estimator allows it, and
            else "dro_kl". Or your own `intervals.Bound`, or a function `(terms, *, delta)` that gives a lower
            bound on their mean. A function declares nothing, so its interval is not called finite-sample.
        reward_model: for the estimators that use one: every action's predicted reward [n, n_actions]
            (for multi-label logs [n, n_labels, 2], as in `objectives.Fixed`), or a function from contexts
            to that, which is called in chunks. By default `fit_reward_model(logs)`, which also cross-fits a
            scikit-learn style regressor or classifier given here. Any other must not have been fitted on
            these rows. For slates it gives [n, L, n_items]: what the slot and those below it would earn
            under the target, given that item and the logged ones above.
        weight_limit: the most that target / logger can be, over every action in any context; not the
            largest weight seen. None exists if the target plays an action that the logger never does.
            For an estimator with marginal weights, it need only limit those.
        delta: the probability that the interval misses.
        group_limit, mesh: as in `certify`. Streams and several processes take only the estimators whose
            terms each depend on one row, and neither fit a reward model nor choose an estimator.
        baseline: as in `certify`. The estimate and the interval are then of the target's gain over it.

    Warns:
        UserWarning: if `learn` made the target from these rows. The report then says so too.

    Raises:
        ValueError: if the estimator would void a finite-sample interval, with the reason.

    >>> logs = Logs(action=[0, 1] * 500, reward=[0, 1] * 500, propensity=[0.5] * 1000, n_actions=2)
    >>> print(evaluate(logs, [[0.2, 0.8]] * 1000))
    value 0.8 by ips, in [0.7193, 0.8236] with 95% confidence by betting (finite-sample)
    1,000 rows, effective sample size 735.3; weights: mean 1, largest 1.6
    """
    _checks.fraction("delta", delta)
    require_order(logs, target)
    if weight_limit is not None and not 1 <= weight_limit < np.inf:
        raise ValueError(f"weight_limit must be finite and at least 1, got {weight_limit!r}")
    limit, mesh = weight_limit or np.inf, _devices.checked_mesh(mesh)
    if candidates := _candidates(estimator):
        if in_parts(logs, mesh):
            raise ValueError("a choice among estimators needs all the rows at once, in one process")
        estimator = "ips"
    declared, *others = (Vouched(_record(each)).declare(limit) for each in (estimator, *candidates.values()))
    reads_model = any(map(_reads_model, (declared, *others)))
    must_fit = declared.uses_reward_model and (reward_model is None or is_predictor(reward_model))
    if in_parts(logs, mesh) and (must_fit or declared.holds_rows or not declared.rowwise):
        raise ValueError(
            "on a stream or in several processes, evaluate takes only IPS and other estimators of one row at "
            f"a time, and fits no reward model: {declared.name} needs all the rows at once"
        )
    if reads_model and is_predictor(reward_model) and isinstance(logs, Logs):
        reward_model = fit_reward_model(logs, model=reward_model)
    if reads_model:
        check_reward_model(reward_model, logs, mesh)
    audit = Audit.of(logs, mesh)
    record, by_slot = _on_logs(estimator, audit)
    candidates = {key: _on_logs(each, audit) for key, each in candidates.items()}
    model = reward_model if reads_model else None
    inputs = Inputs.of(
        logs, audit.like, mesh, by_slot=by_slot, target=target, baseline=baseline, reward_model=model
    )
    setting, reason = (limit, logs, inputs, audit, checked_limit(group_limit, audit.like), mesh), None
    # One process alone may find a bound void, and the others would not follow it to the next.
    attempts = 1 if _devices.spans_processes(mesh) else None
    for estimation in _estimations(record, interval, setting)[:attempts]:
        try:
            evidence = estimation.gather()
        except Void as void:
            reason = f"the {estimation.bound.name} bound would not hold for {declared.name}: {void}"
        else:
            for warning in evidence.reuse.values():
                warnings.warn(warning, stacklevel=2)
            chosen = choose(candidates, estimation) if candidates else None
            return _report(estimation, evidence, delta, chosen, ignores_model=model is not reward_model)
    raise ValueError(f'{reason}. An asymptotic interval, such as "dro_kl", takes any estimator')


def _estimations(record: Vouched, interval: Any, setting: tuple[Any, ...]) -> list[Estimation]:
    """The first that holds is used."""
    found = [Estimation(record, bound, *setting) for bound in _bounds_to_try(interval)]
    if interval not in (None, "hedged"):
        return found
    certified = Certified(record, found[0].bound, *setting)
    name, model = certified.declared.name, certified.inputs.reward_model
    outside_model = model is not None and not knows_folds(model, certified.logs)
    # A `weight_limit` asks for the bound on the estimator's own terms.
    lends_model = name == "doubly_robust" and outside_model and certified.weight_limit == np.inf
    if name == "ips" or (lends_model and certified.claims.controlled):
        return [certified]
    return found


def _candidates(estimator: Any) -> dict[Any, Any]:
    """By key or position; none, if it is one estimator."""
    if isinstance(estimator, str | Estimator) or not isinstance(estimator, Sequence | Mapping):
        return {}
    if not estimator:
        raise ValueError("estimator is empty: give at least one to choose from")
    return dict(estimator.items() if isinstance(estimator, Mapping) else enumerate(estimator))


def _record(estimator: Any) -> Estimator:
    record = ESTIMATORS.get(estimator) if isinstance(estimator, str) else estimator
    if isinstance(record, type) or not isinstance(record, Estimator):
        raise ValueError(
            f"estimator must be one of {', '.join(ESTIMATORS)}, or a record, such as "
            f"objectives.IPS(clip=10.0) or an objectives.Estimate of your own; got {estimator!r}"
        )
    return record


def _on_logs(estimator: Any, audit: Audit) -> tuple[Vouched, BySlot | None]:
    """The estimator for such logs; and its record, if it weighs a slate's slots."""
    if isinstance(record := _record(estimator), BySlot):
        sized = record._sized(audit.like.space.slots or 1)
        return Vouched(sized), sized
    vouched = Vouched(record)
    if audit.like.space.slots and _reads_model(declared := vouched.declare(np.inf)):
        raise ValueError(
            f"{declared.name} needs a table of all actions, which slates lack: use ips, snips, or an "
            "estimator whose name begins with slate_"
        )
    return vouched.for_sample(audit.groups), None


def _reads_model(declared: Declaration) -> bool:
    return declared.uses_reward_model or declared.uses_tables


def _bounds_to_try(interval: Any) -> tuple[Bound, ...]:
    if interval is None:
        return _BOUNDS["betting"], _BOUNDS["dro_kl"]
    bound: Any = _BOUNDS.get(interval) if isinstance(interval, str) else interval
    if isinstance(bound, type) or not (isinstance(bound, Bound) or callable(bound)):
        raise ValueError(
            f"interval must be one of {', '.join(_BOUNDS)}, a function (terms, *, delta), or an "
            f"intervals.Bound with all its attributes and methods, got {interval!r}"
        )
    if isinstance(bound, Bound):
        return (bound,)
    name = getattr(bound, "__name__", type(bound).__name__)
    return Padded(name, bound), Pooled(name, bound)  # non-negative terms, if the estimator has them


def _report(
    estimation: Estimation, evidence: Evidence, delta: float, chosen: Chosen | None, *, ignores_model: bool
) -> Report:
    declared, bound, counts, audit = estimation.declared, estimation.bound, evidence.counts, evidence.audit
    point, mean = (chosen.estimation, chosen.mean) if chosen else (estimation, evidence.mean)
    value, (low, high) = mean("estimate"), audit.like.reward_range
    compared = evidence.inputs.baseline is not None
    low, high = (low - high, high - low) if compared else (low, high)
    lower, upper = np.clip(estimation.interval(evidence, delta), low, high).tolist()
    faults = (*evidence.reuse.values(), *evidence.faults)
    notes: list[str | None] = [*faults, chosen and chosen.note, *counts.notes]
    if bound.finite_sample:
        notes += counts.looseness + audit.notes
    else:
        notes.append(declared.caveat)
        if bound not in _BOUNDS.values():
            notes.append(f"{bound.name} declares no guarantee.")
        if changed := round(evidence.mean("changed") * counts.rows):
            notes.append(f"The interval leaves out the bias from regularising {changed:,} of the weights.")
        if audit.rounding.notes:
            notes.append("The propensities look rounded, and an asymptotic interval leaves out that bias.")
        if counts.groups < min(_FEW_GROUPS, counts.rows):
            notes.append(f"The groups number {counts.groups}: too few for an asymptotic interval.")
    if upper - lower < _NO_WIDTH * (high - low):
        lower, upper = low, high
        notes.append(
            "The terms do not vary, or contradict the rewards' range, and give the interval no width: it is "
            "the whole range."
        )
    if not low - _ROUNDING * (high - low) <= value <= high + _ROUNDING * (high - low):
        notes.append(
            "The estimate is outside the possible range, as noisy weights allow: rely on the interval."
        )
    if ignores_model:
        notes.append(
            f'{point.declared.name} ignores the reward model; estimator="doubly_robust" would use it.'
        )
    slots = 0 if audit.like._slot_reward is None else audit.like.space.slots
    return Report(
        value=value,
        lower=lower,
        upper=upper,
        delta=float(delta),
        estimator=point.declared.name,
        interval=bound.name,
        finite_sample=bool(bound.finite_sample) and not audit.like._estimated,
        rows=counts.rows,
        group_limit=counts.group_limit if bound.finite_sample else counts.stated_limit,
        effective_sample_size=counts.kept_rows.effective_sample_size,
        mean_weight=counts.kept_rows.mean,
        max_weight=counts.kept_rows.largest,
        notes=tuple(filter(None, notes)),
        faults=tuple(fault for fault in faults if fault != ESTIMATED),
        baseline=evidence.inputs.rival(audit.like) if compared else None,
        assumes=assumption_of(by_slot, audit)
        if (by_slot := point.inputs.by_slot)
        else point.declared.assumes,
        slots=tuple(mean(f"estimate {slot}") for slot in range(slots)),
        choice=chosen and chosen.key,
    )
