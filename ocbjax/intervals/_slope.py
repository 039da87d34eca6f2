"""A choice among ordered estimates, by whether their intervals agree."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ocbjax._numerics import sample


@jax.jit
def slope(estimates: ArrayLike, widths: ArrayLike) -> Array:
    """SLOPE's choice: the index before the first m that fails, or else the last. It fails if for some j < m

        |estimates[m] - estimates[j]| > widths[m] + (sqrt(6) - 1) widths[j],

    or if either side is NaN. The chosen estimate's own interval does not pay for the choice. Sources: Su,
    Srinath and Krishnamurthy (2020), with the constant of Tucker and Lee (2021).

    Args:
        estimates: [M], from the least biased to the least variable. They are not sorted.
        widths: [M], their intervals' half-widths, such as one standard error.

    >>> int(slope(jnp.array([0.5, 0.45, 0.2]), jnp.array([0.1, 0.05, 0.01])))
    1
    """
    estimates, widths = sample(estimates), sample(widths)
    chex.assert_equal_shape([estimates, widths])
    agree = jnp.abs(estimates[:, None] - estimates[None]) <= widths[:, None] + (6**0.5 - 1) * widths[None]
    fails = jnp.tril(~agree, -1).any(axis=1)
    return jnp.sum(jnp.cumsum(fails) == 0) - 1
