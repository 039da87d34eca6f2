"""Five marketing campaigns with small, known effects, shared by the benchmarks of verdicts."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

import ocbjax as ocb

FEATURES = 10


class Sample(NamedTuple):
    logs: ocb.Logs
    means: np.ndarray  # each action's expected reward
    best: np.ndarray  # the policy that is best when the actions matter

    def gain(self, probs: Any) -> float:
        return float(np.einsum("nk,nk", probs - self.logs.logging_probs, self.means) / len(self.means))


@dataclasses.dataclass(frozen=True)
class Campaign:
    """The log-odds of a response are `level` + `spread` x a customer's keenness + `effect` x taste."""

    actions: int
    level: float
    spread: float
    effect: float
    exploration: float  # the share of decisions that the logger makes uniformly
    largest_reward: float = 1.0
    reward: str = "click"  # or "order", which follows a click, or "spend", which everyone has
    habit: float = 1.0  # how much the logger favours the usual action

    def sample(self, rows: int, seed: int, *, visits: int = 1) -> Sample:
        """The seed also turns the features and orders the actions. A customer makes `visits` visits."""
        rng = np.random.default_rng([seed, self.actions, 17])
        turn, order = stats.ortho_group.rvs(FEATURES, random_state=rng), rng.permutation(self.actions)
        traits = rng.standard_normal((rows // visits, FEATURES)).repeat(visits, axis=0)
        taste, usual = traits[:, 2 + order], order == 0
        keenness = traits[:, :1] + (np.abs(traits[:, 1:2]) - 0.8) / 2
        rate = special.expit(self.level + self.spread * keenness + self.effect * (taste + 0.3 * usual))
        favoured = special.softmax(0.2 * taste + self.habit * usual * (1 + 0.7 * traits[:, -1:]), axis=1)
        logger = (1 - self.exploration) * favoured + self.exploration / self.actions
        action = np.argmax(np.log(logger) + rng.gumbel(size=logger.shape), axis=1)
        chance, propensity = (table[np.arange(len(action)), action] for table in (rate, logger))
        earned = (
            rng.beta(20 * chance, 20 - 20 * chance) if self.reward == "spend" else rng.binomial(1, chance)
        )
        if self.reward == "order":
            earned, rate = earned * rng.beta(1.5, 8.5, len(earned)), 0.15 * rate
        logs = ocb.Logs(
            context=traits @ turn,
            action=action,
            reward=self.largest_reward * earned,
            propensity=propensity,
            logging_probs=logger,
            n_actions=self.actions,
            reward_range=(0, self.largest_reward),
            group=np.arange(len(action)) // visits if visits > 1 else None,
        )
        return Sample(
            logs, self.largest_reward * rate, np.eye(self.actions)[(taste + 0.3 * usual).argmax(axis=1)]
        )

    @functools.cached_property
    def truth(self) -> tuple[float, float, float]:
        """The best policy's value and gain, and the rows for 80% power in a z-test that knows the means."""
        logs, means, best = sample = self.sample(2_000_000, seed=10**6)
        played, excess = (np.arange(len(logs)), logs.action), best - logs.logging_probs
        terms = (excess * means).sum(axis=1) + excess[played] / logs.propensity * (
            logs.reward - means[played]
        )
        gain, lead = sample.gain(best), stats.norm.ppf([0.95, 0.8]).sum()
        return (
            float((best * means).sum(axis=1).mean()),
            gain,
            float((lead * terms.std() / (gain or np.nan)) ** 2),
        )


CAMPAIGNS = {
    "rare clicks": Campaign(4, -4.05, 0.5, 0.18, 1.0),
    "clicks": Campaign(5, -3.1, 0.5, 0.25, 0.3),
    "half": Campaign(3, 0.0, 0.6, 0.17, 1.0),
    "sparse revenue": Campaign(3, -3.6, 0.5, 0.2, 0.3, 200.0, "order"),
    "dense spend": Campaign(4, -0.85, 0.3, 0.045, 0.3, 100.0, "spend"),
}
