"""A certificate for a policy that never saw the logs."""

import dataclasses
import math
from typing import Any

import numpy as np
from jax.sharding import Mesh

from ocbjax import _checks, _devices
from ocbjax.certificate import Certificate
from ocbjax.evaluation._audit import Audit
from ocbjax.evaluation._claims import Claims, Per
from ocbjax.evaluation._fold import Evidence, checked_limit, fold, require_order
from ocbjax.evaluation._inputs import Baseline, Inputs
from ocbjax.evaluation._predictions import check_reward_model
from ocbjax.evaluation._slots import Assume, assumed
from ocbjax.evaluation._targets import Target
from ocbjax.evaluation._terms import Contrast
from ocbjax.logs import Logs
from ocbjax.streams import LogStream

VALUE = Contrast("target", "nothing")


def certify(
    policy: Target,
    logs: Logs | LogStream,
    *,
    delta: float = 0.05,
    group_limit: int | None = None,
    mesh: Mesh | None = None,
    baseline: Baseline | None = None,
    reward_model: Any = None,
    anytime: bool = True,
    per: Per = "row",
    seed: int = 0,
    assume: Assume = None,
) -> Certificate:
    """Lower bounds on a fixed policy's value, and on its gain over the logger or over a `baseline`.

    With weights w, rewards r mapped to [0, 1], and L the bound of `intervals.betting_lower`:

        value >= L(w r)        improvement >= L((w - 1) r + 1) - 1

    If the logs have `logging_probs` or a uniform logger, and the policy gives every action's probability,
    a control variate takes noise out of those terms. Rounded propensities are paid for. Refuted ones, and
    copied rows, withhold Deploy. Nothing about the policy, its scaling and tuning included, may have been
    fitted on `logs`.

    Args:
        policy: a policy, [n] probabilities of the logged actions, or [n, n_actions]; for
            multi-label logs, [n, n_labels]; for slates, [n, L], each given the slots above. A data
            frame's columns are matched with the actions by name.
        logs: independent rows or groups, with the logger's true propensities.
        delta: the probability of failure of each of the two bounds.
        group_limit: use each group's first so many rows; fix it without looking at `logs`. By
            default it is the power of two that holds every row, and the bounds pay for that choice.
        mesh: split the rows over these devices. If it spans processes, each passes its own rows, and all
            get the certificate of the whole.
        baseline: the fixed policy to beat, in place of the logger: in any form that `policy` takes, or
            one action's id or name.
        reward_model: the control variate, as in `evaluate`, and fitted on other rows. By default a constant.
        anytime: whether the bounds hold however often they are run again as the logs grow. False is for one
            look at a fixed number of rows, from a logger that stood still, and needs far fewer of them.
        per: "row" bounds the reward of a decision, with the logger's visits. "group" bounds a group's total
            over its first `group_limit` visits, for actions that may change whether it returns.
        seed: fixes the order in which one look bets on the rows.
        assume: for slates. "cascade" if a slot's reward depends on no slot below, and
            "independent" if on no other slot. "additive" if a page's reward is a sum over slots that each
            have their own items. Each tightens the bounds; by default nothing is assumed.

    Raises:
        ValueError: if `learn` made the policy from these rows, and they can be recognised.

    >>> logs = Logs(action=[0, 1] * 500, reward=[0, 1] * 500, propensity=[0.5] * 1000, n_actions=2)
    >>> certify([[0.2, 0.8]] * 1000, logs).verdict
    'Deploy: the policy beats the logger by at least 0.269.'
    """
    _checks.fraction("delta", delta)
    require_order(logs, policy)
    audit = Audit.of(logs, mesh := _devices.checked_mesh(mesh))
    inputs = Inputs.of(
        logs,
        audit.like,
        mesh,
        by_slot=assumed(assume),
        target=policy,
        baseline=baseline,
        reward_model=reward_model,
    )
    check_reward_model(reward_model, logs, mesh, strict=True)
    claims = claims_of(
        logs, inputs, audit, group_limit, mesh, anytime=anytime, per=per, seed=_checks.seed(seed)
    )
    return certified(claims, delta)


def claims_of(
    logs: Logs | LogStream,
    inputs: Inputs,
    audit: Audit,
    group_limit: int | None,
    mesh: Mesh | None,
    **options: Any,
) -> Claims:
    """Those that a certificate makes: of the value, and of the gain."""
    gain = Contrast("target", "logger" if inputs.baseline is None else "baseline")
    return Claims((VALUE, gain), logs, inputs, audit, checked_limit(group_limit, audit.like), mesh, **options)


