"""Policy gradients over a catalogue, as surrogates: differentiate one, and ascend the result."""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

__all__ = ["covariance", "latent_perturbation", "log_covariance"]


def covariance(scores: Array, reward: Array, *, log_weight: Array | float = 0.0) -> Array:
    """The expected reward of a softmax policy, estimated from some of the items.

    With w = softmax(scores + log_weight) the value is sum(w r), and its gradient in the scores is
    w (r - sum(w r)): the covariance gradient of Sakhi (2023), chapter 7. It is exact given the whole
    catalogue, and otherwise a ratio estimate: consistent, but biased for few draws.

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


def latent_perturbation(query: Array, noise: Array, reward: Array, *, sigma: Array | float) -> Array:
    """The expected reward of the top slate for a perturbed query (LGP), with a leave-one-out baseline.

    The value is mean(r). Its gradient in the query is sum_s (r_s - mean r) z_s / ((S - 1) sigma),
    which is unbiased for any reward of a slate. Source: Sakhi (2023), chapter 8.

    Args:
        query: [..., d].
        noise: [..., S, d], S >= 2 independent standard normal draws z.
        reward: [..., S], the reward of the slate retrieved for each query + sigma z.
        sigma: the scale of the noise.

    Returns:
        [...], one term for each row.
    """
    chex.assert_shape(noise, (*reward.shape, query.shape[-1]))
    chex.assert_equal_shape_prefix([query, reward], query.ndim - 1)
    chex.assert_axis_dimension_gteq(reward, -1, 2)
    mean = reward.mean(axis=-1)
    advantage = (reward - mean[..., None]) / ((reward.shape[-1] - 1) * sigma)
    gradient = lax.stop_gradient(jnp.einsum("...s,...sd->...d", advantage, noise))
    return lax.stop_gradient(mean) + jnp.sum(gradient * (query - lax.stop_gradient(query)), axis=-1)
