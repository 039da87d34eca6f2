"""What a kind of action must say, and the policies that follow from that."""

import abc
import math
from collections.abc import Callable
from typing import Any, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ocbjax._chunks import in_chunks, rows_at_once
from ocbjax._numerics import log_add


@runtime_checkable
class ActionSpace(Protocol):
    """A kind of action, seen as one or more choices that a model's scores decide in turn.

    One of K is a single choice, a set of L labels is L choices between off and on, and a slate is a
    choice for each slot among the items left. Subclass it in a frozen dataclass, and write `n_actions`,
    `n_scores`, `shape`, `checked` and `choices`; the other methods follow from those.

    The policy of some scores makes each choice by their softmax or, if `greedy`, takes the first
    highest. With probability `explore` it makes that choice uniformly instead, so `explore=1` is the
    uniform policy. `eligible` is a mask like the scores, which neither way of choosing leaves.
    """

    @property
    @abc.abstractmethod
    def n_actions(self) -> int:
        """How many different actions there are."""

    @property
    @abc.abstractmethod
    def n_scores(self) -> int:
        """How many scores a model gives for a context."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one action, and then the number of alternatives in each of its choices."""

    @property
    def independent(self) -> bool:
        """Whether `choices` ignores `action`. Only then can one table describe a policy or its rewards."""
        return False

    @property
    def slots(self) -> int:
        """How many choices the logs give a propensity of their own; 0 if only the whole action has one."""
        return 0

    def _resized(self, n_scores: int) -> Self:
        """The same kind of action among so many candidates, if their number may change."""
        return self

    @abc.abstractmethod
    def checked(self, action: ArrayLike) -> NDArray[np.int32]:
        """Actions [n, *shape[:-1]] as integers, or a ValueError that names the first invalid row."""

    @abc.abstractmethod
    def choices(self, scores: Array, action: Array) -> Array:
        """From scores [n, n_scores], those [n, *shape] of each choice, given the earlier ones in `action`.

        An alternative that is not available scores -inf.
        """

    def log_table(
        self, scores: Array, action: Any, *, greedy: bool = False, explore: Any = None, eligible: Any = None
    ) -> Array:
        """The log-probabilities [n, *shape] of each choice, given the earlier ones in `action`."""

        def available(scores: Array) -> Array:
            return self.choices(masked(scores, eligible), action)

        own = available(scores)
        table = _log_one_hot(own) if greedy else jax.nn.log_softmax(own)
        if explore is not None:
            # One row serves all, if it can: XLA would fold a whole table of constants, and slowly.
            rows = (1,) * (scores.ndim - 1) if self.independent else scores.shape[:-1]
            uniform = jax.nn.log_softmax(available(jnp.zeros((*rows, scores.shape[-1]), scores.dtype)))
            mixed = log_add(jnp.log1p(-explore) + table, jnp.log(explore) + uniform)
            table = jnp.where(uniform > -jnp.inf, mixed, -jnp.inf)
        return table

    def choice_log_probs(self, scores: Array, action: Array, **policy: Any) -> Array:
        """The log-probability of each choice that `action` made, with the options of `log_table`."""
        return of_action(self.log_table(scores, action, **policy), action)

    def log_prob(self, scores: Array, action: Array, **policy: Any) -> Array:
        """The log-probability [n] of whole actions, with the options of `log_table`."""
        each = self.choice_log_probs(scores, action, **policy)
        return each.sum(axis=tuple(range(scores.ndim - 1, each.ndim)))

    def sample(self, key: Array, scores: Array, **policy: Any) -> Array:
        """Actions drawn independently for the rows, with the options of `log_table`."""
        return _in_turn(self, scores, policy, lambda table: jax.random.categorical(key, table))

    def best(self, scores: Array, *, eligible: Any = None) -> Array:
        """The greedy policy's actions."""
        return _in_turn(self, scores, {"eligible": eligible}, lambda table: table.argmax(axis=-1))

    def _check_eligible(self, eligible: NDArray[np.bool_]) -> None:
        """Raise a ValueError that names the first row whose mask leaves no action."""
        if eligible.ndim != 2:
            raise ValueError(f"eligible must have shape [n, {self.n_scores}], got {eligible.shape}")
        if len(self.shape) == 1 and not (some := eligible.any(axis=1)).all():
            raise ValueError(f"every row needs an eligible action, but row {some.argmin()} has no candidate")

    def _log_uniform(self, action: NDArray[np.int32], eligible: NDArray[np.bool_]) -> NDArray[np.float64]:
        """The uniform policy's `log_prob`, on the host. It is -inf for an action that is not eligible."""

        def of_chunk(rows: tuple[Array, Array]) -> Array:
            return self.log_prob(jnp.zeros((len(rows[0]), self.n_scores)), rows[0], eligible=rows[1])

        return in_chunks(jax.jit(of_chunk), (action, eligible), rows_at_once(self.n_scores)).astype(
            np.float64
        )

    def _table_of(self, probs: Any) -> Any:
        """Probabilities [n, *shape] of each choice, from those [n, n_scores] that users give and get."""
        return probs

    def _probs_of(self, table: Any) -> Any:
        """The inverse of `_table_of`."""
        return table

    def _scores_of(self, log_table: Any) -> Any:
        """Scores whose softmax policy has this `log_table`."""
        return log_table


def masked(scores: Array, eligible: Any) -> Array:
    """With -inf for what is not eligible."""
    if eligible is None:
        return scores
    if (width := np.shape(eligible)[-1]) != scores.shape[-1]:
        raise ValueError(f"eligible has {width} actions but the model scores {scores.shape[-1]}")
    return jnp.where(eligible, scores, -jnp.inf)


def of_action(table: Array, action: Array) -> Array:
    """The entries of a table that `action` chose; NaN out of range, which cannot raise in compiled code."""
    if action.shape != table.shape[:-1]:
        raise ValueError(f"action must have shape {table.shape[:-1]}, got {action.shape}")
    return jnp.take_along_axis(table, action[..., None], axis=-1, wrap_negative_indices=False)[..., 0]


def _log_one_hot(scores: Array) -> Array:
    best = jnp.log(jax.nn.one_hot(scores.argmax(axis=-1), scores.shape[-1], dtype=scores.dtype))
    # An argmax would hide a broken model behind an arbitrary action.
    return jnp.where(jnp.isnan(scores).any(axis=-1, keepdims=True), jnp.nan, best)


def _in_turn(
    space: ActionSpace, scores: Array, policy: dict[str, Any], pick: Callable[[Array], Array]
) -> Array:
    """Every pass picks with the same noise, so it keeps the choices settled so far, and settles the next."""
    action = jnp.zeros(scores.shape[:-1] + space.shape[:-1], int)
    for _ in range(1 if space.independent else math.prod(space.shape[:-1])):
        table = space.log_table(scores, action, **policy)
        action = jnp.where(jnp.isneginf(table).all(axis=-1), -1, pick(table)) if space.slots else pick(table)
    return action
