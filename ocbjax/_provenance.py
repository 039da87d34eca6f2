"""Recognising the logs that trained a policy, without keeping them.

    policy = policy._certified(certificate, trained_on=Fingerprint.of(logs))
    text = reuse_warning(policy, other_logs)  # or None

Saved policies hold fingerprints, so no hash here may ever change.
"""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike, NDArray
from scipy import special

from ocbjax import _devices
from ocbjax._coded import dense_cells
from ocbjax._columns.cells import TEXT, is_text, key
from ocbjax.logs import Logs

_SAMPLED = 384
# Mantissa bits dropped from float32: none, and enough that most rows survive being printed to six digits.
_DROPPED_BITS = (0, 15)
_HASH_BITS = 30
_MANY = 3  # a count has two bits
_FALSE_ALARM = 1e-6
_CELLS_AT_ONCE = 2**17

Hashes = NDArray[Any]  # of uint64
Sample = tuple[tuple[int, int], ...]  # (hash, count), by rising hash


@dataclasses.dataclass(frozen=True, repr=False)
class Fingerprint:
    """3 KB that identify the rows of some logs, in any order. `Fingerprint()` is that of no rows.

    The sum of the fingerprints of chunks is exactly that of the whole.

    Attributes:
        rows: how many there are.
        digest: the sum of their hashes.
        samples: at each precision, the smallest hashes with their counts. These leave out the action,
            which another file may number differently.
        n_features: the width of their contexts, at which `save` checks a user's module. No hash holds it.
    """

    rows: int = 0
    digest: int = 0
    samples: tuple[Sample, ...] = ((),) * len(_DROPPED_BITS)
    n_features: int | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def of(cls, logs: Logs, *, columns: Sequence[str] | None = None, actions: Any = None) -> Self:
        """One pass over the rows, in bounded memory. Groups and `logging_probs` play no part.

        `columns` are a policy's: if the logs name them all, just those count, in that order. So do
        the features that its encoder of `actions` reads, if it was fitted on each row's own candidates.
        """
        read, own = _places(columns, logs), getattr(actions, "table", True) is None
        coded = dense_cells(logs.action_features)
        step = max(_CELLS_AT_ONCE // (logs.context.shape[1] + logs.action[0].size + 1 + coded), 1)
        names, digest = _name_hashes(logs), 0
        samples: list[Sample] = [()] * len(_DROPPED_BITS)
        for start in range(0, len(logs), step):
            rows = slice(start, start + step)
            seen = (
                np.asarray(logs.context[rows])[:, read],
                logs.reward[rows],
                np.exp(logs.log_propensity[rows]) * (not logs._estimated),  # estimates depend on other rows
            )
            bits = _bits(*seen, *_candidate_sums(logs, rows, actions.schema.names) if own else ())
            hashes = [_row_hashes((bits + (1 << dropped >> 1)) >> dropped) for dropped in _DROPPED_BITS]
            samples = [_extended(sample, more) for sample, more in zip(samples, hashes, strict=True)]
            action = logs.action[rows] if names is None else names[logs.action[rows]]
            played = _row_hashes(action.reshape(len(action), -1))
            digest += int(_mixed(hashes[0] + _mixed(played)).sum())
        return cls(len(logs), digest % 2**64, tuple(samples), logs.context.shape[1])

    @classmethod
    def of_all(cls, chunks: Iterable[Logs], mesh: Mesh | None, **read: Any) -> Self:
        """Of the chunks of every process."""
        own = sum((cls.of(chunk, **read) for chunk in chunks), cls())
        arrays = _devices.gathered(own.to_array(), mesh)
        return sum(map(cls.from_array, arrays), cls(n_features=own.n_features))

    def __add__(self, other: Self) -> Self:
        samples = tuple(map(_merged, self.samples, other.samples))
        n_features = other.n_features if self.n_features is None else self.n_features
        return type(self)(self.rows + other.rows, (self.digest + other.digest) % 2**64, samples, n_features)

    def shares_rows(self, other: Self) -> bool:
        """Whether the two logs are the same, or agree in more rows than chance explains."""
        same = (self.rows, self.digest) == (other.rows, other.digest)
        return (same and self.rows > 0) or self.overlaps(other)

    def overlaps(self, other: Self) -> bool:
        """The second of those tests. Unlike the first, it is safe for two short logs of discrete rows."""
        share = self.rows / max(self.rows + other.rows, 1)
        return any(_overlap(*pair, share) for pair in zip(self.samples, other.samples, strict=True))

    def to_array(self) -> NDArray[np.uint32]:
        """Always of one shape, so that processes can exchange it."""
        words = [*divmod(self.rows, 2**32), *divmod(self.digest, 2**32)]
        for sample in self.samples:
            words += [value << 2 | count for value, count in sample] + [0] * (_SAMPLED - len(sample))
        return np.array(words, np.uint32)

    @classmethod
    def from_array(cls, array: ArrayLike) -> Self:
        """The inverse of `to_array`."""
        words = np.asarray(array, np.uint32)
        if words.shape != (size := 4 + len(_DROPPED_BITS) * _SAMPLED,):
            raise ValueError(f"a fingerprint has shape ({size},), got {words.shape}")
        rows, digest = (high << 32 | low for high, low in words[:4].reshape(2, 2).tolist())
        parts = words[4:].reshape(-1, _SAMPLED).tolist()
        return cls(rows, digest, tuple(tuple(divmod(word, 4) for word in part if word) for part in parts))

    def __repr__(self) -> str:
        return f"Fingerprint(rows={self.rows}, digest={self.digest:016x})"


def ordered_digest(logs: Logs) -> NDArray[np.uint32]:
    """For a fold or a split, which goes by the rows' places: it changes with their order and groups."""
    digest = hashlib.blake2b(digest_size=8)
    for column in jax.tree.leaves((logs.context, logs.action, logs.reward, logs._units(), logs._candidates)):
        digest.update(np.ascontiguousarray(column).ravel().data)
    return np.frombuffer(digest.digest(), np.uint32)


def row_hashes(*columns: NDArray[Any]) -> Hashes:
    """One for each row of these columns, which are compared as float32."""
    return _row_hashes(_bits(*columns))


def offered_hashes(logs: Logs, rows: NDArray[np.intp]) -> Hashes | None:
    """One for the candidates of each of these rows, if they have their own features."""
    sums = [_candidate_sums(logs, part) for part in np.array_split(rows, -(-len(rows) // 4096))]
    return row_hashes(np.concatenate([part[0] for part in sums])) if sums[0] else None


def read_by(policy: Any) -> dict[str, Any]:
    """The options of `Fingerprint.of` that leave out whatever a policy does not read."""
    return {"columns": getattr(policy, "columns", None), "actions": getattr(policy, "action_encoder", None)}


def reuse_warning(policy: Any, logs: Logs | Fingerprint) -> str | None:
    """What to tell someone who evaluates `policy` on `logs`, if rows of them trained it.

    `policy` may be any target: the logs are read only if it has a fingerprint. Discrete rows recur in
    fresh logs too, so logs made of them are recognised only whole. For logs in chunks, pass the sum of
    each `Fingerprint.of(chunk, **read_by(policy))`.
    """
    trained: Fingerprint | None = getattr(policy, "_trained_on", None)
    if trained is None:
        return None
    given = logs if isinstance(logs, Fingerprint) else Fingerprint.of(logs, **read_by(policy))
    if not trained.shares_rows(given):
        return None
    which = "are the logs" if trained.digest == given.digest else "logs share rows with those"
    return (
        f"These {which} that trained the policy, so the interval is void and the estimate is likely too "
        "high. Rely on its certificate, or evaluate it on fresh logs."
    )


def _overlap(first: Sample, second: Sample, share: float) -> bool:
    """Whether two logs, of which the first has `share` of all rows, agree more than chance explains.

    Take the hashes that occur just twice in all. If the logs are independent, each of the two rows falls
    in the first with probability `share`, however discrete the rows are. A copied row is always in both.
    """
    ours = dict(first)
    twice = [value for value, count in _merged(first, second, whole=True) if count == 2]
    split = sum(ours.get(value) == 1 for value in twice)
    return split > 0 and special.bdtrc(split - 1, len(twice), 2 * share * (1 - share)) < _FALSE_ALARM


def _merged(first: Sample, second: Sample, *, whole: bool = False) -> Sample:
    """The sample of both logs. With `whole`, every hash whose count is known on both sides."""
    counts, limit = dict(first), min(_limit(first), _limit(second))
    for value, count in second:
        counts[value] = min(counts.get(value, 0) + count, _MANY)
    known = sorted(entry for entry in counts.items() if entry[0] <= limit)
    return tuple(known if whole else known[:_SAMPLED])


def _limit(sample: Sample) -> int:
    """The hash up to which a sample misses nothing."""
    return sample[-1][0] if len(sample) == _SAMPLED else 2**_HASH_BITS


def _extended(sample: Sample, hashes: Hashes) -> Sample:
    short = hashes >> (64 - _HASH_BITS)
    values, counts = (
        part[:_SAMPLED] for part in np.unique(short[short <= _limit(sample)], return_counts=True)
    )
    more = tuple(zip(values.tolist(), counts.clip(max=_MANY).tolist(), strict=True))
    return _merged(sample, more) if more else sample


def _candidate_sums(
    logs: Logs, rows: Any, names: Sequence[str] | None = None
) -> tuple[NDArray[np.float64], ...]:
    """A column that tells rows apart by their own candidates' features, whatever their order and padding."""
    if logs.action_features is None or logs.action_features.ndim == 2:
        return ()
    features = np.asarray(logs.action_features[rows])
    if logs.action_columns:
        wanted = set(map(key, names or logs.action_columns))
        features = features[..., [key(name) in wanted for name in logs.action_columns]]
        features = np.nan_to_num(np.where(is_text(features), features / np.float64(TEXT), features))
    return (features.astype(np.float32).sum(axis=(1, 2), dtype=np.float64),)


def _places(columns: Sequence[str] | None, logs: Logs) -> list[int] | slice:
    names: Sequence[str] = logs.columns or ()
    found = {key(name): place for place, name in enumerate(names)}
    wanted = [key(name) for name in columns or ()]
    return [found[name] for name in wanted] if wanted and found.keys() >= set(wanted) else slice(None)


def _bits(*columns: NDArray[Any]) -> Hashes:
    """Of float32, because text that was printed from it is read back as a slightly different float64."""
    cells = np.column_stack(columns).astype(np.float64, copy=False)
    with np.errstate(over="ignore"):
        narrow = cells.astype(np.float32) + np.float32(0)  # -0 becomes 0
    bits = narrow.view(np.uint32).astype(np.uint64)
    if not np.isfinite(narrow).all():
        bits = np.where(np.isinf(narrow), cells.view(np.uint64), bits)  # the codes of text lie beyond float32
        bits[np.isnan(narrow)] = 0x7FC00000
    return bits


def _name_hashes(logs: Logs) -> Hashes | None:
    """A numeral stands for itself, so that it matches logs whose actions are ids."""

    def hashed(name: str) -> int:
        if name.isdecimal() and len(name) <= 10:
            return int(name)
        return int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest())

    names = logs.action_names
    return None if names is None else np.array([hashed(name) for name in names], np.uint64)


def _row_hashes(cells: NDArray[np.integer]) -> Hashes:
    keys = _mixed(np.arange(1, cells.shape[1] + 1, dtype=np.uint64)) | 1
    return _mixed(cells.astype(np.uint64, copy=False) @ keys)


def _mixed(words: Hashes) -> Hashes:
    """One step of SplitMix64."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> 31
