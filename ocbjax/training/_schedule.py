"""The one way in which the learners call `train`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
import optax
from flax import nnx
from jax import Array

from ocbjax._coded import dense_cells, mean_of_blocks
from ocbjax.training._loop import train
from ocbjax.training._optimizers import annealed_adam
from ocbjax.training._runtime import Runtime
from ocbjax.training._steps import Loss
from ocbjax.training._trained import Trained

_LBFGS = optax.lbfgs()
_PATIENCE = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule:
    """Adam with a cosine decay on minibatches or, with no `batch_size`, L-BFGS on all rows."""

    steps: int
    batch_size: int | None
    learning_rate: float
    seed: int
    runtime: Runtime
    checks: int = 20  # in a run of `steps`; a shorter run keeps their spacing, and so their program
    clip: bool = False  # the gradient's norm, at 1

    @classmethod
    def for_scorer(cls, rows: int, n_features: int, model: Any, *, seed: int, runtime: Runtime) -> Self:
        """The default for a model of standardised features. A user's own module gets smaller steps."""
        learning_rate = 0.05 / max(n_features, 1) ** 0.5
        return cls(
            steps=int(np.clip(20 * rows // 256, 400, 4000)),
            batch_size=int(np.clip(rows // 400, 256, 4096)),
            learning_rate=min(learning_rate, 0.01) if isinstance(model, nnx.Module) else learning_rate,
            seed=seed,
            runtime=runtime,
        )

    @property
    def check_every(self) -> int:
        return -(-self.steps // self.checks)

    def train(
        self,
        loss: Loss,
        params: Any,
        batch: Any,
        *,
        steps: int | None = None,
        key: Array | None = None,
        check_every: int | None = None,
        **options: Any,
    ) -> Trained[Any]:
        """`train`, with its other `options`, as the runtime's next run."""
        steps = steps or self.steps
        return train(
            loss,
            params,
            batch,
            key=jax.random.key(self.seed) if key is None else key,
            optimizer=annealed_adam(self.learning_rate, steps, clip=self.clip) if self.batch_size else _LBFGS,
            batch_size=self.batch_size,
            steps=steps,
            check_every=check_every or self.check_every,
            **self.runtime.for_next_run(),
            **options,
        )

    def best_of(self, loss: Loss, starts: Sequence[Any], training: Any, validation: Any, data: Any) -> Any:
        """The model with the least loss on `validation`, when each of `starts` is stopped early on it.

        Examples are places in `data`, a tuple of arrays that the `loss` gets as its fixed part.
        """
        validate = functools.partial(_score, loss, validation, data)
        runs = [
            self.train(loss, start, training, fixed=data, validate=validate, patience=_PATIENCE)
            for start in starts
        ]
        return max(runs, key=lambda run: run.validation[run.step]).params


@functools.partial(jax.jit, static_argnums=0)
def _score(loss: Any, examples: Array, data: Any, model: Any) -> Array:
    return -mean_of_blocks(lambda some: loss(model, some, None, data)[0], examples, dense_cells(*data))
