"""`learn_recommender` with its defaults on real word vectors, beside a plain sampled softmax."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from measuring import header, row, timed

import ocbjax as ocb

BATCH, NEGATIVES, STEPS = 256, 1024, 1000
RATES = (0.001, 0.0003, 0.003, 0.01)  # Adam's usual rate first


def sampled_softmax(
    contexts: np.ndarray, embeddings: np.ndarray, relevant: np.ndarray, rate: float, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """A linear tower with a bias on whitened contexts, from a ridge regression to the relevant embedding."""
    mean = contexts.mean(axis=0)
    spread, axes = np.linalg.eigh(np.cov(contexts.T))
    mixing = (axes / np.sqrt(spread + 0.01 * spread.mean())).astype(np.float32)

    def encode(rows: np.ndarray) -> np.ndarray:
        return np.pad((rows - mean) @ mixing, ((0, 0), (0, 1)), constant_values=1)

    features = encode(contexts)
    gram = features.T @ features + np.eye(features.shape[1], dtype=np.float32)
    kernel = np.linalg.solve(gram, features.T @ embeddings[relevant[:, 0]])
    # As in the library, queries start with coordinates of about 1.
    kernel *= math.sqrt(embeddings.shape[1]) / np.linalg.norm(kernel)
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, STEPS))

    @jax.jit
    def fit(kernel: jax.Array, features: jax.Array, embeddings: jax.Array, relevant: jax.Array) -> jax.Array:
        def loss(kernel: jax.Array, key: jax.Array) -> jax.Array:
            row_key, item_key = jax.random.split(key)
            rows = jax.random.randint(row_key, (BATCH,), 0, len(features))
            queries, wanted = features[rows] @ kernel, relevant[rows]
            own = jax.nn.logsumexp(
                jnp.einsum("nd,nmd->nm", queries, embeddings[wanted]), 1, where=wanted >= 0
            )
            others = queries @ embeddings[jax.random.randint(item_key, (NEGATIVES,), 0, len(embeddings))].T
            rest = jax.nn.logsumexp(others, axis=1) + math.log(len(embeddings) / NEGATIVES)
            return jnp.mean(jnp.logaddexp(own, rest) - own)

        def step(state: tuple, key: jax.Array) -> tuple[tuple, None]:
            updates, memory = optimizer.update(jax.grad(loss)(state[0], key), state[1])
            return (state[0] + updates, memory), None

        keys = jax.random.split(jax.random.key(seed), STEPS)
        return jax.lax.scan(step, (kernel, optimizer.init(kernel)), keys)[0][0]

    kernel = np.asarray(fit(kernel, features, embeddings, relevant))
    return lambda rows: encode(rows) @ kernel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of words.npz")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    task = np.load(options.data / "words.npz")
    embeddings, train = task["embeddings"], int(task["train"])
    (contexts, test_contexts), (relevant, wanted) = (
        np.split(task[name], [train]) for name in ("contexts", "relevant")
    )
    exact = ocb.retrieval.ExactIndex.build(embeddings)

    def accuracy(best: jax.Array) -> str:
        return f"{(np.asarray(best) == wanted).any(axis=1).mean():.3f}"

    header("seed", "learner", "top-1 accuracy", "seconds")
    for seed in options.seeds:
        for rate in RATES:
            jax.clear_caches()
            tower, seconds = timed(sampled_softmax, contexts, embeddings, relevant, rate, seed)
            best = exact.search(tower(test_contexts), 1)[0]
            row(seed, f"sampled softmax, rate {rate}", accuracy(best), f"{seconds:.1f}")
        jax.clear_caches()
        result, seconds = timed(ocb.learn_recommender, contexts, embeddings, relevant, seed=seed)
        row(
            seed, "`learn_recommender`", accuracy(result.policy.recommend(test_contexts, 1)), f"{seconds:.1f}"
        )


if __name__ == "__main__":
    main()
