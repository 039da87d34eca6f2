import functools

import jax
import numpy as np
import pytest
from support import slow

from ocbjax.retrieval import BlockIndex, _block_partition, _block_routing, _block_search
from ocbjax.retrieval._block_planning import Plan

ITEMS, DIM = 40_000, 16


@functools.cache
def catalogue(name):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(80, DIM))
    vectors = centres[rng.integers(80, size=ITEMS + 900)] + 0.4 * rng.normal(size=(ITEMS + 900, DIM))
    if name == "isotropic":
        vectors = rng.normal(size=vectors.shape)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    items, queries = np.split(vectors.astype(np.float32), [ITEMS])
    if name == "heavy tail":
        items *= rng.lognormal(-6, 1.5, (ITEMS, 1)) * (rng.random((ITEMS, 1)) > 0.2)
    return items, queries, BlockIndex.build(items, queries=queries[400:])


def recall(index, items, queries, k):
    true = np.argpartition(-queries @ items.T, k - 1)[:, :k]
    return np.mean(
        [
            np.isin(want, got).mean()
            for want, got in zip(true, np.asarray(index.search(queries, k)[0]), strict=True)
        ]
    )


@pytest.mark.parametrize("name", ["clustered", slow("heavy tail"), "isotropic"])
@pytest.mark.parametrize("k", [1, 5, 300, slow(1500)])
def test_recall_on_fresh_queries_is_as_reported(name, k):
    items, queries, index = catalogue(name)
    measured = recall(index, items, queries[:400], k)
    assert measured >= 0.95
    assert measured == pytest.approx(index.recall(k), abs=0.025)


@pytest.mark.parametrize("name", ["clustered", slow("heavy tail")])
def test_scores_a_small_part_of_the_catalogue_in_little_memory(name):
    items, _, index = catalogue(name)
    plan = index._plan(10)
    assert 128 * (plan.shared + plan.probes) < ITEMS / 10
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(index)) <= 1.6 * items.nbytes


def test_results_are_distinct_sorted_and_independent_of_the_batch():
    items, queries, index = catalogue("clustered")
    ids, scores = map(np.asarray, index.search(queries[:400], 300))
    assert all(len(set(row) - {-1}) == 300 for row in ids)
    assert (np.diff(scores) <= 0).all()
    np.testing.assert_allclose(scores, np.einsum("qd,qkd->qk", queries[:400], items[ids]), atol=1e-5)
    alone = jax.vmap(lambda query: index.search(query, 5)[0])(queries[:3])
    np.testing.assert_array_equal(alone, index.search(queries[:400], 5)[0][:3])


@pytest.mark.parametrize("k", [5, 300, slow(1500)])
def test_the_forms_for_a_cpu_and_for_a_gpu_find_the_same(monkeypatch, k):
    _, queries, index = catalogue("clustered")
    queries = np.tile(queries, (5, 1)) if k == 5 else queries[:3]  # enough for two chunks on a GPU

    def search(gpu):
        monkeypatch.setattr(_block_search, "by_platform", lambda function: function(gpu))
        search = functools.partial(_block_search.search_blocks.__wrapped__, k=k, plan=index._plan(k))
        return jax.jit(search)(index._blocks, queries)

    (ids, scores), (gpu_ids, gpu_scores) = search(False), search(True)
    np.testing.assert_allclose(gpu_scores, scores, atol=1e-6)
    assert np.mean(gpu_ids == ids) > 0.99  # rounding may swap neighbours


def awkward(name):
    rng = np.random.default_rng(1)
    items, queries = rng.normal(size=(6000, DIM)), rng.normal(size=(200, DIM))
    if name == "an offset":
        items += 300
    if name == "one large column":
        items[:, 0], queries[:, 0] = items[:, 0] * 1000, queries[:, 0] / 1000
    if name == "near duplicates":
        items = items[rng.integers(30, size=6000)] + 0.003 * items
    if name == "negative scores":  # which an empty slot would beat
        items, queries = -np.abs(items), np.abs(queries)
    return items.astype(np.float32), queries.astype(np.float32)


