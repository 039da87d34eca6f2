"""The speed benchmarks, on whatever back end is present: each beside its baseline, and written as JSON."""

import argparse
import functools
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import stepping
import workloads
from measuring import device_bytes, header, host_peak, machine, row, seconds_per_step, timed
from scipy import special

import ocbjax as ocb
from ocbjax.learners.pac_bayes._posterior import NegativeBound, Setting
from ocbjax.learners.pac_bayes._priors import sizes_of
from ocbjax.objectives import LGP, Covariance, FullSoftmax, WeightedLikelihood
from ocbjax.training import _steps

SMALL_BATCH, LARGE_BATCH, MOST_BATCHES = 32, 1024, 32
FEATURES, ACTIONS, LEARNER_BATCH = 784, 10, 256  # Fashion-MNIST's shape, and the learners' default batch
COSTS = ("step_seconds", "compile_seconds", "device_peak_bytes", "host_peak_bytes")

Figures = dict[str, Any]


def compared(case: Figures, contenders: dict[str, Callable[[], Figures]]) -> Iterator[Figures]:
    """Each contender's figures, and their ratios to those of the first, which is the baseline."""
    baseline = None
    for name, measure in contenders.items():
        figures, peak = host_peak(measure)
        figures = {**case, "method": name, **figures, "host_peak_bytes": peak}
        baseline = baseline or figures
        ratios = {cost: figures[cost] / baseline[cost] if baseline[cost] else None for cost in COSTS}
        yield figures | {"baseline": baseline["method"], "ratio_to_baseline": ratios}


def searching(search: Callable[..., Any], index: Any, batches: list[jax.Array], true: np.ndarray) -> Figures:
    """The median wait for one batch. Each is new, so that none finds its blocks in a cache."""
    compiled, compiling = timed(lambda: jax.jit(search).lower(index, batches[0]).compile())
    timed(compiled, index, batches[-1])
    found, times = zip(*(timed(compiled, index, batch) for batch in batches), strict=True)
    pairs = zip(true, np.concatenate([ids for ids, _ in found]), strict=False)
    return {
        "step_seconds": float(np.median(times)),
        "compile_seconds": compiling,
        "device_peak_bytes": device_bytes(compiled),
        "recall": float(np.mean([np.isin(wanted, ids).mean() for wanted, ids in pairs])),
    }


