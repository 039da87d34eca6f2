"""From the text of an action column to ids."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import cells

_ID = re.compile("0|[1-9][0-9]{0,17}")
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
    def infer(cls, rows: Mapping[str, int], *, categorical: bool) -> Self:
        """From the number of rows with each text. Mostly numbers are ids, so a stray word is refused."""
        keys = {text: cells.action_key(text) for text in rows}
        numbers = sum(rows[text] for text, key in keys.items() if _is_number(key))
        if categorical or 2 * numbers <= sum(rows.values()):
            names = sorted(
                {*keys.values()} - {""}, key=lambda key: (len(key) if key.isdigit() else np.inf, key)
            )
            return cls(len(names), tuple(names), inferred=True)
        ids = [int(key) for key in keys.values() if _ID.fullmatch(key)]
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


def _is_number(key: str) -> bool:
    """Codes such as 007 are names."""
    return bool(re.fullmatch(cells.NUMBER, key)) and not re.match("0[0-9]", key)
