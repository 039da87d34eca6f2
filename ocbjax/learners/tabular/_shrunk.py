"""A logistic regression in which each action's coefficients are shrunk towards shared ones.

    logit E[r | x, a] = [1, x, x . leaning_a] . (shared + own_a),    with Gaussian priors on both

x . leaning_a is a linear fit of the logger's log-propensity. A logger often knows something, and then
one coefficient learns what would take many.

If the actions have features f, x stands for [x, f, x f], with a prior for each of the three. Only the actions
of one table for all rows recur, and have coefficients of their own.

Newton's steps alternate with MacKay's updates of the priors' variances, which raise the marginal
likelihood. So no row is spent on validation, and noisy logs are shrunk harder than clean ones.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray
from scipy import special

from ocbjax import _devices
from ocbjax._candidates import features_at
from ocbjax.learners.tabular._sampling import thinned
from ocbjax.logs import Logs
from ocbjax.models import WithKnown, linear_model, pairs_model

Floats = NDArray[np.floating]

_ROWS_AT_ONCE = 2**16
_NEWTON_STEPS = 8
_PASSES = 2  # further steps, on more rows than are held at once
_UPDATES_IN_A_STEP = 2
_LONGEST_STEP = 2.0  # in logits: from a rare reward's, a full step would overshoot by far
_FIRST_VARIANCE = 0.1
_MOST_VARIANCE = 100.0
_TINY = 1e-9
_NEVER = -1e4  # the score of an action that was never played, for which a certificate counts nothing
_MOST_KNOWN = 2**28  # actions x width^3, for actions with features to have their own coefficients


def most_features(logs: Logs, work: int) -> int:
    """The width at which a Newton step takes about `work` multiplications."""
    return int(
        min((work / min(len(logs), _ROWS_AT_ONCE)) ** (1 / 2), (work / 32 / _with_own(logs)) ** (1 / 3))
    )


def slopes_of(logs: Logs) -> tuple[int, ...]:
    """How many the regression has of each kind."""
    width = logs.context.shape[1]
    if logs.action_features is None:
        return (width,)
    return width, logs.action_features.shape[-1], width * logs.action_features.shape[-1]


def _with_own(logs: Logs) -> int:
    """How many actions have coefficients of their own; 1 stands for all."""
    if logs.action_features is None:
        return logs.n_actions
    recur = logs.action_features.ndim == 2 and logs.n_actions <= min(len(logs), 1024)
    return logs.n_actions if recur and logs.n_actions * sum(slopes_of(logs)) ** 3 <= _MOST_KNOWN else 1


class _Moments(NamedTuple):
    """All that a Newton step needs of some rows."""

    curvature: Floats  # [actions, width, width]
    pull: Floats  # [actions, width]
    rows: int
    squared_error: float
    slack: float  # the sum of r (1 - r), by which the rewards vary less than clicks would

    def plus(self, other: "_Moments") -> "_Moments":
        return self._make(map(np.add, self, other))


class _ByAction(NamedTuple):
    """Rows in the order of their actions."""

    design: Floats  # [rows, width]
    reward: Floats
    slices: list[slice]

    @classmethod
    def of(cls, logs: Logs, leaning: Floats) -> Self:
        order = np.argsort(action := logs.action % len(leaning), kind="stable")
        action, context = action[order], np.asarray(logs.context[order])
        if logs.action_features is not None:
            own = np.asarray(features_at(logs.action_features, logs.action)[order])
            context = np.column_stack(
                [context, own, (context[:, :, None] * own[:, None]).reshape(len(own), -1)]
            )
        design = np.column_stack(
            [np.ones(len(logs)), context, np.einsum("ij,ij->i", context, leaning[action])]
        )
        ends = np.searchsorted(action, np.arange(len(leaning) + 1))
        return cls(design, logs.reward[order], list(map(slice, ends[:-1], ends[1:])))

    def logits(self, coefficients: Floats) -> Floats:
        pairs = zip(self.slices, coefficients, strict=True)
        return np.concatenate([self.design[own] @ row for own, row in pairs])

    def moments(self, logits: Floats) -> _Moments:
        mean = special.expit(logits)
        weight, error = mean * (1 - mean), self.reward - mean
        weighted, target = self.design * np.sqrt(weight)[:, None], weight * logits + error
        return _Moments(
            np.stack([weighted[own].T @ weighted[own] for own in self.slices]),
            np.stack([target[own] @ self.design[own] for own in self.slices]),
            len(error),
            float(np.sum(error**2)),
            float(np.sum(self.reward * (1 - self.reward))),
        )


@dataclasses.dataclass(frozen=True)
class Shrunk:
    """The regression, for single actions, features of about unit scale and rewards in [0, 1]."""

    leaning: Floats  # [actions, features]
    coefficients: Floats  # [actions, width], shared plus own
    sizes: NDArray[np.intp]  # of each kind of coefficient: the intercept, the slopes, the leaning's
    variance: Floats  # [2, kinds]: shared and own
    shared: Any = None  # [width]
    freedom: float = 0.0  # the effective number of coefficients
    played: Any = True  # [actions]

    @classmethod
    def fit(cls, logs: Logs, seed: int) -> Self:
        sample = thinned(logs, _ROWS_AT_ONCE, seed)
        sizes, leaning = np.array([1, *slopes_of(logs), 1]), _leaning(sample)
        variance = np.full((2, len(sizes)), _FIRST_VARIANCE)
        variance[0, 0] = _MOST_VARIANCE
        fit = cls(leaning, np.zeros((len(leaning), sizes.sum())), sizes, variance)
        rows = _ByAction.of(sample, fit.leaning)
        logits = np.full(len(sample), special.logit(np.clip(sample.reward.mean(), _TINY, 1 - _TINY)))
        for _ in range(_NEWTON_STEPS):
            fit = fit._stepped(rows.moments(logits))
            logits = _towards(logits, rows.logits(fit.coefficients))
        return fit if sample is logs else fit.extended([logs], None)

    def extended(self, chunks: Iterable[Logs], mesh: Mesh | None) -> Self:
        """From a fit on a sample, the fit on all the chunks of all processes. It reads them twice."""
        fit = self
        for _ in range(_PASSES):
            parts = (
                _ByAction.of(chunk._take(slice(start, start + _ROWS_AT_ONCE)), self.leaning)
                for chunk in chunks
                for start in range(0, len(chunk), _ROWS_AT_ONCE)
            )
            own = functools.reduce(
                _Moments.plus,
                (
                    rows.moments(_towards(rows.logits(self.coefficients), rows.logits(fit.coefficients)))
                    for rows in parts
                ),
            )
            fit = fit._stepped(functools.reduce(_Moments.plus, _devices.gathered(own, mesh)))
        return fit

    @property
    def kernel(self) -> Floats:
        """[features, actions]"""
        return (self.coefficients[:, 1:-1] + self.coefficients[:, -1:] * self.leaning).T

    @property
    def bias(self) -> Floats:
        return self.coefficients[:, 0]

    def model(self, like: Logs, *, only_played: bool = True) -> Any:
        """A module that gives its logits, for logs with the same action features, if these have one table."""
        if (table := like.action_features) is None:
            return linear_model(self.kernel, np.where(self.played | (not only_played), self.bias, _NEVER))
        each = self._crossed(np.column_stack([self.bias, self.kernel.T]))
        if len(each) == 1:
            return pairs_model(each[0])
        shared = self._crossed(self.shared[None, :-1])
        own = np.einsum("aij,aj->ia", each - shared, np.column_stack([np.ones(len(table)), table]))
        return WithKnown(pairs_model(shared[0]), linear_model(own[1:], own[0]), jax.device_put(table))

    def _crossed(self, coefficients: Floats) -> Floats:
        """Rows of them as matrices W, for the logits [1, x] W [1, f]."""
        one, of_context, of_action, both = np.split(coefficients, np.cumsum(self.sizes[:3]), axis=1)
        both = both.reshape(len(both), *self.sizes[1:3])
        return np.block([[one[:, None], of_action[:, None]], [of_context[..., None], both]])

    def _stepped(self, moments: _Moments) -> Self:
        fit = self
        for _ in range(_UPDATES_IN_A_STEP):
            fit = fit._updated(moments)
        return fit

    def _updated(self, moments: _Moments) -> Self:
        """The posterior's mean under the present variances, and the variances that it suggests."""
        noise = moments.squared_error * moments.rows / max(moments.rows - self.freedom, 1) + _TINY
        dispersion = max(noise / (noise + moments.slack), _TINY)  # 1 for clicks
        curvature, pull = moments.curvature / dispersion, moments.pull[..., None] / dispersion
        shared_precision, precision = 1 / np.repeat(self.variance, self.sizes, axis=1)
        # Each action's own coefficients are eliminated, so no matrix is wider than one action's.
        inverse = np.linalg.inv(curvature + np.diag(precision))
        learned, alone = inverse @ curvature, (inverse @ pull)[..., 0]
        covariance = np.linalg.inv(np.diag(shared_precision) + precision[:, None] * learned.sum(axis=0))
        shared = covariance @ (precision * alone.sum(axis=0))
        own = alone - learned @ shared
        # For each coefficient, the share of its prior's variance that the rows have removed.
        own_known = np.einsum("aii->i", learned) - precision * np.einsum(
            "aij,aij->i", learned @ covariance, learned
        )
        known = np.stack([1 - shared_precision * np.diag(covariance), own_known])
        squares = np.stack([shared**2, np.sum(own**2, axis=0)])
        kinds = np.repeat(np.eye(len(self.sizes)), self.sizes, axis=0)
        # The old variance counts as one more square, so that weak evidence never shrinks a kind to 0.
        variance = (squares @ kinds + self.variance) / np.maximum(known @ kinds, _TINY)
        return dataclasses.replace(
            self,
            variance=np.minimum(variance, _MOST_VARIANCE),
            coefficients=shared + own,
            shared=shared,
            freedom=float(known.sum()),
            played=moments.curvature[:, 0, 0] > 0,
        )


def _towards(logits: Floats, goal: Floats) -> Floats:
    return logits + np.clip(goal - logits, -_LONGEST_STEP, _LONGEST_STEP)


def _leaning(logs: Logs) -> Floats:
    """[actions, features]: the slopes of each action's log-propensity, less the mean action's."""
    slopes = np.zeros((_with_own(logs), sum(slopes_of(logs))))
    rows = _ByAction.of(logs._replace(reward=logs.log_propensity), slopes)
    for action, own in enumerate(rows.slices):
        x, y = rows.design[own], rows.reward[own]
        slopes[action] = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), (y - y.sum() / max(len(y), 1)) @ x)[
            1:-1
        ]
    return slopes - slopes.mean(axis=0) * (len(slopes) > 1)
