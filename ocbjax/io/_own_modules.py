"""A user's own Flax module. A file holds its parameters, and a probe of what it computed with them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.errors import FlaxError
from numpy.typing import NDArray

from ocbjax._candidates import reads_features
from ocbjax._linen import without_bridge_keys
from ocbjax.policies import run

_BRIDGE_KEYS = "to_nnx__rngs."  # which older files hold
_PROBE_ROWS = 32
_TOLERANCE = 1e-4  # of a row's largest output: other hardware rounds differently

Probe = tuple[NDArray[Any], ...]  # contexts, outputs, and action features if it reads them


def parameters_of(module: nnx.Module) -> dict[str, Any]:
    """The leaves in order, named by the user's attributes and not by how Flax wraps them."""
    found, module = {}, without_bridge_keys(module)
    parts = jax.tree.flatten_with_path(module, is_leaf=lambda part: isinstance(part, nnx.Variable))[0]
    for path, part in parts:
        for inner, leaf in jax.tree.flatten_with_path(part)[0]:
            found[jax.tree_util.keystr((*path, *inner[1:]), simple=True, separator=".")] = leaf
    return found


def probe_of(module: nnx.Module, width: int | None, candidates: tuple[int, ...] | None) -> Probe | None:
    """Its outputs on random rows, or None if it gives no number for them.

    With no `width` known, the height of each of its matrices is tried, since the first layer's is the one.
    """
    heights = sorted({len(leaf) for leaf in jax.tree.leaves(module) if np.ndim(leaf) == 2})
    shapes = [candidates] if candidates and reads_features(module) else []
    probes = (
        _probe(without_bridge_keys(module), each, shapes) for each in (heights if width is None else [width])
    )
    return next(filter(None, probes), None)


def _probe(module: nnx.Module, width: int, shapes: list[tuple[int, ...]]) -> Probe | None:
    # Small and large, for activations that part only far out; half are positive, for logarithms and ids.
    rows = np.random.default_rng(0).normal(size=(_PROBE_ROWS, width))
    rows[::2] = np.abs(rows[::2])
    inputs = (rows * np.geomspace(0.1, 30, _PROBE_ROWS)[:, None]).astype(np.float32)
    features = [
        np.random.default_rng(1).normal(size=(_PROBE_ROWS, *shape)).astype(np.float32) for shape in shapes
    ]
    try:
        outputs = _outputs(module, inputs, *features)
    except Exception:  # a user's code may refuse them in any way, and its parameters are still worth saving
        return None
    return (inputs, outputs, *features) if np.isfinite(outputs).any() else None


def _outputs(module: Any, inputs: NDArray[Any], features: NDArray[Any] | None = None) -> NDArray[Any]:
    return np.asarray(run(module, None, inputs, action_features=features))


def filled(skeleton: Any, option: str, name: str, parameters: dict[str, Any], probe: Probe | None) -> Any:
    """A copy of `skeleton`, which was passed as `option`, with the parameters of the saved module `name`."""
    if not isinstance(skeleton := without_bridge_keys(skeleton), nnx.Module):
        given = "" if skeleton is None else f", not {skeleton!r:.60}"
        raise ValueError(
            f"its {option} is your own Flax module, {name}, whose code no file holds: in Python, pass one "
            f"that is built the same way, as in load(path, {option}={name}(...)){given}"
        )
    own, misfit = parameters_of(skeleton), f"{option}= does not match the saved {name}"
    if lacking := [key for key in parameters if key not in own and _BRIDGE_KEYS not in key]:
        raise ValueError(
            f"{misfit}: it has no {lacking[0]!r} (nnx.eval_shape keeps only the arrays in an nnx.Variable)"
        )
    for key, leaf in own.items():
        if key not in parameters:
            raise ValueError(f"{misfit}, which has no {key!r}")
        if np.shape(leaf) != np.shape(parameters[key]):
            raise ValueError(f"{misfit}: {key!r} has shape {np.shape(leaf)}, not {np.shape(parameters[key])}")
    module = jax.tree.unflatten(jax.tree.structure(skeleton), [parameters[key] for key in own])
    if probe is not None and not _agrees(module, *probe):
        raise ValueError(
            f"{misfit}: with the same parameters it gives other outputs. Check its code and options, such "
            "as activations, dtypes and train or eval mode"
        )
    return module


def _agrees(module: Any, inputs: NDArray[Any], expected: NDArray[Any], *features: NDArray[Any]) -> bool:
    try:
        outputs = _outputs(module, inputs, *features)
    except (FlaxError, TypeError, ValueError):
        return False
    halved = any(
        getattr(leaf, "dtype", None) in (jnp.bfloat16, jnp.float16) for leaf in jax.tree.leaves(module)
    )
    largest = np.abs(np.where(np.isfinite(expected), expected, 0)).max(axis=-1, keepdims=True)
    slack = (2**-6 if halved else _TOLERANCE) * largest
    return outputs.shape == expected.shape and np.allclose(outputs, expected, 0, slack, equal_nan=True)
