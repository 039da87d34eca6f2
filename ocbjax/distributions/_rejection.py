"""Sampling a softmax over a catalogue without its normaliser."""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from ocbjax._numerics import log_total

_PROPOSALS_AT_ONCE = 32
# While a head item may be drawn, one proposal in `items` at least succeeds, so e^-32 of the draws give up.
_MOST_PROPOSALS_PER_ITEM = 32


def rejection_sample(
    key: Array, query: Array, embeddings: Array, head: Array, *, exclude: Array | None = None
) -> tuple[Array, Array]:
    """One item from softmax(embeddings @ query), given the top items. Use `vmap` for many.

    With e = exp(score) and t the least e in the head, each round either returns a head item in
    proportion to e - t, or proposes one of all P items and accepts it with probability min(1, e / t).
    With k head items not excluded, it takes at most P / k + 1 rounds on average.
    It is exact only if `head` is the true top:
    an item that the index missed weighs t instead of e. Source: Sakhi (2023), Algorithm 6, whose head
    probabilities are misprinted.

    Args:
        key: a JAX random key.
        query: [d].
        embeddings: [P, d].
        head: [k] distinct ids of the top items, padded with -1.
        exclude: [m] ids never to draw, padded with -1, such as a slate's prefix. Leave it one head item.

    Returns:
        The item, or -1 if the head offers none; and whether a proposal showed that the head had
        missed an item.
    """
    chex.assert_rank([query, embeddings, head], [1, 2, 1])
    # Leaf by leaf, so that a table that is split over devices stays so.
    query, embeddings = lax.stop_gradient((query, jax.tree.map(jnp.asarray, embeddings)))
    barred = jnp.zeros(0, int) if exclude is None else exclude

    def among(ids: Array, others: Array) -> Array:
        return (ids[:, None] == others[None]).any(axis=1)

    def score(ids: Array) -> Array:
        return jnp.matmul(embeddings[ids], query, precision="highest")  # rounding would pass for a miss

    scores, offered = score(head), (head >= 0) & ~among(head, barred)
    floor = jnp.min(jnp.where(head >= 0, scores, jnp.inf))
    log_excess = jnp.where(offered, scores - floor + jnp.log(-jnp.expm1(floor - scores)), -jnp.inf)
    head_share = jax.nn.sigmoid(log_total(log_excess) - jnp.log(len(embeddings)))
    head_key, key = jax.random.split(key)
    head_item = head[jax.random.categorical(head_key, log_excess)]

    def propose(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, missed, batch = state
        item_key, coin_key = jax.random.split(jax.random.fold_in(key, batch))
        items = jax.random.randint(item_key, (_PROPOSALS_AT_ONCE,), 0, len(embeddings))
        # One float32 is 0 once in 2^23 rounds, and would then accept any item. Two make a finer uniform.
        coarse, fine = jax.random.uniform(coin_key, (2, 2, _PROPOSALS_AT_ONCE), jnp.float32)
        which, acceptance = coarse + 2.0**-23 * fine
        lead, from_head = score(items) - floor, which < head_share
        done = from_head | ((acceptance < jnp.exp(lead)) & ~among(items, barred))
        item = jnp.where(done.any(), jnp.where(from_head, head_item, items)[done.argmax()], -1)
        above = lead > 1e-5 * jnp.abs(floor)  # more than a duplicate's rounding
        return item, missed | (above & ~among(items, head)).any(), batch + 1

    most_batches = len(embeddings) * (_MOST_PROPOSALS_PER_ITEM // _PROPOSALS_AT_ONCE)
    feasible = offered.any() & jnp.isfinite(floor)
    start = jnp.array(-1, int), jnp.array(False), jnp.array(0, int)
    item, missed, _ = lax.while_loop(
        lambda state: (state[0] < 0) & feasible & (state[2] < most_batches), propose, start
    )
    return item, missed
