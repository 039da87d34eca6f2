"""RecoGym's catalogue, and how one user moves through it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ocbjax.organic import Items

ORGANIC, BANDIT, GONE = 0, 1, 2
STEPS = 32

_POPULARITY_SCALE = 3.0
_TO_BANDIT = (0.25, 0.94)  # from the organic and from the bandit state
_TO_GONE = 0.01


class World(NamedTuple):
    viewed: Items
    advertised: Items
    drift: float
    drift_always: bool


class Steps(NamedTuple):
    """What a user did at each of `STEPS` steps. `state` is `GONE` where they did nothing."""

    state: Array
    taste: Array
    click_prob: Array
    click: Array


def catalogue(n_items: int, dim: int, flips: int, seed: int) -> tuple[Items, Items]:
    """The items as they are viewed, and as their ads behave."""
    rng = np.random.RandomState(seed)  # the original's generator and order, so a seed gives its catalogue
    embeddings, popularity = rng.normal(size=(n_items, dim)), rng.normal(0, _POPULARITY_SCALE, n_items)
    items = Items(jnp.asarray(embeddings, jnp.float32), jnp.asarray(popularity, jnp.float32))
    return items, items._take(jnp.asarray(_flipped(embeddings, flips)))


def _flipped(embeddings: NDArray[np.float64], flips: int) -> NDArray[np.intp]:
    """Swap the most similar pair of unused items, `flips` times. An item may use a flip on itself."""
    acts_as = np.arange(len(embeddings))
    if not flips:
        return acts_as
    similarity = embeddings @ embeddings.T
    np.fill_diagonal(similarity, 0)
    partner = similarity.argmax(axis=1)
    for _ in range(flips):
        first = np.argmax(similarity[np.arange(len(partner)), partner])
        pair = [first, partner[first]]
        acts_as[pair] = pair[::-1]
        similarity[pair, :] = similarity[:, pair] = -np.inf
        stale = np.isin(partner, pair) & np.isfinite(similarity.diagonal())
        partner[stale] = similarity[stale].argmax(axis=1)
    return acts_as


def click_prob(score: Array) -> Array:
    return jax.nn.sigmoid(5 * jax.nn.sigmoid(2 * jax.nn.sigmoid(0.3 * score) - 2) - 6)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, 0, 0, 0, 0))
def advance(world: World, key: Array, user: Array, state: Array, taste: Array, ads: Array) -> tuple:
    """Run a user until new views outdate their ads [STEPS]: their state and taste, and the `Steps`.

    What happens next never depends on which item was viewed, so `draw_views` picks those afterwards.
    """
    chance_key, drift_key = jax.random.split(jax.random.fold_in(key, user))
    chances = jax.random.uniform(chance_key, (STEPS, 2))
    drifts = world.drift * jax.random.normal(drift_key, (STEPS, len(taste)), taste.dtype)

    def step(carry: tuple[Array, Array, Array], inputs: tuple[Array, Array, Array]) -> tuple[tuple, Steps]:
        (state, taste, waits), (ad, chance, drift) = carry, inputs
        acts = ~waits & (state != GONE)
        prob = click_prob(world.advertised._take(ad).scores(taste))
        click = acts & (state == BANDIT) & (chance[0] < prob)
        to_bandit = jnp.where(state == ORGANIC, *_TO_BANDIT)
        drawn = jnp.select([chance[1] < _TO_GONE, chance[1] < _TO_GONE + to_bandit], [GONE, BANDIT], ORGANIC)
        after = jnp.where(acts, jnp.where(click, ORGANIC, drawn), state)
        moved = jnp.where(acts & ((drawn == ORGANIC) | world.drift_always), taste + drift, taste)
        waits |= (state == ORGANIC) & (after == BANDIT)
        return (after, moved, waits), Steps(jnp.where(acts, state, GONE), taste, prob, click)

    (state, taste, _), steps = lax.scan(step, (state, taste, jnp.array(False)), (ads, chances, drifts))
    return state, taste, steps


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, 0, 0))
def draw_views(items: Items, key: Array, number: Array, taste: Array) -> Array:
    probs = jax.nn.softmax(items.scores(taste))
    return jax.random.choice(jax.random.fold_in(key, number), len(probs), p=probs)
