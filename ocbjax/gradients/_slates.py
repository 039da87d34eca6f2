"""Gradients from S sampled slates a row. Each surrogate's value is their mean reward."""

import chex
import jax.numpy as jnp
from jax import Array, lax

from ocbjax.distributions import log_probs_and_normalisers


def score_function(scores: Array, slates: Array, reward: Array, *, leave_one_out: bool = True) -> Array:
    """REINFORCE for a Plackett-Luce policy: the gradient is mean_s (r_s - c_s) grad log pi(A_s).

    Source: Sakhi (2023), sections 7.3 (one item) and 8.2.

    Args:
        scores: [..., K], the logits of the whole catalogue.
        slates: [..., S, L], from `distributions.plackett_luce_sample`; -1 is an empty slot.
        reward: [..., S].
        leave_one_out: c_s is the mean reward of the other slates, which needs S >= 2; or else 0.

    Returns:
        [...], one term for each row.
    """
    chex.assert_shape(slates, (*scores.shape[:-1], reward.shape[-1], None))

    def log_probs(scores: Array, slates: Array) -> Array:
        return log_probs_and_normalisers(scores, slates)[0].sum(axis=1)

    log_prob = jnp.vectorize(log_probs, signature="(k),(s,l)->(s)")(scores, slates)
    return _valued_at(reward.mean(axis=-1), jnp.sum(_credit(reward, leave_one_out) * log_prob, axis=-1))


def slate_covariance(
    placed_scores: Array, rival_scores: Array, reward: Array, *, leave_one_out: bool = True
) -> Array:
    """The Plackett-Luce gradient with no normaliser: mean_s (r_s - c_s) sum_i grad (f_{a_i} - f_{d_i}).

    Each rival d_i is a fresh draw from the policy after the same prefix a_1..a_{i-1}. Source: Sakhi
    (2023), Eq. 8.8, which ignores the prefix and is false for slates of more than one item.

    Args:
        placed_scores, rival_scores: [..., S, L], the logits of the a_i and of the d_i.
        reward, leave_one_out: as in `score_function`.

    Returns:
        [...], one term for each row.
    """
    chex.assert_shape([placed_scores, rival_scores], (*reward.shape, placed_scores.shape[-1]))
    lead = jnp.sum(placed_scores - rival_scores, axis=-1)
    return _valued_at(reward.mean(axis=-1), jnp.sum(_credit(reward, leave_one_out) * lead, axis=-1))


def pl_rank(
    scores: Array, slates: Array, item_reward: Array, *, position_weights: Array, items: Array | None = None
) -> Array:
    """The Plackett-Luce gradient for a reward sum_k t_k r_{a_k}, in which unplaced items earn credit too.

    With G_k = sum_{j >= k} t_j r_{a_j}, U_k = sum_{j <= k} t_j / Z_j, V_k = sum_{j <= k} G_j / Z_j, and
    n the position of item a, or L if it is absent, the gradient in f_a is the mean over the slates of
    G_{n+1} + exp(f_a) (r_a U_n - V_n). Source: Oosterhuis (2021), "Computationally efficient
    optimization of Plackett-Luce ranking models for relevance and fairness".

    Args:
        scores, slates: as in `score_function`.
        item_reward: [..., K], each item's r; or [..., m] with `items`.
        position_weights: [L], the t_k >= 0.
        items: [..., m] distinct ids padded with -1, if only these earn anything.

    Returns:
        [...], one term for each row.
    """
    items = jnp.broadcast_to(jnp.arange(scores.shape[-1]), scores.shape) if items is None else items
    chex.assert_equal_shape([items, item_reward])
    chex.assert_shape(slates, (*scores.shape[:-1], None, len(position_weights)))

    def of_row(scores: Array, slates: Array, items: Array, item_reward: Array) -> Array:
        item_reward = lax.stop_gradient(jnp.where(items >= 0, item_reward, 0))
        at = slates[:, :, None] == items[None, None]
        gain = jnp.sum(at * item_reward[None, None], axis=2) * position_weights[None]
        to_come = lax.cumsum(gain, axis=1, reverse=True)
        log_probs, (top, ratio) = log_probs_and_normalisers(scores, slates)
        steps = jnp.where(slates >= 0, position_weights[None] / lax.stop_gradient(ratio), 0)
        so_far = jnp.tri(slates.shape[1], dtype=bool)[None]
        decay = jnp.exp(jnp.where(so_far, top[:, :, None] - top[:, None], -jnp.inf))
        u = jnp.sum(decay * steps[:, None], axis=2)  # U_k exp(top_k)
        position = jnp.where(at.any(axis=1), at.argmax(axis=1), slates.shape[1] - 1)
        top, u = (jnp.take_along_axis(table, position, 1) for table in (top, u))
        own = (jnp.exp(jnp.where(items >= 0, scores[items], -jnp.inf)[None] - top) * u) @ item_reward
        placed = jnp.sum(to_come * log_probs - gain * jnp.where(slates >= 0, scores[slates], 0), axis=1)
        return _valued_at(to_come[:, 0].mean(), jnp.mean(own + placed))

    return jnp.vectorize(of_row, signature="(k),(s,l),(m),(m)->()")(scores, slates, items, item_reward)


def latent_perturbation(
    query: Array, noise: Array, reward: Array, *, sigma: Array | float, leave_one_out: bool = True
) -> Array:
    """The expected reward of the top slate for a perturbed query (LGP).

    The gradient in the query is mean_s (r_s - c_s) z_s / sigma, which is unbiased for any reward of a
    slate. Source: Sakhi (2023), section 8.3.

    Args:
        query: [..., d].
        noise: [..., S, d], standard normal draws z. For draws of another density p, give -grad log p(z).
        reward: [..., S], the reward of the slate retrieved for each query + sigma z.
        sigma: the scale of the noise.
        leave_one_out: as in `score_function`. It needs independent draws, so turn it off for
            antithetic pairs, which are their own baseline.

    Returns:
        [...], one term for each row.
    """
    chex.assert_shape(noise, (*reward.shape, query.shape[-1]))
    chex.assert_equal_shape_prefix([query, reward], query.ndim - 1)
    gradient = jnp.einsum("...s,...sd->...d", _credit(reward, leave_one_out) / sigma, noise)
    return _valued_at(reward.mean(axis=-1), jnp.sum(lax.stop_gradient(gradient) * query, axis=-1))


def _credit(reward: Array, leave_one_out: bool) -> Array:
    """(r_s - c_s) / S."""
    reward = lax.stop_gradient(reward)
    if not leave_one_out:
        return reward / reward.shape[-1]
    chex.assert_axis_dimension_gteq(reward, -1, 2)
    return (reward - reward.mean(axis=-1, keepdims=True)) / (reward.shape[-1] - 1)


def _valued_at(value: Array, surrogate: Array) -> Array:
    return lax.stop_gradient(value) + (surrogate - lax.stop_gradient(surrogate))
