"""How the workflows train a model on logs: its start, its optimiser, and for how long."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
import optax
from flax import nnx
from scipy import special

from ocbjax import _checks
from ocbjax.logs import Logs
from ocbjax.models import MLP, Linear
from ocbjax.training import Loss, Runtime, Trained, annealed_adam, train

_CHECKS = 20
_LBFGS = optax.lbfgs()
_LBFGS_STEPS = 60


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Adam on minibatches or, with no `batch_size`, L-BFGS on all rows."""

    steps: int
    batch_size: int | None
    learning_rate: float
    seed: int
    runtime: Runtime

    @classmethod
    def default(cls, logs: Logs, model: Any, *, seed: int, runtime: Runtime, rows: int | None = None) -> Self:
        """For `logs`, or for so many `rows` like theirs."""
        rows = rows or len(logs)
        learning_rate = 0.05 / max(logs.context.shape[1], 1) ** 0.5
        return cls(
            steps=int(np.clip(20 * rows // 256, 400, 4000)),
            batch_size=int(np.clip(rows // 400, 256, 4096)),
            learning_rate=min(learning_rate, 0.01) if isinstance(model, nnx.Module) else learning_rate,
            seed=seed,
            runtime=runtime,
        )

    def with_lbfgs(self) -> Self:
        return dataclasses.replace(self, steps=_LBFGS_STEPS, batch_size=None)

    def steps_to_repeat(self, best_step: int) -> int:
        """Annealed to its end, a run twice as long travels as far, and ends without the steps' noise."""
        return min(2 * best_step, self.steps) if self.batch_size else best_step

    def train(
        self, loss: Loss, params: Any, batch: Any, *, steps: int | None = None, **options: Any
    ) -> Trained[Any]:
        steps = steps or self.steps
        return train(
            loss,
            params,
            batch,
            key=jax.random.key(self.seed),
            optimizer=annealed_adam(self.learning_rate, steps) if self.batch_size else _LBFGS,
            batch_size=self.batch_size,
            steps=steps,
            check_every=-(-self.steps // _CHECKS),
            **self.runtime.for_next_run(),
            **options,
        )


def check_model(model: Any) -> None:
    if not (isinstance(model, nnx.Module) or model in (None, "linear", "mlp")):
        raise ValueError(f'model must be "linear", "mlp" or an NNX module, got {model!r}')


def default_models(
    kind: str | nnx.Module | None,
    n_features: int,
    n_outputs: int,
    *,
    level: float,
    seed: int,
    hidden: tuple[int, ...] = (64,),
) -> list[nnx.Module]:
    """A "linear" model, an "mlp", or both; each starts with sigmoid(scores) = `level`. Or the user's own."""
    if isinstance(kind, nnx.Module):
        _checks.maps_to("model", kind, n_features, n_outputs)
        return [kind]
    # Starting at the mean reward spares a regression on rare clicks a long climb; a softmax ignores it.
    base = float(special.logit(np.clip(level, 1e-4, 1 - 1e-4)))
    models: list[nnx.Module] = []
    if kind != "mlp":
        models.append(linear := Linear(n_features, n_outputs))
        linear.bias[...] += base
    if kind == "mlp" or (kind is None and n_features > 0):
        models.append(mlp := MLP(n_features, n_outputs, hidden=hidden, rngs=nnx.Rngs(seed)))
        mlp.linear.bias[...] += base
    return models