def certified(claims: Claims, delta: float) -> Certificate:
    fold(claims.logs, [evidence := evidence_for(claims)], claims.group_limit, claims.mesh, claims.rows_of)
    return certificate_from(claims, evidence, delta)


def evidence_for(claims: Claims, label: str = "") -> Evidence:
    return claims.evidence(lambda chunk: {"reward": chunk.on_logs.logs.reward[chunk.kept]}, label)


def certificate_from(claims: Claims, evidence: Evidence, delta: float) -> Certificate:
    _require_fresh(evidence)
    audit, counts, gain = claims.audit, evidence.counts, claims.contrasts[1]
    improvement = claims.lower(evidence, gain, delta)
    estimate, seen, lead = claims.estimate(evidence, gain, delta)
    needed = _rows_needed(counts.rows, seen, lead, seen - improvement)
    notes = counts.notes + counts.looseness + audit.notes + _unused_model(claims)
    notes += (f"The estimated gain is {estimate:.2g}.",) * audit.like._estimated
    return Certificate(
        value=claims.lower(evidence, VALUE, delta),
        improvement=improvement,
        delta=float(delta),
        bound=next(iter(evidence.bounds.values())).name,
        rows=counts.rows,
        logger_value=evidence.mean("reward"),
        group_limit=counts.group_limit,
        notes=notes + column_notes(claims.inputs.target),
        faults=evidence.faults,
        assumptions=claims.assumptions,
        baseline=claims.inputs.rival(audit.like),
        per=None if audit.like.group is None else claims.per,
        anytime=claims.anytime,
        estimated_gain=estimate if counts.all_rows.informative else None,
        rows_needed=needed if improvement <= 0 and counts.all_rows.informative else None,
    )


def rival_upper(claims: Claims, delta: float) -> float:
    """An upper bound on the value of the baseline or the logger, for a method with its own on the target."""
    contrast, baseline = Contrast("nothing", claims.contrasts[1].minus), claims.inputs.baseline
    # The fold needs a target, and this contrast reads none. With no table, it leaves the logger no control.
    inputs = Inputs(np.zeros(len(claims.logs)) if baseline is None else baseline, baseline)  # pyright: ignore[reportArgumentType]
    claims = dataclasses.replace(claims, contrasts=(contrast,), inputs=inputs)
    fold(claims.logs, [evidence := evidence_for(claims)], claims.group_limit, claims.mesh)
    _require_fresh(evidence)
    return -claims.lower(evidence, contrast, delta)


def _require_fresh(evidence: Evidence) -> None:
    if evidence.reuse:
        of_baseline = "baseline" in evidence.reuse
        trained, advice = (
            ("the baseline", "") if of_baseline else ("the policy", "use policy.certificate, or ")
        )
        raise ValueError(
            f"these logs share rows with those that trained {trained} or certified it, so a new bound may "
            f"not be valid: {advice}certify on fresh logs"
        )


def _rows_needed(rows: int, gain: float, lead: float, width: float) -> int | None:
    """To two digits. The `lead` needed shrinks as a square root, and the bound's `width` at best as 1 / n."""
    if gain <= 1e-9 * max(width, 0):
        return None
    needed = rows * max((lead / gain) ** 2, width / gain, 1)
    step = 10 ** max(int(np.log10(needed)) - 1, 0)
    return math.ceil(needed / step) * step


def _unused_model(claims: Claims) -> tuple[str, ...]:
    if claims.inputs.reward_model is None or claims.controlled:
        return ()
    return (
        "The reward model is not used. It needs logging_probs or a uniform logger, a table of probabilities "
        'from the policy, at most 1,024 actions, and per="row".',
    )


def column_notes(policy: Any) -> tuple[str, ...]:
    """For a certificate: the columns that the policy reads."""
    schemas = (
        getattr(policy, "_schema", None),
        getattr(getattr(policy, "action_encoder", None), "schema", None),
    )
    columns = [column for schema in schemas if schema for column in schema.columns or ()]
    read = [
        column.name + (" (as categories)" if column.categories else "") for column in columns if column.width
    ]
    unused = [column.name for column in columns if not column.width]
    notes = (
        f"The policy reads {', '.join(read)}. The bounds are void if any of these was recorded after the "
        "action, as dwell time is.",
        f"It ignores {', '.join(unused)}, where no value recurs often enough to learn from.",
    )
    return tuple(note for note, names in zip(notes, (read, unused), strict=True) if names)
