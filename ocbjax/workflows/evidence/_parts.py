"""Logs that are not all here: the chunks of a stream, or the rows of several processes."""

import hashlib
from collections.abc import Iterable

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax._provenance import Fingerprint
from ocbjax.logs import Logs
from ocbjax.policies import Policy
from ocbjax.streams import LogStream, description
from ocbjax.workflows.evidence._weights import Target


def in_parts(logs: Logs | LogStream, mesh: Mesh | None) -> bool:
    return isinstance(logs, LogStream) or _devices.spans_processes(mesh)


def own_parts(logs: Logs | LogStream, mesh: Mesh | None, target: Target | None = None) -> Iterable[Logs]:
    """This process's chunks, once it is sure that the others hold the rest of the same logs."""
    if not isinstance(logs, Logs | LogStream):
        swapped = ": the two arguments are swapped" if isinstance(target, Logs | LogStream) else ""
        raise ValueError(f"logs must be an ocbjax.Logs or a LogStream, got a {type(logs).__name__}{swapped}")
    if isinstance(logs, LogStream) and not isinstance(target, Policy | None):
        raise ValueError(f"a stream needs a policy as the target, got a {type(target).__name__}")
    if _devices.spans_processes(mesh):
        if isinstance(logs, LogStream):
            raise ValueError("several processes cannot read streams: give each its rows as Logs")
        _require_one_whole(logs, mesh)
    return logs if isinstance(logs, LogStream) else [logs]


def whole_fingerprint(own: Fingerprint, mesh: Mesh | None) -> Fingerprint:
    return sum(map(Fingerprint.from_array, _devices.gathered(own.to_array(), mesh)), Fingerprint())


def _require_one_whole(logs: Logs, mesh: Mesh | None) -> None:
    for name, value in description(logs).items():
        _devices.require_same(f"{name} in its logs; here that is {value}", str(value), mesh)
    rows = logs.context, logs.action, logs.reward, logs.log_propensity
    if len(set(map(int, _devices.gathered(_devices.checksum(rows), mesh)))) < jax.process_count():
        raise ValueError("two processes hold the same rows, which a bound would count twice: split them")
    if logs.group is not None:
        groups = np.concatenate(_devices.gathered(_hashed(np.unique(logs.group)), mesh))
        if shared := len(groups) - len(np.unique(groups)):
            raise ValueError(
                f"a group must lie within one process, but {shared:,} are shared: split the rows by group, "
                "and give each group a name of its own"
            )


def _hashed(groups: NDArray[np.generic]) -> NDArray[np.int64]:
    """The same for 7, 7.0 and "7", since each process may have read its file as another type."""
    texts = (str(group).removesuffix(".0").encode() for group in groups.tolist())
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), np.int64)
