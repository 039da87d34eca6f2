"""Logs that are not all here: the chunks of a stream, or the rows of several processes."""

from collections.abc import Iterable

from jax.sharding import Mesh

from ocbjax import _devices
from ocbjax._distinct import DistinctParts, Mark
from ocbjax._provenance import Fingerprint
from ocbjax.evaluation._weights import Target
from ocbjax.logs import Logs
from ocbjax.policies import Policy
from ocbjax.streams import LogStream, description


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
    arrays = _devices.gathered(own.to_array(), mesh)
    return sum(map(Fingerprint.from_array, arrays), Fingerprint(n_features=own.n_features))


def _require_one_whole(logs: Logs, mesh: Mesh | None) -> None:
    for name, value in description(logs).items():
        _devices.require_same(f"{name} in its logs; here that is {value}", str(value), mesh)
    distinct = DistinctParts("process")
    for number, mark in enumerate(_devices.gathered(Mark.of(logs), mesh)):
        distinct.add(number, mark)
