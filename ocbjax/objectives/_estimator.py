"""What an estimator must say to be a loss, an estimate and the input of a bound."""

import abc
import dataclasses
import functools
import math
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax.batch import Batch
from ocbjax.objectives._rows import Fixed, Model, Result

# Keeps sums of squared weights finite in float64. Lowering a weight can only widen a bound.
LOG_WEIGHT_CAP = 200.0


class Rows(NamedTuple):
    """What an estimator gets of n rows. Rewards and predictions are mapped to [0, 1].

    Attributes:
        w: [n], the estimator's own `row_weights`.
        reward: [n].
        predicted_logged, direct: [n], as in `estimators.doubly_robust`, if it uses a reward model.
        batch: the logs themselves, if it uses tables.
        probs: [n, K], the target's probability of every action, if it uses tables; for labels [n, L, 2].
        predicted: the reward model's table of that shape, if it uses both.
    """

    w: Any
    reward: Any
    predicted_logged: Any = None
    direct: Any = None
    batch: Any = None
    probs: Any = None
    predicted: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Declaration:
    """What an estimator needs, and what is known of its terms before any row is seen.

    The defaults promise nothing. `evaluate` calls an interval finite-sample only if the terms are
    `rowwise`, with a known `bias` and `floor`. It cannot prove any of that, so it must be true for any
    rewards and predictions in [0, 1].

    Attributes:
        name: for reports.
        uses_reward_model: without one from the user, `evaluate` and `Holdout` then fit one.
        uses_tables: whether it reads the last three fields of `Rows`, which hold n K numbers.
        rowwise: whether each term depends on its own row alone. Streams need that too.
        bias: "low" if the terms' mean is at most the value, whatever the logger covers; "none" if it is
            the value, provided that the logger covers the target; or "unknown".
        floor, ceiling: the least and the most that a term can be.
        doubt: why the bias is unknown, in a clause that an error can quote.
        caveat: a sentence for the report of an asymptotic interval.
    """

    name: str
    uses_reward_model: bool = False
    uses_tables: bool = True
    rowwise: bool = False
    bias: Literal["low", "none", "unknown"] = "unknown"
    floor: float = -math.inf
    ceiling: float = math.inf
    doubt: str = "it declares no direction of its bias"
    caveat: str | None = None


@runtime_checkable
class Estimator(Protocol):
    """What `evaluate` asks of an estimator. It calls these in float64."""

    def declare(self, weight_limit: float, /) -> Declaration:
        """Its declaration, given that no true weight exceeds `weight_limit`, which may be infinite."""
        ...

    def row_weights(self, log_prob: Any, log_propensity: Any, /) -> Any:
        """The weights [n] of the logged actions. For a "low" bias, none may exceed the true one."""
        ...

    def row_terms(self, rows: Rows, /) -> Any:
        """The terms [n], whose mean is the estimate."""
        ...


class Estimate(abc.ABC):
    """A loss that is minus the mean of one term for each row, and an `estimator=` for `evaluate`.

    Subclass it and write `terms`. It then trains, alone or under a penalty, and `evaluate` gives it an
    asymptotic interval. For a finite-sample one, write `declare` too.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        """What a parent declared, or computed, was of its own terms: new ones inherit neither."""
        super().__init_subclass__(**options)
        own = set(vars(cls))
        if "terms" in own and "row_terms" not in own:
            parents = cls.row_terms  # which the parent's `terms` may still call, with no batch

            @functools.wraps(parents)
            def row_terms(self: Any, rows: Rows) -> Any:
                return parents(self, rows) if rows.batch is None else Estimate.row_terms(self, rows)

            cls.row_terms = row_terms
        if own & {"terms", "row_terms"} and "declare" not in own:
            inherited = cls.declare

            @functools.wraps(Estimate.declare)
            def declare(self: Any, weight_limit: float) -> Declaration:
                modelled = inherited(self, weight_limit).uses_reward_model
                return Declaration(name=type(self).__name__, uses_reward_model=modelled)

            cls.declare = declare

    @abc.abstractmethod
    def terms(self, model: Model, batch: Batch, fixed: Any = None) -> Array:
        """The terms [n] for the model's softmax or factorised policy, with rewards mapped to [0, 1]."""

    def __call__(self, model: Model, batch: Batch, key: Array, fixed: Any = None) -> Result:
        return -self.terms(model, batch, fixed).mean(), {}

    def declare(self, weight_limit: float) -> Declaration:
        """As in `Estimator`; by default it promises nothing."""
        return Declaration(name=type(self).__name__)

    def row_weights(self, log_prob: Any, log_propensity: Any) -> Any:
        """The true weights."""
        return np.exp(np.minimum(log_prob - log_propensity, LOG_WEIGHT_CAP))

    def row_terms(self, rows: Rows) -> Any:
        """`terms`, for a model whose softmax on these rows is the target."""
        batch, probs, predicted = jax.tree.map(jnp.asarray, (rows.batch, rows.probs, rows.predicted))
        # A score of -inf would give NaN where it is multiplied by its probability of 0.
        scores = batch.source.space.scores_of(jnp.log(jnp.maximum(probs, jnp.finfo(probs.dtype).tiny)))

        def on_these_rows(table: Array) -> Model:
            def model(context: Array) -> Array:
                if not np.array_equal(context, batch.context, equal_nan=True):
                    raise ValueError("in evaluate, a model can be called only on batch.context")
                return table

            return model

        fixed = Fixed(reward_model=None if predicted is None else on_these_rows(predicted))
        return self.terms(on_these_rows(scores), batch, fixed)

    @property
    def _needs(self) -> frozenset[str]:
        modelled = self.declare(math.inf).uses_reward_model
        return frozenset({"imitation", "reward_model"} if modelled else {"imitation"})


def predictions(table: Any, predicted: Any, action: Any) -> tuple[Any, Any]:
    """`Rows.predicted_logged` and `Rows.direct`, from tables [n, *shape], in NumPy if they are."""
    if predicted.shape != table.shape:
        raise ValueError(f"the reward model must give shape {table.shape}, got {predicted.shape}")
    logged = predicted.__array_namespace__().take_along_axis(predicted, action[..., None], axis=-1)
    logged, direct = (part.reshape(len(table), -1) for part in (logged, (table * predicted).sum(axis=-1)))
    return logged.mean(axis=1), direct.mean(axis=1)
