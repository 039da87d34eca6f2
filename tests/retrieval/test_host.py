import subprocess
import sys
import threading
import time
from collections.abc import Sized
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ocbjax.retrieval import HostIndex

QUERY = np.ones((1, 2), np.float32)
compiled = jax.jit(lambda index, queries, k: index.search(queries, k), static_argnums=2)


def columns(queries, k):
    """The top k of items that are the unit vectors."""
    return np.argsort(-queries)[:, :k], -np.sort(-queries)[:, :k]


@pytest.mark.parametrize("search", [HostIndex.search, compiled])
def test_an_untidy_answer_is_put_in_order(search):
    answer = [[4, 7, -1, 4, 2, 9, 0, 7]], [[1.0, -2.0, 50.0, 3.0, np.nan, -np.inf, 2.0, -2.0]]
    ids, scores = search(HostIndex(lambda queries, k: answer), QUERY, 5)
    assert ids.tolist() == [[4, 0, 7, -1, -1]]
    assert scores.tolist() == [[3, 2, -2, -np.inf, -np.inf]]
    assert search(HostIndex(lambda queries, k: ([[]], [[]])), QUERY, 2)[0].tolist() == [[-1, -1]]


def test_the_function_gets_its_own_finite_rows_and_no_k_above_the_size():
    calls = []

    def top_k(queries, k):
        calls.append((queries.tolist(), k))
        found = columns(queries, k)
        queries[:] = 0
        return found

    queries = np.float32([[1, np.inf], [1, 2]])
    index = HostIndex(top_k, shape=(2, 2))
    assert index.search(queries, 3)[0].tolist() == [[-1, -1, -1], [1, 0, -1]]
    index.search(queries[:1], 3)
    assert calls == [([[1, 2]], 2)]
    assert queries[1].tolist() == [1, 2]


def test_a_mapped_batch_arrives_in_few_calls_of_bounded_size():
    sizes = []
    index = HostIndex(lambda queries, k: sizes.append(len(queries)) or columns(queries, k))
    queries = np.random.default_rng(0).normal(size=(3, 100, 64)).astype(np.float32)
    ids = jax.vmap(jax.vmap(lambda query: index.search(query, 1)[0]))(queries)
    np.testing.assert_array_equal(ids[..., 0], queries.argmax(axis=-1))
    assert sizes == [1, 128, 128, 44]  # the first is the trial while tracing


def test_scores_are_constants_to_grad_in_a_scan():
    index = HostIndex(columns)

    def total(scale):
        def step(carry, query):
            return carry + scale * jax.vmap(lambda row: index.search(scale * row, 1)[1])(query).sum(), None

        return jax.lax.scan(step, 0.0, jnp.array([[[1.0, 2.0]], [[5.0, 3.0]]]))[0]

    assert jax.jit(jax.grad(total))(1.0) == 7


@pytest.mark.parametrize("search", [HostIndex.search, compiled])
@pytest.mark.parametrize(
    ("top_k", "cause"),
    [
        (lambda queries, k: {}["graph"], r"failed on queries \(1, 2\) and k = 1: KeyError\('graph'\)"),
        (lambda queries, k: np.zeros((2, 1), int), "must return a pair"),
        (lambda queries, k: columns(queries, k)[::-1], "integer ids first"),
        (lambda queries, k: ([0], [0.0]), "2-dimensional"),
        (lambda queries, k: ([[0, 1]], [[0.0]]), r"one shape \[1, m\]"),
        (lambda queries, k: ([[2]], [[0.0]]), "must be below 2, but row 0, column 0 is 2"),
    ],
)
def test_a_broken_function_is_named_before_anything_is_compiled(search, top_k, cause):
    with pytest.raises(ValueError, match=cause):
        search(HostIndex(top_k, shape=(2, 2)), QUERY, 1)


def test_a_failure_in_compiled_code_gives_padding_and_is_logged_once_and_kept(caplog):
    def top_k(queries, k):
        if queries.min() < 0:
            raise OSError("shard lost")
        return columns(queries, k)

    index = HostIndex(top_k)
    assert [compiled(index, sign * QUERY, 1)[0].item() for sign in (-1, -1, 1)] == [-1, -1, 0]
    assert ["shard lost" in message for message in caplog.messages] == [True]
    with pytest.raises(ValueError, match="shard lost") as raised:
        index.check()
    assert isinstance(raised.value.__cause__, OSError)
    index.check()


def test_one_thread_calls_the_function_at_a_time():
    inside = threading.Lock()

    def top_k(queries, k):
        assert inside.acquire(blocking=False)
        time.sleep(0.002)
        inside.release()
        return columns(queries, k)

    index = HostIndex(top_k)
    with ThreadPoolExecutor(4) as pool:
        best = pool.map(lambda query: compiled(index, query, 1)[0].item(), np.eye(16, dtype=np.float32))
    assert list(best) == list(range(16))


def test_has_a_length_only_if_it_is_known():
    assert len(HostIndex(columns, shape=(7, 2))) == 7
    assert not isinstance(HostIndex(columns), Sized)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="top_k must be a function"):
        HostIndex(np.eye(2))
    with pytest.raises(ValueError, match=r"shape must be the embeddings' \(items, d\)"):
        HostIndex(columns, shape=5)
    with pytest.raises(ValueError, match=r"queries must have shape \[..., d\]"):
        HostIndex(columns).search(1.0, 1)


def test_large_batches_do_not_deadlock_under_shard_map():
    script = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
from ocbjax.retrieval import HostIndex
index = HostIndex(lambda queries, k: (queries.argmax(1)[:, None], queries.max(1)[:, None]))
queries, rows = np.random.default_rng(0).normal(size=(2048, 256)), jax.P("d")
mesh = jax.sharding.Mesh(jax.devices("cpu"), "d")
search = jax.shard_map(lambda part: index.search(part, 1)[0], mesh=mesh, in_specs=rows, out_specs=rows)
assert (np.asarray(jax.jit(search)(queries))[:, 0] == queries.argmax(1)).all()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("convert", [np.asarray, lambda part: part])
def test_a_function_that_uses_jax_is_refused_under_jit(convert):
    index = HostIndex(lambda queries, k: tuple(map(convert, jax.lax.top_k(jax.numpy.abs(queries), k)[::-1])))
    assert index.search(np.array([[1.0, 2]]), 1)[0].tolist() == [[1]]
    with pytest.raises(ValueError, match="uses JAX"):
        jax.jit(lambda queries: index.search(queries, 1))(np.ones((1, 2)))
