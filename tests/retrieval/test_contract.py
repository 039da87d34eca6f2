"""What every index promises."""

import functools
import pickle
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import case

import ocbjax as ocb
from ocbjax.retrieval import BlockIndex, ExactIndex, FaissIndex, HostIndex, Index, PyNNDescentIndex
from ocbjax.retrieval._fast_scan import FastScanIndex
from ocbjax.retrieval._protocol import checked_embeddings


def every_item(items, queries, k):
    return np.tile(np.arange(len(items)), (len(queries), 1)), queries @ items.T


def host_index(embeddings):
    items = np.array(embeddings)
    return HostIndex(functools.partial(every_item, items), shape=items.shape)


def fast_scan(embeddings):
    """With a target of 1 it finds the true top items of the sample, which holds the tests' queries."""
    items = checked_embeddings(embeddings)
    if len(items) < 100:  # too few to fit its codes
        return ExactIndex.build(items)
    return FastScanIndex.unplanned(items, 0, 1.0).calibrate(
        np.vstack([QUERIES, abs(QUERIES), ITEMS]), max_k=3
    )


# By default a catalogue this small is only scanned; a beam sends the search through the graph.
BUILDERS = {
    "exact": ExactIndex.build,
    "block": BlockIndex.build,
    "host": host_index,
    "fast scan": fast_scan,
    "faiss": functools.partial(FaissIndex.build, beam=300, max_k=4),
    "pynndescent": functools.partial(PyNNDescentIndex.build, beam=300, max_k=4),
    "graph index with no graph": PyNNDescentIndex.build,
}
pytestmark = pytest.mark.optimised
SAVED = Path(__file__).parent / "saved"
RNG = np.random.default_rng(0)
ITEMS = RNG.normal(size=(300, 4)).astype(np.float32)
QUERIES = RNG.normal(size=(6, 4)).astype(np.float32)
each_saved_index = pytest.mark.parametrize("name", [case(name, name) for name in BUILDERS if name != "host"])


@pytest.fixture(params=[case(*builder) for builder in BUILDERS.items()])
def build(request):
    return request.param


@pytest.mark.parametrize(
    "items",
    [ITEMS, np.repeat(ITEMS[:3], 100, axis=0), np.zeros((300, 4), np.float32), -np.abs(ITEMS), ITEMS[:1]],
    ids=["plain", "duplicates", "zeros", "negative scores", "one item"],
)
def test_results_are_distinct_and_sorted_and_a_k_above_the_catalogue_gives_every_item(build, items):
    queries = np.abs(QUERIES) * np.float32([[0], [1], [1], [1], [1], [1]])
    before, index = (items.copy(), queries.copy()), build(items)
    products = queries @ items.T
    ids, scores = map(np.asarray, index.search(queries, 3))
    m = min(3, len(items))
    assert all(len(set(row) - {-1}) == m for row in ids)
    np.testing.assert_allclose(scores[:, :m], -np.sort(-products)[:, :m], atol=1e-5)
    np.testing.assert_allclose(scores[:, :m], np.take_along_axis(products, ids[:, :m], axis=1), atol=1e-5)

    ids, scores = map(np.asarray, index.search(queries, 400))
    n = len(items)
    np.testing.assert_array_equal(np.sort(ids[:, :n]), np.tile(np.arange(n), (6, 1)))
    np.testing.assert_allclose(scores[:, :n], -np.sort(-queries @ items.T), atol=1e-5)
    np.testing.assert_allclose(scores[:, :n], np.einsum("qd,qkd->qk", queries, items[ids[:, :n]]), atol=1e-5)
    assert (ids[:, n:] == -1).all()
    assert (scores[:, n:] == -np.inf).all()
    assert len(index) == n
    np.testing.assert_array_equal(items, before[0])
    np.testing.assert_array_equal(queries, before[1])


def test_is_a_pytree_that_searches_under_jit_scan_and_vmap(build):
    index = build(ITEMS)
    assert isinstance(index, Index)
    expected = np.argsort(-QUERIES @ ITEMS.T)[:, :3].reshape(2, 3, 3)
    batches = jnp.asarray(QUERIES).reshape(2, 3, 4)
    scanned = jax.jit(lambda index: jax.lax.map(lambda queries: index.search(queries, 3)[0], batches))
    np.testing.assert_array_equal(scanned(index), expected)
    np.testing.assert_array_equal(
        jax.vmap(jax.vmap(lambda query: index.search(query, 3)[0]))(batches), expected
    )


