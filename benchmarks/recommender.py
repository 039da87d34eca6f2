"""The default recommender's reward on test users, and the time of a step with each gradient."""

import argparse
from pathlib import Path

import workloads
from measuring import header, row, timed
from stepping import Loss, Setting, step_time

import ocbjax as ocb
from ocbjax.objectives import (
    LGP,
    Covariance,
    FullSoftmax,
    PLRank,
    Reinforce,
    SampledCovariance,
    SlateCovariance,
)

# For each size of slate, the first is the baseline.
GRADIENTS = {
    1: (FullSoftmax(), Reinforce(), SampledCovariance(), SampledCovariance(epsilon=1), Covariance(), LGP()),
    5: (
        Reinforce(draws=4),
        PLRank(draws=4),
        SlateCovariance(draws=4),
        SlateCovariance(draws=4, head=256),
        LGP(),
    ),
}


def rewards(name: str, task: workloads.SessionTask, seed: int) -> None:
    reward = ocb.Reward.from_relevant(task.test.relevant)
    identity, _ = ocb.retrieval.ExactIndex.build(task.embeddings).search(task.test.contexts, 5)
    for size in (5, 1):
        contexts, relevant = task.train
        result, seconds = timed(
            ocb.learn_recommender, contexts, task.embeddings, relevant, slate_size=size, seed=seed
        )
        learned = reward(result.policy.recommend(task.test.contexts, size)).mean()
        row(name, size, f"{reward(identity[:, :size]).mean():.3f}", f"{learned:.3f}", f"{seconds:.0f}")


def step_times(task: workloads.SessionTask) -> None:
    setting = Setting.of(task)
    header("slate", "gradient", "ms a step", "times faster", "compile s")
    for size, gradients in GRADIENTS.items():
        baseline = None
        for gradient in gradients:
            seconds, compiling = step_time(Loss(gradient, size), setting)
            baseline = baseline or seconds
            row(size, gradient, f"{seconds * 1e3:.2f}", f"{baseline / seconds:.1f}", f"{compiling:.1f}")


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
    rewards("synthetic", task, options.seed)
    step_times(task)


if __name__ == "__main__":
    main()
