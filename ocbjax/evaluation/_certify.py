"""A certificate for a policy that never saw the logs."""

from collections.abc import Iterable

from jax.sharding import Mesh

from ocbjax import _checks, _devices
from ocbjax.certificate import Certificate
from ocbjax.evaluation._parts import own_parts
from ocbjax.evaluation._summary import summarise
from ocbjax.evaluation._tabular import column_notes
from ocbjax.evaluation._weights import Target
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
    mesh = _devices.checked_mesh(mesh)
    return certify_parts(
        policy, own_parts(logs, mesh, policy), delta=delta, group_limit=group_limit, mesh=mesh
    )


def certify_parts(
    policy: Target, parts: Iterable[Logs], *, delta: float, group_limit: int | None, mesh: Mesh | None
) -> Certificate:
    summary, reuse = summarise(
        parts,
        policy,
        lambda rows: (rows.w * rows.reward, rows.w * rows.reward + (1 - rows.reward)),
        group_limit=group_limit,
        mesh=mesh,
    )
    if reuse:
        raise ValueError(
            "these logs share rows with those that trained the policy or certified it, so a new bound may "
            "not be valid: use policy.certificate, or certify on fresh logs"
        )
    extent, (low, high) = summary.extent, summary.reward_range
    return Certificate(
        value=low + (high - low) * min(summary.lower_bound(0, delta), 1),
        improvement=(high - low) * min(summary.lower_bound(1, delta) - 1, 1),
        delta=float(delta),
        bound="betting",
        rows=extent.rows,
        logger_value=low + (high - low) * extent.total_reward / extent.rows,
        group_limit=extent.group_limit,
        notes=extent.notes + extent.looseness + column_notes(policy),
    )
