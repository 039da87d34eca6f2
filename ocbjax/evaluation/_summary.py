"""One pass over logs, whole or in parts, that keeps only what the betting bound needs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax._provenance import Fingerprint, reuse_warning
from ocbjax.evaluation._evidence import Evidence
from ocbjax.evaluation._extent import Extent
from ocbjax.evaluation._parts import whole_fingerprint
from ocbjax.evaluation._tally import Tally
from ocbjax.evaluation._target import prepared
from ocbjax.evaluation._weights import Target
from ocbjax.logs import Logs
from ocbjax.policies import Policy


class Summary(NamedTuple):
    extent: Extent
    tallies: tuple[Tally, ...]
    reward_range: tuple[float, float]

    def lower_bound(self, side: int, delta: float) -> float:
        """On the mean of one kind of term."""
        return self.tallies[side].lower_bound(delta * self.extent.delta_share, self.extent.group_limit)

    def mean(self, side: int) -> float:
        return float(self.tallies[side].sums @ self.tallies[side].counts) / self.extent.rows


def summarise(
    parts: Iterable[Logs],
    target: Target,
    terms_of: Callable[[Evidence], tuple[NDArray[np.float64], ...]],
    *,
    group_limit: int | None,
    mesh: Mesh | None,
) -> tuple[Summary, str | None]:
    """The summary of every process's parts, and a warning if they trained the target."""
    _devices.require_same("policy", _comparable(target), mesh)
    _devices.require_same("group_limit", group_limit or 0, mesh)
    summary, seen = [], Fingerprint()
    with _devices.failing_together(mesh):
        for logs in parts:
            evidence = Evidence.gather(*prepared(logs, target, mesh), group_limit)
            tallies = tuple(Tally.of(terms, evidence.unit) for terms in terms_of(evidence))
            summary = [_merged([*summary, Summary(evidence.extent, tallies, logs.reward_range)])]
            if getattr(target, "_trained_on", None):
                seen += Fingerprint.of(logs, columns=getattr(target, "columns", None))
    return _merged(_devices.gathered(summary[0], mesh)), reuse_warning(target, whole_fingerprint(seen, mesh))


def _comparable(target: Target) -> object:
    """A policy's arrays and settings. No function can be compared, and probabilities are of own rows."""
    if not isinstance(target, Policy):
        return None
    settings = [getattr(target, name, None) for name in ("explore", "size", "temperature", "_schema")]
    return target, type(target).__qualname__, str(settings)


def _merged(summaries: list[Summary]) -> Summary:
    extents, tallies, ranges = zip(*summaries, strict=True)
    by_side = tuple(Tally.merged(list(side)) for side in zip(*tallies, strict=True))
    return Summary(Extent.merged(list(extents)), by_side, (float(ranges[0][0]), float(ranges[0][1])))
