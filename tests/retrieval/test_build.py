import functools

import numpy as np
import pytest
from support import slow

from ocbjax import retrieval
from ocbjax.retrieval import BlockIndex, ExactIndex, _build
from ocbjax.retrieval._fast_scan import FastScanIndex


@functools.cache
def catalogue(dim, clusters):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(20_900, dim))
    if clusters:
        vectors = rng.normal(size=(clusters, dim))[rng.integers(clusters, size=len(vectors))] + 0.5 * vectors
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.split(vectors.astype(np.float32), [20_000])


def recall(index, items, queries, k):
    true, found = np.argpartition(-queries @ items.T, k)[:, :k], np.asarray(index.search(queries, k)[0])
    return (true[:, :, None] == found[:, None]).any(axis=2).mean()


@pytest.mark.usefixtures("indexes_of_a_cpu")
def test_exact_search_serves_a_small_catalogue_or_a_recall_of_one():
    items, _ = catalogue(15, 40)
    assert isinstance(retrieval.build(items[:4000]), ExactIndex)
    assert isinstance(retrieval.build(items, recall=1), ExactIndex)


@pytest.mark.usefixtures("indexes_of_a_cpu")
def test_exact_search_serves_embeddings_with_no_structure():
    items, queries = catalogue(200, 0)
    assert isinstance(retrieval.build(items, queries, 0.99, max_k=10, host=False), ExactIndex)


def test_an_accelerator_scans_larger_catalogues(monkeypatch):
    monkeypatch.setattr(_build.jax, "default_backend", lambda: "gpu")
    assert isinstance(retrieval.build(catalogue(15, 40)[0]), ExactIndex)


@pytest.mark.parametrize(("host", "kind"), [(False, BlockIndex), slow(True, FastScanIndex)])
@pytest.mark.usefixtures("indexes_of_a_cpu")
def test_the_recall_asked_for_holds_on_fresh_queries_and_a_seed_gives_the_same_index(monkeypatch, host, kind):
    monkeypatch.setattr(_build, "_COST_OF_A_FAST_SCAN", 0)
    items, queries = catalogue(15, 40)
    index, again = (retrieval.build(items, queries[400:], 0.9, max_k=20, seed=3, host=host) for _ in range(2))
    assert isinstance(index, kind)
    for k in (1, 7, 20, 30):
        assert 0.88 < recall(index, items, queries[:400], k) == pytest.approx(index.recall(k), abs=0.04)
    np.testing.assert_array_equal(index.search(queries, 7)[0], again.search(queries, 7)[0])
    assert index.calibrate(queries, recall=0.5).recall(20) < index.recall(20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": 2}, "recall must be"),
        ({"queries": np.ones((3, 5))}, "queries must"),
        ({"max_k": 0}, "max_k"),
    ],
)
def test_mistakes_show_on_a_small_catalogue_too(options, message):
    with pytest.raises(ValueError, match=message):
        retrieval.build(np.eye(3), **options)
