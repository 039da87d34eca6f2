"""The optimiser that the built-in learners use, and what the loop must know about any other."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

_ROUNDING = 1e-5


@optax.inject_hyperparams
def _adam(peak: float, steps: float) -> optax.GradientTransformation:
    return optax.adam(lambda step: peak * (1 + jnp.cos(jnp.pi * step / steps)) / 2)


def _clipped_adam(peak: float, steps: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1.0), _adam(peak, steps))


_UPDATES = {build: build(1.0, 1.0).update for build in (_adam, _clipped_adam)}


def annealed_adam(learning_rate: float, steps: int, *, clip: bool = False) -> optax.GradientTransformation:
    """Adam with a cosine decay to 0. Its settings live in its state, so new ones compile nothing."""
    build = _clipped_adam if clip else _adam
    return optax.GradientTransformationExtraArgs(
        build(float(learning_rate), float(steps)).init, _UPDATES[build]
    )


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
