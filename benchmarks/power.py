"""How many rows a true gain needs for Deploy, beside a z-test; and how often a bound exceeds the truth."""

import argparse
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from campaigns import CAMPAIGNS, Campaign, Sample
from measuring import header, row
from scipy import optimize, stats

import ocbjax as ocb

ONE_LOOK_ROWS = (40_000, 12_000, 4500, 45_000, 5000)
LEARNING_ROWS = (200_000, 55_000, 16_000, 200_000, 20_000)
# In units of the z-test's rows: far enough for the plain terms to reach 80%.
HORIZONS = (4, 4, 9, 4, 40)
LOOKS, COVERAGE_ROWS = 12, 3000


def rows_for_80_percent(rows: np.ndarray, deploys: np.ndarray) -> float:
    """From a probit curve in sqrt(rows), fitted to verdicts [runs, sizes] near that power."""
    x, share = np.sqrt(rows / rows.max()), deploys.mean(axis=0)
    near = np.argsort(np.abs(share - 0.8))[:5]

    def surprise(line: np.ndarray) -> float:
        z = line[0] + line[1] * x[near]
        return -np.sum(share[near] * stats.norm.logcdf(z) + (1 - share[near]) * stats.norm.logcdf(-z))

    start, slope = optimize.minimize(surprise, [-2.0, 3.0]).x
    return rows.max() * ((stats.norm.ppf(0.8) - start) / slope) ** 2


def one_look(runs: int) -> None:
    header(
        "campaign", "z-test's rows", "rows", "Deploy, with no model", "rows for 80% with a model / z-test's"
    )
    for (name, campaign), rows in zip(CAMPAIGNS.items(), ONE_LOOK_ROWS, strict=True):
        z = campaign.truth[2]
        sizes, plain, modelled = (z * np.array([0.75, 1.3])).astype(int), [], []
        for seed in range(runs):
            logs, _, best = campaign.sample(rows, seed)
            plain.append(ocb.certify(best, logs, anytime=False, seed=seed).deploy)
            samples = (campaign.sample(size, seed) for size in sizes)
            modelled.append(
                [
                    ocb.certify(s.best, s.logs, anytime=False, reward_model=s.means, seed=seed).deploy
                    for s in samples
                ]
            )
        ratio = rows_for_80_percent(sizes, np.array(modelled)) / z
        row(name, f"{z:,.0f}", f"{rows:,}", f"{np.mean(plain):.0%}", f"{ratio:.2f}")


def every_look(runs: int) -> None:
    header("campaign", "with no control", "default", "ratio", "with a model")
    for (name, campaign), horizon in zip(CAMPAIGNS.items(), HORIZONS, strict=True):
        z, found = campaign.truth[2], []
        # Probabilities of the logged actions alone allow no control.
        for times, form in ((horizon, "logged"), (min(horizon, 10), "table"), (4, "model")):
            deploys = []
            for seed in range(runs):
                logs, means, best = campaign.sample(int(times * z), seed)
                target = best[np.arange(len(logs)), logs.action] if form == "logged" else best
                looks = ocb.watch(target, logs, looks=LOOKS, reward_model=means if form == "model" else None)
                deploys.append([look.deploy for look in looks])
            found.append(rows_for_80_percent(np.array([look.rows for look in looks]), np.array(deploys)) / z)
        row(name, f"{found[0]:.2f}", f"{found[1]:.2f}", f"{found[1] / found[0]:.2f}", f"{found[2]:.2f}")


