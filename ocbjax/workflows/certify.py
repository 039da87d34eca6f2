"""A certificate for a policy that never saw the logs."""

from ocbjax import _checks
from ocbjax.certificate import Certificate
from ocbjax.logs import Logs
from ocbjax.workflows._evidence import Evidence
from ocbjax.workflows._tabular import column_notes, line_up
from ocbjax.workflows._weights import Target


def certify(
    policy: Target, logs: Logs, *, delta: float = 0.05, group_limit: int | None = None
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
    """
    _checks.fraction("delta", delta)
    evidence = Evidence.gather(*line_up(logs, policy), group_limit)
    w, reward = evidence.w, evidence.reward
    low, high = logs.reward_range
    value = min(evidence.lower_bound(w * reward, delta), 1)
    improvement = min(evidence.lower_bound(w * reward + (1 - reward), delta) - 1, 1)
    return Certificate(
        value=low + (high - low) * value,
        improvement=(high - low) * improvement,
        delta=float(delta),
        bound="betting",
        rows=len(w),
        logger_value=low + (high - low) * float(reward.mean()),
        group_limit=evidence.group_limit,
        notes=evidence.notes + evidence.looseness + column_notes(policy),
    )
