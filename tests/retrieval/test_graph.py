"""PyNNDescentIndex and FaissIndex, on catalogues large enough for a graph."""

import dataclasses
import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
from support import case

from ocbjax.retrieval import FaissIndex, PyNNDescentIndex

ITEMS, DIM, MAX_K = 30_000, 16, 32
both = pytest.mark.parametrize("kind", [case("pynndescent", PyNNDescentIndex), case("faiss", FaissIndex)])


@functools.cache
def catalogue(name):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(80, DIM))
    vectors = centres[rng.integers(80, size=ITEMS + 768)] + 0.4 * rng.normal(size=(ITEMS + 768, DIM))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    items, queries = np.split(vectors.astype(np.float32), [ITEMS])
    if name == "heavy tail":
        items *= rng.lognormal(-6, 1.5, (ITEMS, 1)) * (rng.random((ITEMS, 1)) > 0.2)
    if name == "some outliers":
        items[:100] *= 1.5
    return items, queries[:384], queries[384:]


@functools.cache
def built(kind, name):
    return kind.build(catalogue(name)[0], max_k=MAX_K)


def recall(index, items, queries, k):
    true, found = np.argpartition(-queries @ items.T, k - 1)[:, :k], np.asarray(index.search(queries, k)[0])
    return np.mean([np.isin(want, got).mean() for want, got in zip(true, found, strict=True)])


@both
@pytest.mark.parametrize("name", ["some outliers", "heavy tail"])
@pytest.mark.parametrize("k", [5, MAX_K])
def test_recall_on_fresh_queries_is_as_reported_at_a_part_of_the_work(kind, name, k):
    (items, queries, _), index = catalogue(name), built(kind, name)
    measured = recall(index, items, queries, k)
    assert measured >= 0.95
    assert measured == pytest.approx(index.recall(k), abs=0.025)
    assert index._effort(k).scanned < ITEMS / 5
    assert bool(index._effort(k).asked) == (name == "some outliers")


@both
def test_scan_and_graph_merge_into_distinct_items_with_their_products(kind):
    items, queries, _ = catalogue("some outliers")
    index = built(kind, "some outliers")
    overlapping = tuple(effort._replace(scanned=ITEMS // 2) for effort in index._efforts)
    ids, scores = map(np.asarray, dataclasses.replace(index, _efforts=overlapping).search(queries, MAX_K))
    assert all(len(set(row) - {-1}) == MAX_K for row in ids)
    assert (np.diff(scores) <= 0).all()
    np.testing.assert_allclose(scores, np.einsum("qd,qkd->qk", queries, items[ids]), atol=1e-5)


@both
def test_a_result_depends_on_neither_the_batch_nor_the_length_of_the_query(kind):
    queries, index = catalogue("some outliers")[1], built(kind, "some outliers")
    ids, scores = index.search(queries, 5)
    for scale in (2.0**-70, 2.0**70):
        other_ids, other_scores = index.search(scale * queries[::-1], 5)
        np.testing.assert_array_equal(other_ids[::-1], ids)
        np.testing.assert_allclose(other_scores[::-1] / scale, scores, rtol=1e-5)


@both
def test_threads_get_the_results_of_one(kind):
    queries, index = catalogue("some outliers")[1], built(kind, "some outliers")
    batches = [np.roll(queries, shift, axis=0) for shift in range(8)]
    alone = [np.asarray(index.search(batch, 5)[0]) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda batch: np.asarray(index.search(batch, 5)[0]), batches))
    np.testing.assert_array_equal(together, alone)


def test_calibrating_follows_the_target_and_the_queries():
    (items, queries, sample), index = catalogue("some outliers"), built(FaissIndex, "some outliers")
    assert index.calibrate(sample, recall=0.1)._effort(5).cost < index._effort(5).cost
    assert recall(index.calibrate(sample[:3]), items, queries, 5) >= 0.9
    strange = np.random.default_rng(1).normal(size=(768, DIM)).astype(np.float32)
    assert recall(index.calibrate(strange[384:]), items, strange[:384], 5) >= 0.95


def test_above_max_k_the_search_is_exact():
    (items, queries, _), index = catalogue("some outliers"), built(FaissIndex, "some outliers")
    expected = -np.sort(-queries[:4] @ items.T)[:, : MAX_K + 1]
    np.testing.assert_allclose(index.search(queries[:4], MAX_K + 1)[1], expected, atol=1e-5)
    assert index.recall(MAX_K + 1) == 1


def test_a_beam_gives_plain_hnsw_and_reports_its_recall():
    items, queries, _ = catalogue("heavy tail")
    items = items[:3000]
    index = FaissIndex.build(items, queries=queries, beam=16, max_k=256)
    plain = faiss.IndexHNSWFlat(DIM, 32, faiss.METRIC_INNER_PRODUCT)  # efSearch is 16 by default
    plain.add(items)
    true = np.argsort(-queries @ items.T)[:, :256]
    expected = np.mean(
        [np.isin(*pair).mean() for pair in zip(true, plain.search(queries, 256)[1], strict=True)]
    )
    assert expected < 0.9
    assert recall(index, items, queries, 256) == pytest.approx(expected, abs=0.05)
    assert recall(index, items, queries, 256) == pytest.approx(index.recall(256), abs=0.005)
    with pytest.raises(ValueError, match="measured up to max_k = 256"):
        index.recall(257)


def test_an_item_that_stands_in_for_a_query_does_not_crowd_out_its_neighbour():
    assert FaissIndex.build(catalogue("unit norm")[0][:300], beam=300, max_k=1).recall(1) >= 0.99


def test_a_missing_faiss_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(ImportError, match=r"pip install faiss-cpu"):
        FaissIndex.build(np.eye(3))


@both
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recall": 1.5}, "recall must be"),
        ({"max_k": 0}, "max_k must be"),
        ({"neighbours": 1}, "neighbours must be"),
        ({"beam": 0}, "beam must be"),
        ({"queries": np.ones((5, 2))}, r"queries must have shape \[..., 3\]"),
        ({"queries": np.ones((0, 3))}, "queries has no rows"),
    ],
)
def test_bad_options_are_named(kind, options, cause):
    with pytest.raises(ValueError, match=cause):
        kind.build(np.eye(3), **options)
