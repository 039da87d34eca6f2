"""The built-in Flax modules, made again from their parameters through their own constructors."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array

from ocbjax.models import MLP, ClickPriors, Gaussian, Linear
from ocbjax.models._clicks import ClickPosterior
from ocbjax.models._encoder import SessionEncoder
from ocbjax.models._scorers import QueryTower


def linear(kernel: Array, bias: Array) -> Linear:
    return _filled(lambda: Linear(1, 1), kernel=kernel, bias=bias)


def mlp(linear: Linear, kernels: Sequence[Array], biases: Sequence[Array], output: Linear) -> MLP:
    layers = nnx.List([_dense(kernel, bias) for kernel, bias in zip(kernels, biases, strict=True)])
    return _filled(lambda: MLP(1, 1, rngs=nnx.Rngs(0)), linear=linear, layers=layers, output=output)


def gaussian(mean: Array, log_scale: Array, tilt: Array | None) -> Gaussian:
    return _filled(
        lambda: Gaussian(jnp.zeros((1, 1)), per_weight=tilt is not None),
        mean=mean,
        log_scale=log_scale,
        tilt=tilt,
    )


def query_tower(kernel: Array, network: MLP | None) -> QueryTower:
    hidden = () if network is None else (1,)
    return _filled(lambda: QueryTower(jnp.zeros((1, 1)), hidden=hidden), kernel=kernel, network=network)


def session_encoder(network: MLP | None, **parameters: Array) -> SessionEncoder:
    deep = network is not None
    return _filled(lambda: SessionEncoder(1, 1, deep=deep, rngs=nnx.Rngs(0)), network=network, **parameters)


def click_posterior(priors: ClickPriors, **parameters: Array | None) -> ClickPosterior:
    matrix_normal = parameters["zeta_column_log_sd"] is not None
    return _filled(lambda: ClickPosterior(1, 1, priors, matrix_normal=matrix_normal, level=0.0), **parameters)


def _dense(kernel: Array, bias: Array) -> nnx.Linear:
    return _filled(
        lambda: nnx.Linear(kernel.shape[0], kernel.shape[1], rngs=nnx.Rngs(0)), kernel=kernel, bias=bias
    )


def _filled(make: Callable[[], nnx.Module], **parts: Any) -> Any:
    """The module that `make` describes, with `parts` in place of its own, which are never computed."""
    module = nnx.eval_shape(make)
    for name, part in parts.items():
        if part is not None:
            setattr(module, name, part if isinstance(part, nnx.Module) else nnx.Param(part))
    return module
