"""What every objective on logs reads from a batch, whatever the kind of action."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ocbjax._coded import dense_cells, dense_rows_at_once, expanded
from ocbjax._linen import without_bridge_keys
from ocbjax._numerics import pooled
from ocbjax.batch import Batch, Source
from ocbjax.spaces import ActionSpace, Labels, OneOf

Model = Callable[..., Array]
Result = tuple[Array, dict[str, Array]]

# A line search may probe far away, where a weight or its square would overflow float32.
LARGEST_LOG_WEIGHT = 30.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Fixed:
    """What the named objectives read but do not train: pass it to `train` as `fixed`.

    Attributes:
        reward_model: for `Direct` and `DoublyRobust`: the result of `fit_reward_model`, or a JAX
            function or pytree that maps contexts, and action features if it has a second argument, to every
            action's reward [n, K]. For sets of labels it gives [n, L, 2], for each label off and on, and a
            set's reward is the mean over labels.
        logger: for `NearLogger`: the logger's parameters, in a model like the one that trains.
        anchor: for `ConvexSurrogate`: the parameters at which it is tight.
    """

    reward_model: Any = None
    logger: Any = None
    anchor: Any = None

    def __post_init__(self) -> None:
        if inspect.isroutine(self.reward_model):
            object.__setattr__(self, "reward_model", jax.tree_util.Partial(self.reward_model))


def needs_of(objective: Any) -> frozenset[str]:
    """What a learner must give a loss: the fields of `Fixed` that it reads, and maybe "imitation".

    That is a start at the logger, which a ratio of probabilities needs, and so may any unknown loss.
    """
    return getattr(objective, "_needs", frozenset({"imitation"}))


def start_of(objective: Any, model: Model, batch: Batch, fixed: Any) -> Any:
    """The parameters to train: the model, and any that the loss keeps beside it."""
    if not hasattr(objective, "_start"):
        return model
    if cells := dense_cells(*batch):  # a start needs only some of the rows
        stride = len(batch.reward) // dense_rows_at_once(cells, len(batch.reward))
        batch = jax.device_put(expanded(jax.tree.map(lambda column: column[::stride], batch)))
    return objective._start(model, batch, fixed)


def needed(fixed: Any, name: str, objective: object) -> Any:
    if (value := getattr(fixed, name, None)) is None:
        raise ValueError(
            f"{type(objective).__name__} needs train(fixed=objectives.Fixed({name}=...)). Holdout supplies "
            "that to the named objectives, but cannot see them inside your own function"
        )
    return without_bridge_keys(value)


def source(batch: Batch) -> Source:
    return batch.source or Source(len(batch.reward), len(batch.reward), (0.0, 1.0))


def in_unit_range(reward: Array, batch: Batch) -> Array:
    low, high = source(batch).reward_range
    return (reward - low) / (high - low)


def space_of(batch: Batch, n_scores: int) -> ActionSpace:
    """The logs' space. A batch that was made by hand has ids [n], or 0/1 rows of labels."""
    by_shape = OneOf(n_scores) if batch.action.ndim == 1 else Labels(n_scores)
    return source(batch).space or by_shape


def log_table(model: Model, batch: Batch) -> Array:
    """The softmax policy's log-probabilities of each choice: [n, K], or [n, L, 2] for sets of labels."""
    scores = batch.scores(model)
    return space_of(batch, scores.shape[-1]).log_table(scores, batch.action, **_by_slot(batch))


def log_prob(model: Model, batch: Batch) -> Array:
    scores = batch.scores(model)
    return space_of(batch, scores.shape[-1]).log_prob(scores, batch.action, **_by_slot(batch))


def _by_slot(batch: Batch) -> dict[str, Any]:
    """The scores hold the mask, but not which slot may take an item, nor when none is left."""
    return {"eligible": batch.eligible} if batch.slot_log_propensity is not None else {}


def times_log(weight: Array, log: Array) -> Array:
    """Their product, which is 0 where a weight of 0 meets the -inf of a masked action."""
    return weight * jnp.where((weight == 0) & jnp.isneginf(log), 0, log)


def difference(first: Any, second: Any) -> Any:
    """Of two arrays or models. It is 0 where both mask an action with -inf."""
    first, second = without_bridge_keys((first, second))
    return jax.tree.map(lambda a, b: jnp.where(jnp.isneginf(a) & jnp.isneginf(b), 0, a - b), first, second)


def independent(terms: Array, batch: Batch) -> tuple[Array, int]:
    """The terms to treat as independent, and how many the whole logs have.

    A full batch has one for each group. A minibatch cannot hold groups whole, so its rows stand alone.
    """
    whole = source(batch)
    if batch.group is None or whole.groups == whole.rows or len(terms) != whole.rows:
        return terms, whole.rows
    return pooled(terms, batch.group, whole.groups), whole.groups
