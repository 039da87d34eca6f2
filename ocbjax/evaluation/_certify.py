"""A certificate for a policy that never saw the logs."""

from typing import Any

from jax.sharding import Mesh

from ocbjax import _checks, _devices
from ocbjax.certificate import Certificate
from ocbjax.evaluation._fold import Chunk, Evidence, fold, require_order
from ocbjax.evaluation._targets import Target
from ocbjax.intervals import Betting, Terms
from ocbjax.logs import Logs
from ocbjax.streams import LogStream


def certify(
    policy: Target,
    logs: Logs | LogStream,
    *,
    delta: float = 0.05,
    group_limit: int | None = None,
    mesh: Mesh | None = None,
) -> Certificate:
    """Lower bounds on a fixed policy's value and on its gain over the logger.

    With weights w, rewards r mapped to [0, 1], and L the bound of `intervals.betting_lower`:

        value >= L(w r)        improvement >= L((w - 1) r + 1) - 1

    Nothing about the policy, its scaling and tuning included, may have been fitted on `logs`.

    Args:
        policy: a policy, [n] probabilities of the logged actions, or [n, n_actions]; for
            multi-label logs, [n, n_labels].
        logs: independent rows or groups, with the logger's true propensities.
        delta: the probability of failure of each of the two bounds.
        group_limit: use each group's first so many rows; fix it without looking at `logs`. By
            default it is the power of two that holds every row, and the bounds pay for that choice.
        mesh: split the rows over these devices. If it spans processes, each passes its own rows, and all
            get the certificate of the whole.

    Raises:
        ValueError: if `learn` made the policy from these rows, and they can be recognised.

    >>> logs = Logs(action=[0, 1] * 500, reward=[0, 1] * 500, propensity=[0.5] * 1000, n_actions=2)
    >>> certify([[0.2, 0.8]] * 1000, logs).verdict
    'Deploy: the policy beats the logger by at least 0.269.'
    """
    _checks.fraction("delta", delta)
    require_order(logs, policy)
    fold(logs, [evidence := evidence_for(policy)], group_limit, _devices.checked_mesh(mesh))
    return certificate_from(evidence, delta)


def evidence_for(policy: Target, label: str = "") -> Evidence:
    def terms_of(rows: Chunk) -> dict[str, Terms]:
        earned = rows.w * rows.reward
        return {"value": earned, "gain": earned + (1 - rows.reward), "reward": rows.reward}

    return Evidence(policy, terms_of, {"value": Betting(), "gain": Betting()}, label)


def certificate_from(evidence: Evidence, delta: float) -> Certificate:
    if evidence.reuse:
        raise ValueError(
            "these logs share rows with those that trained the policy or certified it, so a new bound may "
            "not be valid: use policy.certificate, or certify on fresh logs"
        )
    counts, (low, high) = evidence.counts, evidence.reward_range
    return Certificate(
        value=low + (high - low) * min(evidence.lower("value", delta), 1),
        improvement=(high - low) * min(evidence.lower("gain", delta) - 1, 1),
        delta=float(delta),
        bound=evidence.bounds["gain"].name,
        rows=counts.rows,
        logger_value=low + (high - low) * evidence.mean("reward"),
        group_limit=counts.group_limit,
        notes=counts.notes + counts.looseness + column_notes(evidence.target),
    )


def column_notes(policy: Any) -> tuple[str, ...]:
    """For a certificate: the columns that the policy reads."""
    schema = getattr(policy, "_schema", None)
    if schema is None or not schema.columns:
        return ()
    read = [
        column.name + (" (as categories)" if column.categories else "")
        for column in schema.columns
        if column.width
    ]
    unused = [column.name for column in schema.columns if not column.width]
    notes = (
        f"The policy reads {', '.join(read)}. The bounds are void if any of these was recorded after the "
        "action, as dwell time is.",
        f"It ignores {', '.join(unused)}, where no value recurs often enough to learn from.",
    )
    return tuple(note for note, names in zip(notes, (read, unused), strict=True) if names)
