"""The default learner beside obp and Vowpal Wabbit: greedy test reward on Scene, as a 6-action problem."""

from functools import partial

import multilabel
import numpy as np
import vowpalwabbit
from measuring import header, row
from obp.policy import NNPolicyLearner
from scipy import stats

import ocbjax as ocb

REPLAYS = 4


def by_ocbjax(logs: ocb.Logs, test: np.ndarray, seed: int) -> np.ndarray:
    return np.asarray(ocb.learn(logs, seed=seed, progress=False).policy.probs(test)).argmax(axis=1)


def by_obp(objective: str, logs: ocb.Logs, test: np.ndarray, seed: int) -> np.ndarray:
    learner = NNPolicyLearner(
        n_actions=logs.n_actions, dim_context=test.shape[1], off_policy_objective=objective, random_state=seed
    )
    learner.fit(logs.context.copy(), logs.action.astype(int), logs.reward.copy(), pscore=logs.propensity)
    return learner.predict(test)[:, :, 0].argmax(axis=1)


def by_vowpal_wabbit(options: str, passes: int, logs: ocb.Logs, test: np.ndarray, seed: int) -> np.ndarray:
    def features(context: np.ndarray) -> str:
        return "| " + " ".join(f"{index}:{value:.6g}" for index, value in enumerate(context))

    learner, propensity = vowpalwabbit.Workspace(f"--cb {logs.n_actions} --quiet {options}"), logs.propensity
    for i in np.tile(np.random.default_rng(seed).permutation(len(logs)), passes):
        learner.learn(f"{logs.action[i] + 1}:{-logs.reward[i]}:{propensity[i]} {features(logs.context[i])}")
    return np.array([learner.predict(features(context)) - 1 for context in test])


LEARNERS = {
    "ocbjax": by_ocbjax,
    "obp, ipw": partial(by_obp, "ipw"),
    "obp, dr": partial(by_obp, "dr"),
    "Vowpal Wabbit": partial(by_vowpal_wabbit, "", 1),
    "Vowpal Wabbit, tuned": partial(by_vowpal_wabbit, "--learning_rate 0.1", 3),
}


def main() -> None:
    options = multilabel.arguments(__doc__, seeds=20).parse_args()
    train, test = multilabel.load(options.data, "scene")  # centred: on raw features the peers do far worse
    header("learner", "mean reward", "standard error", "least", "most")
    for name, learner in LEARNERS.items():
        rewards = []
        for seed in range(options.seeds):
            logs = ocb.datasets.supervised_to_bandit(*train, replays=REPLAYS, seed=seed)
            action = learner(logs, test.context, seed)
            rewards.append(test.labels[np.arange(len(action)), action].mean())
        row(name, *(f"{summarise(rewards):.3f}" for summarise in (np.mean, stats.sem, min, max)))


if __name__ == "__main__":
    main()
