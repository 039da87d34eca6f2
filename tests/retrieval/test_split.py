"""Indexes and tables that are split by item over four devices."""

import functools
import math
import re

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from support import query_gradient, slow

import ocbjax as ocb
from ocbjax import objectives
from ocbjax.retrieval import BlockIndex, ExactIndex
from ocbjax.retrieval._split_table import placed
from ocbjax.training import _steps

ITEMS, DIM = 20_011, 16  # a prime


@functools.cache
def catalogue():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(40, DIM))[rng.integers(40, size=ITEMS + 400)]
    vectors += 0.4 * rng.normal(size=vectors.shape)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.split(vectors.astype(np.float32), [ITEMS])


@functools.cache
def built(kind, mesh):
    items, queries = catalogue()
    return kind.build(items, mesh=mesh, **({"queries": queries, "max_k": 256} if kind is BlockIndex else {}))


def by_rows(array, mesh):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(mesh.axis_names)))


def largest_array(compiled):
    """The most floats in any array of the program that each device runs."""
    shapes = re.findall(r"f32\[([\d,]+)\]", compiled.as_text())
    return max(math.prod(map(int, shape.split(","))) for shape in shapes)


@pytest.mark.parametrize("kind", [BlockIndex, ExactIndex])
@pytest.mark.parametrize(("k", "n"), [(5, 130), (200, 3), (6000, 2)])  # the last is above a device's share
def test_finds_what_one_device_finds(mesh, kind, k, n):
    items, queries = catalogue()
    ids, scores = map(np.asarray, built(kind, mesh).search(queries[:n], k))
    np.testing.assert_allclose(scores, built(kind, None).search(queries[:n], k)[1], atol=1e-6)
    np.testing.assert_allclose(scores, np.einsum("nd,nkd->nk", queries[:n], items[ids]), atol=1e-6)
    assert all(len(set(row) - {-1}) == k for row in ids)


def test_has_the_blocks_and_the_recall_of_one_device(mesh):
    split, whole = built(BlockIndex, mesh), built(BlockIndex, None)
    assert split._plan(5).kept > 0
    assert (len(split), split._plans, repr(split)) == (ITEMS, whole._plans, repr(whole))
    assert split.recall(5) == pytest.approx(whole.recall(5), abs=1e-3)
    np.testing.assert_array_equal(np.asarray(split._blocks.items), whole._blocks.items)


@pytest.mark.parametrize("kind", [BlockIndex, ExactIndex])
@pytest.mark.parametrize("n_items", [2, 7])
def test_the_rows_that_fill_up_a_device_are_never_found(mesh, kind, n_items):
    items = -np.arange(1.0, n_items + 1)[:, None]  # a row of zeros would beat them all
    ids, scores = map(np.asarray, kind.build(items, mesh=mesh).search([[1.0], [np.nan]], 9))
    assert ids.tolist() == [[*range(n_items)] + [-1] * (9 - n_items), [-1] * 9]
    np.testing.assert_array_equal(scores, np.where(ids >= 0, items[ids, 0], -np.inf))


@pytest.mark.parametrize("kind", [BlockIndex, ExactIndex])
def test_each_device_holds_about_its_share(mesh, kind):
    def held(index):
        leaves = jax.tree.leaves(index)
        return sum(max(shard.data.nbytes for shard in leaf.addressable_shards) for leaf in leaves)

    assert held(built(kind, mesh)) < 0.4 * held(built(kind, None))
    search = jax.jit(lambda index, queries: index.search(queries, 5))
    compiled = search.lower(built(kind, mesh), by_rows(catalogue()[1][:8], mesh)).compile()
    assert largest_array(compiled) < 0.4 * ITEMS * DIM


@pytest.mark.parametrize("kind", [BlockIndex, ExactIndex])
def test_searches_under_scan_vmap_and_grad(mesh, kind):
    (items, queries), index = catalogue(), built(kind, mesh)
    queries = queries[:8].reshape(2, 2, 2, DIM)

    @jax.jit
    def best(index, queries):
        slope = jax.grad(lambda rows: index.search(rows, 1)[1].sum())
        return jax.lax.map(jax.vmap(slope), queries)

    expected = items[np.asarray(built(kind, None).search(queries, 1)[0])[..., 0]]
    np.testing.assert_allclose(best(index, queries), expected, atol=1e-6)


def test_takes_a_mesh_of_two_explicit_axes_and_queries_from_anywhere(mesh):
    explicit = jax.make_mesh((2, 2), ("x", "y"), devices=list(mesh.devices.flat))
    items, queries = catalogue()[0][:1001], catalogue()[1][:8]
    index, expected = ExactIndex.build(items, mesh=explicit), np.argsort(-queries @ items.T)[:, :3]
    for placed_queries in (queries, by_rows(queries, explicit), jax.device_put(queries, jax.devices()[0])):
        np.testing.assert_array_equal(index.search(placed_queries, 3)[0], expected)
    search = jax.jit(lambda index, queries: index.search(queries, 3)[0])
    np.testing.assert_array_equal(search(index, by_rows(queries, explicit)), expected)
    with jax.set_mesh(explicit):
        np.testing.assert_array_equal(search(index, queries), expected)
    ids = np.arange(8)
    np.testing.assert_array_equal(placed(items, explicit)[by_rows(ids, explicit)], items[ids])


