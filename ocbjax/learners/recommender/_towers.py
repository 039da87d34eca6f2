"""Where a query tower starts, and how fast it moves."""

import math
from typing import Literal

import numpy as np
from flax import nnx
from numpy.typing import NDArray
from scipy import sparse

from ocbjax import _checks
from ocbjax._scaling import Whitener
from ocbjax.learners.recommender._users import Users, rewards_of
from ocbjax.models import QueryTower

_HIDDEN = (128,)
_MOST_REGRESSED_FEATURES = 2048
_MOST_REGRESSED_USERS = 50_000

Tower = Literal["linear", "mlp"] | nnx.Module
Kernel = NDArray[np.floating]


def starting_towers(
    tower: Tower, n_features: int, dim: int, encoder: Whitener | None, fitted: Kernel | None, seed: int
) -> list[nnx.Module]:
    """The user's module; or else the identity map, if there is one, and the `fitted` or a random map."""
    if isinstance(tower, nnx.Module):
        _checks.maps_to("tower", tower, n_features, dim)
        return [tower]
    if tower not in ("linear", "mlp"):
        raise ValueError(f'tower must be "linear", "mlp" or an NNX module, got {tower!r}')
    kernels = [np.random.default_rng(seed).normal(size=(n_features + 1, dim)) if fitted is None else fitted]
    if n_features == dim:
        kernels.insert(0, encoder.inverse() if encoder else np.eye(dim + 1, dim))
    hidden = _HIDDEN if tower == "mlp" else ()
    # At this norm the queries have unit scale, so one learning rate suits any data.
    scaled = (kernel * math.sqrt(dim) / np.linalg.norm(kernel) for kernel in kernels)
    return [QueryTower(kernel, hidden=hidden, rngs=nnx.Rngs(seed)) for kernel in scaled]


def regression(users: Users, embeddings: NDArray[np.float32], slate_size: int) -> Kernel | None:
    """A ridge regression from the context to the support's embeddings, averaged by what they earn.

    As in discriminant analysis, the inverse of the residuals' covariance turns a prediction into a query.
    """
    if users.reward.support is None or users.contexts.shape[1] > _MOST_REGRESSED_FEATURES:
        return None
    users = users.take(np.flatnonzero((users.reward.support >= 0).any(axis=1))[:_MOST_REGRESSED_USERS])
    earned = rewards_of(users, users.reward.support, slate_size)
    user, place = np.nonzero(np.isfinite(earned) & (earned > 0))
    if not len(user):
        return None
    earned, items = earned[user, place], users.reward.support[user, place]
    rows, user = np.unique(user, return_inverse=True)
    shares = (earned / np.bincount(user, earned)[user]).astype(np.float32), (user, items)
    targets = sparse.csr_array(shares, shape=(len(rows), len(embeddings))) @ embeddings - embeddings.mean(
        axis=0
    )
    features = np.pad(users.contexts[rows], ((0, 0), (0, 1)), constant_values=1)
    features /= np.sqrt(np.mean(features**2, axis=1, keepdims=True))  # as the tower does
    targets /= np.abs(targets).max() or 1
    kernel = _ridge_inverse(features) @ (features.T @ targets)
    kernel = kernel @ _ridge_inverse(targets - features @ kernel.astype(np.float32))
    return kernel if kernel.any() else None


def _ridge_inverse(rows: NDArray[np.floating]) -> Kernel:
    """The inverse of the Gram matrix, as if there were one more row along each axis."""
    gram = (rows.T @ rows).astype(np.float64)
    return np.linalg.inv(gram + (np.trace(gram) / len(rows) or 1) * np.eye(len(gram)))


def default_learning_rate(tower: Tower, n_users: int, n_features: int, dim: int) -> float:
    # With fewer users than weights, a full step size overfits before the first validation.
    caution = min(1.0, math.sqrt(n_users / (n_features * dim)))
    return min(0.1 * caution / math.sqrt(n_features), 0.05 if isinstance(tower, str) else 0.005)