def learning(runs: int) -> None:
    header("campaign", "rows", "Deploy", "share of the best gain", "bound above the truth")
    for (name, campaign), rows in zip(CAMPAIGNS.items(), LEARNING_ROWS, strict=True):
        found = []
        for seed in range(runs):
            # One seed is one world. Its customers beyond the first `rows` are new.
            result, test = (
                ocb.learn(campaign.sample(rows, seed).logs, seed=seed),
                campaign.sample(rows + 100_000, seed),
            )
            fresh = Sample(
                test.logs._take(np.arange(len(test.logs)) >= rows), test.means[rows:], test.best[rows:]
            )
            gain, certificate = (
                fresh.gain(np.asarray(result.policy.probs(fresh.logs.context))),
                result.certificate,
            )
            found.append((certificate.deploy, gain / fresh.gain(fresh.best), certificate.improvement > gain))
        deploy, share, false = np.mean(found, axis=0)
        row(name, f"{rows:,}", f"{deploy:.0%}", f"{share:.2f}", f"{false:.0%}")


def upper_end(runs: int) -> None:
    header("interval on 20,000 rows of rare clicks", "mean lower end / value", "mean upper end / value")
    campaign = CAMPAIGNS["rare clicks"]
    for name, interval in {"default": None, '"betting", on the terms of IPS': "betting"}.items():
        samples = (campaign.sample(20_000, seed) for seed in range(runs))
        reports = [ocb.evaluate(s.logs, s.best, interval=interval) for s in samples]
        ends = np.mean([(report.lower, report.upper) for report in reports], axis=0) / campaign.truth[0]
        row(name, *(f"{end:.2f}" for end in ends))


def as_given(sample: Sample) -> tuple[Any, Any]:
    return sample.best, sample.logs


def by_term(sample: Sample) -> tuple[np.ndarray, ocb.Logs]:
    logs = sample.logs
    order = np.argsort((1 - sample.best[np.arange(len(logs)), logs.action] / logs.propensity) * logs.reward)
    return sample.best[order], logs._take(order)


class Shown:
    """The policy whose probabilities are the context."""

    def probs(self, context: np.ndarray) -> np.ndarray:
        return context[:, FIRST_PROBABILITY:]

    def log_prob(self, context: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.where(self.probs(context)[np.arange(len(action)), action], 0.0, -np.inf)


FIRST_PROBABILITY = 1  # the column before it keeps the contexts distinct


def streamed(sample: Sample) -> tuple[Any, Any]:
    best, logs = by_term(sample)
    logs = logs._replace(context=np.column_stack([logs.context[:, 0], best]))
    return Shown(), ocb.LogStream(
        [lambda part=part: logs._take(part) for part in np.array_split(np.arange(len(logs)), 3)]
    )


CASES: dict[str, tuple[dict[str, float], int, Callable[[Sample], tuple[Any, Any]]]] = {
    "no effect": ({"effect": 0}, 1, as_given),
    "heavy weights, up to 500": ({"exploration": 0.01, "habit": 4}, 1, as_given),
    "groups of four": ({}, 4, as_given),
    "a file sorted by its terms": ({}, 1, by_term),
    "that file as a stream": ({}, 1, streamed),
}


def coverage(runs: int) -> None:
    header("logs", "runs", "value, one look", "gain, one look", "value, every look", "gain, every look")
    for name, (changes, visits, arranged) in CASES.items():
        false = []
        for usual in CAMPAIGNS.values():
            campaign: Campaign = dataclasses.replace(usual, **changes)
            for seed in range(runs):
                arguments = arranged(campaign.sample(COVERAGE_ROWS, seed, visits=visits))
                options = {"seed": seed, "group_limit": visits if visits > 1 else None}
                both = (ocb.certify(*arguments, anytime=anytime, **options) for anytime in (False, True))
                false.append(
                    np.array([(each.value, each.improvement) for each in both])
                    > np.array([campaign.truth[:2]])
                )
        row(name, len(false), *(f"{share:.1%}" for share in np.mean(false, axis=0).ravel()))


def main() -> None:
    parts = {"one_look": (one_look, 200), "every_look": (every_look, 200), "learning": (learning, 40)}
    parts |= {"upper_end": (upper_end, 50), "coverage": (coverage, 200)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, help="for each campaign; by default from 40 to 200")
    options = parser.parse_args()
    for name in options.only:
        measure, runs = parts[name]
        measure(options.runs or runs)


if __name__ == "__main__":
    main()
