"""The thesis's studies of chapters 7 and 8: the proposal, training at equal time, and gradient variance."""

import argparse
import functools
import itertools
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from measuring import header, row
from stepping import BATCH, Loss, Setting, step_time

import ocbjax as ocb
from ocbjax.objectives import LGP, Covariance, PLRank, Reinforce, SampledCovariance
from ocbjax.training import annealed_adam

CHECKS = 10
RATES = (0.00025, 0.001, 0.004, 0.016, 0.064)
VALIDATION_USERS = 2048
PROPOSAL_STEPS = 1500


class Curve(NamedTuple):
    rewards: list[float]  # of the test users, at the start and at each check
    tower: Any  # at the check that the validation users prefer
    validation: float  # at the end
    seconds: float  # of training alone


class Study:
    def __init__(self, task: workloads.SessionTask) -> None:
        whole = Setting.of(task)
        self.setting = whole._replace(batch=jax.tree.map(lambda rows: rows[VALIDATION_USERS:], whole.batch))
        self.validation = jax.tree.map(lambda rows: rows[:VALIDATION_USERS], whole.batch)
        test = whole.sharpness * task.test.contexts, ocb.Reward.from_relevant(task.test.relevant)
        self.test = jax.device_put(test)
        self.exact = self.setting._replace(
            fixed=(whole.fixed[0], ocb.retrieval.ExactIndex.build(task.embeddings))
        )

    def run(self, loss: Loss, setting: Setting, rate: float, stretch: int, checks: int) -> Curve:
        rewards, pauses, index = [], [], self.setting.fixed[1]

        def validate(tower: Any) -> float:
            paused = time.perf_counter()
            rewards.append(float(served_reward(tower, self.test, index, loss.slate_size)))
            score = float(served_reward(tower, self.validation, index, loss.slate_size))
            pauses.append((paused, time.perf_counter()))
            return score

        trained = ocb.train(
            loss,
            setting.tower,
            setting.batch,
            fixed=setting.fixed,
            key=jax.random.key(0),
            optimizer=annealed_adam(rate, stretch * checks),
            batch_size=BATCH,
            steps=stretch * checks,
            check_every=stretch,
            validate=validate,
            progress=False,
        )
        seconds = sum(later[0] - earlier[1] for earlier, later in itertools.pairwise(pauses))
        return Curve(rewards, trained.params, trained.validation[stretch * checks], seconds)

    def test_reward(self, tower: Any, slate_size: int) -> str:
        """Through an index sized for this tower's queries, so that no method pays for a stale one."""
        index = self.setting.fixed[1].calibrate(tower(self.validation[0]), recall=0.995, max_k=slate_size)
        return f"{served_reward(tower, self.test, index, slate_size):.3f}"

    def best_rate(self, loss: Loss, setting: Setting, stretch: int, checks: int) -> float:
        return max(RATES, key=lambda rate: self.run(loss, setting, rate, stretch, checks).validation)

    def proposals(self) -> dict[str, dict[str, Curve]]:
        stretch, figures = PROPOSAL_STEPS // CHECKS, {}
        run = functools.cache(lambda gradient: self.run(Loss(gradient), self.setting, rate, stretch, CHECKS))
        rate = self.best_rate(Loss(SampledCovariance()), self.setting, stretch, CHECKS)
        header(f"Algorithm 4, {PROPOSAL_STEPS} steps at rate {rate}", "test reward")
        for title, field, values in (
            ("7.2: epsilon", "epsilon", (0.2, 0.5, 0.8, 1.0)),
            ("7.4: K", "head", (32, 128, 256)),
            ("7.4: S", "draws", (50, 200, 1000)),
        ):
            figures[title] = {
                f"{field} {value}": run(SampledCovariance(**{field: value})) for value in values
            }
            for name, curve in figures[title].items():
                row(name, self.test_reward(curve.tower, 1))
        return figures

    def equal_time(self, seconds: float) -> dict[str, dict[str, Curve]]:
        linear, deep = self.setting, self.setting._replace(tower=self.setting.tower.deepened())
        slates = {"score function": Reinforce(), "PL-Rank": PLRank(), "LGP, index": LGP()}
        one_item = {
            "REINFORCE": Reinforce(draws=256),
            "Algorithm 4, uniform": SampledCovariance(epsilon=1),
            "Algorithm 4": SampledCovariance(),
            "Covariance": Covariance(),
        }
        plans = {
            "7.3: one item": {name: (Loss(each), linear) for name, each in one_item.items()},
            "8.1: slates of 5": {name: (Loss(each, 5), linear) for name, each in slates.items()}
            | {"LGP, exact": (Loss(LGP(), 5), self.exact)},
            "8.4: slates of 5, deep tower": {name: (Loss(each, 5), deep) for name, each in slates.items()},
        }
        header(f"figure, {seconds:.0f} s", "gradient", "steps", "seconds", "rate", "start", "end", "kept")
        figures = {title: {} for title in plans}
        for title, plan in plans.items():
            for name, (loss, setting) in plan.items():
                stretch = max(1, round(seconds / CHECKS / step_time(loss, setting, seconds=1)[0]))
                rate = self.best_rate(loss, setting, stretch, 1)
                curve = figures[title][name] = self.run(loss, setting, rate, stretch, CHECKS)
                ends = f"{curve.rewards[0]:.3f}", f"{curve.rewards[-1]:.3f}"
                kept = self.test_reward(curve.tower, loss.slate_size)
                row(title, name, CHECKS * stretch, f"{curve.seconds:.0f}", rate, *ends, kept)
        return figures

    def variances(self) -> None:
        """Figure 8.3: the variance over the draws, for a fixed batch, summed over the tower's weights."""
        sizes, (tower, batch, fixed, _) = (2, 5, 10), self.setting
        batch = jax.tree.map(lambda rows: rows[: 4 * BATCH], batch)
        header("variance, one slate and no baseline", *(f"slates of {size}" for size in sizes))
        for name, gradient in (
            ("score function", Reinforce(draws=1, leave_one_out=False)),
            ("LGP", LGP(draws=1, baseline="none")),
        ):
            cells = []
            for size in sizes:
                estimate = jax.jit(jax.grad(Loss(gradient, size), has_aux=True))
                draws = [estimate(tower, batch, jax.random.key(seed), fixed)[0].kernel for seed in range(16)]
                cells.append(f"{np.var(draws, axis=0, ddof=1).sum():.3g}")
            row(name, *cells)


