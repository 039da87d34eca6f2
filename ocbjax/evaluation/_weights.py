"""A target's importance weights on logs, in float64."""

from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.evaluation._lining_up import LinedUp
from ocbjax.logs import Logs
from ocbjax.policies import Policy, Shortlist
from ocbjax.policies._factorised import require_kind

Target = Policy | ArrayLike

_CELLS_AT_ONCE = 2**19
# Keeps sums of squared weights finite. Lowering a weight can only widen a bound.
LOG_WEIGHT_CAP = 200.0
_SPOT_CHECKS = 16


def target_log_prob(logs: Logs, target: Target) -> NDArray[np.float64]:
    """The target's log-probability [n] of each logged action."""
    if isinstance(target, Policy):
        return _policy_log_prob(logs, target)
    given = _given_probability(logs, target)
    with np.errstate(divide="ignore"):
        return np.log(given.astype(np.float64)) if given.ndim == 1 else logs._log_prob_under(given)


def importance_weights(logs: Logs, log_prob: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(np.minimum(log_prob - logs.log_propensity, LOG_WEIGHT_CAP))


def chunks(logs: Logs, width: int | None = None) -> list[slice]:
    """Runs of rows that are short enough to hold `width` numbers each; by default one for every action."""
    size = max(1, _CELLS_AT_ONCE // max(width or logs._n_scores, logs.context.shape[1], 128))
    return [slice(start, start + size) for start in range(0, len(logs), size)]


def _policy_log_prob(logs: Logs, policy: Policy) -> NDArray[np.float64]:
    require_kind(policy, multi_label=bool(logs.n_labels))
    acting = policy.policy if isinstance(policy, LinedUp) else policy
    runs = chunks(logs, acting.size if isinstance(acting, Shortlist) else None)
    if isinstance(policy, Shortlist):
        _require_actions(policy.n_actions, logs)
    elif callable(probs := getattr(policy, "probs", None)):
        _require_actions(np.asarray(probs(logs.context[:1])).shape[-1], logs)
    with jax.default_matmul_precision("highest"):
        parts = [np.asarray(policy.log_prob(logs.context[rows], logs.action[rows])) for rows in runs]
    name = "the policy's log_prob"
    log_prob = np.concatenate([_checks.numeric(name, part, ndim=1) for part in parts]).astype(np.float64)
    _checks.same_rows(name, len(log_prob), "the logs", len(logs))
    _checks.require(name, log_prob, log_prob <= 1e-5, "must be at most 0")
    return np.minimum(log_prob, 0)


def require_independent_rows(logs: Logs, target: Target, log_prob: NDArray[np.float64]) -> None:
    """Refuse a policy, such as one with batch normalisation, that would act otherwise on one row."""
    if not isinstance(target, Policy):
        return
    rows = np.unique(np.linspace(0, len(logs) - 1, _SPOT_CHECKS).astype(int))
    with jax.default_matmul_precision("highest"):
        alone = np.concatenate(
            [np.asarray(target.log_prob(logs.context[[row]], logs.action[[row]])) for row in rows]
        )
    # Among many labels every probability is tiny, so their geometric means are compared.
    alone, in_batch = (np.exp(logarithm / (logs.n_labels or 1)) for logarithm in (alone, log_prob[rows]))
    # One disagreement may be a tie that rounding broke the other way.
    if np.sum(np.abs(alone - in_batch) > 0.02) > 1:
        raise ValueError(
            "the policy's action for a row depends on the rest of the batch, so no bound describes it"
        )


def _given_probability(logs: Logs, target: Any) -> NDArray[Any]:
    if np.ndim(target) not in (1, 2):
        raise ValueError(
            "target must be a policy (such as policies.Softmax(model)), [n] probabilities of the logged "
            f"actions, or [n, n_actions]; got a {type(target).__name__} of shape {np.shape(target)}"
        )
    given = _checks.probabilities("target", target, ndim=np.ndim(target), sum_to_1=not logs.n_labels)
    _checks.same_rows("target", len(given), "the logs", len(logs))
    if given.ndim == 2:
        _require_actions(given.shape[1], logs)
    return given


def _require_actions(actions: int, logs: Logs) -> None:
    if actions != logs._n_scores:
        kind = "labels" if logs.n_labels else "actions"
        raise ValueError(f"the target has {actions} {kind} but the logs have {logs._describe_actions()}")
