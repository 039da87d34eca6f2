"""The graph indexes against exact search, on batches of 32 queries that they were not sized on.

Exact search is the faster of ExactIndex and a matrix product with top_k. Every search is compiled,
and the searches take turns, so that a change in the machine's load reaches them all.
"""

import argparse
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from measuring import header, row, timed

from ocbjax.retrieval import ExactIndex, FaissIndex, Index, PyNNDescentIndex

BATCH, BATCHES, TURNS = 32, 32, 4
BUILDERS: dict[str, Callable[[np.ndarray], Any]] = {
    "PyNNDescentIndex": PyNNDescentIndex.build,
    "FaissIndex": FaissIndex.build,
    "FaissIndex, beam=16": functools.partial(FaissIndex.build, beam=16),
}


class Product(NamedTuple):
    items: jax.Array

    def search(self, queries: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
        scores, ids = jax.lax.top_k(queries @ self.items.T, k)
        return ids, scores


class Run(NamedTuple):
    ids: np.ndarray
    wall: float
    cpu: float


@functools.partial(jax.jit, static_argnames="k")
def search(index: Index, queries: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    return index.search(queries, k)


def run(index: Index, batches: list[jax.Array], k: int) -> Run:
    """The ids, and a batch's median wall time and mean CPU time over all threads."""
    time.sleep(0.05)  # lets the threads of the search before stop spinning
    started = time.process_time()
    found, times = zip(*(timed(search, index, batch, k) for batch in batches), strict=True)
    cpu = (time.process_time() - started) / len(batches)
    return Run(np.concatenate([ids for ids, _ in found]), float(np.median(times)), cpu)


def joined(runs: list[Run]) -> Run:
    ids, walls, cpus = zip(*runs, strict=True)
    return Run(np.concatenate(ids), float(np.median(walls)), float(np.mean(cpus)))


def measure(name: str, embeddings: np.ndarray, queries: np.ndarray) -> None:
    built = {label: timed(build, embeddings) for label, build in BUILDERS.items()}
    indexes = {"product": Product(jnp.asarray(embeddings)), "exact": ExactIndex.build(embeddings)}
    indexes |= {label: index for label, (index, _) in built.items()}
    # Every batch is new, so that no search finds its items in the cache from the one before.
    batches = [jnp.asarray(batch) for batch in queries[: BATCH * BATCHES].reshape(BATCHES, BATCH, -1)]
    for k in (5, 256):
        first_call = {label: timed(search, index, -batches[0], k)[1] for label, index in indexes.items()}
        turns = [
            {label: run(index, batches[turn::TURNS], k) for label, index in indexes.items()}
            for turn in range(TURNS)
        ]
        runs = {label: joined([turn[label] for turn in turns]) for label in indexes}
        exact = min(runs["product"].wall, runs["exact"].wall), min(runs["product"].cpu, runs["exact"].cpu)
        for label, (index, build) in built.items():
            ids, wall, cpu = runs[label]
            pairs = zip(runs["product"].ids, ids, strict=True)
            recall = np.mean([np.isin(wanted, got).mean() for wanted, got in pairs])
            times = (f"{seconds * 1e3:.2f}" for seconds in (exact[0], wall, exact[1], cpu))
            costs = f"{exact[0] / wall:.1f}", f"{first_call[label]:.1f}", f"{build:.1f}"
            row(name, label, k, f"{recall:.3f}", f"{index.recall(k):.3f}", *index._effort(k), *times, *costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    small = np.random.default_rng(0).normal(size=(20_000, 8))
    _, first_use = timed(PyNNDescentIndex.build, small, max_k=1)
    print(f"pynndescent's first use (import, and numba's compilation unless it is cached): {first_use:.0f} s")
    header(
        *("embeddings", "index", "k", "recall", "reported", "items scanned", "asked of graph"),
        *("exact ms", "index ms", "exact CPU ms", "index CPU ms", "times faster", "compile s", "build s"),
    )
    task = workloads.synthetic(options.items, 100_000, options.seed)
    measure("SVD", task.embeddings, task.test.contexts)
    measure("unit norm", *workloads.unit_catalogue(options.items, options.seed))


if __name__ == "__main__":
    main()
