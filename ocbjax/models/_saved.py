"""How the models are saved. A Flax module is made again from its parameters through its own constructor."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from ocbjax._kinds import KINDS, Kind, kind
from ocbjax.models._blo import BLO
from ocbjax.models._blob import BLOB, _log_wins
from ocbjax.models._clicks import Basis, ClickPosterior, ClickPriors
from ocbjax.models._clusters import ClusterFirst
from ocbjax.models._encoder import SessionEncoder
from ocbjax.models._pairs import Pairs, WithKnown
from ocbjax.models._ranker import Ranker
from ocbjax.models._scorers import MLP, Gaussian, Linear, QueryTower
from ocbjax.organic import Items


def linear(kernel: Array, bias: Array) -> Linear:
    return _filled(lambda: Linear(1, 1), kernel=kernel, bias=bias)


def mlp(linear: Linear, kernels: Sequence[Array], biases: Sequence[Array], output: Linear) -> MLP:
    layers = nnx.List([_dense(kernel, bias) for kernel, bias in zip(kernels, biases, strict=True)])
    return _filled(lambda: MLP(1, 1, rngs=nnx.Rngs(0)), linear=linear, layers=layers, output=output)


def pairs(query: Linear, kernel: Array | None, bias: Array | None, output: Linear | None) -> Pairs:
    layer = None if kernel is None or bias is None else _dense(kernel, bias)
    return _filled(
        lambda: Pairs(1, 1, hidden=int(output is not None)), query=query, layer=layer, output=output
    )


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


KINDS |= {
    # Scorers and towers
    "linear": kind(Linear, "kernel bias", linear),
    "mlp": kind(
        MLP,
        "linear output",
        mlp,
        kernels=lambda mlp: [layer.kernel for layer in mlp.layers],
        biases=lambda mlp: [layer.bias for layer in mlp.layers],
    ),
    "pairs": kind(
        Pairs,
        "query output",
        pairs,
        kernel=lambda pairs: pairs.layer and pairs.layer.kernel,
        bias=lambda pairs: pairs.layer and pairs.layer.bias,
    ),
    "with_known": kind(WithKnown, "pairs own table"),
    "ranker": kind(Ranker, "model padding temperature"),
    "cluster_first": kind(ClusterFirst, "first second clusters table"),
    "gaussian": kind(Gaussian, "mean log_scale tilt", gaussian),
    "query_tower": kind(QueryTower, "kernel network", query_tower),
    # BLO and BLOB
    "blo": kind(BLO, "items", encoder="_encoder"),
    "organic_items": kind(Items, "embeddings popularity"),
    "session_encoder": kind(
        SessionEncoder, "pull centre sharpness shared_sharpness network", session_encoder
    ),
    "blob": kind(BLOB, "organic embeddings", posterior="_posterior", basis="_basis", inference="_inference"),
    "click_priors": kind(ClickPriors, "affinity mixing base popularity item_spread"),
    "click_basis": kind(Basis, "items root"),
    "click_posterior": kind(
        ClickPosterior,
        "priors weight_mean weight_log_sd zeta_mean zeta_log_sd zeta_column_log_sd item_mean item_log_sd",
        click_posterior,
    ),
    "thompson_wins": Kind(
        _log_wins,
        {"blob": lambda wins: wins.args[0], "keys": lambda wins: wins.args[1]},
        lambda blob, keys: jax.tree_util.Partial(_log_wins, blob, keys),
    ),
}
