"""A logistic regression in which each action's coefficients are shrunk towards shared ones. All in NumPy.

    logit E[r | x, a] = [1, x] . (shared + own_a),    with Gaussian priors on shared and own_a

Newton's steps alternate with MacKay's updates of the priors' variances, which raise the marginal
likelihood. So no row is spent on validation, and noisy logs are shrunk harder than clean ones.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ocbjax.logs import Logs

Floats = NDArray[np.float64]

_NEWTON_STEPS = 8
_UPDATES_IN_A_STEP = 2
_LONGEST_STEP = 2.0  # in logits
_FIRST_VARIANCE = 0.1
_MOST_VARIANCE = 100.0
_TINY = 1e-9


class _Moments(NamedTuple):
    """All that a Newton step needs of some rows. Those of disjoint rows add up."""

    curvature: Floats  # [actions, width, width]
    pull: Floats  # [actions, width]
    rows: int
    squared_error: float
    slack: float  # the sum of r (1 - r), by which the rewards vary less than clicks would

    @classmethod
    def of(cls, rows: "_ByAction", logits: Floats) -> Self:
        mean = special.expit(logits)
        weight, error = mean * (1 - mean), rows.reward - mean
        weighted, target = rows.design * np.sqrt(weight)[:, None], weight * logits + error
        return cls(
            np.stack([weighted[own].T @ weighted[own] for own in rows.slices]),
            np.stack([target[own] @ rows.design[own] for own in rows.slices]),
            len(error),
            float(np.sum(error**2)),
            float(np.sum(rows.reward * (1 - rows.reward))),
        )


class _ByAction(NamedTuple):
    """Rows in the order of their actions."""

    design: Floats  # [rows, width]
    reward: Floats
    slices: list[slice]

    @classmethod
    def of(cls, logs: Logs, basis: Floats) -> Self:
        order = np.argsort(logs.action, kind="stable")
        ends = np.searchsorted(logs.action[order], np.arange(logs.n_actions + 1))
        design = np.ones((len(logs), 1 + basis.shape[1]))
        design[:, 1:] = (logs.context @ basis.astype(logs.context.dtype))[order]
        return cls(design, logs.reward[order], list(map(slice, ends[:-1], ends[1:])))

    def logits(self, coefficients: Floats) -> Floats:
        return np.concatenate(
            [self.design[own] @ row for own, row in zip(self.slices, coefficients, strict=True)]
        )


@dataclasses.dataclass(frozen=True)
class Shrunk:
    """The regression, for single actions, features of about unit scale and rewards in [0, 1]."""

    basis: Floats  # [features, width - 1], the directions that it sees
    kinds: NDArray[np.intp]  # [2, width], for shared and own coefficients: those of a kind share a variance
    variance: Floats  # [2, width]
    coefficients: Floats  # [actions, width], shared plus own
    freedom: float = 0.0  # the effective number of coefficients

    @classmethod
    def fit(cls, logs: Logs, seed: int, *, work: int) -> Self:
        """It sees as many principal directions as about `work` multiplications in each step pay for."""
        most = int(min((work / len(logs)) ** (1 / 2), (work / 32 / logs.n_actions) ** (1 / 3)))
        basis = _principal(logs.context, most, seed)
        is_slope = np.minimum(np.arange(1 + basis.shape[1]), 1)
        kinds = np.stack([is_slope, 2 + is_slope])
        variance = np.where(kinds == 0, _MOST_VARIANCE, _FIRST_VARIANCE)
        fit = cls(basis, kinds, variance, np.zeros((logs.n_actions, len(is_slope))))
        rows = _ByAction.of(logs, basis)
        logits = np.full(len(logs), special.logit(np.clip(logs.reward.mean(), _TINY, 1 - _TINY)))
        for _ in range(_NEWTON_STEPS):
            moments = _Moments.of(rows, logits)
            for _ in range(_UPDATES_IN_A_STEP):
                fit = fit._updated(moments)
            # From a rare reward's logit, a full step would overshoot by far.
            logits += np.clip(rows.logits(fit.coefficients) - logits, -_LONGEST_STEP, _LONGEST_STEP)
        return fit

    @property
    def kernel(self) -> Floats:
        return self.basis @ self.coefficients[:, 1:].T

    @property
    def bias(self) -> Floats:
        return self.coefficients[:, 0]

    def _updated(self, moments: _Moments) -> Self:
        """The posterior's mean under the present variances, and the variances that it suggests."""
        noise = moments.squared_error * moments.rows / max(moments.rows - self.freedom, 1) + _TINY
        dispersion = max(noise / (noise + moments.slack), _TINY)  # 1 for clicks
        curvature, pull = moments.curvature / dispersion, moments.pull[..., None] / dispersion
        shared_precision, precision = 1 / self.variance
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

        def by_kind(values: Floats) -> NDArray[Any]:
            return np.bincount(self.kinds.ravel(), values.ravel())[self.kinds]

        # The old variance counts as one more square, so that weak evidence never shrinks a kind to 0.
        variance = (by_kind(squares) + self.variance) / np.maximum(by_kind(known), _TINY)
        return dataclasses.replace(
            self,
            variance=np.minimum(variance, _MOST_VARIANCE),
            coefficients=shared + own,
            freedom=float(known.sum()),
        )


def _principal(context: NDArray[Any], most: int, seed: int) -> Floats:
    """Orthonormal directions [features, at most `most`] along which the contexts vary most."""
    if context.shape[1] <= most:
        return np.eye(context.shape[1])
    rng = np.random.default_rng(seed)
    sample = context[rng.permutation(len(context))[: 32 * most]]
    basis = rng.normal(size=(context.shape[1], most))
    for _ in range(2):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    return basis
