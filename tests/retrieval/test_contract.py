"""What every index promises."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ocbjax.retrieval import BlockIndex, ExactIndex, Index

pytestmark = pytest.mark.parametrize("kind", [ExactIndex, BlockIndex])
RNG = np.random.default_rng(0)
ITEMS = RNG.normal(size=(300, 4)).astype(np.float32)
QUERIES = RNG.normal(size=(6, 4)).astype(np.float32)


@pytest.mark.parametrize(
    "items",
    [ITEMS, np.repeat(ITEMS[:3], 100, axis=0), np.zeros((300, 4), np.float32), -np.abs(ITEMS), ITEMS[:1]],
    ids=["plain", "duplicates", "zeros", "negative scores", "one item"],
)
def test_a_k_above_the_catalogue_gives_every_item_once_then_padding(kind, items):
    before, queries = items.copy(), np.abs(QUERIES)
    ids, scores = map(np.asarray, kind.build(items).search(queries, 400))
    n = len(items)
    np.testing.assert_array_equal(np.sort(ids[:, :n]), np.tile(np.arange(n), (6, 1)))
    np.testing.assert_allclose(scores[:, :n], -np.sort(-queries @ items.T), atol=1e-5)
    np.testing.assert_allclose(scores[:, :n], np.einsum("qd,qkd->qk", queries, items[ids[:, :n]]), atol=1e-5)
    assert (ids[:, n:] == -1).all()
    assert (scores[:, n:] == -np.inf).all()
    np.testing.assert_array_equal(items, before)


def test_is_a_pytree_that_searches_under_jit_scan_and_vmap(kind):
    index = kind.build(ITEMS)
    assert isinstance(index, Index)
    expected = np.argsort(-QUERIES @ ITEMS.T)[:, :3].reshape(2, 3, 3)
    batches = jnp.asarray(QUERIES).reshape(2, 3, 4)
    scanned = jax.jit(lambda index: jax.lax.map(lambda queries: index.search(queries, 3)[0], batches))
    np.testing.assert_array_equal(scanned(index), expected)
    np.testing.assert_array_equal(
        jax.vmap(jax.vmap(lambda query: index.search(query, 3)[0]))(batches), expected
    )


def test_a_nan_query_gives_padding_and_no_queries_give_nothing(kind):
    index = kind.build(ITEMS)
    assert index.search(np.full((1, 4), np.nan), 2)[0].tolist() == [[-1, -1]]
    assert index.search(QUERIES[:0], 2)[0].shape == (0, 2)


def test_later_changes_to_the_embeddings_do_not_reach_the_index(kind):
    items = ITEMS.copy()
    index = kind.build(items)
    items *= -1
    np.testing.assert_array_equal(index.search(QUERIES, 3)[0][:, 0], (QUERIES @ ITEMS.T).argmax(axis=1))


def test_bad_input_is_named(kind):
    with pytest.raises(ValueError, match=r"embeddings .* row 1, column 0 is inf"):
        kind.build([[0.0], [np.inf]])
    with pytest.raises(ValueError, match="at least one item"):
        kind.build(np.zeros((0, 4)))
    with pytest.raises(ValueError, match=r"queries must have shape \[..., 4\]"):
        kind.build(ITEMS).search(QUERIES[:, :3], 1)
    with pytest.raises(ValueError, match="k must be"):
        kind.build(ITEMS).search(QUERIES, 0)
