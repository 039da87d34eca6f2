"""What every objective on logs reads from a batch, for single actions and for sets of labels alike."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax._numerics import pooled
from ocbjax.batch import Batch, Source
from ocbjax.policies._factorised import off_or_on
from ocbjax.policies._scoring import of_action

Model = Callable[[Array], Array]
Result = tuple[Array, dict[str, Array]]

# A line search may probe far away, where a weight or its square would overflow float32.
LARGEST_LOG_WEIGHT = 30.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Fixed:
    """What the named objectives read but do not train: pass it to `train` as `fixed`.

    Attributes:
        reward_model: for `Direct` and `DoublyRobust`: the result of `fit_reward_model`, or a JAX
            function or pytree that maps contexts to every action's reward [n, K]. For sets of labels it
            gives [n, L, 2], for each label off and on, and a set's reward is the mean over labels.
        logger: for `NearLogger`: the logger's parameters, in a model like the one that trains.
        anchor: for `ConvexSurrogate`: the parameters at which it is tight.
    """

    reward_model: Any = None
    logger: Any = None
    anchor: Any = None

    def __post_init__(self) -> None:
        if inspect.isroutine(self.reward_model):
            object.__setattr__(self, "reward_model", jax.tree_util.Partial(self.reward_model))


def needed(fixed: Any, name: str, objective: object) -> Any:
    if (value := getattr(fixed, name, None)) is None:
        raise ValueError(
            f"{type(objective).__name__} needs train(fixed=objectives.Fixed({name}=...)). Holdout supplies "
            "that to the named objectives, but cannot see them inside your own function"
        )
    return value


def source(batch: Batch) -> Source:
    return batch.source or Source(len(batch.reward), len(batch.reward), (0.0, 1.0))


def in_unit_range(reward: Array, batch: Batch) -> Array:
    low, high = source(batch).reward_range
    return (reward - low) / (high - low)


def is_multi_label(batch: Batch) -> bool:
    return batch.action.ndim == 2


def log_table(model: Model, batch: Batch) -> Array:
    """The log-probabilities of the softmax [n, K], or of the factorised policy [n, L, 2]."""
    scores = model(batch.context)
    return jax.nn.log_softmax(off_or_on(scores) if is_multi_label(batch) else scores)


def logged(table: Array, batch: Batch) -> Array:
    """The logged entries of a table [n, K] or [n, L, 2], as [n, 1] or [n, L]."""
    return of_action(table, batch.action).reshape(len(table), -1)


def log_prob(model: Model, batch: Batch) -> Array:
    if not is_multi_label(batch):
        return logged(log_table(model, batch), batch)[:, 0]
    return jax.nn.log_sigmoid(signed_scores(model, batch)).sum(axis=1)


def signed_scores(model: Model, batch: Batch) -> Array:
    """The log-odds [n, L] of each label's logged state."""
    scores = model(batch.context)
    if scores.shape != batch.action.shape:
        raise ValueError(f"the model must score each label, {batch.action.shape}, but gave {scores.shape}")
    return jnp.where(batch.action, scores, -scores)


def independent(terms: Array, batch: Batch) -> tuple[Array, int]:
    """The terms to treat as independent, and how many the whole logs have.

    A full batch has one for each group. A minibatch cannot hold groups whole, so its rows stand alone.
    """
    whole = source(batch)
    if batch.group is None or whole.groups == whole.rows or len(terms) != whole.rows:
        return terms, whole.rows
    return pooled(terms, batch.group, whole.groups), whole.groups
