"""The default learner's certificate on Fashion-MNIST logs, beside the true values."""

import argparse
from pathlib import Path

import workloads
from measuring import header, row, timed

import ocbjax as ocb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the folder of Fashion-MNIST's four .gz files"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="of the logs and of the learner")
    options = parser.parse_args()
    fashion = workloads.fashion(options.data)
    names = (
        "logger's value",
        "certified value",
        "value on held-out images",
        "on test images",
        "certified gain",
    )
    header("alpha", "seed", *names, "seconds")
    for alpha in (0.1, 0.3, 1.0):
        logger = fashion.logger_value(alpha)
        for seed in options.seeds:
            result, seconds = timed(ocb.learn, logs := fashion.logs(alpha, seed), seed=seed)
            _, held_out = logs._sides(1 - result.certificate.rows / len(logs), seed)
            images = [column[held_out] for column in fashion.logged], fashion.test
            true = [ocb.datasets.true_value(result.policy, *each) for each in images]
            values = (logger, result.certificate.value, *true, result.certificate.improvement)
            row(alpha, seed, *(f"{value:.3f}" for value in values), f"{seconds:.0f}")


if __name__ == "__main__":
    main()