@pytest.mark.parametrize("kind", [BlockIndex, ExactIndex])
def test_a_mesh_must_be_one(kind):
    with pytest.raises(ValueError, match="mesh must be"):
        kind.build(np.eye(3), mesh=jax.devices())


@pytest.mark.parametrize("run", [None, 3])
def test_a_table_reads_as_the_array(mesh, run):
    items, queries = 1 + catalogue()[0][:29], catalogue()[1][:2]
    table, ids = placed(items, mesh, run=run), np.array([[28, 0, 7], [8, 8, -1]])
    np.testing.assert_array_equal(np.asarray(table), items)
    np.testing.assert_array_equal(table[ids], items[ids] * (ids >= 0)[..., None])
    np.testing.assert_allclose(table.mean(axis=0), items.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(table.var(axis=0), items.var(axis=0), rtol=1e-5)
    np.testing.assert_allclose(table.products(queries), queries @ items.T, atol=1e-5)
    slope = jax.grad(lambda table: table[ids].sum())(table)
    np.testing.assert_array_equal(np.asarray(slope)[:, 0], np.bincount(ids[ids >= 0]))


@pytest.mark.parametrize(
    ("estimator", "slate_size"),
    [
        (objectives.Covariance(), 1),
        (objectives.LGP(), 2),
        (objectives.FullSoftmax(), 1),
        slow(objectives.SlateCovariance(head=64, draws=4), 2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_gradient_is_that_of_one_device_and_never_joins_the_table(mesh, estimator, slate_size):
    items, queries = catalogue()[0], 60 * catalogue()[1][:4]
    reward = ocb.Reward.from_relevant(np.argsort(-queries @ items.T)[:, :40:2])
    key = jax.random.key(0)
    with jax.default_device(mesh.devices.flat[0]):
        expected = query_gradient(estimator, queries, reward, items, built(BlockIndex, None), key, slate_size)
    arguments = *by_rows((queries, reward), mesh), placed(items, mesh), built(BlockIndex, mesh), key
    compiled = query_gradient.lower(estimator, *arguments, slate_size).compile()
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(compiled(*arguments), expected, atol=1e-4 * np.abs(expected).max())
    assert largest_array(compiled) < 0.4 * items.size


@pytest.mark.slow
def test_a_recommender_trains_as_on_one_device_and_never_joins_the_table(mesh, monkeypatch):
    items, queries = catalogue()
    contexts, relevant = queries[:, ::-1], np.argsort(-queries @ items.T)[:, :40]
    options = {"gradient": objectives.Covariance(), "steps": 10}
    alone = ocb.learn_recommender(contexts, items, relevant, index=built(ExactIndex, None), **options)
    stretches, scan = [], _steps.scan_steps
    monkeypatch.setattr(_steps, "scan_steps", lambda *given: stretches.append(given) or scan(*given))
    split = ocb.learn_recommender(contexts, items, relevant, index=built(ExactIndex, mesh), **options)
    np.testing.assert_allclose(split.stages[0].history["loss"], alone.stages[0].history["loss"], rtol=1e-3)
    np.testing.assert_array_equal(split.embeddings, items)
    assert split.validation_reward == pytest.approx(alone.validation_reward, abs=0.02)
    tables = [leaf for leaf in jax.tree.leaves(stretches[0][3:]) if np.size(leaf) >= items.size]
    assert [table.addressable_shards[0].data.size < 0.3 * items.size for table in tables] == [True, True]
    other = jax.sharding.Mesh(mesh.devices[:2], "d")
    with pytest.raises(ValueError, match="leave it out"):
        ocb.learn_recommender(contexts, items, relevant, index=built(ExactIndex, mesh), mesh=other)


@pytest.mark.slow
def test_a_shortlist_is_learned_and_certified_on_a_split_index(mesh):
    items, rng = catalogue()[0][:50], np.random.default_rng(0)
    context = rng.normal(size=(6000, DIM))
    logs = ocb.datasets.supervised_to_bandit(context, (context @ items.T).argmax(axis=1))
    method = ocb.Holdout(embeddings=items, index=BlockIndex.build(items, mesh=mesh), imitate=False, steps=60)
    result = ocb.learn(logs, method=method)
    earned = np.asarray(result.policy.probs(context))[np.arange(6000), (context @ items.T).argmax(axis=1)]
    assert 1 / 50 < result.certificate.value < earned.mean()
