"""Checking that the parts of some logs, chunks or processes, share no rows and no groups."""

import dataclasses
import hashlib
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ocbjax._joining import FEWEST_ROWS_TO_DIFFER
from ocbjax._provenance import Fingerprint, ordered_digest
from ocbjax.logs import Logs

_MOST_GROUPS = 2**20  # beyond so many, a uniform sample of them is compared


class Mark(NamedTuple):
    """What is kept of a part, as arrays that processes can exchange."""

    rows: int
    digest: NDArray[np.uint32]
    fingerprint: NDArray[np.uint32]
    groups: NDArray[np.int64]

    @classmethod
    def of(cls, logs: Logs) -> Self:
        groups = _hashed([] if logs.group is None else np.unique(logs.group).tolist())
        return cls(len(logs), ordered_digest(logs), Fingerprint.of(logs).to_array(), _least(groups))


@dataclasses.dataclass
class DistinctParts:
    """The parts so far, in bounded memory. `kind` is what a message calls one."""

    kind: str
    _numbers: dict[bytes, int] = dataclasses.field(default_factory=dict)  # by digest
    _rows: Fingerprint = dataclasses.field(default_factory=Fingerprint)
    _groups: NDArray[np.int64] = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))

    def add(self, number: int, mark: Mark) -> None:
        rows, digest = Fingerprint.from_array(mark.fingerprint), mark.digest.tobytes()
        twice = "which a bound would count twice"
        if digest in self._numbers and mark.rows >= FEWEST_ROWS_TO_DIFFER:
            raise ValueError(
                f"{self.kind} {number} holds the same rows as {self.kind} {self._numbers[digest]}, {twice}"
            )
        if self._rows.overlaps(rows):
            raise ValueError(
                f"{self.kind} {number} shares rows with another, or repeats its contexts, {twice}: "
                f"give each row to one {self.kind}"
            )
        if len(np.intersect1d(self._groups, mark.groups)):
            raise ValueError(
                f"a group must lie within one {self.kind}, but {self.kind} {number} shares some with "
                "another: split the rows by group, and give each group a name of its own"
            )
        self._numbers[digest] = number
        self._rows, self._groups = self._rows + rows, _least(np.concatenate([self._groups, mark.groups]))


def _hashed(groups: list[object]) -> NDArray[np.int64]:
    """The same for 7, 7.0 and "7", since each part may have been read as another type."""
    texts = (str(group).removesuffix(".0").encode(errors="replace") for group in groups)
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), np.int64)


def _least(hashes: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.sort(hashes)[:_MOST_GROUPS].copy()
