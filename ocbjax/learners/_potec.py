"""A learner for many actions in given clusters."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax._chunks import in_chunks, rows_at_once
from ocbjax._encoding import compact_features
from ocbjax.evaluation import Audit, fit_reward_model, logger_table
from ocbjax.learners._protocol import seed_of
from ocbjax.logs import Logs
from ocbjax.models import ClusterFirst, default_models
from ocbjax.objectives import RewardModel, best_fit, checked_clusters, fit_in_two_steps
from ocbjax.policies import Greedy


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class POTEC:
    """A `Learner` whose policy picks a cluster, and plays that cluster's best action by a reward model f.

    It fits f as `objectives.OffCEM` does, and then a softmax pi over the clusters to maximise

        mean[pi(c_i) / logger(c_i) (r_i - f(a_i)) + sum_c pi(c) max of f over c's eligible actions]

    So f need only be right within clusters, and the weights are those of clusters. The policy is a
    `policies.Greedy`, which takes the likeliest cluster that has an eligible action. `Holdout` certifies it
    with ordinary weights, and so assumes nothing of f. It needs logs in memory, with `logging_probs` or a
    uniform logger. Source: Saito, Yao and Joachims (2024), "POTEC: off-policy learning for large action
    spaces via two-stage policy decomposition".

    Attributes:
        clusters: [n_actions], a label for each action.
        explore: the probability that the policy plays a uniformly random eligible action.
    """

    clusters: ArrayLike
    explore: float = 0.0

    def __post_init__(self) -> None:
        _checks.fraction("explore", self.explore, closed=True)
        object.__setattr__(self, "clusters", checked_clusters(self.clusters))

    def __call__(self, logs: Logs, key: Array) -> Greedy:
        if not isinstance(logs, Logs):
            raise ValueError(f"POTEC needs all the rows at once, as Logs; got a {type(logs).__name__}")
        if np.ndim(logs._candidates.action_features) == 3:
            raise ValueError(
                "POTEC's clusters are of fixed actions, but each row has its own action_features"
            )
        logger = logger_table(logs, Audit.of(logs, None), "POTEC")
        seed, clusters = seed_of(key), checked_clusters(self.clusters, logs.n_actions)
        count = int(clusters.max()) + 1
        _checks.fits("the clusters' rewards", len(logs), count, "use fewer clusters or rows")
        in_steps = fit_in_two_steps(logs, clusters, seed)
        rewards = in_steps or fit_reward_model(logs, seed=seed)
        context, unit = compact_features(rewards._encoder, logs.context), logs._units()
        data = jax.device_put((context, *_cluster_values(logs, clusters, rewards, logger)))
        starts = default_models(None, context.shape[1], count, level=0.5, seed=seed)
        first = best_fit(_loss, starts, np.arange(len(logs)), unit, data, seed)
        second: Any = rewards._models
        second = tuple(model.within for model in second) if in_steps else second
        table = getattr(rewards._action_encoder, "table", None)
        model = ClusterFirst(first, second, jnp.asarray(clusters), table)
        return Greedy(model, explore=self.explore, encoder=rewards._encoder)


def _cluster_values(logs: Logs, clusters: NDArray[np.int32], rewards: RewardModel, logger: Any) -> Any:
    """Each row's estimate [n, C] of what each cluster's best action earns, and whether it has one."""
    order = np.argsort(clusters)
    unit = logs._units()
    reward = logs._unit_reward()
    low, high = logs.reward_range
    starts = np.searchsorted(clusters[order], np.arange(clusters.max() + 1))

    def of_rows(rows: NDArray[np.intp]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        predicted = (np.asarray(rewards._out_of_fold(logs.context[rows], unit[rows])) - low) / (high - low)
        offered = predicted if logs.eligible is None else np.where(logs.eligible[rows], predicted, -np.inf)
        best = np.maximum.reduceat(offered[:, order], starts, axis=1)
        each, action = np.arange(len(rows)), logs.action[rows]
        share = (logger(rows) * (clusters[action][:, None] == clusters[None])).sum(axis=1)
        best[each, clusters[action]] += (reward[rows] - predicted[each, action]) / share
        return np.where(best > -np.inf, best, 0), best > -np.inf

    return in_chunks(of_rows, np.arange(len(logs)), min(rows_at_once(logs.n_actions), len(logs)))


def _loss(model: Any, rows: Array, key: Any, data: Any) -> tuple[Array, dict[str, Array]]:
    context, values, available = (column[rows] for column in data)
    return -jnp.sum(jax.nn.softmax(model(context), where=available) * values, axis=1).mean(), {}
