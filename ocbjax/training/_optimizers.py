"""The optimiser that the built-in learners use."""

import functools

import optax


@functools.lru_cache(maxsize=256)
def annealed_adam(learning_rate: float, steps: int) -> optax.GradientTransformation:
    """Adam with a cosine decay to 0. Equal settings give the same object, so `train` compiles once."""
    return optax.adam(optax.cosine_decay_schedule(learning_rate, steps))
