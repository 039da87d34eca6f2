"""Training two-tower recommenders on logs: first to imitate the logger, then to earn more."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax.learners.recommender._candidates import OnCandidates
from ocbjax.learners.recommender._learn import learn_recommender
from ocbjax.learners.recommender._start import Tower, default_learning_rate
from ocbjax.logs import Logs
from ocbjax.objectives import LGP, Covariance, Gradient
from ocbjax.policies import TwoTower
from ocbjax.retrieval import Index
from ocbjax.rewards import Reward
from ocbjax.training import Runtime

# Early stopping counts near misses, as exact hits are rare; but only a little, or it would favour
# the logger, all of whose top items are in the logs.
_RANKS_WATCHED = 4
_BATCH_SIZE = 128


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

    def surrogate(self, queries: Array, reward: Reward, *, slate_size: int = 1, **options: Any) -> Array:
        logged = reward.data._replace(weight=reward.data.weight**self.power)
        return self.gradient.surrogate(queries, dataclasses.replace(reward, data=logged), **options)


_IMITATE = (_Stage(Covariance()),)
# The weighted likelihood is greatest for a policy in proportion to r p^(1 - power). A low power keeps
# to what the logger plays often, which is cheap to certify; the full weights need more rows to pay off.
_IMPROVE = (_Stage(Covariance(), 0.25), _Stage(Covariance()), _Stage(LGP()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShortlistTraining:
    """The options of `Holdout` that apply to a catalogue."""

    embeddings: NDArray[np.float32]
    index: Index | None
    tower: Tower
    whiten: bool
    imitate: bool
    steps: int | None
    learning_rate: float | None
    seed: int
    runtime: Runtime

    def candidates(self, logs: Logs) -> list[TwoTower]:
        """The recommender after each stage that raised the validation reward, the last first."""
        earns, found = logs._unit_reward() > 0, []
        if self.imitate or not earns.any():
            ones = np.ones(len(logs))
            found = self._fit(logs.context, _Logged(logs.action, ones, ones), _IMITATE, None, epochs=2)
        if earns.any():
            rows = logs._take(earns)  # the others have no gradient
            # Rarer actions are too noisy to certify, so larger weights would only lure the tower to them.
            weight = 1 / np.maximum(rows.propensity, min(4 / len(logs) ** 0.5, 0.1))
            logged = _Logged(rows.action, rows._unit_reward(), weight)
            found = self._fit(rows.context, logged, _IMPROVE, found[0] if found else None, epochs=8) + found
        return found

    def _fit(
        self,
        context: NDArray[np.floating],
        logged: _Logged,
        stages: tuple[_Stage, ...],
        start: TwoTower | None,
        *,
        epochs: int,
    ) -> list[TwoTower]:
        rows = np.resize(np.arange(len(context)), max(len(context), 2))  # one is needed to validate on
        action, *factors = (column[rows] for column in logged)
        # Adam ignores a gradient's scale only above its epsilon.
        logged = _Logged(action, *((factor / factor.mean()).astype(np.float32) for factor in factors))
        encoder = start.encoder if start else None if context.shape[1] else _NO_FEATURES
        context = np.asarray(encoder(context[rows])) if encoder else context[rows]
        # `learn_recommender` would train a tower of its own making as gently as a user's module.
        default_rate = default_learning_rate(
            self.tower, len(rows), context.shape[1], self.embeddings.shape[1]
        )
        result = learn_recommender(
            context,
            self.embeddings,
            Reward(_earned, logged, action[:, None]),
            slate_size=min(_RANKS_WATCHED, len(self.embeddings)),
            gradient=[OnCandidates(stage) for stage in stages],
            index=start.index if start else self.index,
            tower=start.tower if start else self.tower,  # pyright: ignore[reportArgumentType]
            standardise=self.whiten and encoder is None,
            steps=self.steps or int(np.clip(epochs * len(rows) / _BATCH_SIZE, 500, 2000)),
            batch_size=_BATCH_SIZE,
            learning_rate=self.learning_rate or default_rate,
            seed=self.seed,
            **self.runtime.for_next_run(),
        )
        towers = [stage.params for stage in reversed(result.stages) if stage.step] or [result.policy.tower]
        return [
            TwoTower(tower, result.policy.index, encoder=encoder or result.policy.encoder) for tower in towers
        ]


def _constant_feature(context: Any) -> Array:
    if context.shape[1]:
        raise ValueError(f"context has {context.shape[1]} features but the policy was fitted on 0")
    return jnp.zeros((len(context), 1), jnp.float32)


_NO_FEATURES = jax.tree_util.Partial(_constant_feature)