@pytest.mark.parametrize("name", ["an offset", "one large column", "negative scores"])
def test_the_codes_lose_next_to_nothing_of_the_blocks_that_are_probed(name):
    items, queries = awkward(name)
    blocks = BlockIndex.build(items, max_k=1)._blocks
    exact, coded = (
        np.asarray(_block_search.search_blocks(blocks, queries, 10, Plan(1, 20, 47, kept))[0])
        for kept in (0, 13)
    )
    assert np.mean([np.isin(want, got).mean() for want, got in zip(exact, coded, strict=True)]) > 0.99


def test_the_reported_recall_counts_what_the_codes_cannot_tell_apart():
    items, queries = awkward("near duplicates")
    blocks = BlockIndex.build(items, max_k=1)._blocks
    best = np.argsort(-queries @ items.T)[:, :60]
    plan, slots = Plan(1, 46, 47, kept=13, depth=10), np.asarray(blocks.slot_of)[best]
    found = np.asarray(_block_search.search_blocks(blocks, queries, 10, plan)[0])
    actual = (best[:, :10, None] == found[:, None]).any(axis=2).mean()
    assert np.mean(_block_search.ranks_by_codes(blocks, queries, slots)[:, :10] < 13) <= actual < 0.97
    assert recall(BlockIndex.build(items, queries=queries, max_k=10), items, queries, 10) >= 0.97


@pytest.mark.slow
def test_no_probe_is_dropped_when_all_queries_want_the_same_blocks():
    _, queries, index = catalogue("isotropic")
    assert index._plan(5).kept
    alone = np.asarray(index.search(queries[:1], 5)[0])
    np.testing.assert_array_equal(
        index.search(np.repeat(queries[:1], 700, axis=0), 5)[0], alone.repeat(700, 0)
    )


def test_the_few_best_of_many_blocks_are_those_of_a_full_ranking():
    rng = np.random.default_rng(0)
    mean, variance, queries = rng.normal(size=(9001, 4)), rng.random((9001, 1)), rng.normal(size=(300, 4))
    mean[8990:] *= 3  # the blocks that fill no run must often win
    promise = queries @ mean.T + 2.5 * np.linalg.norm(queries, axis=1)[:, None] * np.sqrt(variance.T)
    route = jax.jit(functools.partial(_block_routing.route, plan=Plan(7, 5, 8999), gpu=False))
    np.testing.assert_array_equal(
        route(queries, mean, variance)[1], 7 + np.argsort(-promise[:, 7:8999])[:, :5]
    )


def test_signposts_lead_to_the_nearest_of_many_centres():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(5000, 32)).astype(np.float32)
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    points = centres[rng.integers(5000, size=3000)] + rng.normal(0, 0.12, (3000, 32)).astype(np.float32)
    assert np.mean(_block_partition._nearest(points, centres) == (points @ centres.T).argmax(axis=1)) > 0.98


def test_calibrating_follows_the_target_and_the_queries():
    items, queries, index = catalogue("clustered")
    loose = index.calibrate(queries[400:], recall=0.5, max_k=8)
    assert loose._plan(5).cost < index._plan(5).cost
    assert 0.5 <= recall(loose, items, queries[:400], 5) < 0.95
    strange = np.random.default_rng(1).normal(size=(800, DIM)).astype(np.float32)
    assert recall(index.calibrate(strange[400:], max_k=8), items, strange[:400], 5) >= 0.95


@pytest.mark.parametrize("name", ["clustered", slow("isotropic")])
def test_items_stand_in_for_missing_queries(name):
    items, queries, _ = catalogue(name)
    index = BlockIndex.build(items, max_k=8)
    assert min(recall(index, items, queries[:400], k) for k in (1, 5)) >= 0.95


def test_a_handful_of_queries_is_enough():
    items, queries, index = catalogue("isotropic")
    assert recall(index.calibrate(queries[400:403], max_k=8), items, queries[:400], 5) >= 0.9


def test_a_budget_keeps_training_sublinear():
    plan = catalogue("isotropic")[2]._on_a_budget()._plan(1000)
    assert 1000 <= 128 * (plan.shared + plan.probes) < ITEMS / 5


def test_norms_whose_squares_underflow_are_refused():
    with pytest.raises(ValueError, match="rescale"):
        BlockIndex.build(1e-25 * np.eye(3))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_needs_no_host_callback(platform):
    _, queries, index = catalogue("clustered")
    search = jax.jit(lambda index, queries: index.search(queries, 5))
    lowered = search.trace(index, queries[:8]).lower(lowering_platforms=(platform,))
    assert "callback" not in lowered.as_text()
