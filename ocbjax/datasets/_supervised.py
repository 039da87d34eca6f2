"""Bandit logs made from supervised data, where the true value of any policy is known."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax.logs import Logs
from ocbjax.policies import require_space
from ocbjax.spaces import Labels, OneOf


def supervised_to_bandit(
    context: ArrayLike, labels: ArrayLike, *, logger: Any = None, replays: int = 1, seed: int = 0
) -> Logs:
    """Let a logger guess one label for each example, and reward it with 1 if the example has it.

    Source: Sakhi (2023), section 4.6.

    Args:
        context: [n, features].
        labels: [n] class ids from 0 (multi-class), or [n, K] zeros and ones (multi-label).
        logger: a policy with `probs`, or its probabilities [n, K]; by default uniform. It must not
            have been fitted on these examples.
        replays: how often each example is played. Its rows then form a group, as the bounds require.
        seed: fixes the logger's draws.

    >>> supervised_to_bandit([[0.1], [0.7], [0.9]], [0, 2, 1], replays=4)
    Logs(rows=12, features=1, n_actions=3, reward_range=(0.0, 1.0), grouped=True)
    """
    context, rewards, probs = checked_examples(context, labels, logger)
    example = np.tile(np.arange(len(context)), _checks.count("replays", replays))
    probs = probs[example]
    with np.errstate(divide="ignore"):
        action = (np.log(probs) + np.random.default_rng(seed).gumbel(size=probs.shape)).argmax(axis=1)
    return Logs(
        context=context[example],
        action=action,
        reward=rewards[example, action],
        propensity=probs[np.arange(len(probs)), action],
        n_actions=probs.shape[1],
        group=example if replays > 1 else None,
        logging_probs=probs,
        exact_propensities=True,
    )


def true_value(policy: Any, context: ArrayLike, labels: ArrayLike) -> float:
    """A policy's expected reward on labelled examples. The arguments are `supervised_to_bandit`'s."""
    _, rewards, probs = checked_examples(context, labels, policy)
    return float((probs * rewards).sum(axis=1).mean())


def multilabel_to_bandit(
    context: ArrayLike, labels: ArrayLike, *, logger: Any = None, replays: int = 1, seed: int = 0
) -> Logs:
    """Let a logger guess all L labels of each example, and reward it with 1 - Hamming distance / L.

    Source: Sakhi (2023), section 3.4.

    Args:
        context, replays, seed: as in `supervised_to_bandit`.
        labels: [n, L] zeros and ones.
        logger: a policy such as `Factorised`, or its probability [n, L] of each label; by default 1/2.

    >>> multilabel_to_bandit([[0.1], [0.7]], [[0, 1, 1], [1, 0, 0]])
    Logs(rows=2, features=1, n_labels=3, reward_range=(0.0, 1.0), grouped=False)
    """
    context, labels, probs = _checked_multilabel(context, labels, logger)
    example = np.tile(np.arange(len(context)), _checks.count("replays", replays))
    probs = probs[example]
    action = np.random.default_rng(seed).random(probs.shape) < probs
    return Logs(
        context=context[example],
        action=action,
        reward=(action == labels[example]).mean(axis=1),
        log_propensity=np.log(np.where(action, probs, 1 - probs)).sum(axis=1),
        n_actions=2 ** labels.shape[1],
        group=example if replays > 1 else None,
        logging_probs=probs,
        exact_propensities=True,
    )


def hamming_loss(policy: Any, context: ArrayLike, labels: ArrayLike) -> float:
    """The expected number of labels that a policy gets wrong. The arguments are `multilabel_to_bandit`'s.

    The policy's true value on those logs is 1 - loss / L.
    """
    _, labels, probs = _checked_multilabel(context, labels, policy)
    return float(np.abs(probs - labels).sum(axis=1).mean())


def _checked_multilabel(
    context: ArrayLike, labels: ArrayLike, policy: Any
) -> tuple[NDArray[Any], NDArray[np.int32], NDArray[np.float64]]:
    """The context, the labels [n, L], and the probability [n, L] of guessing each."""
    context, labels = _checked_context(context), _checks.ids("labels", labels, ndim=2, low=0, count=2)
    _checks.same_rows("labels", len(labels), "context", len(context))
    if policy is None:
        return context, labels, np.full(labels.shape, 0.5)
    probs = _probabilities(policy, context, of_labels=True)
    if probs.shape != labels.shape:
        raise ValueError(f"labels has {labels.shape[1]} columns but the policy has {probs.shape[1]} labels")
    return context, labels, probs


def _checked_context(context: ArrayLike) -> NDArray[Any]:
    context = _checks.finite_matrix("context", context)
    if len(context) == 0:
        raise ValueError("context has no rows")
    return context


def _probabilities(policy: Any, context: NDArray[Any], *, of_labels: bool) -> NDArray[np.float64]:
    require_space(policy, Labels(2) if of_labels else OneOf(2))  # of any size
    name, given = "the policy's probabilities", policy.probs(context) if hasattr(policy, "probs") else policy
    probs = _checks.probabilities(name, given, ndim=2, sum_to_1=not of_labels)
    _checks.same_rows(name, len(probs), "context", len(context))
    return probs.astype(np.float64)


def checked_examples(
    context: ArrayLike, labels: ArrayLike, policy: Any
) -> tuple[NDArray[Any], NDArray[np.bool_], NDArray[np.float64]]:
    """The context, and every action's reward [n, K] and probability [n, K]."""
    context = _checked_context(context)
    if policy is None:
        rewards = _rewards(labels, None)
        probs = np.full(rewards.shape, 1 / rewards.shape[1])
    else:
        probs = _probabilities(policy, context, of_labels=False)
        rewards = _rewards(labels, probs.shape[1])
    _checks.same_rows("labels", len(rewards), "context", len(context))
    return context, rewards, probs / probs.sum(axis=1, keepdims=True)


def _rewards(labels: ArrayLike, n_actions: int | None) -> NDArray[np.bool_]:
    if np.ndim(labels) == 1:
        classes = _checks.ids("labels", labels, ndim=1, low=0, count=n_actions or np.iinfo(np.int32).max)
        return classes[:, None] == np.arange(n_actions or classes.max(initial=0) + 1)
    rewards = _checks.ids("labels", labels, ndim=2, low=0, count=2).astype(bool)
    if rewards.shape[1] < 2:
        raise ValueError(
            f"labels must be [n] class ids or have a column for each label, got shape {rewards.shape}"
        )
    if n_actions not in (None, rewards.shape[1]):
        raise ValueError(f"labels has {rewards.shape[1]} columns but the policy has {n_actions} actions")
    return rewards
