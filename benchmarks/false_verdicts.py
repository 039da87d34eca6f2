"""How often flawed logs get a useless policy a Deploy, and how often honest logs raise an alarm."""

import argparse
import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from measuring import header, row
from scipy import special

import ocbjax as ocb

Rng = np.random.Generator
SEGMENTS, ROUNDS = 150, 8


def idle(
    rng: Rng, logger: Any, rows: int, *, rate: float = 0.5, decimals: int = 20, **fields: Any
) -> dict[str, Any]:
    """The arguments of `Logs` in which every action earns the same, so that no policy gains."""
    logger = np.broadcast_to(logger, (rows, np.shape(logger)[-1]))
    action = np.argmax(np.log(logger) + rng.gumbel(size=logger.shape), axis=1)
    played = {"action": action, "propensity": logger[np.arange(rows), action].round(decimals)}
    return {**played, "reward": rng.binomial(1, rate, rows), "n_actions": logger.shape[1], **fields}


def copied_policy(rng: Rng, remedy: bool) -> ocb.Certificate:
    logs = ocb.Logs(**idle(rng, [0.5, 0.5], 400, context=rng.normal(size=(400, 60))))
    policy = ocb.learn(logs, method=ocb.Holdout(model="linear", steps=100, objective=LIKELIHOOD)).policy
    copy = dataclasses.replace(policy, explore=0.01) if rng.random() < 0.5 else jax.device_put(policy)
    return ocb.certify(copy if remedy else np.asarray(copy.probs(logs.context)), logs)


LIKELIHOOD = ocb.objectives.WeightedLikelihood()


def rounded(
    logger: list[float], target: list[float], rows: int, anytime: bool, rng: Rng, remedy: bool
) -> ocb.Certificate:
    logs = ocb.Logs(**idle(rng, logger, rows, rate=0.9, decimals=2), exact_propensities=not remedy)
    return ocb.certify(np.tile(target, (rows, 1)), logs, anytime=anytime)


def doubled(rng: Rng, remedy: bool) -> ocb.Certificate:
    fields = idle(rng, [0.5, 0.5], 600, context=rng.normal(size=(600, 40)))
    twice = {name: np.repeat(value, 2, axis=0) if np.ndim(value) else value for name, value in fields.items()}
    return ocb.learn(ocb.Logs(**twice), method=ocb.Holdout(learner=Nearest)).certificate


class Nearest:
    """Repeats the nearest training row's action if it earned, and else plays the other."""

    def __init__(self, logs: ocb.Logs, key: Any) -> None:
        self.seen, self.choice = logs.context, np.where(logs.reward, logs.action, 1 - logs.action)

    def log_prob(self, context: np.ndarray, action: np.ndarray) -> np.ndarray:
        nearest = np.argmax(2 * context @ self.seen.T - (self.seen**2).sum(axis=1)[None], axis=1)
        return np.where(self.choice[nearest] == action, 0.0, -np.inf)


def retrained_logs(rng: Rng) -> dict[str, Any]:
    """After each round the logger favours, in each segment, the action with the better record."""
    record, rounds = np.zeros((SEGMENTS, 2)), []
    for day in range(ROUNDS):
        segment = rng.integers(SEGMENTS, size=3 * SEGMENTS)
        lead = np.sign(record[segment] - record[segment, ::-1])
        rounds.append(fields := idle(rng, 0.5 + 0.41 * lead, len(segment), context=np.eye(SEGMENTS)[segment]))
        fields["time"] = np.full(len(segment), day)
        np.add.at(record, (segment, fields["action"]), (fields["reward"] - 0.5) / fields["propensity"])
    joined = {name: np.concatenate([each[name] for each in rounds]) for name in fields if name != "n_actions"}
    return joined | {"n_actions": 2, "exact_propensities": True}


