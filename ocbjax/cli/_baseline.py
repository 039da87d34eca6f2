"""The rival that --baseline names: a saved policy, or one action for everyone."""

import dataclasses
import os
from typing import Any, Self

import numpy as np

from ocbjax._columns import cells
from ocbjax.cli._inputs import Served, served
from ocbjax.logs import Logs
from ocbjax.streams import LogStream, first_row

_READINGS = ("file", "name", "id")


@dataclasses.dataclass(frozen=True)
class Rival:
    """The flag's `text`, less any prefix, and the `readings` that the prefix leaves open."""

    text: str
    readings: tuple[str, ...]

    @classmethod
    def of(cls, given: str | None) -> Self:
        prefix, colon, rest = (given or "").partition(":")
        if colon and prefix in _READINGS:
            return cls(rest, (prefix,))
        return cls(given or "", () if given is None else _READINGS)

    @property
    def files(self) -> list[str]:
        """One or none."""
        return (
            [self.text] if "file" in self.readings and os.path.isfile(os.path.expanduser(self.text)) else []
        )

    def policy(self) -> Served | None:
        try:
            return served(self.text) if self.files else None
        except ValueError as error:
            raise ValueError(f"--baseline: {error}. For an action, give name:NAME or id:ID") from None

    def needs_names(self, policy: Served | None) -> bool:
        """Whether the logs must keep each action's name, even if they have its features."""
        return bool(self.readings) and (policy is None or bool(policy.action_names))

    def on(self, logs: Logs | LogStream, policy: Served | None) -> Any:
        """The library's `baseline`, given the result of `policy()`."""
        if not self.readings:
            return None
        like = first_row(logs)
        names, key = like.action_names, cells.action_key(self.text)
        found: dict[str, Any] = {"file": policy}
        found["name"] = next((name for name in names or () if cells.action_key(name) == key), None)
        by_place = names is None and like.action_features is not None
        if key.isdecimal() and int(key) < like.space.n_scores and not by_place:
            found["id"] = names[int(key)] if names else int(key)
        found = {reading: found[reading] for reading in self.readings if found.get(reading) is not None}
        if not found:
            actions = cells.listed(names, 5) if names else f"ids from 0 to {like.space.n_scores - 1}"
            actions = "they have only features" if by_place else actions
            raise ValueError(f"--baseline {self.text!r} is no file, and none of the logs' actions: {actions}")
        if len(rivals := set(found.values())) > 1:
            ways = " or ".join(repr(f"{reading}:{self.text}") for reading in found)
            raise ValueError(f"--baseline {self.text!r} has more than one meaning: give {ways}")
        rival = rivals.pop()
        if rival is not policy and isinstance(logs, Logs) and logs.eligible is not None:
            id_ = names.index(rival) if names else rival
            if lacking := np.count_nonzero(~logs._candidates.offered[:, id_]):
                raise ValueError(
                    f"--baseline {self.text!r} cannot be played for everyone: {lacking:,} of the "
                    f"{len(logs):,} requests do not have it among their candidates"
                )
        return rival

    def require_columns(self, policy: Served | None, read: Any, advice: str) -> None:
        """`read` are the columns of the logs' context."""
        if policy is None:
            return
        if policy.columns is None:
            raise ValueError(f"--baseline {self.text} was learned from arrays: compare with it in Python")
        if lacking := beyond(policy.columns, read):
            raise ValueError(f"--baseline {self.text} also reads {cells.listed(lacking, 5)}: {advice}")


def beyond(columns: Any, others: Any) -> list[str]:
    """The columns that are not among the others."""
    return [name for name in columns or () if cells.key(name) not in map(cells.key, others or ())]
