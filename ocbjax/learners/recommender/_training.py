"""Training a query tower in stages, and keeping the one that serves best."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax._chunks import in_chunks
from ocbjax.evaluation._overlap import Overlap
from ocbjax.learners.recommender._candidates import (
    USERS_AT_ONCE,
    Keeper,
    OnCandidates,
    is_cheap_to_search,
    top_items,
)
from ocbjax.learners.recommender._task import Users
from ocbjax.objectives import Gradient
from ocbjax.retrieval import BlockIndex, Index
from ocbjax.retrieval._build import Calibrated, Hosted
from ocbjax.retrieval._rowwise import Candidates, Excluding
from ocbjax.retrieval._split import Table
from ocbjax.training import Loss, Runtime, Trained, annealed_adam, train

_SAMPLE_USERS = 256
_CHECKS = 10
_FEWEST_EARNERS = 30
_PATIENCE = 2


class Served(NamedTuple):
    """A tower, the items, their index sized for its queries, and the validation users' items and rewards."""

    tower: Any
    embeddings: Any  # an array, or a table that is split as the index is
    search: Index
    top: NDArray[np.int32]
    rewards: NDArray[np.floating]

    @property
    def reward(self) -> float:
        return float(self.rewards.mean())

    @property
    def training_index(self) -> Index:
        return _for_training(self.search)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Catalogue:
    """What training reads and leaves fixed."""

    embeddings: Any
    index: Index | None
    inverse_temperature: Array
    reward_fixed: Any
    candidates: Any = None  # [users, c], in place of the index

    def index_for(self, users: Users) -> Index:
        if self.index is None:
            return Candidates(self.candidates[users.candidates_row], self.embeddings, users.excluded)
        return Excluding(self.index, users.excluded) if users.excluded.size else self.index


