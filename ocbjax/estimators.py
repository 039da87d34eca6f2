"""Estimators of a policy's value. Each returns one term for each row, whose mean is the estimate.

Throughout, `w` [..., n] is the target's probability of each logged action over the logger's, and
`reward` has the same shape. Pass `w` through a function of `weights` to regularise any of them.

The slate estimators take `w` and `reward` for each of L slots, [..., n, L], and estimate the sum of
a slate's rewards.
"""

from typing import Literal

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

__all__ = [
    "control_variate",
    "direct",
    "doubly_robust",
    "ips",
    "optimal_baseline",
    "self_normalised_doubly_robust",
    "slate_cascade",
    "slate_cascade_doubly_robust",
    "slate_independent",
    "slate_ips",
    "slate_pseudo_inverse",
    "snips",
]


def ips(w: ArrayLike, reward: ArrayLike) -> Array:
    """Inverse propensity scoring: w r, unbiased if the logger can play whatever the target plays.

    Source: Sakhi (2023), chapter 2.

    >>> float(ips(jnp.array([2.0, 0.0]), jnp.array([1.0, 1.0])).mean())
    1.0
    """
    w, reward = _alike(w, reward)
    return w * reward


def snips(w: ArrayLike, reward: ArrayLike) -> Array:
    """Self-normalised IPS, V = sum(w r) / sum(w), as the terms V + w (r - V) / mean(w).

    They are the ratio's linearisation, so their variance is right too. Each depends on the whole
    batch, and a policy can shrink their variance by avoiding rows: for learning, prefer
    `control_variate`. If every weight is 0 the estimate is 0, as that of `ips` is.
    Source: Swaminathan and Joachims (2015), "The self-normalized estimator".

    >>> float(snips(jnp.array([3.0, 1.0]), jnp.array([1.0, 0.0])).mean())
    0.75
    """
    w, reward = _alike(w, reward)
    relative = _relative(w)
    value = _mean(relative * reward)
    return value + relative * (reward - value)


def control_variate(
    w: ArrayLike, reward: ArrayLike, baseline: ArrayLike | Literal["mean", "optimal"]
) -> Array:
    """IPS with the weights as an additive control variate: b + w (r - b).

    It is unbiased for a fixed b if the logger covers the target. Its variance is below that of `ips`
    only for b between 0 and twice `optimal_baseline`. Source: Sakhi (2023), Lemma 3.3.3.

    Args:
        baseline: b, a scalar or an array like `w`; "mean" for the mean reward; or "optimal". The last
            two are fitted on these rows, which adds a bias of order 1 / n.
    """
    w, reward = _alike(w, reward)
    if isinstance(baseline, str):
        if baseline not in ("mean", "optimal"):
            raise ValueError(f'baseline must be a number, "mean" or "optimal", got {baseline!r}')
        baseline = _mean(reward) if baseline == "mean" else optimal_baseline(w, reward)[..., None]
    elif jnp.ndim(baseline):
        w, baseline = _alike(w, baseline)
    return w * (reward - baseline) + baseline


def optimal_baseline(w: ArrayLike, reward: ArrayLike) -> Array:
    """The baseline [...] that gives `control_variate` the least variance: Cov(w r, w) / Var(w).

    If the weights do not vary, any baseline does as well, and it is the mean reward.
    Source: Sakhi (2023), Lemma 3.3.3.
    """
    w, reward = _alike(w, reward)
    relative = _relative(w)
    centred, mean_reward = relative - _mean(relative), _mean(reward)
    variance = _mean(centred**2)
    varies = variance > jnp.finfo(variance.dtype).eps
    slope = _mean(centred * relative * (reward - mean_reward)) / jnp.where(varies, variance, 1)
    return (mean_reward + jnp.where(varies, slope, 0))[..., 0]


def direct(target_probs: ArrayLike, predicted: ArrayLike) -> Array:
    """The direct method: sum_a pi(a) q(a). It has no weights' variance, and all of the model's bias.

    Source: Dudík, Erhan, Langford and Li (2014).

    Args:
        target_probs: [..., n, K], the target's probability pi of every action.
        predicted: [..., n, K], a model's reward q for every action.
    """
    target_probs, predicted = _alike(target_probs, predicted)
    return (target_probs * predicted).sum(axis=-1)


