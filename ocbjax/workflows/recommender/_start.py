"""Where a query tower starts, and how fast it moves."""

import math
from typing import Literal

import numpy as np
from flax import nnx

from ocbjax import _checks
from ocbjax._scaling import Whitener
from ocbjax.models._scorers import QueryTower

_HIDDEN = (128,)

Tower = Literal["linear", "mlp"] | nnx.Module


def starting_towers(
    tower: Tower, n_features: int, dim: int, encoder: Whitener | None, seed: int
) -> list[nnx.Module]:
    """The user's module, or else the identity map, if there is one, and a random map."""
    if isinstance(tower, nnx.Module):
        _checks.maps_to("tower", tower, n_features, dim)
        return [tower]
    if tower not in ("linear", "mlp"):
        raise ValueError(f'tower must be "linear", "mlp" or an NNX module, got {tower!r}')
    kernels = [np.random.default_rng(seed).normal(size=(n_features + 1, dim))]
    if n_features == dim:
        kernels.insert(0, encoder.inverse() if encoder else np.eye(dim + 1, dim))
    hidden = _HIDDEN if tower == "mlp" else ()
    # At this norm the queries have unit scale, so one learning rate suits any data.
    scaled = (kernel * math.sqrt(dim) / np.linalg.norm(kernel) for kernel in kernels)
    return [QueryTower(kernel, hidden=hidden, rngs=nnx.Rngs(seed)) for kernel in scaled]


def default_learning_rate(tower: Tower, n_users: int, n_features: int, dim: int) -> float:
    # With fewer users than weights, a full step size overfits before the first validation.
    caution = min(1.0, math.sqrt(n_users / (n_features * dim)))
    return min(0.1 * caution / math.sqrt(n_features), 0.05 if isinstance(tower, str) else 0.005)
