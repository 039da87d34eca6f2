"""Cascade-DR and Plackett-Luce marginals beside obp's: their values, their times, and where they differ."""

import contextlib
import io
import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from measuring import header, row
from obp.dataset import SyntheticSlateBanditDataset
from obp.ope import SlateCascadeDoublyRobust
from scipy import special

from ocbjax import distributions, estimators

SIZE = 3


class SlateLogs(NamedTuple):
    slate: np.ndarray  # [n, L], as are the next three
    reward: np.ndarray
    propensity: np.ndarray
    target_prob: np.ndarray
    target_probs: np.ndarray  # [n, L, K], given the logged slots above
    predicted: np.ndarray  # [n, L, K]
    scores: np.ndarray  # [n, K], the target's


def conditionals(scores: Any, slate: Any, xp: Any = np, softmax: Callable = special.softmax) -> Any:
    holds = slate[:, :, None] == xp.arange(scores.shape[1])
    return softmax(xp.where(holds.cumsum(axis=1) > holds, -xp.inf, scores[:, None]), axis=2)


def logged(table: Any, slate: Any, xp: Any = np) -> Any:
    return xp.take_along_axis(table, slate[:, :, None], axis=2)[:, :, 0]


def drawn(rows: int, items: int) -> SlateLogs:
    rng = np.random.default_rng(0)
    logger = rng.normal(size=(rows, items))
    scores = logger + 0.5 * rng.normal(size=logger.shape)
    slate = np.argsort(-logger - rng.gumbel(size=logger.shape), axis=1)[:, :SIZE]
    reward = 1.0 * (rng.random(slate.shape) < special.expit(np.take_along_axis(scores, slate, axis=1) - 2))
    propensity, probs = logged(conditionals(logger, slate), slate), conditionals(scores, slate)
    return SlateLogs(slate, reward, propensity, logged(probs, slate), probs, rng.random(probs.shape), scores)


def our_terms(logs: SlateLogs) -> jax.Array:
    return estimators.slate_cascade_doubly_robust(
        logs.target_prob / logs.propensity,
        logs.reward,
        logged(logs.predicted, logs.slate, jnp),
        estimators.direct(logs.target_probs, logs.predicted),
    )


def ours_from_tables(logs: SlateLogs) -> jax.Array:
    return our_terms(logs).mean()


def ours_from_scores(logs: SlateLogs) -> jax.Array:
    prob = jnp.exp(distributions.plackett_luce_slot_log_probs(logs.scores, logs.slate))
    probs = conditionals(logs.scores, logs.slate, jnp, jax.nn.softmax)
    return ours_from_tables(logs._replace(target_prob=prob, target_probs=probs))


def our_marginals(logs: SlateLogs) -> jax.Array:
    return logged(distributions.plackett_luce_marginals(logs.scores, SIZE), logs.slate, jnp)


def obp_estimate(logs: SlateLogs, cascade: np.ndarray, probs: np.ndarray, checked: bool) -> float:
    rows, _, items = logs.predicted.shape
    estimator = SlateCascadeDoublyRobust(len_list=SIZE, n_unique_action=items)
    propensity = logs.propensity.cumprod(axis=1).ravel()
    slots = (logs.slate.ravel(), logs.reward.ravel(), np.tile(np.arange(SIZE), rows), propensity, cascade)
    if checked:
        ids = np.repeat(np.arange(rows), SIZE)
        return estimator.estimate_policy_value(ids, *slots, logs.predicted.ravel(), probs)
    estimator.n_rounds_ = rows
    return estimator._estimate_round_rewards(*slots, logs.predicted.ravel(), probs).sum() / rows


def obp_from_tables(logs: SlateLogs, checked: bool = True) -> float:
    return obp_estimate(logs, logs.target_prob.cumprod(axis=1).ravel(), logs.target_probs.ravel(), checked)


def obp_from_scores(logs: SlateLogs, checked: bool = True) -> float:
    cascade = obp_pscores(logs, return_pscore_item_position=False)[2]
    probs = obp_dataset(logs).calc_evaluation_policy_action_dist(logs.slate.ravel(), logs.scores)
    return obp_estimate(logs, cascade, probs, checked)


def obp_marginals(logs: SlateLogs, clip: float | None = None) -> np.ndarray:
    return obp_pscores(logs, clip_logit_value=clip)[1].reshape(logs.slate.shape)


