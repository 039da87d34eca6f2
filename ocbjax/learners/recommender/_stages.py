"""Training a query tower in stages, and keeping the one that serves best."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ocbjax._chunks import in_chunks
from ocbjax._coded import expanded, finisher_of
from ocbjax.learners.recommender._searches import (
    Ids,
    candidate_count,
    for_training,
    is_cheap_to_search,
    top_items,
)
from ocbjax.learners.recommender._users import Users
from ocbjax.objectives import Gradient
from ocbjax.retrieval import Candidates, Excluding, Index, Table, traits_of
from ocbjax.training import Schedule, Trained

_SAMPLE_USERS = 256
_QUERIES_AT_ONCE = 1024
_FEWEST_EARNERS = 30
_PATIENCE = 2
# Candidates are fresh while they hold this share of the users' few best items.
_WATCHED, _FRESH = 4, 0.8
FEWEST_EPOCHS = 1.5


class Served(NamedTuple):
    """A tower, the items, their index sized for its queries, and what the validation users get."""

    tower: Any
    embeddings: Any  # an array, or a table that is split as the index is
    search: Index
    top: Ids
    reward: float
    earners: float  # the effective number of users behind that mean


class Catalogue(NamedTuple):
    """What a step reads and leaves fixed."""

    embeddings: Any  # None if they train
    search: Any  # None if there are `candidates`
    sharpness: Array  # multiplies the queries
    reward_fixed: Any
    candidates: Any = None  # [users, c]


@dataclasses.dataclass(frozen=True)
class TowerLoss:
    """A `Gradient` as a loss of a tower, or of a tower and the items. Equal records share one program."""

    gradient: Gradient
    slate_size: int

    def __call__(
        self, params: Any, users: Users, key: Array, fixed: Catalogue
    ) -> tuple[Array, dict[str, Array]]:
        tower, embeddings = params if fixed.embeddings is None else (params, fixed.embeddings)
        if fixed.candidates is not None:
            index = Candidates(fixed.candidates[users.candidates_row], embeddings, users.excluded)
        else:
            index = Excluding(fixed.search, users.excluded) if users.excluded.size else fixed.search
        queries, reward = fixed.sharpness * tower(users.contexts), users.sharing(fixed.reward_fixed).reward
        terms = self.gradient.surrogate(
            queries, reward, embeddings=embeddings, index=index, key=key, slate_size=self.slate_size
        )
        return -terms.mean(), {}


@dataclasses.dataclass
class Training:
    """The encoded users, the settings and the candidates that all stages share."""

    fit: Users
    validation: Users
    schedule: Schedule
    slate_size: int
    n_items: int
    max_k: int  # the largest k that any stage searches for
    on_candidates: bool  # whether steps may read them in place of the index
    _candidates: Array | None = None
    _witness: Ids | None = None  # the validation users' top items when the candidates were found
    _epochs: float = 0.0  # since then

    def start(self, towers: Sequence[Any], embeddings: Table, index: Index) -> Served:
        """The best of `towers`; the first wins a tie."""
        first = self.serve(towers[0], embeddings, index)
        others = [self._validated(tower, embeddings, first.search) for tower in towers[1:]]
        best = max([first, *others], key=lambda served: served.reward)
        return first if best is first else self.serve(best.tower, embeddings, index)

    def improve(
        self, best: Served, gradient: Gradient, key: Array, *, first: bool
    ) -> tuple[Served, Trained[Any]]:
        users, checks, catalogue = self.fit, [], self.catalogue(best)
        index, batch_size = catalogue.search, self.schedule.batch_size or 0
        costly = self.on_candidates and not is_cheap_to_search(index, candidate_count(self.slate_size))
        if keep := costly or (self.on_candidates and users.excluded.size):
            users = users.take(slice(self.schedule.steps * batch_size))  # no step would see the others
            users = users._replace(candidates_row=np.arange(len(users.contexts), dtype=np.int32))

        def validate(tower: Any) -> float:
            checks.append(self._validated(tower, best.embeddings, best.search) if checks else best)
            return checks[-1].reward

        def renew_if_stale(tower: Any, fixed: Catalogue) -> Catalogue:
            self._epochs += self.schedule.check_every * batch_size / len(users.contexts)
            if self._is_stale(checks[-1].top):
                self._candidates = jnp.asarray(self._top_items(tower, users, index))
                self._witness, self._epochs = checks[-1].top, 0.0
            return fixed._replace(candidates=self._candidates)

        trained = self.schedule.train(
            TowerLoss(gradient, self.slate_size),
            best.tower,
            users.sharing(None),
            key=key,
            fixed=catalogue._replace(search=None) if keep else catalogue,
            validate=validate,
            refresh=renew_if_stale if keep else None,
            patience=_PATIENCE if costly and best.earners >= _FEWEST_EARNERS else None,
        )
        chosen = max(checks, key=lambda check: check.reward)
        if max(best.earners, chosen.earners) < _FEWEST_EARNERS:
            # A choice among so few hits is luck. Some training is a safer bet than none; more may not be.
            chosen = checks[-1] if first else checks[0]
        # The first stage moves the queries most, and the policy's index is sized again at the end.
        resize = first and chosen is not best
        return self.serve(chosen.tower, best.embeddings, best.search) if resize else chosen, trained

    def catalogue(self, served: Served) -> Catalogue:
        index, users = for_training(served.search), self.fit.take(slice(_SAMPLE_USERS))
        best = self._top_items(served.tower, users, index)[:, 0]
        sharpness = _sharpness(self.queries(served.tower), served.embeddings, best)
        return Catalogue(served.embeddings, index, sharpness, self.fit.reward.fixed)

    def queries(self, tower: Any, users: int = _SAMPLE_USERS) -> NDArray[np.float32]:
        """Those of some training users."""
        return _queries(tower, self.fit.contexts[:users])

    def serve(self, tower: Any, embeddings: Table, index: Index) -> Served:
        return self._validated(tower, embeddings, self.sized(tower, index, self.max_k, _SAMPLE_USERS))

    def sized(self, tower: Any, index: Any, max_k: int, users: int = 2 * _SAMPLE_USERS) -> Index:
        """Queries move in training, so an index that can be is sized anew for this tower's."""
        if traits_of(index).max_k is None:
            return index
        return index.calibrate(self.queries(tower, users), max_k=max_k, seed=self.schedule.seed)

    def served_reward(self, tower: Any, index: Index) -> float:
        """What the validation users earn from the whole search, and not from training's cut-down one."""
        return self._earned(self._top_items(tower, self.validation, index, self.slate_size))[0]

    def _is_stale(self, top: Ids) -> bool:
        """Each check's search for the validation users, which found `top`, shows the candidates' age."""
        if self._witness is None:
            return True
        kept = (top[:, :_WATCHED, None] == self._witness[:, None]).any(axis=2).mean()
        return self._epochs >= FEWEST_EPOCHS and kept < _FRESH

    def _top_items(self, tower: Any, users: Users, index: Index, k: int | None = None) -> Ids:
        """Candidates, slates and the best item all come from this search, which is compiled once."""
        k = k or candidate_count(self.slate_size)
        return top_items(index, _queries(tower, users.contexts), users.excluded, k, self.n_items)

    def _validated(self, tower: Any, embeddings: Table, index: Index) -> Served:
        top = self._top_items(tower, self.validation, for_training(index))
        return Served(tower, embeddings, index, top, *self._earned(top[:, : self.slate_size]))

    def _earned(self, slates: Ids) -> tuple[float, float]:
        """The validation users' mean reward, and the effective number of them who earn it."""
        rewards = np.asarray(_apply(self.validation.reward, slates))
        if not np.isfinite(rewards).all():
            raise ValueError(
                f"the reward function must be finite, but its mean on some slates is {rewards.mean()}"
            )
        shares = np.abs(rewards) / (np.abs(rewards).max() or 1)
        return float(rewards.mean()), float(shares.sum()) ** 2 / (float((shares**2).sum()) or 1)


def _queries(tower: Any, contexts: NDArray[np.floating]) -> NDArray[np.float32]:
    return in_chunks(
        functools.partial(_apply, tower, finisher=finisher_of(contexts)), contexts, _QUERIES_AT_ONCE
    )


_apply = jax.jit(lambda function, rows, finisher=None: function(expanded(rows, finisher)))


@jax.jit
def _sharpness(queries: Array, embeddings: Table, best: Array) -> Array:
    """The factor on the queries at which the best item's logit leads the average by 0.7 ln(items).

    The softmax is then neither flat nor stuck on one item, whatever the scale of the embeddings.
    """
    average = embeddings.mean(axis=0)
    lead = jnp.mean(jnp.sum(queries * (embeddings[best] - average[None]), axis=1))
    # A tower that starts at zero has no lead yet; suppose that it will reach unit scale.
    typical = 3 * jnp.sqrt(jnp.sum(embeddings.var(axis=0)))
    lead = jnp.where(lead > 0, lead, jnp.where(typical > 0, typical, 1))
    return 0.7 * math.log(len(embeddings)) / lead
