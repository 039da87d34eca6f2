"""The models that learners start from, unless a user gives one."""

from typing import Any

import numpy as np
from flax import nnx
from scipy import special

from ocbjax import _checks
from ocbjax.models._scorers import MLP, Linear


def check_model(model: Any) -> None:
    if not (isinstance(model, nnx.Module) or model in (None, "linear", "mlp")):
        raise ValueError(f'model must be "linear", "mlp" or an NNX module, got {model!r}')


def default_models(
    kind: str | nnx.Module | None,
    n_features: int,
    n_outputs: int,
    *,
    level: float,
    seed: int,
    hidden: tuple[int, ...] = (64,),
) -> list[nnx.Module]:
    """A "linear" model, an "mlp", or both; each starts with sigmoid(scores) = `level`. Or the user's own."""
    if isinstance(kind, nnx.Module):
        _checks.maps_to("model", kind, n_features, n_outputs)
        return [kind]
    # Starting at the mean reward spares a regression on rare clicks a long climb; a softmax ignores it.
    base = float(special.logit(np.clip(level, 1e-4, 1 - 1e-4)))
    models: list[nnx.Module] = []
    if kind != "mlp":
        models.append(linear := Linear(n_features, n_outputs))
        linear.bias[...] += base
    if kind == "mlp" or (kind is None and n_features > 0):
        models.append(mlp := MLP(n_features, n_outputs, hidden=hidden, rngs=nnx.Rngs(seed)))
        mlp.linear.bias[...] += base
    return models
