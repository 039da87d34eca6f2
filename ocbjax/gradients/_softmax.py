"""Gradients of a softmax over single items."""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax


def covariance(scores: Array, reward: Array, *, log_weight: Array | float = 0.0) -> Array:
    """The expected reward of a softmax policy, estimated from some of the items.

    With w = softmax(scores + log_weight) the value is sum(w r), and its gradient in the scores is
    w (r - sum(w r)): the covariance gradient of Sakhi (2023), equation 7.8. It is exact given the
    whole catalogue, and otherwise a ratio estimate: consistent, but biased for few draws.

    Args:
        scores: [..., m], the items' logits.
        reward: [..., m].
        log_weight: broadcasts to [..., m]. It is 0 for an item summed exactly, log(P / M) for one
            of M uniform draws from P items, and -inf for padding or an item already counted.

    Returns:
        [...], one term for each row.

    >>> float(covariance(jnp.zeros(4), jnp.array([1.0, 0.0, 0.0, 1.0])))
    0.5
    """
    chex.assert_equal_shape([scores, reward])
    return jnp.sum(jax.nn.softmax(scores + lax.stop_gradient(log_weight)) * reward, axis=-1)


def log_covariance(scores: Array, reward: Array, *, log_weight: Array | float = 0.0) -> Array:
    """The logarithm of `covariance`, with the same arguments, computed without underflow.

    Its gradient w (r / sum(w r) - 1) does not vanish where the policy earns little, so no row is
    given up. Rewards must not be negative. A row with no reward gives 0, with a zero gradient.
    """
    chex.assert_equal_shape([scores, reward])
    logits = scores + lax.stop_gradient(log_weight)
    earns = (reward > 0) & (logits > -jnp.inf)
    any_earns = earns.any(axis=-1, keepdims=True)
    earned = jnp.where(earns, logits + jnp.log(jnp.where(earns, reward, 1)), -jnp.inf)
    log_earned = jax.nn.logsumexp(jnp.where(any_earns, earned, 0), axis=-1)
    log_mean = log_earned - jax.nn.logsumexp(jnp.where(any_earns, logits, 0), axis=-1)
    return jnp.where((reward < 0).any(axis=-1), jnp.nan, log_mean)
