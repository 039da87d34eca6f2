"""One compiled program for all the default candidates. In a short run, spare arithmetic costs less."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from ocbjax.batch import Batch
from ocbjax.logs import Logs
from ocbjax.training import Loss, Schedule

_MOST_NUMBERS_IN_A_SHORT_RUN = 2**25


@dataclasses.dataclass(frozen=True)
class AnyOf:
    """Computes every objective, and keeps the one whose place is `fixed`. A branch would stall a GPU."""

    objectives: tuple[Loss, ...]

    def __call__(self, model: Any, batch: Batch, key: Array, fixed: Array) -> Any:
        scores = model(batch.context)
        losses = [objective(lambda _: scores, batch, key, None)[0] for objective in self.objectives]
        return jnp.stack(losses)[fixed], {}


def is_short(schedule: Schedule, logs: Logs) -> bool:
    width = max(logs.context.shape[1] + logs.space.n_scores, 128)
    return schedule.steps * (schedule.batch_size or len(logs)) * width <= _MOST_NUMBERS_IN_A_SHORT_RUN


def batch_of_any_size(logs: Logs) -> Batch:
    """In NumPy, which `train` pads, and without its size, which no default objective reads."""
    return logs._host_batch()._replace(source=logs._source(0, 0))
