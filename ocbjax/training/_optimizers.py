"""The optimiser that the built-in learners use, and what the loop must know about any other."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

_ROUNDING = 1e-5
_MOST_ZEROS_FROM_THE_HOST = 2**18


@optax.inject_hyperparams
def _adam(peak: float, steps: float) -> optax.GradientTransformation:
    return optax.adam(lambda step: peak * (1 + jnp.cos(jnp.pi * step / steps)) / 2)


_WITH_ANY_SETTINGS = {
    False: _adam(1.0, 1.0),
    True: optax.chain(optax.clip_by_global_norm(1.0), _adam(1.0, 1.0)),
}


def annealed_adam(learning_rate: float, steps: int, *, clip: bool = False) -> optax.GradientTransformation:
    """Adam with a cosine decay to 0. Its settings live in its state, so new ones compile nothing."""
    adam, settings = _WITH_ANY_SETTINGS[bool(clip)], {"peak": float(learning_rate), "steps": float(steps)}

    def init(params: Any) -> optax.OptState:
        # Eager JAX would compile a program for the zeros of each shape, which only a large array is worth.
        if any(np.size(leaf) > _MOST_ZEROS_FROM_THE_HOST for leaf in jax.tree.leaves(params)):
            memory = adam.init(params)
        else:
            shapes = jax.eval_shape(adam.init, params)
            memory = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        old = optax.tree.get(memory, "hyperparams")
        new = {name: np.asarray(value, old[name].dtype) for name, value in settings.items()}
        return optax.tree.set(memory, hyperparams=new)

    return optax.GradientTransformationExtraArgs(init, adam.update)


def without_init(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Optimisers that differ only in their starting state then share a compiled scan."""
    if isinstance(optimizer, optax.GradientTransformationExtraArgs):
        return optax.GradientTransformationExtraArgs(optax.init_empty_state, optimizer.update)
    return optax.GradientTransformation(optax.init_empty_state, optimizer.update)


def remembers_curvature(memory: optax.OptState) -> bool:
    return bool(_states(memory, optax.ScaleByLBFGSState))


def unless_uphill(updates: optax.Updates, memory: optax.OptState, value: Array) -> optax.Updates:
    """Zeros if a line search failed, as it may at a clipped weight's kink: optax would step anyway."""
    searches = _states(memory, optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)
    if not searches:
        return updates
    downhill = searches[-1].value <= value + _ROUNDING * jnp.abs(value)
    return jax.tree.map(lambda update: jnp.where(downhill, update, 0), updates)


def _states(memory: optax.OptState, *kinds: type) -> list[Any]:
    nodes = jax.tree.leaves(memory, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in nodes if isinstance(node, kinds)]
