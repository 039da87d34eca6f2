"""RQ0 of the thesis: what fixing the item embeddings costs, on Gowalla."""

import argparse
from pathlib import Path

import workloads
from measuring import header, row, timed

import ocbjax as ocb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of gowalla.csv.gz")
    parser.add_argument("--seed", type=int, default=0, help="of the task and of the learner")
    options = parser.parse_args()
    embeddings, train, test = workloads.gowalla(options.data, options.seed)
    reward = ocb.Reward.from_relevant(test.relevant)
    header("embeddings", "validation reward", "test reward", "seconds")
    for name, items in (("fixed", None), ("trained", ocb.ItemTraining())):
        result, seconds = timed(
            ocb.learn_recommender,
            train.contexts,
            embeddings,
            train.relevant,
            train_items=items,
            seed=options.seed,
        )
        earned = reward(result.policy.recommend(test.contexts, 1)).mean()
        row(name, f"{result.validation_reward:.3f}", f"{earned:.3f}", f"{seconds:.0f}")


if __name__ == "__main__":
    main()
