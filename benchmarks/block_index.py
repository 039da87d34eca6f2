"""BlockIndex against a matrix product and top_k, on batches of 32 queries that it was not sized on."""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from measuring import header, row, timed

import ocbjax as ocb

BATCH, BATCHES = 32, 32


@functools.partial(jax.jit, static_argnames="k")
def exhaustive(embeddings: jax.Array, queries: jax.Array, k: int) -> jax.Array:
    return jax.lax.top_k(queries @ embeddings.T, k)[1]


def measure(name: str, embeddings: np.ndarray, queries: np.ndarray) -> None:
    index, build = timed(ocb.retrieval.BlockIndex.build, embeddings)
    memory = sum(leaf.nbytes for leaf in jax.tree.leaves(index)) / embeddings.nbytes
    table = jnp.asarray(embeddings)
    # Every batch is new, so that no search finds its blocks in the cache from the one before.
    batches = [jnp.asarray(batch) for batch in queries[: BATCH * BATCHES].reshape(BATCHES, BATCH, -1)]
    for k in (5, 256):
        timed(exhaustive, table, batches[-1], k)
        true, exact_times = zip(*(timed(exhaustive, table, batch, k) for batch in batches), strict=True)
        _, first_call = timed(index.search, batches[-1], k)
        found, times = zip(*(timed(index.search, batch, k) for batch in batches), strict=True)
        pairs = zip(np.concatenate([ids for ids, _ in found]), np.concatenate(true), strict=True)
        recall = np.mean([np.isin(wanted, ids).mean() for ids, wanted in pairs])
        exact, search = np.median(exact_times), np.median(times)
        speed = (f"{exact * 1e3:.0f}", f"{search * 1e3:.2f}", f"{exact / search:.0f}", f"{first_call:.1f}")
        row(name, k, f"{recall:.3f}", f"{index.recall(k):.3f}", *speed, f"{build:.1f}", f"{memory:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    header(
        "embeddings",
        "k",
        "recall",
        "reported",
        "exact ms",
        "index ms",
        "times faster",
        "compile s",
        "build s",
        "memory",
    )
    task = workloads.synthetic(options.items, 100_000, options.seed)
    measure("SVD", task.embeddings, task.test.contexts)
    measure("unit norm", *workloads.unit_catalogue(options.items, options.seed))


if __name__ == "__main__":
    main()
