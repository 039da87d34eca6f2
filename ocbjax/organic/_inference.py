"""A user's taste from their views, with the items fixed, and their next view from their taste."""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ocbjax.organic._model import Items, Taste, Viewed, at_full_precision, jaakkola

Natural = tuple[Array, Array, Array]  # the precision, the precision times the mean, and Bouchard's a

NEWTON_STEPS = 10
EM_STEPS = 100
ONLINE_STEPS = 3000
ONLINE_SAMPLE = 100

_STEP_SIZES = (1.0, 0.5, 0.25, 0.1, 0.03, 0.01, 1e-3, 1e-4)
_FORGETTING = 0.6


@at_full_precision
def batch_em(views: ArrayLike, items: Items, *, steps: int = EM_STEPS) -> Taste:
    """The Gaussian that maximises `bouchard`, by cycles of closed-form updates with l_p = lam(xi_p):

        C^-1 = I + 2 T sum_p l_p Psi_p Psi_p'
        mu   = C (sum_t Psi_{v_t} - T sum_p (1/2 + 2 l_p (rho_p - a)) Psi_p)
        a    = (P/2 - 1 + 2 sum_p l_p x_p) / (2 sum_p l_p),    xi_p = sqrt(s_p + (x_p - a)^2)

    It is overconfident, and thousands of items need about 1,000 cycles: prefer `newton`.
    Source: Sakhi (2023), section 6.6.3.
    """
    return em(Viewed.of(views, items), items, steps)


@at_full_precision
def online_em(
    views: ArrayLike, items: Items, *, key: Array, steps: int = ONLINE_STEPS, size: int = ONLINE_SAMPLE
) -> Taste:
    """`batch_em` with each sum over the items replaced by P / `size` times one over a uniform sample.

    Step n, from 1, moves C^-1, C^-1 mu and a by n^-0.6 of the way to their new values. Its cost
    does not grow with P, but its noise does. Source: Sakhi (2023), section 6.6.3, whose updates
    lack the factors T and P / `size`.
    """
    return sampled_em(Viewed.of(views, items), items, key, steps, size)


@at_full_precision
def newton(views: ArrayLike, items: Items, *, steps: int = NEWTON_STEPS) -> Taste:
    """Laplace's approximation: the posterior's mode mu, and C^-1 = I + T Cov_softmax(Psi) there.

    Newton steps climb the log posterior, which is concave, each with a line search. A step costs P K^2.

    >>> taste = newton([], Items(jnp.ones((3, 1)), jnp.zeros(3)))  # no views: the prior
    >>> taste.mean.tolist(), taste.cov.tolist()
    ([0.0], [[1.0]])
    """
    return laplace(Viewed.of(views, items), items, steps)


@at_full_precision
def next_item_probs(items: Items, taste: Taste, *, key: Array | None = None, draws: int = 100) -> Array:
    """E_q softmax(Psi w + rho) [P], from `draws` draws of w or, with no `key`, at w = mu.

    Source: Sakhi (2023), section 6.6.4.
    """
    chex.assert_rank(taste.mean, 1)
    tastes = taste.mean[None] if key is None else taste._draw(key, draws)
    return jax.nn.softmax(items.scores(tastes)).mean(axis=0)


def em(viewed: Viewed, items: Items, steps: int) -> Taste:
    start = _start(items)
    return _taste(lax.fori_loop(0, steps, lambda _, state: _cycle(viewed, items, 1.0, state), start))


def sampled_em(viewed: Viewed, items: Items, key: Array, steps: int, size: int) -> Taste:
    n_items = len(items.popularity)

    def blend(step: Array, state: Natural) -> Natural:
        sample = items._take(jax.random.randint(jax.random.fold_in(key, step), (size,), 0, n_items))
        rate = (step + 1.0) ** -_FORGETTING
        target = _cycle(viewed, sample, n_items / size, state)
        return jax.tree.map(lambda old, new: old + rate * (new - old), state, target)

    return _taste(lax.fori_loop(0, steps, blend, _start(items)))


def laplace(viewed: Viewed, items: Items, steps: int) -> Taste:
    embeddings, sizes = items.embeddings, jnp.array(_STEP_SIZES, items.embeddings.dtype)

    def slope_and_precision(mode: Array) -> tuple[Array, Array]:
        probs = jax.nn.softmax(items.scores(mode))
        centre = probs @ embeddings
        centred = embeddings - centre[None]
        precision = jnp.eye(len(mode), dtype=mode.dtype) + viewed.length * (centred.T * probs[None]) @ centred
        return viewed.embedding - viewed.length * centre - mode, precision

    def climb(_: Array, mode: Array) -> Array:
        slope, precision = slope_and_precision(mode)
        move = jnp.linalg.solve(precision, slope)
        tries = mode[None] + sizes[:, None] * move[None]
        # Near the mode heights differ by less than their rounding, so the search compares slopes.
        centres = jax.nn.softmax(items.scores(tries)) @ (embeddings @ move)
        slopes = viewed.embedding @ move - viewed.length * centres - tries @ move
        return tries[jnp.argmax((slopes >= -0.5 * slope @ move).at[-1].set(True))]

    mode = lax.fori_loop(0, steps, climb, jnp.zeros_like(viewed.embedding))
    return Taste(mode, jnp.linalg.inv(slope_and_precision(mode)[1]))


def _start(items: Items) -> Natural:
    zero = jnp.zeros_like(items.embeddings[0])
    return jnp.diag(zero + 1), zero, jax.nn.logsumexp(items.popularity)


def _taste(state: Natural) -> Taste:
    cov = jnp.linalg.inv(state[0])
    return Taste(cov @ state[1], cov)


def _cycle(viewed: Viewed, items: Items, weight: float, state: Natural) -> Natural:
    """One update, in which each of `items` stands for `weight` items."""
    taste, a, embeddings = _taste(state), state[2], items.embeddings
    gap = items.scores(taste.mean) - a
    twice_lam = 2 * jaakkola(jnp.sqrt(gap**2 + taste._variances(embeddings)))
    a += (jnp.sum(0.5 + twice_lam * gap) - 1 / weight) / twice_lam.sum()
    views = viewed.length * weight
    precision = (
        jnp.eye(embeddings.shape[1], dtype=a.dtype) + views * (embeddings.T * twice_lam[None]) @ embeddings
    )
    return precision, viewed.embedding - views * (0.5 + twice_lam * (items.popularity - a)) @ embeddings, a