def doubly_robust(
    w: ArrayLike, reward: ArrayLike, predicted_logged: ArrayLike, direct_terms: ArrayLike
) -> Array:
    """The direct method, corrected by IPS on its errors: d + w (r - q).

    It is unbiased if the logger covers the target and the model never saw these rows. With
    `weights.switch` it is Switch-DR, and with `weights.shrink` DR with optimistic shrinkage.
    Source: Dudík, Erhan, Langford and Li (2014).

    Args:
        predicted_logged: [..., n], the model's reward q for the logged action.
        direct_terms: [..., n], the terms d of `direct`.
    """
    w, reward, predicted_logged, direct_terms = _alike(w, reward, predicted_logged, direct_terms)
    return direct_terms + w * (reward - predicted_logged)


def self_normalised_doubly_robust(
    w: ArrayLike, reward: ArrayLike, predicted_logged: ArrayLike, direct_terms: ArrayLike
) -> Array:
    """`doubly_robust` with `snips` on the errors: its mean is mean(d) + sum(w (r - q)) / sum(w).

    The shapes and the sources are those of these two.
    """
    w, reward, predicted_logged, direct_terms = _alike(w, reward, predicted_logged, direct_terms)
    return direct_terms + snips(w, reward - predicted_logged)


def slate_ips(w: ArrayLike, reward: ArrayLike) -> Array:
    """(prod_l w_l) (sum_l r_l). It assumes nothing of the rewards, and its variance is exponential in L.

    If slots are not drawn independently, each w_l must be conditional on the slots before it.
    It is `ips` with the whole slate as one action.
    """
    w, reward = _alike(w, reward)
    return w.prod(axis=-1) * reward.sum(axis=-1)


def slate_independent(w: ArrayLike, reward: ArrayLike) -> Array:
    """sum_l w_l r_l, with marginal weights. It is unbiased if a slot's reward depends on its own item alone.

    Source: Li et al. (2018), "Offline evaluation of ranking policies with click models".
    """
    w, reward = _alike(w, reward)
    return (w * reward).sum(axis=-1)


def slate_cascade(w: ArrayLike, reward: ArrayLike) -> Array:
    """sum_l r_l prod_{k <= l} w_k, with the weights of `slate_ips`; also called reward-interaction IPS.

    It is unbiased if a slot's reward depends on no later slot. Source: McInerney et al. (2020).
    """
    w, reward = _alike(w, reward)
    return (jnp.cumprod(w, axis=-1) * reward).sum(axis=-1)


def slate_cascade_doubly_robust(
    w: ArrayLike, reward: ArrayLike, predicted_logged: ArrayLike, direct_terms: ArrayLike
) -> Array:
    """Cascade-DR: sum_l W_l (r_l - Q_l) + W_{l-1} d_l, where W_l = prod_{k <= l} w_k and W_0 = 1.

    It has the weights and the assumption of `slate_cascade`, and is then unbiased for any model that
    never saw these rows. Its terms can be negative. Source: Kiyohara et al. (2022), "Doubly robust
    off-policy evaluation for ranking policies under the cascade behavior model".

    Args:
        predicted_logged: [..., n, L], a model's Q_l: the reward of slots l to L, if the target goes on
            from the logged items of slots 1 to l.
        direct_terms: [..., n, L], the mean d_l of Q_l over the target's item in slot l, after the logged
            items above it. Both are 0 in an empty slot.
    """
    w, reward, predicted_logged, direct_terms = _alike(w, reward, predicted_logged, direct_terms)
    above = jnp.cumprod(jnp.concatenate([jnp.ones_like(w[..., :1]), w[..., :-1]], axis=-1), axis=-1)
    return (above * doubly_robust(w, reward, predicted_logged, direct_terms)).sum(axis=-1)


def slate_pseudo_inverse(w: ArrayLike, reward: ArrayLike) -> Array:
    """(1 + sum_l (w_l - 1)) (sum_l r_l), for a logger that draws the slots independently.

    It is unbiased if the slate's expected reward is a sum over slots. Only that total need be known:
    put it in any one slot. Source: Swaminathan et al. (2017).
    """
    w, reward = _alike(w, reward)
    return (1 + (w - 1).sum(axis=-1)) * reward.sum(axis=-1)


def _alike(*arrays: ArrayLike) -> list[Array]:
    floats = [jnp.asarray(array) * 1.0 for array in arrays]
    chex.assert_equal_shape(floats)
    return floats


def _relative(w: Array) -> Array:
    # Below this floor, the gradient's square of the mean would leave the type's range.
    return w / jnp.maximum(_mean(w), 10 * jnp.finfo(w.dtype).tiny ** 0.5)


def _mean(values: Array) -> Array:
    return values.mean(axis=-1, keepdims=True)
