"""IPS and doubly robust estimates whose weights are those of `weights.marginal`."""

import abc
import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks, estimators
from ocbjax._candidates import Candidates, features_at
from ocbjax._columns import cells
from ocbjax.batch import Batch
from ocbjax.logs import Logs
from ocbjax.objectives import _rows
from ocbjax.objectives._estimates import Weighted
from ocbjax.objectives._estimator import Declaration, Rows, log_marginals
from ocbjax.objectives._marginal._classifier import Table, fit_likelihood
from ocbjax.objectives._marginal._two_steps import fit_in_two_steps
from ocbjax.objectives._reward_model import RewardModel
from ocbjax.objectives._rows import Model

_ONLY_EMBEDDINGS = "that an action affects the reward only through its embedding"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Marginal(Weighted):
    """As a loss it needs logs with `logging_probs`."""

    # Those of `Weighted` would let `jit` take one record's arrays for another's.
    __eq__, __hash__ = object.__eq__, object.__hash__  # pyright: ignore[reportAssignmentType]

    def likelihoods(self, logs: Logs, logger: Table) -> Table:
        """As `Declaration.marginal` asks."""
        return lambda rows: self._likelihood(logs.action[rows], logs._candidates.take(rows), logs.n_actions)

    @abc.abstractmethod
    def _likelihood(self, action: Any, candidates: Candidates, n_actions: int) -> Any:
        """In NumPy, if the actions are."""

    def _log_probs(self, model: Model, batch: Batch) -> tuple[Array, Array]:
        if batch.logging_probs is None or batch.action.ndim > 1:
            raise ValueError(f"as a loss, {type(self).__name__} needs single actions with logging_probs")
        probs, candidates = jnp.exp(_rows.log_table(model, batch)), Candidates(batch.eligible, batch.features)
        likelihood = self._likelihood(jnp.asarray(batch.action), candidates, probs.shape[1])
        return log_marginals(probs, batch.logging_probs, likelihood)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MIPS(Marginal):
    """Marginalised IPS: w r, where w is how much likelier the target makes the row's embedding e.

        w = sum_a target(a) p(e | a) / sum_a logger(a) p(e | a)

    An embedding is whatever carries an action's whole effect on the reward, such as a category or a price.
    Give one of the first three attributes. The options of `IPS` act on these marginal probabilities.
    Source: Saito and Joachims (2022), "Off-policy evaluation for large action spaces via embeddings".

    Attributes:
        clusters: [n_actions], a label for each action, which is then its embedding. Only this form is a
            loss, or runs on a stream.
        likelihood: [n, n_actions], p(e | a) of each row's own embedding under every action, up to a factor
            for each row. For independent dimensions, give the product of their likelihoods.
        logged_embeddings: [n, d], numbers, with categories one-hot. A cross-fitted classifier of the logged
            actions, which also reads any `action_features`, then estimates the likelihood. The interval is
            asymptotic.
        seed: of that classifier.

    >>> import ocbjax as ocb
    >>> logs = Logs(action=[0, 1, 2, 3], reward=[1, 1, 0, 0], propensity=[0.25] * 4, n_actions=4)
    >>> report = ocb.evaluate(logs, [[1, 0, 0, 0]] * 4, estimator=MIPS(clusters=["a", "a", "b", "b"]))
    >>> report.value, report.max_weight
    (1.0, 2.0)
    """

    clusters: ArrayLike | None = None
    likelihood: ArrayLike | None = None
    logged_embeddings: ArrayLike | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.seed(self.seed)
        checks = {
            "clusters": checked_clusters,
            "likelihood": _checked_likelihood,
            "logged_embeddings": lambda given: _checks.finite_matrix("logged_embeddings", given),
        }
        if len(given := [name for name in checks if getattr(self, name) is not None]) != 1:
            raise ValueError(f"give MIPS exactly one of {', '.join(checks)}")
        object.__setattr__(self, given[0], checks[given[0]](getattr(self, given[0])))

    def declare(self, weight_limit: float) -> Declaration:
        known = {"marginal": True, "linear": True, "floor": 0.0, "holds_rows": self.clusters is None}
        if self.logged_embeddings is not None:
            return self._declared(
                "estimated_mips",
                assumes=f"{_ONLY_EMBEDDINGS}, and that the classifier of the logged actions is exact",
                caveat="The classifier's errors are left out, and tend to pull towards the logger's value.",
                **known,
            )
        assumes = (
            f"{_ONLY_EMBEDDINGS}, whose likelihood is as given"
            if self.clusters is None
            else "that the actions of a cluster earn the same in any one context; if not, this describes a "
            "policy that picks the same clusters, and lets the logger choose within them"
        )
        ceiling = self._largest_weight(weight_limit)
        return self._declared("mips", rowwise=True, bias="low", ceiling=ceiling, assumes=assumes, **known)

    def row_terms(self, rows: Rows) -> Array:
        return estimators.ips(rows.w, rows.reward)

    def likelihoods(self, logs: Logs, logger: Table) -> Table:
        if self.clusters is not None:
            return super().likelihoods(logs, logger)
        if self.likelihood is None:
            embeddings = np.asarray(self.logged_embeddings)
            _checks.same_rows("logged_embeddings", len(embeddings), "the logs", len(logs))
            return fit_likelihood(logs, embeddings, logger, self.seed)
        table = np.asarray(self.likelihood)
        _checks.same_rows("likelihood", len(table), "the logs", len(logs))
        _require_width("likelihood", table.shape[1], logs.n_actions)
        own = table[np.arange(len(logs)), logs.action]
        _checks.require("likelihood at the logged action", own, own > 0, "must be positive")
        return table.__getitem__

    def _likelihood(self, action: Any, candidates: Candidates, n_actions: int) -> Any:
        if self.clusters is None:
            raise ValueError("as a loss, MIPS needs clusters: an array of rows cannot follow a minibatch")
        return _same_cluster(self.clusters, action, n_actions)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class OffCEM(Marginal):
    """`estimators.doubly_robust` with the weights of clusters, and the options of `IPS`.

    The reward model f answers for the differences within a cluster, and the weights for the rest. Without
    one, `evaluate` cross-fits f = h(x, a) + g(x, cluster): h to the differences between rows that share a
    context and a cluster, and g to what is left. If fewer than half of the rows have such a partner, it uses
    `fit_reward_model`. As a loss it needs `Fixed.reward_model`.
    Source: Saito, Ren and Joachims (2023), "Off-policy evaluation for large action spaces via conjunct
    effect modeling".

    Attributes:
        clusters: [n_actions], a label for each action.
    """

    clusters: ArrayLike

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "clusters", checked_clusters(self.clusters))

    def declare(self, weight_limit: float) -> Declaration:
        return self._declared(
            "offcem",
            marginal=True,
            uses_reward_model=True,
            rowwise=True,
            doubt="it has the bias of its model's errors within clusters, which no bound can see",
            assumes="that in any one context the reward model errs by the same for all actions of a cluster",
        )

    def row_terms(self, rows: Rows) -> Array:
        return estimators.doubly_robust(rows.w, rows.reward, rows.predicted_logged, rows.direct)

    def _likelihood(self, action: Any, candidates: Candidates, n_actions: int) -> Any:
        return _same_cluster(self.clusters, action, n_actions)

    def _own_reward_model(self, logs: Logs) -> RewardModel | None:
        return fit_in_two_steps(logs, np.asarray(self.clusters), 0)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PolicyConvolution(Marginal):
    """IPS between the two policies after each is smoothed over similar actions, with the options of `IPS`.

    The likelihood of `weights.marginal` is exp(-d^2 / (2 bandwidth^2)), for the distance d from the logged
    action, scaled to sum to 1 over the eligible actions. A small bandwidth gives IPS, and a large one the
    logger's mean reward. Source: Sachdeva et al. (2024), "Off-policy evaluation for large action spaces via
    policy convolution".

    Attributes:
        bandwidth: in the units of the embeddings.
        embeddings: [n_actions, d]. By default the logs' `action_features`, which may differ by row.
        logger_bandwidth: another one for the logger's sum.
        self_normalised: use `estimators.snips`. Smoothed weights need not average 1, and fall short where the
            target's actions have few neighbours.
    """

    bandwidth: float
    embeddings: ArrayLike | None = None
    logger_bandwidth: float | None = None
    self_normalised: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _checks.positive("bandwidth", self.bandwidth)
        _checks.where_given(self, logger_bandwidth=_checks.positive)
        if self.embeddings is not None:
            _require_ids("embeddings", self.embeddings, "index")
            object.__setattr__(
                self, "embeddings", _checks.finite_matrix("embeddings", self.embeddings).copy()
            )

    def declare(self, weight_limit: float) -> Declaration:
        return self._declared(
            "self_normalised_policy_convolution" if self.self_normalised else "policy_convolution",
            marginal=True,
            rowwise=not self.self_normalised,
            linear=not self.self_normalised,
            doubt="smoothing biases it in an unknown direction",
            assumes="that actions within a bandwidth or so of each other earn the same in any one context"
            + ("" if self.self_normalised else ", and that the smoothed weights still average 1"),
            caveat="The interval leaves out the bias from smoothing, which grows with the bandwidth.",
        )

    def row_terms(self, rows: Rows) -> Array:
        return (estimators.snips if self.self_normalised else estimators.ips)(rows.w, rows.reward)

    def likelihoods(self, logs: Logs, logger: Table) -> Table:
        if self.embeddings is None:
            cells.require_numbers(logs.action_features, logs.action_columns, "PolicyConvolution")
        return super().likelihoods(logs, logger)

    def _likelihood(self, action: Any, candidates: Candidates, n_actions: int) -> Any:
        xp, given = action.__array_namespace__(), self.embeddings
        if (points := candidates.action_features if given is None else given) is None:
            raise ValueError("PolicyConvolution needs embeddings, or logs with action_features")
        points = xp.asarray(points, dtype=float)
        _require_width("embeddings", points.shape[-2], n_actions)
        if points.ndim == 3:
            squares = ((points - features_at(points, action)[:, None]) ** 2).sum(axis=-1)
        else:  # less a constant for each row; far from 0, the two parts would cancel
            points = points - points.mean(axis=0, keepdims=True)
            squares = (points**2).sum(axis=1)[None] - 2 * points[action] @ points.T
        squares = squares if candidates.eligible is None else xp.where(candidates.eligible, squares, xp.inf)
        squares = squares - squares.min(axis=1, keepdims=True)
        widths = [width for width in (self.bandwidth, self.logger_bandwidth) if width is not None]
        similar = xp.exp(xp.stack([squares / (-2 * width**2) for width in widths]))
        return similar / similar.sum(axis=-1, keepdims=True)


