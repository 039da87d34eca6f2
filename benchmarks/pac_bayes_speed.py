"""An epoch of LIG training at batch 128 on Fashion-MNIST, beside the thesis's method in plain PyTorch."""

import argparse
import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
import workloads
from measuring import header, row, timed

import ocbjax as ocb

BATCH, DRAWS, DELTA, TAU, BASELINE, RATE = 128, 32, 0.05, 0.1, 0.5, 1e-3
EPOCHS, RUNS = 5, 5  # in a run; and timed runs, after one to warm up
ADAM = optax.adam(RATE)


def jax_loss(bound: str, model: ocb.models.Gaussian, batch: ocb.Batch, key: Any, prior: jax.Array) -> Any:
    probs = ocb.distributions.lig_probs(model(batch.context) / model.deviation(batch.context), nodes=16)
    kl = ocb.pac_bayes.gaussian_kl(model.mean[...], model.scale, prior, 1.0)
    options = {"kl": kl, "delta": DELTA, "n": batch.source.rows}
    if bound == "bernstein":
        columns = probs, batch.logging_probs, batch.action, batch.reward
        return -ocb.pac_bayes.bernstein(*columns, tau=TAU, baseline=BASELINE, **options), {}
    logged = jnp.take_along_axis(probs, batch.action[:, None], axis=1)[:, 0]
    return -ocb.pac_bayes.log_smoothing(logged, jnp.exp(batch.log_propensity), batch.reward, **options), {}


class WithJax:
    def __init__(self, bound: str, logs: ocb.Logs, prior: np.ndarray) -> None:
        self.loss, self.batch, self.prior = (
            functools.partial(jax_loss, bound),
            logs.batch(),
            jnp.asarray(prior),
        )
        self.model = ocb.models.Gaussian(prior)

    def run(self, number: int) -> float:
        options = {"optimizer": ADAM, "batch_size": BATCH, "epochs": EPOCHS, "key": jax.random.key(number)}
        trained = ocb.train(self.loss, self.model, self.batch, fixed=self.prior, check_every=500, **options)
        self.model = trained.params
        return -trained.history["loss"].mean()


class WithTorch:
    """The same bounds and grids, with each probability averaged over 32 draws (section 4.9.2)."""

    def __init__(self, bound: str, logs: ocb.Logs, prior: np.ndarray) -> None:
        columns = logs.context, logs.reward, logs.logging_probs
        self.context, self.reward, self.logger = (torch.tensor(c, dtype=torch.float32) for c in columns)
        self.action, self.prior, self.n = torch.tensor(logs.action).long(), torch.tensor(prior), len(logs)
        self.mean, self.log_scale = self.prior.clone().requires_grad_(), torch.zeros((), requires_grad=True)
        self.optimizer = torch.optim.Adam([self.mean, self.log_scale], lr=RATE)
        self.bound, self.range = getattr(self, bound), (1 - BASELINE) / TAU + BASELINE
        self.smoothing_grid = torch.tensor(np.geomspace(0.25 / self.n**0.5, 2, 16)).float()
        smallest = math.sqrt(-2 * TAU * math.log(DELTA) / (5 * self.n * BASELINE**2))
        self.bernstein_grid = torch.tensor(np.geomspace(smallest, 2 / self.range, 32)).float()
        u = self.bernstein_grid * self.range
        self.spread_price = self.bernstein_grid * BASELINE**2 * (torch.expm1(u) - u) / u**2

    def run(self, number: int) -> float:
        values = []
        for rows in (rows for _ in range(EPOCHS) for rows in torch.randperm(self.n).split(BATCH)):
            context, t = self.context[rows], 2 * self.log_scale
            scores = context @ self.mean / (self.log_scale.exp() * context.norm(dim=1, keepdim=True))
            kl = ((self.mean - self.prior).square().sum() + self.mean.numel() * (t.expm1() - t)) / 2
            value = self.bound(scores, self.action[rows, None], self.reward[rows], self.logger[rows], kl)
            self.optimizer.zero_grad()
            (-value).backward()
            self.optimizer.step()
            values.append(value.detach())
        return float(torch.stack(values).mean())

    @staticmethod
    def wins(margins: torch.Tensor, is_self: torch.Tensor) -> torch.Tensor:
        noise = torch.randn(DRAWS, *margins.shape[:-1], 1)
        return torch.special.ndtr(noise + margins).masked_fill(is_self, 1).prod(dim=-1).mean(dim=0)

    def log_smoothing(self, scores: Any, action: Any, reward: Any, logger: Any, kl: Any) -> torch.Tensor:
        pi = self.wins(scores.gather(1, action) - scores, action == torch.arange(scores.shape[1]))
        lam = self.smoothing_grid
        mean = (pi * torch.log1p(lam[:, None] * reward / logger.gather(1, action)[:, 0])).mean(dim=1)
        return (torch.expm1(mean - (kl + math.log(len(lam) / DELTA)) / self.n) / lam).max()

    def bernstein(self, scores: Any, action: Any, reward: Any, logger: Any, kl: Any) -> torch.Tensor:
        pi = self.wins(scores[:, :, None] - scores[:, None], torch.eye(scores.shape[1], dtype=torch.bool))
        p, lam = logger.clamp(min=TAU), self.bernstein_grid
        estimate = BASELINE + ((pi / p).gather(1, action)[:, 0] * (reward - BASELINE)).mean()
        bias, spread = (pi * (1 - logger / p)).sum(dim=1).mean(), (pi * logger / p**2).sum(dim=1).mean()
        of_actions = (kl + math.log(2 * len(lam) / DELTA)) / (lam * self.n) + self.spread_price * spread
        of_contexts = torch.sqrt((kl + math.log(4 * self.n**0.5 / DELTA)) / (2 * self.n))
        return estimate - BASELINE * bias - of_contexts - of_actions.min()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of Fashion-MNIST's .gz files")
    fashion = workloads.fashion(parser.parse_args().data)
    logs, prior = fashion.logs(0.3, seed=0), (0.3 * fashion.logger_weights).astype(np.float32)
    header(
        "bound", "PyTorch s", "ocbjax s", "times faster", "compile s", "last mean bound, PyTorch", "ocbjax"
    )
    for bound in ("log_smoothing", "bernstein"):
        learners = WithTorch(bound, logs, prior), WithJax(bound, logs, prior)
        runs = np.array([[timed(each.run, number) for each in learners] for number in range(1 + RUNS)])
        slow, fast = np.median(runs[1:, :, 1], axis=0) / EPOCHS
        times = f"{slow:.2f}", f"{fast:.3f}", f"{slow / fast:.1f}", f"{runs[0, 1, 1] - EPOCHS * fast:.1f}"
        row(bound, *times, *(f"{value:.3f}" for value in runs[-1, :, 0]))


if __name__ == "__main__":
    main()
