"""A recommender's training steps in `train`, shared by the benchmarks of huge catalogues."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from measuring import seconds_per_step, timed

import ocbjax as ocb
from ocbjax.learners.recommender import _searches, _stages
from ocbjax.objectives import LGP, Covariance
from ocbjax.retrieval import Candidates

BATCH = 32


class Tower(NamedTuple):
    """The thesis's linear map and, if deepened, a hidden layer of the same width beside it."""

    kernel: jax.Array
    layers: tuple[jax.Array, jax.Array] | None = None

    def __call__(self, contexts: jax.Array) -> jax.Array:
        queries = contexts @ self.kernel
        if self.layers is None:
            return queries
        size = jnp.sqrt(jnp.mean(contexts**2, axis=1, keepdims=True)) + 1e-12
        return queries + size * jnp.tanh(contexts / size @ self.layers[0]) @ self.layers[1]

    def deepened(self) -> Self:
        hidden = jax.random.normal(jax.random.key(0), self.kernel.shape) / len(self.kernel) ** 0.5
        return self._replace(layers=(hidden, jnp.zeros_like(hidden)))


class Setting(NamedTuple):
    """A task on the device, with the tower at the identity map and the contexts times `sharpness`."""

    tower: Tower
    batch: tuple[Any, ...]  # contexts, a reward and, if they are kept, candidates
    fixed: tuple[jax.Array, ocb.retrieval.Index]
    sharpness: float

    @classmethod
    def of(cls, task: workloads.SessionTask, max_k: int = 256) -> Self:
        contexts, relevant = task.train
        index = ocb.retrieval.BlockIndex.build(task.embeddings, queries=contexts, max_k=max_k)
        # As in the library, the best item's logit is 0.7 ln(items).
        best = np.mean([(task.embeddings @ context).max() for context in contexts[:BATCH]])
        sharpness = 0.7 * math.log(len(task.embeddings)) / float(best)
        batch = sharpness * contexts, ocb.Reward.from_relevant(relevant)
        return cls(
            Tower(jnp.eye(workloads.DIM)), *jax.device_put((batch, (task.embeddings, index))), sharpness
        )


@dataclasses.dataclass(frozen=True)
class Loss:
    gradient: ocb.objectives.Gradient
    slate_size: int = 1

    def __call__(self, tower: Tower, batch: Any, key: jax.Array, fixed: Any) -> tuple[jax.Array, dict]:
        (contexts, reward, *kept), (embeddings, index) = batch, fixed
        if kept:
            index = Candidates(kept[0], embeddings, jnp.zeros((len(contexts), 0), int))
        options = {"embeddings": embeddings, "index": index, "key": key, "slate_size": self.slate_size}
        return -self.gradient.surrogate(tower(contexts), reward, **options).mean(), {}


def step_time(loss: Loss, setting: Setting, seconds: float = 2.0) -> tuple[float, float]:
    """Seconds for a whole step of `train` (minibatch, retrieval, gradient, Adam), and to compile it."""
    return seconds_per_step(training(loss, setting.tower, setting.batch, setting.fixed, BATCH), seconds)


class DefaultStep(NamedTuple):
    """Seconds for a step of each stage, and for a step's share of the searches for candidates."""

    covariance: float
    lgp: float
    search: float
    compiling: float

    @property
    def mean(self) -> float:
        return (self.covariance + self.lgp) / 2 + self.search


def default_step(setting: Setting) -> DefaultStep:
    """As `learn_recommender` steps. If it keeps candidates, they are renewed as often as it ever does."""
    count, index, search = _searches.candidate_count(1), setting.fixed[1], 0.0
    if not _searches.is_cheap_to_search(index, count):
        queries = np.asarray(setting.tower(setting.batch[0]))
        nothing = np.zeros((len(queries), 0), np.int32)
        _searches.top_items(index, queries[:1], nothing[:1], count, len(index))  # compiles
        kept, seconds = timed(_searches.top_items, index, queries, nothing, count, len(index))
        search = seconds / (_stages.FEWEST_EPOCHS * len(queries) / BATCH)
        setting = setting._replace(batch=(*setting.batch, jnp.asarray(kept)))
    steps, compiling = zip(*(step_time(Loss(each), setting) for each in (Covariance(), LGP())), strict=True)
    return DefaultStep(*steps, search, sum(compiling))


def training(loss: ocb.Loss, params: Any, batch: Any, fixed: Any, batch_size: int) -> Callable[[int], Any]:
    """A function that trains for so many steps."""
    options = {"fixed": fixed, "key": jax.random.key(0), "batch_size": batch_size, "check_every": 256}
    return lambda steps: ocb.train(loss, params, batch, steps=steps, progress=False, **options)
