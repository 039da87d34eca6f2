"""The ways to get priors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax.batch import Batch
from ocbjax.learners.pac_bayes._bound import Sizes
from ocbjax.learners.pac_bayes._features import Features
from ocbjax.learners.pac_bayes._posterior import NegativeBound, Setting, Trainer
from ocbjax.learners.tabular import Tabular
from ocbjax.logs import Logs
from ocbjax.models import Gaussian
from ocbjax.objectives import Imitation
from ocbjax.policies import Model, features_of

_NEARLY_GREEDY = 100.0  # the best action's score over the noise, in the split prior
_SPREAD = 20.0  # of a row's scores over the noise, in the last layer's prior
_ROWS_FOR_A_SPREAD = 4096
# The noisier the rows, the more the halves' priors disagree, and the nearer their references they belong.
_PULLS = (0.25, 1.0)  # weights on the KL from the reference
_SHARES = (1.0, 0.65, 0.3)  # of the way from the reference to each such optimum
_RIDGE = 2.0
# A logger's favourite action usually beats its average one, and both halves can sharpen at no cost in KL.
_SHARPENING = 2.0


class Priors(NamedTuple):
    choices: list[tuple[Array, ...]]  # each holds the means of one prior, or of two
    encoder: Model | None


def batch_of(logs: Logs, encoder: Model | None) -> Batch:
    batch = logs.batch()._replace(source=None)  # without it, logs of another size compile less
    with jax.default_matmul_precision("highest"):
        return batch if encoder is None else batch._replace(context=jax.device_put(encoder(logs.context)))


def sizes_of(logs: Logs) -> Sizes:
    return Sizes(float(len(logs)), float(logs._count_units()))


def from_holdout(logs: Logs, standardise: bool, trainer: Trainer) -> Priors:
    """One prior, which nearly always plays as the hold-out method's policy does."""
    greedy = Tabular(runtime=trainer.runtime, standardise=standardise)(logs, jax.random.key(trainer.seed))
    mean = _NEARLY_GREEDY * jnp.eye(logs.n_actions + logs.context.shape[1] + 1, logs.n_actions)
    return Priors([(mean,)], Features(greedy.encoder, greedy.model))


def from_last_layer(logs: Logs, standardise: bool, trainer: Trainer) -> Priors:
    """One prior, at the last layer of the network that the hold-out method trains."""
    learner = Tabular(runtime=trainer.runtime, model="mlp", standardise=standardise)
    greedy: Any = learner(logs, jax.random.key(trainer.seed))
    skip, output = greedy.model.linear, greedy.model.output
    mean = jnp.vstack([skip.kernel[...], skip.bias[...] + output.bias[...], output.kernel[...]])
    encoder = Features(greedy.encoder, network=greedy.model)
    spread = Gaussian(mean)(features_of(encoder, logs.context[:_ROWS_FOR_A_SPREAD])).std(axis=1).mean()
    return Priors([(mean * _SPREAD / (spread + 1e-6),)], encoder)


def from_halves(
    halves: tuple[Logs, ...],
    encoder: Model | None,
    reference: Callable[[Batch], Array],
    loss: NegativeBound,
    trainer: Trainer,
    delta: float,
) -> Priors:
    """Algorithms 2 and 3: each half maximises the bound, with a pull towards its reference."""
    paths = []
    for half in halves:
        batch = batch_of(half, encoder)
        centre = reference(batch)
        settings = (Setting((centre,), sizes_of(half), delta, pull) for pull in _PULLS)
        optima = [trainer.maximise(_UnitScale(loss), centre, batch, setting) for setting in settings]
        paths.append([centre + share * (optimum - centre) for optimum in optima for share in _SHARES])
    return Priors(list(zip(*paths, strict=True)), encoder)


class _UnitScale(NamedTuple):
    """A loss of the mean alone."""

    loss: NegativeBound

    def __call__(self, mean: Array, batch: Batch, key: Array, setting: Setting) -> Any:
        return self.loss(Gaussian(mean), batch, key, setting)


def zeros(n_actions: int, batch: Batch) -> Array:
    return jnp.zeros((batch.context.shape[1], n_actions))


def imitated(n_actions: int, trainer: Trainer, batch: Batch) -> Array:
    """The weights of a softmax that imitates the logger on this batch, sharpened."""
    ridge = _RIDGE / len(batch.reward)
    return _SHARPENING * trainer.fit(_imitation, zeros(n_actions, batch), batch, ridge)


def _imitation(mean: Array, batch: Batch, key: Array, ridge: Array) -> Any:
    # The ridge settles the directions that the rows leave free, in which the halves would disagree.
    return Imitation()(Gaussian(mean), batch, key)[0] + ridge * jnp.sum(mean**2), {}
