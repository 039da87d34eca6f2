"""What `Holdout` asks of a learner, and the mark that it leaves on the policy."""

from collections.abc import Iterable
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ocbjax._provenance import Fingerprint, read_by
from ocbjax.certificate import Certificate
from ocbjax.logs import Logs
from ocbjax.policies import Certifiable, Policy


class Learner(Protocol):
    """Any function from training logs and a key to a policy, such as `Holdout().fit`.

    It gets `Logs` as they were given, with raw contexts and rewards; a `LogStream`, if `learn` got one;
    or, in several processes, each one's own rows. It must read no other rows of those logs.
    """

    def __call__(self, logs: Any, key: Array, /) -> Policy: ...


def marked(policy: Any, certificate: Certificate | None, chunks: Iterable[Logs], mesh: Mesh | None) -> Any:
    """The policy, with its certificate and a fingerprint of its logs. A user's own class is left alone."""
    # A subclass may act on state that no copy keeps, and whose change would not void the certificate.
    if not (isinstance(policy, Certifiable) and type(policy).__module__.startswith("ocbjax.")):
        return policy
    seen = Fingerprint.of_all(chunks, mesh, **read_by(policy))
    return policy._certified(certificate, trained_on=seen)


def seed_of(key: Array) -> int:
    """For choices made on the host. It is the seed of `jax.random.key(seed)`, below 2^32."""
    return int(np.asarray(jax.random.key_data(key))[-1])
