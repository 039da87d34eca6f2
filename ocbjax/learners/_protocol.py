"""What `Holdout` asks of a learner."""

from typing import Any, Protocol

import jax
import numpy as np
from jax import Array

from ocbjax.policies import Policy


class Learner(Protocol):
    """Any function from training logs and a key to a policy, such as `Holdout().fit`.

    It gets `Logs` as they were given, with raw contexts and rewards; a `LogStream`, if `learn` got one;
    or, in several processes, each one's own rows. It must read no other rows of those logs.
    """

    def __call__(self, logs: Any, key: Array, /) -> Policy: ...


def seed_of(key: Array) -> int:
    """For choices made on the host. It is the seed of `jax.random.key(seed)`, below 2^32."""
    return int(np.asarray(jax.random.key_data(key))[-1])