def test_searches_inside_grad(build):
    index = build(ITEMS)

    def best_scores(queries):
        return jnp.sum(queries * jnp.asarray(ITEMS)[index.search(queries, 3)[0][:, 0]])

    np.testing.assert_allclose(jax.grad(best_scores)(QUERIES), ITEMS[(QUERIES @ ITEMS.T).argmax(axis=1)])


def test_a_second_call_compiles_nothing(build, compilations):
    index, search = build(ITEMS), jax.jit(lambda index, queries: index.search(queries, 3))
    search(index, QUERIES)
    compilations.clear()
    search(jax.tree.map(lambda leaf: leaf, index), -QUERIES)
    assert compilations == []


def test_survives_pickling(build):
    ids, _ = pickle.loads(pickle.dumps(build(ITEMS))).search(QUERIES, 3)
    np.testing.assert_array_equal(ids, np.argsort(-QUERIES @ ITEMS.T)[:, :3])


@each_saved_index
def test_a_saved_policy_keeps_its_index_and_either_acts_alike_or_loses_its_certificate(name, tmp_path):
    index, tower = BUILDERS[name](ITEMS), ocb.models.Linear(4, 4)
    tower.kernel[...] = jnp.eye(4)
    certificate = ocb.Certificate(
        value=0.5, improvement=0.1, delta=0.05, bound="betting", rows=9, logger_value=0
    )
    policy = ocb.policies.Shortlist(ocb.policies.TwoTower(tower, index), n_actions=len(index), size=3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        ocb.save(tmp_path / "policy", policy._certified(certificate))
    loaded = ocb.load(tmp_path / "policy")
    copy = loaded.recommender.index
    assert (type(copy), len(copy), copy.recall(3)) == (type(index), len(index), index.recall(3))
    np.testing.assert_array_equal(loaded.recommend(QUERIES, 3), policy.recommend(QUERIES, 3))
    if any("without its certificate" in str(warning.message) for warning in caught):
        assert loaded.certificate is None
    else:
        assert loaded.certificate == certificate
        np.testing.assert_array_equal(loaded.probs(ITEMS), policy.probs(ITEMS))


@each_saved_index
def test_the_first_file_of_an_index_loads_for_good(name):
    if not (path := SAVED / f"{name.replace(' ', '_')}.safetensors").exists():
        ocb.save(path, BUILDERS[name](ITEMS))
        pytest.fail(f"{path} was missing and is now written: commit it, and never rewrite it")
    np.testing.assert_array_equal(ocb.load(path).search(QUERIES, 3)[0], np.argsort(-QUERIES @ ITEMS.T)[:, :3])


def test_a_nan_query_gives_padding_and_no_queries_give_nothing(build):
    index = build(ITEMS)
    queries = QUERIES.copy()
    queries[0, 1] = np.nan
    ids, scores = index.search(queries, 3)
    assert (ids[0].tolist(), scores[0].tolist()) == ([-1] * 3, [-np.inf] * 3)
    np.testing.assert_array_equal(ids[1:], np.argsort(-QUERIES @ ITEMS.T)[1:, :3])
    assert index.search(QUERIES[:0], 2)[0].shape == (0, 2)


def test_later_changes_to_the_embeddings_do_not_reach_the_index(build):
    items = ITEMS.copy()
    index = build(items)
    items *= -1
    np.testing.assert_array_equal(index.search(QUERIES, 3)[0][:, 0], (QUERIES @ ITEMS.T).argmax(axis=1))


def test_bad_input_is_named(build):
    if build is not host_index:  # which never sees the embeddings
        with pytest.raises(ValueError, match=r"embeddings .* row 1, column 0 is inf"):
            build([[0.0], [np.inf]])
        with pytest.raises(ValueError, match="at least one item"):
            build(np.zeros((0, 4)))
    with pytest.raises(ValueError, match=r"queries must have shape \[..., 4\]"):
        build(ITEMS).search(QUERIES[:, :3], 1)
    with pytest.raises(ValueError, match="k must be"):
        build(ITEMS).search(QUERIES, 0)
