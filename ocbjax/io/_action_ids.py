"""From the text of an action column to ids."""

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import cells

_ID = re.compile("0|[1-9][0-9]{0,99}")
_FEW_GAPS, _SPARSE = 8, 3
_AS_NAMES = "If these are names, list them in `action_names`, or the column in `categorical`"


@dataclasses.dataclass(frozen=True)
class Actions:
    """A table's actions: `names`, or else ids below `count`."""

    count: int
    names: tuple[str, ...] | None
    inferred: bool

    @classmethod
    def stated(cls, action_names: Sequence[str | int] | None, n_actions: int | None) -> Self | None:
        if action_names is not None and n_actions is not None:
            raise ValueError("give `action_names`, which are names, or `n_actions`, for ids; not both")
        if action_names is not None:
            if not (names := cells.distinct_names("action_names", action_names)):
                raise ValueError("action_names is empty")
            return cls(len(names), names, inferred=False)
        return None if n_actions is None else cls(_checks.count("n_actions", n_actions), None, inferred=False)

    @classmethod
    def infer(cls, rows: Mapping[str, int], *, categorical: bool, codes: bool = True) -> Self:
        """From the number of rows with each text. Among mostly numbers, a stray word is refused.

        Numbers are ids, unless they may be `codes` and are plainly sparse.
        """
        keys = {text: cells.action_key(text) for text in rows}
        numbers = sum(rows[text] for text, key in keys.items() if _is_number(key))
        if categorical or 2 * numbers <= sum(rows.values()):
            names = sorted(
                {*keys.values()} - {""}, key=lambda key: (len(key) if key.isdigit() else np.inf, key)
            )
            return cls(len(names), tuple(names), inferred=True)
        ids: collections.Counter[int] = collections.Counter()
        for text, key in keys.items():
            if _ID.fullmatch(key):
                ids[int(key)] += rows[text]
        if codes and _sparse(ids):
            return cls(len(ids), tuple(map(str, sorted(ids))), inferred=True)
        largest = max((id_ for id_ in ids if id_ < _checks.MOST_SCORED_ACTIONS), default=0)
        return cls(largest + 1, None, inferred=True)

    def ids(self, texts: Sequence[str]) -> NDArray[np.int64]:
        """-1 for text that is no action."""
        keys = map(cells.action_key, texts)
        if self.names is None:
            found = [int(key) if _ID.fullmatch(key) and int(key) < self.count else -1 for key in keys]
        else:
            places = {cells.action_key(name): place for place, name in enumerate(self.names)}
            found = [places.get(key, -1) for key in keys]
        return np.array(found, np.int64)

    @property
    def rule(self) -> tuple[str, str]:
        """What an action must be, and advice for one that is not."""
        if self.names is not None:
            return (
                "must name an action" if self.inferred else f"must be one of {cells.listed(self.names, 10)}",
                "",
            )
        if not self.inferred:
            return f"must be an id from 0 to {self.count - 1}", ""
        return (
            f"must be an id from 0 to {_checks.MOST_SCORED_ACTIONS - 1:,}",
            f"{_AS_NAMES}; a larger catalogue of ids needs `n_actions`",
        )


def _sparse(ids: Mapping[int, int]) -> bool:
    """Whether these ids, with so many rows each, leave most of their range empty for good.

    Ids that were seen once suggest others that were not seen, as in short logs of a large catalogue. Their
    number is taken as the largest that Chao's estimator gives.
    """
    width, once = max(ids, default=0) + 1, sum(rows == 1 for rows in ids.values())
    return width - len(ids) >= _FEW_GAPS and width > _SPARSE * (len(ids) + once * (once - 1) // 2)


def _is_number(key: str) -> bool:
    """Codes such as 007 are names."""
    return bool(re.fullmatch(cells.NUMBER, key)) and not re.match("0[0-9]", key)
