"""The latency of `policy.act` on one row, against a jitted argmax of that row, NumPy in and out.

    python benchmarks/serving.py [--calls 2000]

Calls of the two alternate in blocks, after a warm-up, and the medians are compared. The last column counts
the programs compiled for batches of 1 to 199 rows, which are timed apart.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from measuring import header, row

import ocbjax as ocb

BLOCKS = 20


def logs_of(context: Any, best: Any) -> ocb.Logs:
    rng = np.random.default_rng(1)
    action = rng.integers(3, size=len(context))
    reward = rng.random(len(context)) < 0.2 + 0.4 * (action == best)
    names = ["none", "email", "coupon"]
    return ocb.Logs(context=context, action=action, reward=reward, propensity=1 / 3, action_names=names)


def latencies(calls: int, *functions: Callable[[], Any]) -> list[float]:
    """The median microseconds of each."""
    seconds = [[] for _ in functions]
    for _ in range(BLOCKS):
        for function, own in zip(functions, seconds, strict=True):
            for _ in range(calls // BLOCKS):
                started = time.perf_counter()
                function()
                own.append(time.perf_counter() - started)
    return [1e6 * float(np.median(own)) for own in seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    calls, rng, compiled = parser.parse_args().calls, np.random.default_rng(0), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: event.endswith("backend_compile_duration") and compiled.append(seconds)
    )
    array = rng.normal(size=(5000, 6))
    frame = pd.DataFrame(array[:, :4], columns=list("abcd"))
    frame = frame.assign(city=rng.choice(list("ABCDEFGH"), 5000), plan=rng.choice(["free", "paid"], 5000))
    best, argmax = (array[:, 0] > 0) * (1 + (array[:, 1] > 0)), jax.jit(jnp.argmax)
    header("model", "row", "act (µs)", "argmax (µs)", "ratio", "compilations", "compiling (s)")
    for model in "linear", "mlp", "tree":
        for kind, rows, one in ("array", array, array[:1]), ("dict", frame, frame.iloc[0].to_dict()):
            method = ocb.Holdout(model=model, explore=0.1)
            policy = ocb.learn(logs_of(rows, best), method=method, progress=False).policy
            jax.clear_caches()
            compiled.clear()
            for size in range(1, 200):
                policy.act(rows[:size], seed=size)
            count, seconds = len(compiled), sum(compiled)
            own, baseline = latencies(
                calls, lambda p=policy, one=one: p.act(one, seed=0), lambda: np.asarray(argmax(array[:1]))
            )
            row(
                model, kind, f"{own:.0f}", f"{baseline:.1f}", f"{own / baseline:.1f}", count, f"{seconds:.1f}"
            )


if __name__ == "__main__":
    main()