@dataclasses.dataclass(frozen=True)
class Training:
    """The encoded users and the settings that all stages share."""

    fit: Users
    validation: Users
    slate_size: int
    learning_rate: float
    steps: int
    batch_size: int
    seed: int
    runtime: Runtime
    n_items: int
    candidates: int  # for each user
    max_k: int  # the largest k that any stage searches for
    keeper: Keeper = dataclasses.field(default_factory=Keeper)

    def start(self, towers: Sequence[Any], embeddings: Table, index: Index) -> Served:
        """The best of `towers`; the first wins a tie."""
        first = self.serve(towers[0], embeddings, index)
        others = [self._validated(tower, embeddings, first.search) for tower in towers[1:]]
        best = max([first, *others], key=lambda served: served.reward)
        return first if best is first else self.serve(best.tower, embeddings, index)

    def improve(
        self, best: Served, gradient: Gradient, key: Array, *, first: bool
    ) -> tuple[Served, Trained[Any]]:
        index, checks, catalogue = best.training_index, [], self.catalogue(best)
        options: dict[str, Any] = {}
        if isinstance(gradient, OnCandidates):
            gradient, costly = gradient.gradient, not is_cheap_to_search(index, self.candidates)
            if costly or self.fit.excluded.size:
                options = self._on_candidates(index, lambda: checks[-1].top)
                catalogue = dataclasses.replace(catalogue, index=None)
            if costly and _earners(best) >= _FEWEST_EARNERS:
                options["patience"] = _PATIENCE

        def validate(tower: Any) -> float:
            checks.append(self._validated(tower, best.embeddings, best.search) if checks else best)
            return checks[-1].reward

        loss = TowerLoss(gradient, self.slate_size)
        trained = self.run(loss, best.tower, key, fixed=catalogue, validate=validate, **options)
        chosen = max(checks, key=lambda check: check.reward)
        if max(_earners(best), _earners(chosen)) < _FEWEST_EARNERS:
            # A choice among so few hits is luck. Some training is a safer bet than none; more may not be.
            chosen = checks[-1] if first else checks[0]
        # The first stage moves the queries most, and the policy's index is sized again at the end.
        resize = first and chosen is not best
        return self.serve(chosen.tower, best.embeddings, best.search) if resize else chosen, trained

    def run(
        self,
        loss: Loss,
        params: Any,
        key: Array,
        *,
        users: Users | None = None,
        check_every: int | None = None,
        **options: Any,
    ) -> Trained[Any]:
        return train(
            loss,
            params,
            (users or self.fit).sharing(None),
            key=key,
            optimizer=annealed_adam(self.learning_rate, self.steps),
            batch_size=self.batch_size,
            steps=self.steps,
            check_every=check_every or self._check_every,
            **self.runtime.for_next_run(),
            **options,
        )

    def catalogue(self, served: Served) -> Catalogue:
        embeddings, index = served.embeddings, served.training_index
        queries = self.queries(served.tower)
        best = self._top_items(served.tower, self.fit.take(slice(len(queries))), index)[:, 0]
        return Catalogue(
            embeddings, index, inverse_temperature(queries, embeddings, best), self.fit.reward.fixed
        )

    def queries(self, tower: Any, users: int = _SAMPLE_USERS) -> NDArray[np.float32]:
        """Those of some training users."""
        return _queries(tower, self.fit.contexts[:users])

    def serve(self, tower: Any, embeddings: Table, index: Index) -> Served:
        return self._validated(tower, embeddings, self.sized(tower, index, self.max_k, _SAMPLE_USERS))

    def sized(self, tower: Any, index: Index, max_k: int, users: int = 2 * _SAMPLE_USERS) -> Index:
        """Queries move in training, so an index that can be is sized anew for this tower's."""
        if isinstance(index, Calibrated):
            return index.calibrate(self.queries(tower, users), max_k=max_k, seed=self.seed)
        return index

    def served_reward(self, tower: Any, index: Index) -> float:
        """What the validation users earn from the whole search, and not from training's cut-down one."""
        return float(self._rewards(self._top_items(tower, self.validation, index, self.slate_size)).mean())

    @property
    def _check_every(self) -> int:
        return -(-self.steps // _CHECKS)

    def _on_candidates(self, index: Index, latest_top: Callable[[], NDArray[np.int32]]) -> dict[str, Any]:
        """Options of `run` under which steps read the users' candidates, which are renewed when stale."""
        users = self.fit.take(slice(self.steps * self.batch_size))  # no step would see the others
        rows = np.arange(len(users.contexts), dtype=np.int32)

        def refresh(tower: Any, fixed: Catalogue) -> Catalogue:
            def search() -> Array:
                return jnp.asarray(self._top_items(tower, users, index))

            epochs = self._check_every * self.batch_size / len(rows)
            return dataclasses.replace(fixed, candidates=self.keeper.candidates(latest_top(), epochs, search))

        return {"users": users._replace(candidates_row=rows), "refresh": refresh}

    def _top_items(self, tower: Any, users: Users, index: Index, k: int | None = None) -> NDArray[np.int32]:
        """Candidates, slates and the best item all come from this search, which is compiled once."""
        found = top_items(
            index, _queries(tower, users.contexts), users.excluded, k or self.candidates, self.n_items
        )
        if isinstance(index, Hosted):
            index.check()  # the compiled steps could only pad the searches that failed
        return found

    def _validated(self, tower: Any, embeddings: Table, index: Index) -> Served:
        top = self._top_items(tower, self.validation, _for_training(index))
        return Served(tower, embeddings, index, top, self._rewards(top[:, : self.slate_size]))

    def _rewards(self, slates: NDArray[np.int32]) -> NDArray[np.floating]:
        rewards = np.asarray(_earned(self.validation.reward, slates))
        if not np.isfinite(rewards).all():
            raise ValueError(
                f"the reward function must be finite, but its mean on some slates is {rewards.mean()}"
            )
        return rewards


def _earners(served: Served) -> float:
    """The effective number of validation users behind the mean reward."""
    return Overlap.of(np.abs(served.rewards)).effective_sample_size


def _for_training(index: Index) -> Index:
    # Full recall for an untrained tower can take a scan of everything, and no gradient needs it.
    return index._on_a_budget() if isinstance(index, BlockIndex) else index


def _queries(tower: Any, contexts: NDArray[np.floating]) -> NDArray[np.float32]:
    return in_chunks(functools.partial(_apply, tower), contexts, USERS_AT_ONCE)


_apply = _earned = jax.jit(lambda function, rows: function(rows))


@dataclasses.dataclass(frozen=True)
class TowerLoss:
    """A `Gradient` as a loss for `train`. Equal records share one compiled program."""

    gradient: Gradient
    slate_size: int

    def __call__(
        self, tower: Any, users: Users, key: Array, fixed: Catalogue
    ) -> tuple[Array, dict[str, Array]]:
        queries = fixed.inverse_temperature * tower(users.contexts)
        terms = self.gradient.surrogate(
            queries,
            users.sharing(fixed.reward_fixed).reward,
            embeddings=fixed.embeddings,
            index=fixed.index_for(users),
            key=key,
            slate_size=self.slate_size,
        )
        return -terms.mean(), {}


@jax.jit
def inverse_temperature(queries: Array, embeddings: Table, best: Array) -> Array:
    """The factor on the queries at which the best item's logit leads the average by 0.7 ln(items).

    The softmax is then neither flat nor stuck on one item, whatever the scale of the embeddings.
    """
    average = embeddings.mean(axis=0)
    lead = jnp.mean(jnp.sum(queries * (embeddings[best] - average[None]), axis=1))
    # A tower that starts at zero has no lead yet; suppose that it will reach unit scale.
    typical = 3 * jnp.sqrt(jnp.sum(embeddings.var(axis=0)))
    lead = jnp.where(lead > 0, lead, jnp.where(typical > 0, typical, 1))
    return 0.7 * math.log(len(embeddings)) / lead
