"""Training two-tower recommenders on logs: first to imitate the logger, then to earn more."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._encoding import encoded, fit_schema, table_encoder
from ocbjax.learners._protocol import seed_of
from ocbjax.learners._splitting import set_aside
from ocbjax.learners.recommender import Tower, default_learning_rate, learn_recommender
from ocbjax.learners.shortlist._choice import most_certifiable
from ocbjax.logs import Logs
from ocbjax.objectives import LGP, Covariance, Gradient, Needs
from ocbjax.policies import Shortlist, TwoTower
from ocbjax.retrieval import Index
from ocbjax.rewards import Reward
from ocbjax.streams import in_parts
from ocbjax.training import Runtime

# Early stopping counts near misses, as exact hits are rare; but only a little, or it would favour
# the logger, all of whose top items are in the logs.
_RANKS_WATCHED = 4
_BATCH_SIZE = 128
_MOST_VALIDATION_ROWS = 100_000


class _Logged(NamedTuple):
    action: Any
    reward: Any
    weight: Any  # 1 / propensity, clipped


def _earned(slates: Array, logged: _Logged) -> Array:
    hits = (slates == logged.action[:, None]) * 0.25 ** jnp.arange(slates.shape[1])[None]
    return logged.reward * logged.weight * hits.sum(axis=1)


@dataclasses.dataclass(frozen=True)
class _Stage:
    """`gradient` for one item, with the weights raised to `power`. Early stopping still sees them whole."""

    gradient: Gradient
    power: float = 1.0
    _needs = Needs(candidates_suffice=True)

    def surrogate(self, queries: Array, reward: Reward, *, slate_size: int = 1, **options: Any) -> Array:
        logged = reward.data._replace(weight=reward.data.weight**self.power)
        return self.gradient.surrogate(queries, dataclasses.replace(reward, data=logged), **options)


_IMITATE = (_Stage(Covariance()),)
# The weighted likelihood is greatest for a policy in proportion to r p^(1 - power). A low power keeps
# to what the logger plays often, which is cheap to certify; the full weights need more rows to pay off.
_IMPROVE = (_Stage(Covariance(), 0.25), _Stage(Covariance()), _Stage(LGP()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class OverCatalogue:
    """A `Learner` with the options of `Holdout` that apply to a catalogue."""

    runtime: Runtime
    embeddings: NDArray[np.float32]
    index: Index | None
    model: Tower | None
    explore: float
    standardise: bool
    imitate: bool | None
    steps: int | None
    learning_rate: float | None
    train_fraction: float  # from which follows how many rows will certify the policy

    def __call__(self, logs: Logs, key: Array) -> Shortlist:
        if in_parts(logs, self.runtime.mesh):
            raise ValueError("Holdout(embeddings=...) needs all the rows in one process's memory")
        if logs.action.ndim > 1:
            raise ValueError(
                "embeddings need logs with one item id for each action, not sets of labels or slates"
            )
        if logs._candidates.width is not None:
            raise ValueError("embeddings search a whole catalogue, and take no eligible or action_features")
        if len(self.embeddings) != logs.n_actions:
            raise ValueError(f"embeddings has {len(self.embeddings)} rows but the logs have {logs.space}")
        seed, schema = seed_of(key), fit_schema(logs)
        logs = encoded(logs, schema)
        if isinstance(self.model, nnx.Module):
            if not logs.context.shape[1]:
                raise ValueError("the logs have no context for a module to read: leave model out")
            _checks.maps_to("model", self.model, logs.context.shape[1], self.embeddings.shape[1])
        rest, validation = set_aside(logs, _MOST_VALIDATION_ROWS, seed)
        certified_rows = len(logs) * (1 / self.train_fraction - 1)
        policy = most_certifiable(
            self._candidates(rest, seed), validation, explore=self.explore, certified_rows=certified_rows
        )
        return policy._with_encoder(lambda encoder: table_encoder(encoder, schema))

    def _candidates(self, logs: Logs, seed: int) -> list[TwoTower]:
        """The recommender after each stage that raised the validation reward, the last first."""
        earns, found, fit = logs._unit_reward() > 0, [], functools.partial(self._fit, seed=seed)
        if self.imitate in (None, True) or not earns.any():
            ones = np.ones(len(logs))
            found = fit(logs.context, _Logged(logs.action, ones, ones), _IMITATE, None, epochs=2)
        if earns.any():
            rows = logs._take(earns)  # the others have no gradient
            # Rarer actions are too noisy to certify, so larger weights would only lure the tower to them.
            weight = 1 / np.maximum(rows.propensity, min(4 / len(logs) ** 0.5, 0.1))
            logged = _Logged(rows.action, rows._unit_reward(), weight)
            found = fit(rows.context, logged, _IMPROVE, found[0] if found else None, epochs=8) + found
        return found

    def _fit(
        self,
        context: NDArray[np.floating],
        logged: _Logged,
        stages: tuple[_Stage, ...],
        start: TwoTower | None,
        *,
        epochs: int,
        seed: int,
    ) -> list[TwoTower]:
        rows = np.resize(np.arange(len(context)), max(len(context), 2))  # one is needed to validate on
        action, *factors = (column[rows] for column in logged)
        # Adam ignores a gradient's scale only above its epsilon.
        logged = _Logged(action, *((factor / factor.mean()).astype(np.float32) for factor in factors))
        encoder = start.encoder if start else None if context.shape[1] else NO_FEATURES
        context = jax.device_get(encoder(context[rows])) if encoder else context[rows]
        tower = "linear" if self.model is None else self.model
        # `learn_recommender` would train a tower of its own making as gently as a user's module.
        default_rate = default_learning_rate(tower, len(rows), context.shape[1], self.embeddings.shape[1])
        result = learn_recommender(
            context,
            self.embeddings,
            Reward(_earned, logged, action[:, None]),
            slate_size=min(_RANKS_WATCHED, len(self.embeddings)),
            gradient=stages,
            index=start.index if start else self.index,
            tower=start.tower if start else tower,  # pyright: ignore[reportArgumentType]
            standardise=self.standardise and encoder is None,
            steps=self.steps or int(np.clip(epochs * len(rows) / _BATCH_SIZE, 500, 2000)),
            batch_size=_BATCH_SIZE,
            learning_rate=self.learning_rate or default_rate,
            seed=seed,
            **self.runtime.for_next_run(),
        )
        towers = [stage.params for stage in reversed(result.stages) if stage.step] or [result.policy.tower]
        return [
            TwoTower(each, result.policy.index, encoder=encoder or result.policy.encoder) for each in towers
        ]


def _constant_feature(context: Any) -> Array:
    if context.shape[1]:
        raise ValueError(f"context has {context.shape[1]} features but the policy was fitted on 0")
    return jnp.zeros((len(context), 1), jnp.float32)


NO_FEATURES = jax.tree_util.Partial(_constant_feature)
