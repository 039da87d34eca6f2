"""The optimiser that the built-in learners use."""

import jax.numpy as jnp
import optax


@optax.inject_hyperparams
def _adam(peak: float, steps: float) -> optax.GradientTransformation:
    return optax.adam(lambda step: peak * (1 + jnp.cos(jnp.pi * step / steps)) / 2)


_UPDATE = _adam(1.0, 1.0).update


def annealed_adam(learning_rate: float, steps: int) -> optax.GradientTransformation:
    """Adam with a cosine decay to 0. Its settings live in its state, so new ones compile nothing."""
    return optax.GradientTransformationExtraArgs(_adam(float(learning_rate), float(steps)).init, _UPDATE)
