"""What an estimator must say to be a loss, an estimate and the input of a bound."""

import abc
import dataclasses
import math
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax import _checks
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
        slots: for the built-in estimators that weigh a slate's slots.
    """

    w: Any
    reward: Any
    predicted_logged: Any = None
    direct: Any = None
    batch: Any = None
    probs: Any = None
    predicted: Any = None
    slots: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Declaration:
    """What an estimator needs, and what is known of its terms before any row is seen.

    The defaults promise nothing. `evaluate` calls an interval finite-sample only if the terms are
    `rowwise`, with a known `bias` and `floor`. It cannot prove any of that, so it must be true for any
    rewards and predictions in [0, 1].

    Attributes:
        name: for reports.
        uses_reward_model: without one from the user, `evaluate` and `Holdout` then fit one.
        uses_tables: whether it reads `Rows.batch`, `probs` and `predicted`, which hold n K numbers.
        rowwise: whether each term depends on its own row alone. Streams need that too.
        bias: "low" if the terms' mean is at most the value, whatever the logger covers; "none" if it is
            the value, provided that the logger covers the target; or "unknown".
        floor, ceiling: the least and the most that a term can be.
        linear: whether the terms are weights times rewards. The estimate is then of the rewards as they
            were logged, and does not move with `reward_range`.
        doubt: why the bias is unknown, in a clause that an error can quote.
        caveat: a sentence for the report of an asymptotic interval.
        assumes: what `bias` takes for granted and no logs can prove, in a clause that follows "assuming".
            Every report prints it.
        marginal: whether it weighs a row by its embedding, as in `weights.marginal`. It then has a method
            `likelihoods(logs, logger)`, where `logger` maps some rows' places to its probabilities [m, K].
            That returns a function from such places to their likelihoods [m, K], or [2, m, K] if the
            target's and the logger's differ. All that is said of true weights is then of the marginal ones.
        holds_rows: whether it holds an array with a row for each row of the logs, which no stream can follow.
    """

    name: str
    uses_reward_model: bool = False
    uses_tables: bool = True
    rowwise: bool = False
    bias: Literal["low", "none", "unknown"] = "unknown"
    floor: float = -math.inf
    ceiling: float = math.inf
    linear: bool = False
    doubt: str = "it declares no direction of its bias"
    caveat: str | None = None
    assumes: str | None = None
    marginal: bool = False
    holds_rows: bool = False

    def __post_init__(self) -> None:
        _checks.one_of("bias", self.bias, ("low", "none", "unknown"))
        if not self.floor <= self.ceiling:
            raise ValueError(f"floor must be at most ceiling, got {self.floor} and {self.ceiling}")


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
        return capped_weights(log_prob - log_propensity)

    def row_terms(self, rows: Rows) -> Any:
        """`terms`, for a model whose softmax on these rows is the target."""
        batch, probs, predicted = jax.tree.map(jnp.asarray, (rows.batch, rows.probs, rows.predicted))
        # A score of -inf would give NaN where it is multiplied by its probability of 0.
        scores = batch.source.space._scores_of(jnp.log(jnp.maximum(probs, jnp.finfo(probs.dtype).tiny)))

        def on_these_rows(table: Array) -> Model:
            def model(context: Array, *_: Any) -> Array:
                if not (context is batch.context or np.array_equal(context, batch.context, equal_nan=True)):
                    raise ValueError("in evaluate, a model can be called only on batch.context, all at once")
                return table

            return model

        fixed = Fixed(reward_model=None if predicted is None else on_these_rows(predicted))
        return self.terms(on_these_rows(scores), batch, fixed)

    @property
    def _needs(self) -> frozenset[str]:
        modelled = self.declare(math.inf).uses_reward_model
        return frozenset({"imitation", "reward_model"} if modelled else {"imitation"})


class Vouched:
    """An estimator, less what it inherits that was of its parent's terms and not of its own."""

    def __init__(self, estimator: Estimator) -> None:
        def age(method: str) -> int:
            classes = type(estimator).__mro__
            return next((place for place, kind in enumerate(classes) if method in vars(kind)), len(classes))

        self._estimator, self.row_weights = estimator, estimator.row_weights
        self._by_terms = isinstance(estimator, Estimate) and age("terms") < age("row_terms")
        self._declares = age("declare") <= min(map(age, ("terms", "row_terms", "row_weights", "likelihoods")))
        self.likelihoods: Any = getattr(estimator, "likelihoods", None)
        self.own_reward_model: Any = getattr(estimator, "_own_reward_model", lambda logs: None)

    def declare(self, weight_limit: float) -> Declaration:
        declared = self._estimator.declare(weight_limit)
        tables = declared.uses_tables or self._by_terms
        if not self._declares:
            needs = {
                name: getattr(declared, name) for name in ("uses_reward_model", "marginal", "holds_rows")
            }
            declared = Declaration(name=type(self._estimator).__name__, **needs)
        if declared.marginal and self.likelihoods is None:
            raise ValueError(f"{declared.name} is declared marginal, and so needs a method likelihoods")
        marginal = declared.marginal and not self._by_terms  # which get the logs as they are
        return dataclasses.replace(declared, uses_tables=tables, marginal=marginal)

    def for_sample(self, n: int) -> "Vouched":
        """With any default that depends on the number of groups settled, which no chunk of rows can do."""
        settle = getattr(self._estimator, "_for_sample", None)
        return Vouched(settle(n)) if settle else self

    def row_terms(self, rows: Rows) -> Any:
        return (Estimate if self._by_terms else type(self._estimator)).row_terms(self._estimator, rows)  # pyright: ignore[reportArgumentType]


def capped_weights(log_w: Any) -> Any:
    """From their logarithms, in NumPy if those are."""
    xp = log_w.__array_namespace__()
    return xp.exp(xp.minimum(log_w, LOG_WEIGHT_CAP))


def of_eligible(predicted: Any, eligible: Any) -> Any:
    """With 0 for the actions that no policy plays, of which a model may say anything."""
    if eligible is None or predicted.shape != eligible.shape:
        return predicted
    return predicted.__array_namespace__().where(eligible, predicted, 0)


def predictions(table: Any, predicted: Any, action: Any) -> tuple[Any, Any]:
    """`Rows.predicted_logged` and `Rows.direct`, from tables [n, *shape], in NumPy if they are."""
    if predicted.shape != table.shape:
        raise ValueError(f"the reward model must give shape {table.shape}, got {predicted.shape}")
    logged = predicted.__array_namespace__().take_along_axis(predicted, action[..., None], axis=-1)
    logged, direct = (part.reshape(len(table), -1) for part in (logged, (table * predicted).sum(axis=-1)))
    return logged.mean(axis=1), direct.mean(axis=1)


def log_marginals(probs: Any, logger: Any, likelihood: Any) -> tuple[Any, Any]:
    """The logarithms [n] of the two sums of `weights.marginal`, in NumPy if the tables are."""
    xp = probs.__array_namespace__()
    sides = likelihood.reshape(-1, *probs.shape).astype(probs.dtype, copy=False)
    tiny = xp.finfo(probs.dtype).tiny
    sides = sides / sides.max(axis=(0, 2), keepdims=True)
    above, below = (xp.einsum("nk,nk->n", *pair) for pair in ((probs, sides[0]), (logger, sides[-1])))
    return xp.where(above == 0, -xp.inf, xp.log(xp.maximum(above, tiny))), xp.log(xp.maximum(below, tiny))
