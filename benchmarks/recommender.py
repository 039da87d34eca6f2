"""The default recommender's reward on test users, and the time of its steps against a full softmax."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from measuring import header, row, timed

import ocbjax as ocb

BATCH = 32


def rewards(name: str, task: workloads.SessionTask, seed: int) -> ocb.policies.TwoTower:
    reward = ocb.Reward.from_relevant(task.test.relevant)
    identity, _ = ocb.retrieval.ExactIndex.build(task.embeddings).search(task.test.contexts, 5)
    for size in (5, 1):
        contexts, relevant = task.train
        result, seconds = timed(
            ocb.learn_recommender, contexts, task.embeddings, relevant, slate_size=size, seed=seed
        )
        learned = reward(result.policy.recommend(task.test.contexts, size)).mean()
        row(name, size, f"{reward(identity[:, :size]).mean():.3f}", f"{learned:.3f}", f"{seconds:.0f}")
    return result.policy


def full_softmax(queries: jax.Array, reward: ocb.Reward, *, embeddings: jax.Array, **_: Any) -> jax.Array:
    """The exact log E[r]: one product with the catalogue each way, and no dense array of rewards."""
    relevant = jnp.einsum("nd,nmd->nm", queries, embeddings[reward.support])
    earned = jax.nn.logsumexp(jnp.where(reward.support >= 0, relevant, -jnp.inf), axis=1)
    return earned - jax.nn.logsumexp(queries @ embeddings.T, axis=1)


def step_time(
    surrogate: Callable[..., jax.Array], steps: int, tower: Any, batch: Any, fixed: Any
) -> tuple[float, float]:
    """Seconds for a whole step of `train` (minibatch, retrieval, gradient, Adam), and to compile it."""

    def loss(tower: Any, batch: Any, key: jax.Array, fixed: Any) -> tuple[jax.Array, dict]:
        (contexts, reward), (embeddings, index) = batch, fixed
        return -surrogate(tower(contexts), reward, embeddings=embeddings, index=index, key=key).mean(), {}

    options = {
        "fixed": fixed,
        "key": jax.random.key(0),
        "batch_size": BATCH,
        "steps": steps,
        "check_every": steps // 4,
    }
    first, *warm = (timed(ocb.train, loss, tower, batch, progress=False, **options)[1] for _ in range(4))
    return float(np.median(warm)) / steps, first - float(np.median(warm))


def step_times(task: workloads.SessionTask, policy: ocb.policies.TwoTower) -> None:
    embeddings = jnp.asarray(task.embeddings)
    batch = jax.device_put(
        (policy.encoder(task.train.contexts), ocb.Reward.from_relevant(task.train.relevant))
    )
    fixed = embeddings, policy.index
    lgp = ocb.objectives.LGP().surrogate
    header("gradient", "ms a step", "times faster", "compile s")
    baseline = None
    for name, surrogate, steps in (
        ("full softmax", full_softmax, 24),
        ("covariance", ocb.objectives.Covariance().surrogate, 4000),
        ("LGP, one item", lgp, 4000),
        ("LGP, slates of 5", functools.partial(lgp, slate_size=5), 4000),
    ):
        seconds, compiling = step_time(surrogate, steps, policy.tower, batch, fixed)
        baseline = baseline or seconds
        row(name, f"{seconds * 1e3:.2f}", f"{baseline / seconds:.0f}", f"{compiling:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="the folder of gowalla.csv.gz; without it Gowalla is left out"
    )
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="of the task and of the learner")
    options = parser.parse_args()
    header("task", "slate", "identity map", "learned", "seconds")
    if options.data:
        rewards("Gowalla", workloads.gowalla(options.data, options.seed), options.seed)
    task = workloads.synthetic(options.items, options.users, options.seed)
    step_times(task, rewards("synthetic", task, options.seed))


if __name__ == "__main__":
    main()
