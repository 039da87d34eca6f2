"""The models that learners start from, unless a user gives one."""

from typing import Any

import jax
import numpy as np
from flax import nnx
from numpy.typing import NDArray
from scipy import special

from ocbjax import _checks
from ocbjax._candidates import reads_features
from ocbjax._linen import without_bridge_keys
from ocbjax.models._pairs import Pairs
from ocbjax.models._scorers import MLP, Linear


def check_model(model: Any, *others: str) -> None:
    names = ("linear", "mlp", *others)
    if not (isinstance(without_bridge_keys(model), nnx.Module) or model in (None, *names)):
        listed = ", ".join(f'"{name}"' for name in names)
        raise ValueError(f"model must be {listed} or an NNX module, got {model!r}")


def reads_pairs(kind: Any) -> bool:
    """Whether the models of `default_models` would read action features, given some."""
    return not isinstance(kind, nnx.Module) or reads_features(kind)


def default_models(
    kind: str | nnx.Module | None,
    n_features: int,
    n_outputs: int,
    *,
    level: float,
    seed: int,
    hidden: tuple[int, ...] = (64,),
    alike: bool = False,
    action_features: Any = None,
) -> list[nnx.Module]:
    """A "linear" model, an "mlp", or both; each starts with sigmoid(scores) = `level`. Or the user's own.

    With `alike` the two can share a compiled program: the linear one is an MLP whose hidden weights are
    0, where no gradient reaches them. Given the logs' `action_features`, both are `Pairs`.
    """
    if isinstance(kind, nnx.Module):
        own = without_bridge_keys(kind)
        _checks.maps_to("model", own, n_features, n_outputs, action_features)
        return [own]
    # Starting at the mean reward spares a regression on rare clicks a long climb; a softmax ignores it.
    base = float(special.logit(np.clip(level, 1e-4, 1 - 1e-4)))
    if action_features is not None:
        widths = {"linear": [0], "mlp": [hidden[0]], None: [0, hidden[0]]}[kind]
        pairs = [
            Pairs(n_features, action_features.shape[-1], hidden=each, rngs=nnx.Rngs(seed % 2**31))
            for each in widths
        ]
        for each in pairs:
            each.query.bias[...] = each.query.bias[...].at[0].set(base)
        return list(pairs)
    if kind == "linear" or (kind is None and n_features == 0):
        kind, alike = "linear", False
    models: list[nnx.Module] = []
    if kind != "mlp":
        models.append(_constant(base, n_features, n_outputs, hidden if alike else ()))
    if kind != "linear":
        models.append(mlp := _constant(base, n_features, n_outputs, hidden))
        rng = np.random.default_rng([seed, *hidden])
        for layer in mlp.layers:
            layer.kernel[...] = rng.normal(0, layer.in_features**-0.5, layer.kernel.shape)
    return jax.device_put(models)


def linear_model(kernel: NDArray[Any], bias: NDArray[Any]) -> Linear:
    """With these weights, [features, outputs] and [outputs]."""
    model = _constant(0.0, len(kernel), len(bias), ())
    model.kernel[...], model.bias[...] = kernel, bias
    return jax.device_put(model)


def pairs_model(crossed: NDArray[Any]) -> Pairs:
    """The bilinear one with these weights, [1 + features, 1 + action features]."""
    model = nnx.eval_shape(lambda: Pairs(1, 1))
    model.query = linear_model(crossed[1:], crossed[0])
    return model


def host_scores(model: Linear | MLP, context: Any) -> NDArray[Any]:
    """`model(context)` in NumPy, which compiles nothing."""

    def affine(layer: Any, inputs: NDArray[Any]) -> NDArray[Any]:
        return inputs @ np.asarray(layer.kernel.get_value()) + np.asarray(layer.bias.get_value())

    if isinstance(model, Linear):
        return affine(model, context)
    features = context
    for layer in model.layers:
        features = np.maximum(affine(layer, features), 0)
    return affine(model.linear, context) + affine(model.output, features)


def pruned(model: nnx.Module) -> nnx.Module:
    """As a `Linear` model, if it is an MLP whose hidden weights are 0."""
    if not isinstance(model, MLP) or np.asarray(model.layers[0].kernel.get_value()).any():
        return model
    on_host = jax.tree.map(np.array, model)
    on_host.linear.bias[...] += on_host.output.bias[...]
    return jax.device_put(on_host.linear)


def _constant(score: float, n_features: int, n_outputs: int, hidden: tuple[int, ...]) -> Any:
    """A model whose weights are NumPy zeros. Building it in JAX would compile a dozen programs."""
    shape = n_features, n_outputs
    outline = jax.eval_shape(
        lambda: MLP(*shape, hidden=hidden, rngs=nnx.Rngs(0)) if hidden else Linear(*shape)
    )
    model = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), outline)
    (model.linear if hidden else model).bias[...] = score
    return model