class Follower:
    """Plays each segment's most played action."""

    def __init__(self, logs: ocb.Logs, key: Any) -> None:
        self.choice = (logs.context.T @ np.eye(2)[logs.action]).argmax(axis=1)

    def log_prob(self, context: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.where(self.choice[context.argmax(axis=1)] == action, 0.0, -np.inf)


def retrained(method: ocb.Holdout, rng: Rng, remedy: bool) -> ocb.Certificate:
    logs = ocb.Logs(**retrained_logs(rng) | ({} if remedy else {"time": None}))
    return ocb.learn(logs, method=method).certificate


def leaving(rng: Rng, remedy: bool) -> ocb.Certificate:
    """Action 1 earns more at each visit, and drives so many users away that it earns less from each."""
    action = rng.integers(2, size=(3000, 5))
    stays = rng.random(action.shape) < np.where(action, 0.5, 0.9)
    user, visit = np.nonzero(np.cumprod(np.c_[np.ones(3000), stays[:, :-1]], axis=1))
    played = action[user, visit]
    fields = {"action": played, "reward": rng.binomial(1, 0.3 + 0.1 * played), "group": user, "n_actions": 2}
    logs = ocb.Logs(**fields, propensity=np.full(len(user), 0.5))
    return ocb.certify(played == 1, logs, group_limit=5, per="group" if remedy else "row")


def chance_of_treatment(rng: Rng, remedy: bool) -> ocb.Certificate:
    chance = rng.uniform(0.1, 0.9, 5000)
    logs = ocb.Logs(**idle(rng, np.c_[1 - chance, chance], 5000) | {"propensity": chance})
    return ocb.certify(logs.action == 0, logs)


def pac_bayes(rng: Rng, remedy: bool) -> ocb.Certificate:
    fields = idle(rng, [0.5, 0.5], 2000, rate=0.9, context=rng.normal(size=(2000, 2)))
    logs = ocb.Logs(**fields | {"propensity": np.full(2000, 0.38)})
    return ocb.learn(logs, method=ocb.PacBayes(prior=np.zeros((2, 2)), steps=50)).certificate


THIRDS = [1 / 3] * 3, [0.3, 0.33, 0.37], 100_000
RARE = [0.034, 0.483, 0.483], [0.1, 0.45, 0.45], 20_000
TWO_ARMS = [0.034, 0.966], [0.1, 0.9], 30_000
FLAWS: dict[str, Callable[[Rng, bool], ocb.Certificate]] = {
    "a copy of a learned policy, on its training rows": copied_policy,
    **{
        f"{name}, {'every' if anytime else 'one'} look": functools.partial(rounded, *design, anytime)
        for name, design in {
            "1/3 as 0.33": THIRDS,
            "0.034 as 0.03": RARE,
            "two arms as 0.03 and 0.97": TWO_ARMS,
        }.items()
        for anytime in (True, False)
    },
    "two arms, 0.054 as 0.05, one look": functools.partial(
        rounded, [0.054, 0.946], [0.1, 0.9], 15_000, False
    ),
    "rows doubled by a join": doubled,
    "a retrained logger, and a learner that follows it": functools.partial(
        retrained, ocb.Holdout(learner=Follower)
    ),
    "a retrained logger, and the default learner": functools.partial(retrained, ocb.Holdout()),
    "actions that drive users away": leaving,
    "the chance of treatment given for both arms": chance_of_treatment,
    "0.5 logged as 0.38, with PacBayes": pac_bayes,
}


def segments(count: int, logger: list[float], rng: Rng, **options: Any) -> dict[str, Any]:
    return idle(rng, logger, 4000, context=rng.integers(count, size=(4000, 1)), **options)


def softmax_logger(rng: Rng) -> dict[str, Any]:
    context = rng.normal(size=(4000, 5))
    return idle(rng, special.softmax(2 * context, axis=1), 4000, context=context)


def sticky(rng: Rng) -> dict[str, Any]:
    once = idle(rng, [0.5, 0.5], 1000, context=rng.normal(size=(1000, 2)), group=np.arange(1000))
    return {name: np.repeat(value, 3, axis=0) if np.ndim(value) else value for name, value in once.items()}


HONEST: dict[str, Callable[[Rng], dict[str, Any]]] = {
    "2 contexts; 0.5 and 0.5": functools.partial(segments, 2, [0.5, 0.5]),
    "50 contexts; 0.1 and 0.9": functools.partial(segments, 50, [0.1, 0.9]),
    "1,000 contexts; 0.1 for each of ten; rare rewards": functools.partial(
        segments, 1000, [0.1] * 10, rate=0.02
    ),
    "200 contexts; 0.7, 0.1, 0.1 and 0.1": functools.partial(segments, 200, [0.7, 0.1, 0.1, 0.1]),
    "a test that went from 0.1 to 0.5": lambda rng: idle(
        rng, np.repeat([[0.1, 0.9], [0.5, 0.5]], 2000, 0), 4000
    ),
    "a softmax logger": softmax_logger,
    "a retrained logger, with time": retrained_logs,
    "identical rows within groups": sticky,
}


def outcome(flaw: Callable[[Rng, bool], ocb.Certificate], seed: int, remedy: bool) -> str:
    try:
        certificate = flaw(np.random.default_rng(seed), remedy)
    except ValueError as error:
        if "trained the policy" not in str(error):
            raise
        return "named"
    if not remedy:  # nothing withholds the verdict
        certificate = dataclasses.replace(certificate, faults=())
    return "deploy" if certificate.deploy else "named" if certificate.faults else "neither"


def alarm(make: Callable[[Rng], dict[str, Any]], seed: int) -> bool:
    """Whether the certificate is void, or pays for rounding."""
    logs = ocb.Logs(**make(np.random.default_rng(seed)))
    certificate = ocb.certify(np.eye(logs.n_actions)[np.zeros(len(logs), int)], logs)
    return bool(certificate.faults) or "rounded" in str(certificate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=100, help="for each flaw; honest logs get five times as many"
    )
    runs = parser.parse_args().runs
    header("flaw", "false Deploy", "refused or void, with its cause", "false Deploy without the remedy")
    for name, flaw in FLAWS.items():
        found, without = (
            collections.Counter(outcome(flaw, seed, remedy) for seed in range(runs))
            for remedy in (True, False)
        )
        row(name, *(f"{count / runs:.0%}" for count in (found["deploy"], found["named"], without["deploy"])))
    header("honest logs", "false alarms")
    for name, make in HONEST.items():
        row(name, f"{np.mean([alarm(make, seed) for seed in range(5 * runs)]):.1%}")


if __name__ == "__main__":
    main()