@functools.partial(jax.jit, static_argnames="slate_size")
def served_reward(tower: Any, users: Any, index: ocb.retrieval.Index, slate_size: int) -> jax.Array:
    contexts, reward = users
    return jnp.mean(reward(index.search(tower(contexts), slate_size)[0]))


def plot(figures: dict[str, dict[str, Curve]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 7), layout="constrained")
    for number, (axes, (title, curves)) in enumerate(
        zip(figure.subplots(2, 3).flat, figures.items(), strict=True)
    ):
        for name, curve in curves.items():
            end = PROPOSAL_STEPS if number < 3 else curve.seconds
            axes.plot(np.linspace(0, end, CHECKS + 1), curve.rewards, marker="o", markersize=3, label=name)
        axes.set(title=f"Figure {title}", xlabel="steps" if number < 3 else "seconds", ylabel="test reward")
        axes.legend(fontsize="small")
    figure.savefig(path, dpi=80, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="the folder of gowalla.csv.gz; without it, the synthetic task"
    )
    parser.add_argument("--seconds", type=float, default=60, help="of training for each gradient")
    parser.add_argument("--seed", type=int, default=0, help="of the task")
    parser.add_argument("--plot", type=Path, help="a PNG to write; it needs matplotlib")
    options = parser.parse_args()
    study = Study(
        workloads.gowalla(options.data, options.seed)
        if options.data
        else workloads.synthetic(10**6, 10**5, options.seed)
    )
    figures = study.proposals() | study.equal_time(options.seconds)
    if options.plot:
        plot(figures, options.plot)
    study.variances()


if __name__ == "__main__":
    main()
