"""What training returns."""

import dataclasses
from typing import Any, Generic, TypeVar

import jax
from numpy.typing import NDArray

Params = TypeVar("Params")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Trained(Generic[Params]):
    """The result of `train`. It is a pytree, so `vmap` stacks it.

    Attributes:
        params: the last parameters or, with `validate`, the best.
        history: "loss" and each metric, with one entry for each step taken.
        step: the number of steps that led to `params`.
        validation: the score at each step where `validate` was called.
    """

    params: Params = dataclasses.field(repr=False)
    history: dict[str, NDArray[Any]] = dataclasses.field(repr=False)
    step: int
    validation: dict[int, float]
