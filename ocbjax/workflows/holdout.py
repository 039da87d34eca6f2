"""Train on one part of the logs, and certify on the other."""

import dataclasses
import itertools
from typing import Literal

import jax
import numpy as np
from flax import nnx

from ocbjax import _checks
from ocbjax._scaling import Standardiser
from ocbjax.certificate import Certificate
from ocbjax.logs import Logs
from ocbjax.models import MLP, Linear
from ocbjax.objectives import RewardRegression, WeightedLikelihood
from ocbjax.policies import Greedy
from ocbjax.training import Loss
from ocbjax.workflows._evidence import largest_group
from ocbjax.workflows._selection import Fitting
from ocbjax.workflows.certify import certify

_HIDDEN = (64,)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Holdout:
    """The default method of `learn`: train on some groups, and `certify` the greedy policy on the rest.

    Scaling, early stopping and the choice of model and objective use the training part alone.

    Attributes:
        objective: a loss for `train`. It gets the model, a `Batch` with rewards mapped to [0, 1],
            and `fixed=None`. By default `WeightedLikelihood` and `RewardRegression` are both tried.
        model: "linear", "mlp", or an NNX module from contexts to [n, n_actions] scores. By default
            the first two are both tried. A module must not have been fitted on these logs.
        explore: the probability that the policy plays a uniformly random action. It is certified so.
        scale: standardise the contexts. Turn it off for a module that expects them raw.
        train_fraction: the share of groups to train on. By default it rises from 0.65 for 1,000
            groups or fewer, where the bound needs the rows most, to 0.8 for 10,000 or more.
        group_limit: certify each group's first so many rows; by default as many as the largest
            training group has.
        steps: the most training steps; by default 20 epochs, but from 400 to 4,000 steps.
        learning_rate: Adam's, at the start of a cosine decay. By default 0.05 / sqrt(features), and
            at most 0.01 for a module.
    """

    objective: Loss | None = None
    model: Literal["linear", "mlp"] | nnx.Module | None = None
    explore: float = 0.0
    scale: bool = True
    train_fraction: float | None = None
    group_limit: int | None = None
    steps: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        _checks.fraction("explore", self.explore, closed=True)
        if not (isinstance(self.model, nnx.Module) or self.model in (None, "linear", "mlp")):
            raise ValueError(f'model must be "linear", "mlp" or an NNX module, got {self.model!r}')
        if self.objective is not None and (isinstance(self.objective, type) or not callable(self.objective)):
            raise ValueError(
                f"objective must be a loss, such as WeightedLikelihood(), got {self.objective!r}"
            )
        if self.train_fraction is not None:
            _checks.fraction("train_fraction", self.train_fraction)
        if self.group_limit is not None:
            _checks.count("group_limit", self.group_limit)
        if self.steps is not None:
            _checks.count("steps", self.steps)
        if self.learning_rate is not None:
            _checks.positive("learning_rate", self.learning_rate)

    def _learn(
        self, logs: Logs, *, delta: float, seed: int, progress: bool | None
    ) -> tuple[Greedy, Certificate]:
        by_size = float(np.interp(np.log10(logs._units().max() + 1), [3, 4], [0.65, 0.8]))
        fit, held_out = logs.split(self.train_fraction or by_size, seed=seed)
        policy = self._fit(fit, seed, progress)
        group_limit = self.group_limit or (None if logs.group is None else largest_group(fit))
        return policy, certify(policy, held_out, delta=delta, group_limit=group_limit)

    def _fit(self, logs: Logs, seed: int, progress: bool | None) -> Greedy:
        learning_rate = 0.05 / max(logs.context.shape[1], 1) ** 0.5
        if isinstance(self.model, nnx.Module):
            learning_rate = min(learning_rate, 0.01)
        fitting = Fitting(
            encoder=Standardiser.fit(logs.context) if self.scale else None,
            steps=self.steps or int(np.clip(20 * len(logs) // 256, 400, 4000)),
            batch_size=int(np.clip(len(logs) // 400, 256, 4096)),
            learning_rate=self.learning_rate or learning_rate,
            seed=seed,
            progress=progress,
        )
        objectives = (
            [WeightedLikelihood(), RewardRegression()] if self.objective is None else [self.objective]
        )
        model = fitting.best(list(itertools.product(self._models(logs, seed), objectives)), logs)
        return Greedy(model, explore=self.explore, encoder=fitting.encoder)

    def _models(self, logs: Logs, seed: int) -> list[nnx.Module]:
        n_features = logs.context.shape[1]
        if isinstance(self.model, nnx.Module):
            _checks.maps_to("model", self.model, n_features, logs.n_actions)
            return [self.model]
        # Starting at the mean reward spares a regression on rare clicks a long climb; a softmax ignores it.
        base = float(jax.scipy.special.logit(logs._unit_reward().mean().clip(1e-4, 1 - 1e-4)))
        models: list[nnx.Module] = []
        if self.model != "mlp":
            models.append(linear := Linear(n_features, logs.n_actions))
            linear.bias[...] += base
        if self.model == "mlp" or (self.model is None and n_features > 0):
            models.append(mlp := MLP(n_features, logs.n_actions, hidden=_HIDDEN, rngs=nnx.Rngs(seed)))
            mlp.linear.bias[...] += base
        return models
