"""Training a Gaussian to maximise a bound."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax import pac_bayes
from ocbjax._coded import dense_cells, expanded, finisher_of, mean_of_blocks
from ocbjax.batch import Batch
from ocbjax.learners.pac_bayes._bound import Inequality, Sizes
from ocbjax.models import Gaussian
from ocbjax.policies import GaussianPolicy
from ocbjax.training import Loss, Runtime, Schedule

_CHECKS = 5
_KL_DISCOUNTS = (0.05, 0.3)  # until the first and the second check
_MOST_VALIDATION_SCORES = 2**20
_NEVER = -1e6  # an ineligible action's score; -inf would spoil the scale's gradient


class Setting(NamedTuple):
    """What the loss holds fixed. Every prior has the scale 1."""

    prior_means: tuple[Any, ...]
    sizes: Sizes
    delta: float
    kl_weight: float = 1.0  # below 1 only in training
    choices: float = 1.0  # among how many these priors were chosen, which a union bound pays for


def divergences(mean: Any, scale: Any, setting: Setting) -> list[Array]:
    return [pac_bayes.gaussian_kl(mean, scale, prior, 1.0) for prior in setting.prior_means]


@dataclasses.dataclass(frozen=True)
class NegativeBound:
    bound: Inequality
    kind: type[GaussianPolicy]

    def __call__(self, model: Gaussian, batch: Batch, key: Array, setting: Setting) -> Any:
        scores = jnp.maximum(batch.scores(model), _NEVER)
        probs = self.kind._rough(key, scores, model.deviation(batch.context))
        kls = [setting.kl_weight * kl for kl in divergences(model.mean[...], model.scale, setting)]
        return -self.bound(
            probs, batch, kls=kls, delta=setting.delta / setting.choices, sizes=setting.sizes
        ), {"kl": sum(kls)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trainer:
    steps: int | None
    learning_rate: float | None
    seed: int
    runtime: Runtime

    def fit(self, loss: Loss, params: Any, batch: Batch, fixed: Any, **options: Any) -> Any:
        rows, n_features = batch.context.shape
        schedule = Schedule(
            steps=self.steps or int(np.clip(15 * rows // 256, 600, 3000)),
            batch_size=int(np.clip(rows // 400, 256, 4096)),
            learning_rate=self.learning_rate or min(n_features**-0.5, 0.1),
            seed=self.seed,
            runtime=self.runtime,
            checks=_CHECKS,
        )
        return schedule.train(loss, params, batch, fixed=fixed, **options).params

    def maximise(self, loss: Loss, start: Any, batch: Batch, setting: Setting, **options: Any) -> Any:
        """At the prior the best lambda is small, which makes any move look dear. So the KL starts cheap."""
        discounts = iter(_KL_DISCOUNTS)

        def refresh(params: Any, fixed: Setting) -> Setting:
            return fixed._replace(kl_weight=setting.kl_weight * next(discounts, 1.0))

        return self.fit(loss, start, batch, setting, refresh=refresh, **options)

    def posterior(
        self,
        loss: NegativeBound,
        settings: list[Setting],
        batch: Batch,
        certified: Batch,
        *,
        per_weight: bool,
    ) -> tuple[Gaussian, Setting]:
        """Start between the most promising priors, train on `batch`, and keep the best on `certified`."""
        most = max(_MOST_VALIDATION_SCORES // settings[0].prior_means[0].shape[1], 1024)
        if len(certified.reward) > most:
            rows = np.random.default_rng(self.seed).choice(len(certified.reward), most, replace=False)
            certified = jax.tree.map(lambda column: column[rows], certified)

        def start(setting: Setting) -> Gaussian:
            return Gaussian(sum(setting.prior_means) / len(setting.prior_means), per_weight=per_weight)

        finisher = finisher_of(certified)
        setting = max(
            settings, key=lambda each: float(_bound_on(loss, certified, finisher, each, start(each)))
        )
        validate = functools.partial(_bound_on, loss, certified, finisher, setting)
        return self.maximise(loss, start(setting), batch, setting, validate=validate), setting


@functools.partial(jax.jit, static_argnums=0)
def _bound_on(loss: NegativeBound, batch: Batch, finisher: Any, setting: Setting, model: Gaussian) -> Array:
    def of_block(rows: Batch) -> Array:
        return loss(model, expanded(rows, finisher), jax.random.key(0), setting)[0]

    return -mean_of_blocks(of_block, batch, dense_cells(*batch))