def checked_clusters(clusters: ArrayLike, n_actions: int | None = None) -> NDArray[np.int32]:
    """Labels of any kind, as numbers from 0."""
    _require_ids("clusters", clusters, "index")
    numbered = np.unique(_checks.names("clusters", clusters), return_inverse=True)[1].astype(np.int32)
    _require_width("clusters", len(numbered), n_actions or len(numbered))
    return numbered


def _checked_likelihood(likelihood: ArrayLike) -> NDArray[Any]:
    _require_ids("likelihood", likelihood, "columns")
    table = _checks.numeric("likelihood", likelihood, ndim=2)
    _checks.require("likelihood", table, (table >= 0) & (table < np.inf), "must be finite and at least 0")
    return table


def _require_ids(name: str, given: Any, axis: str) -> None:
    """A frame's labels would be dropped in silence, whatever their order: a loss sees no names to match."""
    labels = cells.labels(given, axis)
    if any(label.removeprefix("column_") != str(place) for place, label in enumerate(labels)):
        raise ValueError(
            f"{name} is read by position, but has {cells.listed(labels, 5)} as its {axis}: pass an array in "
            "the order of the actions' ids, which is that of logs.action_names"
        )


def _same_cluster(clusters: Any, action: Any, n_actions: int) -> Any:
    _require_width("clusters", len(clusters), n_actions)
    clusters = action.__array_namespace__().asarray(clusters)
    return clusters[action][:, None] == clusters[None]


def _require_width(name: str, width: int, n_actions: int) -> None:
    if width != n_actions:
        raise ValueError(f"{name} has {width} actions but the logs have {n_actions}")