def plain_search(table: jax.Array, queries: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    return jax.lax.top_k(jnp.matmul(queries, table.T, precision="highest"), k)[::-1]


def searches(case: Figures, setting: stepping.Setting, queries: np.ndarray) -> Iterator[Figures]:
    table, blocks = setting.fixed
    exact = ocb.retrieval.ExactIndex(table)
    for k in (5, 256):
        # In float64 on the host, so that no contender is judged by itself.
        sample = queries[:256].astype(np.float64)
        true = true_neighbours(np.asarray(table), sample, k)
        for size in (SMALL_BATCH, LARGE_BATCH):
            count = min(len(queries) // size, MOST_BATCHES)
            batches = [jnp.asarray(part) for part in np.split(queries[: count * size], count)]
            kinds = {"ExactIndex": (type(exact).search, exact), "BlockIndex": (type(blocks).search, blocks)}
            if size == SMALL_BATCH:  # it holds every score; it shows whether the baseline is a fair one
                kinds["matmul and top_k"] = plain_search, table
            yield from compared(
                case | {"benchmark": "search", "batch": size, "k": k},
                {
                    name: functools.partial(searching, functools.partial(search, k=k), index, batches, true)
                    for name, (search, index) in kinds.items()
                },
            )


def true_neighbours(embeddings: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    vectors = embeddings.astype(np.float64)
    parts = np.split(queries, len(queries) // SMALL_BATCH)
    return np.concatenate([np.argpartition(part @ vectors.T, -k)[:, -k:].copy() for part in parts])


def in_train(loss: ocb.Loss, params: Any, batch: Any, fixed: Any, size: int, seconds: float) -> Figures:
    """A whole step of `ocb.train`: minibatch, retrieval if any, gradient and Adam."""
    run, scan = stepping.training(loss, params, batch, fixed, size), _steps.scan_steps
    step, compiling = seconds_per_step(run, seconds)
    with mock.patch.object(_steps, "scan_steps", wraps=scan) as watched:
        run(1)
    held = device_bytes(scan.lower(*watched.call_args.args, **watched.call_args.kwargs).compile())
    return {"step_seconds": step, "compile_seconds": compiling, "device_peak_bytes": held}


def in_python(loss: ocb.Loss, params: Any, batch: Any, fixed: Any, size: int, seconds: float) -> Figures:
    """The same step as it is usually written: jitted, on data already on the device, in a Python loop."""
    adam, rows = optax.adam(1e-2), len(batch.reward)
    # Flat lists spare each call the cost of taking a module apart.
    start, state_tree = jax.tree.flatten((params, adam.init(params), jax.random.key(0)))
    data, data_tree = jax.tree.flatten(jax.device_put((batch, fixed)))

    @jax.jit
    def step(state: list[jax.Array], data: list[jax.Array]) -> list[jax.Array]:
        (params, memory, key), (batch, fixed) = state_tree.unflatten(state), data_tree.unflatten(data)
        key, rows_key, loss_key = jax.random.split(key, 3)
        chosen = jax.random.randint(rows_key, (size,), 0, rows)
        minibatch = jax.tree.map(lambda column: column[chosen], batch)
        grad = jax.grad(lambda params: loss(params, minibatch, loss_key, fixed)[0])(params)
        updates, memory = adam.update(grad, memory)
        return jax.tree.leaves((optax.apply_updates(params, updates), memory, key))

    compiled, compiling = timed(lambda: step.lower(start, data).compile())

    def run(steps: int) -> list[jax.Array]:
        state = start
        for _ in range(steps):
            state = compiled(state, data)
        return state

    taken = seconds_per_step(run, seconds)[0]
    return {"step_seconds": taken, "compile_seconds": compiling, "device_peak_bytes": device_bytes(compiled)}


def recommender_steps(case: Figures, setting: stepping.Setting, seconds: float) -> Iterator[Figures]:
    rest = setting.tower, setting.batch, setting.fixed, stepping.BATCH, seconds
    return compared(
        case | {"benchmark": "recommender step", "batch": stepping.BATCH},
        {
            type(gradient).__name__: functools.partial(in_train, stepping.Loss(gradient), *rest)
            for gradient in (FullSoftmax(), Covariance(), LGP())
        },
    )


def catalogues(items: int, seed: int, seconds: float) -> Iterator[Figures]:
    users = int(np.clip(items // 10, 11 * LARGE_BATCH, 100_000))
    for name, make in {"SVD": workloads.synthetic, "unit norm": workloads.unit_task}.items():
        task = make(items, users, seed)
        # The index is sized on some users, and searched for others.
        queries = task.train.contexts[-(users // 10) :]
        task = task._replace(train=workloads.Users(*(column[: -len(queries)] for column in task.train)))
        setting, building = timed(stepping.Setting.of, task)
        case = {"embeddings": name, "items": items, "index_build_seconds": building}
        yield from searches(case, setting, queries)
        yield from recommender_steps(case, setting, seconds)


def learner_steps(rows: int, seed: int, seconds: float) -> Iterator[Figures]:
    rng = np.random.default_rng(seed)
    context = rng.standard_normal((rows, FEATURES), np.float32) / FEATURES**0.5
    weights = rng.standard_normal((FEATURES, ACTIONS), np.float32)
    scores = context @ weights
    logger = special.softmax(scores, axis=1)
    logs = ocb.datasets.supervised_to_bandit(context, scores.argmax(axis=1), logger=logger, seed=seed)
    bound = NegativeBound(ocb.PacBayes()._bound(ACTIONS), ocb.policies.LIG)
    priors = Setting((jnp.asarray(weights),) * 2, sizes_of(logs), 0.05)
    for name, (loss, model, fixed) in {
        "Holdout step": (WeightedLikelihood(), ocb.models.Linear(FEATURES, ACTIONS), None),
        "PAC-Bayes step": (bound, ocb.models.Gaussian(weights), priors),
    }.items():
        arguments = loss, model, logs.batch(), fixed, LEARNER_BATCH, seconds
        yield from compared(
            {"benchmark": name, "rows": rows, "batch": LEARNER_BATCH},
            {
                "jitted step in a Python loop": functools.partial(in_python, *arguments),
                "train": functools.partial(in_train, *arguments),
            },
        )


def show(result: Figures) -> None:
    keys = [f"{key} {result[key]:,}" for key in ("items", "batch", "k") if key in result]
    row(
        ", ".join(filter(None, [result["benchmark"], result.get("embeddings"), *keys])),
        result["method"],
        f"{result['step_seconds'] * 1e3:.3f}",
        f"{1 / result['ratio_to_baseline']['step_seconds']:.2f}",
        f"{result['recall']:.3f}" if "recall" in result else "",
        f"{result['compile_seconds']:.1f}",
        *(f"{result[cost] / 2**20:.0f}" if result[cost] else "" for cost in COSTS[2:]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("speed.json"))
    parser.add_argument("--items", type=int, nargs="+", help="the catalogues' sizes; by default a million")
    parser.add_argument("--quick", action="store_true", help="20,000 items, 5,000 rows and short timings")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    items, rows, seconds = (20_000, 5000, 0.1) if options.quick else (1_000_000, 57_000, 1.0)
    if min(sizes := options.items or [items]) < 1000:
        parser.error("--items must be at least 1000")
    parts = [learner_steps(rows, options.seed, seconds)]
    parts += [catalogues(size, options.seed, seconds) for size in sizes]
    report = {"arguments": sys.argv[1:], **machine(), "complete": False, "results": []}

    def write() -> None:
        options.out.write_text(json.dumps(report, indent=1) + "\n")

    write()
    # The first compilation also starts the back end, which no contender should pay for.
    timed(jax.jit(lambda x: x @ x), jnp.ones((256, 256)))
    header("case", "method", "ms", "times faster", "recall", "compile s", "device MiB", "host MiB")
    for result in (result for part in parts for result in part):
        show(result)
        report["results"].append(result)
        write()  # a run that is cut short keeps what it has measured
    report["complete"] = True
    write()


if __name__ == "__main__":
    main()