def obp_pscores(logs: SlateLogs, **options: Any) -> tuple[np.ndarray, ...]:
    pscores = obp_dataset(logs).obtain_pscore_given_evaluation_policy_logit
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
        return pscores(logs.slate.ravel(), logs.scores, **options)


def obp_dataset(logs: SlateLogs) -> SyntheticSlateBanditDataset:
    return SyntheticSlateBanditDataset(n_unique_action=logs.scores.shape[1], len_list=SIZE)


def clocked(function: Callable, logs: SlateLogs) -> np.ndarray:
    """Seconds of CPU and on the clock, from NumPy arrays to a NumPy result."""
    started = time.process_time(), time.perf_counter()
    np.asarray(function(logs))
    return np.subtract((time.process_time(), time.perf_counter()), started)


def warm(function: Callable, logs: SlateLogs, runs: int) -> tuple[np.ndarray, np.ndarray]:
    """The result of a first run, and the median times of later ones."""
    return np.asarray(function(logs)), np.median([clocked(function, logs) for _ in range(runs)], axis=0)


def compare(task: str, logs: SlateLogs, ours: Callable, default: Callable, fastest: Callable) -> None:
    expected, usual = warm(default, logs, 1)
    _, least = warm(fastest, logs, 3)
    for x64 in (False, True):
        with jax.enable_x64(x64):
            started = time.process_time()
            compiled = jax.jit(ours).lower(logs).compile()
            compiling = time.process_time() - started
            got, taken = warm(compiled, logs, 15)
        row(
            task,
            *logs.scores.shape,
            got.dtype,
            f"{np.abs(got / expected - 1).max():.0e}",
            *(f"{1e3 * cpu:.1f}" for cpu, _ in (usual, least, taken)),
            *(f"{ratio:.0f}" for ratio in (usual[0] / taken[0], *(least / taken))),
            f"{compiling:.1f}",
        )


def errors(shift: float) -> list[float]:
    """Against sums over all 24 slates of 4 items: each Cascade-DR's bias, and each marginal's worst error."""
    rng = np.random.default_rng(1)
    slate = np.array(list(itertools.permutations(range(4), SIZE)))
    logger, scores = np.tile(rng.integers(-24, 25, size=(2, 1, 4)) / 16, (len(slate), 1))  # exact in float32
    propensity, probs = logged(conditionals(logger, slate), slate), conditionals(scores, slate)
    reward = rng.random(4)[slate].cumprod(axis=1)  # which depends on the slots above alone
    predicted = np.broadcast_to(rng.random((SIZE, 4)), probs.shape)
    logs = SlateLogs(slate, reward, propensity, logged(probs, slate), probs, predicted, scores + shift)
    chance = logs.target_prob.prod(axis=1)
    value, marginals = chance @ reward.sum(axis=1), np.tensordot(chance, slate[:, None] == slate, 1)
    singles = [SlateLogs(*(column[i : i + 1] for column in logs)) for i in range(len(slate))]
    return [
        propensity.prod(axis=1) @ [estimate(single) for single in singles] - value
        for estimate in (jax.jit(ours_from_scores), obp_from_scores)
    ] + [
        np.abs(compute(logs) - marginals).max()
        for compute in (our_marginals, obp_marginals, partial(obp_marginals, clip=700.0))
    ]


def main() -> None:
    header(
        *("task", "rows", "items", "type", "relative difference"),
        *("obp, CPU ms", "obp at its fastest, CPU ms", "ocbjax, CPU ms"),
        *("ratio", "ratio to its fastest", "the same by the clock", "compiling, CPU s"),
    )
    for given, ours, theirs in (
        ("tables", ours_from_tables, obp_from_tables),
        ("scores", ours_from_scores, obp_from_scores),
    ):
        compare(f"Cascade-DR from {given}", drawn(10_000, 20), ours, theirs, partial(theirs, checked=False))
    for rows, items in ((1_000, 5), (300, 10), (50, 20)):
        compare(
            "marginals", drawn(rows, items), our_marginals, obp_marginals, partial(obp_marginals, clip=700.0)
        )

    header(
        *("added to every score", "Cascade-DR's bias: ocbjax", "obp"),
        *("marginals' error: ocbjax", "obp", "obp with clip_logit_value=700"),
    )
    for shift in (0, 1_000, -1_000, -20_000):
        row(shift, *(f"{error:.1e}" for error in errors(shift)))


if __name__ == "__main__":
    main()
