"""The compiled search of a BlockIndex: the shared scan, the probes, and exact scores."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ocbjax.retrieval._block_codes import GROUP, Codes
from ocbjax.retrieval._block_partition import BLOCK
from ocbjax.retrieval._block_planning import Plan
from ocbjax.retrieval._block_routing import optimism, route
from ocbjax.retrieval._exact import scan_items
from ocbjax.retrieval._platform import ITEMS_AT_ONCE, QUERIES_AT_ONCE, by_platform, queries_at_once
from ocbjax.retrieval._protocol import in_batches, search_in_chunks
from ocbjax.retrieval._split_table import Part, Table, beside, on_each_part
from ocbjax.retrieval._top_k import pick, top_k, unsorted_top_k

# The more queries, the more share each block, until their scores no longer fit a CPU's last cache.
_PROBES_AT_ONCE = 2**18
_MOST_QUERIES_AT_ONCE = 2048


class Blocks(NamedTuple):
    items: Table  # [blocks * BLOCK, d]
    ids: Array  # [blocks * BLOCK], -1 in the empty slots that end a block
    slot_of: Array  # [items]
    mean: Array  # [blocks, d]
    variance: Array  # [blocks, 1]; in files that have no codes, [blocks, d]
    codes: Codes


@functools.partial(jax.jit, static_argnames=("k", "plan", "ordered", "shared"))
def search_blocks(
    blocks: Blocks, queries: Array, k: int, plan: Plan, *, ordered: bool = True, shared: bool = True
) -> tuple[Array, Array]:
    """The best `k` of the probed blocks and, if `shared`, of the shared ones."""
    select = top_k if ordered else unsorted_top_k

    def search_part(part: Part, blocks: Blocks, queries: Array, *, gpu: bool) -> tuple[Array, Array]:
        def score(rows: Array, slots: Array | None = None) -> tuple[Array, Array]:
            found = [] if slots is None else [_score_exactly(blocks, part, rows, slots, run, gpu)]
            found += [_scan_shared(blocks, part, rows, k, plan, gpu)] if shared else []
            ids, scores = (jnp.concatenate(side, axis=1) for side in zip(*found, strict=True))
            scores, column = select(jnp.where(ids >= 0, scores, -jnp.inf), min(k, ids.shape[1]), gpu=gpu)
            return part.merged(pick(ids, column), scores, k, gpu)

        def search(rows: Array) -> tuple[Array, Array]:
            probed = [_probe(blocks, part, lax.stop_gradient(rows), plan, gpu)] if plan.probes else []
            return in_batches(score, at_once, rows, *probed)

        run = GROUP if plan.kept else BLOCK
        at_once = queries_at_once(BLOCK * (plan.shared + plan.probes) + plan.reach, gpu)
        sharing = min(_PROBES_AT_ONCE // plan.probes, _MOST_QUERIES_AT_ONCE) if plan.kept and not gpu else 0
        return search_in_chunks(search, queries, k, max(at_once, sharing - sharing % QUERIES_AT_ONCE))

    return by_platform(
        lambda gpu: on_each_part(functools.partial(search_part, gpu=gpu), blocks.items, blocks, queries)
    )


def ranks_by_codes(blocks: Blocks, queries: Array, slots: NDArray[np.integer]) -> NDArray[np.intp]:
    """The place [n, m], from 0, that a scan of the codes gives each of a query's `slots` among the others."""
    scores = np.asarray(_coded_scores(blocks, queries, beside(blocks.items, slots)))
    return np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)


@jax.jit
def _coded_scores(blocks: Blocks, queries: Array, slots: Array) -> Array:
    of_mean = pick(jnp.matmul(queries, blocks.mean.T, precision="highest"), slots // BLOCK)
    return of_mean + lax.map(lambda row: blocks.codes.scores(*row), (queries, slots))


def _probe(blocks: Blocks, part: Part, queries: Array, plan: Plan, gpu: bool) -> Array:
    """The first slots [n, m] of the blocks, or of the groups in them, that are worth an exact score."""
    routing = functools.partial(route, mean=blocks.mean, variance=blocks.variance, plan=plan, gpu=gpu)
    promise, best = in_batches(routing, queries_at_once(plan.reach, gpu), queries)
    if not plan.kept:
        return best * BLOCK
    held, first = part.find(best * BLOCK)
    sizes = jnp.where(held & (promise > -jnp.inf), blocks.codes.sizes[best], 0)
    maxima = blocks.codes.group_maxima(queries, first // BLOCK, sizes, gpu)
    of_mean = promise - optimism(queries, blocks.variance[best, 0])
    scores = lax.collapse(of_mean[:, :, None] + blocks.codes.step[best][:, :, None] * maxima, 1, 3)
    column = top_k(scores, min(plan.kept, scores.shape[1]), gpu=gpu)[1] * GROUP
    return pick(best, column // BLOCK) * BLOCK + column % BLOCK


def _score_exactly(
    blocks: Blocks, part: Part, queries: Array, slots: Array, run: int, gpu: bool
) -> tuple[Array, Array]:
    """Ids and scores [n, m * run] of the `run` items from each of slots [n, m], if the part has them."""
    held, first = part.find(slots)
    runs, places = part.rows.reshape(-1, run, queries.shape[1]), first // run

    def score(place: Array) -> Array:
        return jnp.einsum("nd,nid->ni", queries, runs[place], precision="highest")

    if gpu:  # the gather fuses with a sum, though not with a matrix product, so nothing is copied
        scores = jnp.sum(queries[:, None, None] * runs[places], axis=3)
    else:  # one run for each query at a time, so that the gathered items stay in the cache
        scores = lax.map(score, places.T).transpose(1, 0, 2)
    ids = jnp.where(held[:, :, None], blocks.ids.reshape(-1, run)[slots // run], -1)
    shape = len(queries), slots.shape[1] * run
    return ids.reshape(shape), scores.reshape(shape)


def _scan_shared(
    blocks: Blocks, part: Part, queries: Array, k: int, plan: Plan, gpu: bool
) -> tuple[Array, Array]:
    """Ids and scores of the part's shared blocks: all of them, or the best `k` if they are many."""
    ids = part.share_of(blocks.ids[: plan.shared * BLOCK])
    if len(ids) > ITEMS_AT_ONCE:
        slots, scores = scan_items(queries, part.rows, k, count=len(ids), valid=ids >= 0, gpu=gpu)
        return ids[slots], scores
    scores = jnp.matmul(queries, part.rows[: len(ids)].T, precision="highest")
    return jnp.broadcast_to(ids, scores.shape), scores
