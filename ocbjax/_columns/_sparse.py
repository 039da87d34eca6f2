"""What logs of Vowpal Wabbit's kind know beyond their arrays, so that a policy from another file fits."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import cells
from ocbjax._columns._schema import Column, Schema

Picker = Callable[[NDArray[Any]], NDArray[Any]]  # from the logs' cells [..., f] to those that a model reads


@dataclasses.dataclass(frozen=True, eq=False)
class SparseColumns:
    """Features of which an absent one is 0. Saved policies may know them as the first release read them.

    Attributes:
        namespaces: those that were read whole.
        former_names: for each name of that release, the column with the same cells, or None if there is none.
        former_codes: for the code of a text, the cell that a table or that release makes of it.
    """

    namespaces: tuple[str, ...]
    former_names: Mapping[str, str | None]
    former_codes: Mapping[float, float]

    def picker(self, wanted: Sequence[Column], found: Sequence[str], where: str) -> Picker:
        names, known = [column.name for column in wanted], set(map(cells.key, found))
        if any(name in self.former_names and cells.key(name) not in known for name in names):
            names = list(map(self._renamed, names))
        absent = np.array([cells.key(n) not in known and n.startswith(self.namespaces) for n in names], bool)
        absent &= not (absent.all() and found)  # with nothing in common, these are the wrong logs
        kept = np.flatnonzero(~absent)
        places = cells.positions([names[place] for place in kept], found, where)

        def pick(given: NDArray[Any]) -> NDArray[Any]:
            picked = np.zeros((*given.shape[:-1], len(names)))
            picked[..., kept] = given[..., places]
            for place, column in enumerate(wanted if self.former_codes else ()):
                values = picked[..., place]
                unknown = cells.is_text(values) & ~np.isin(values, column.categories)
                values[unknown] = [self.former_codes.get(code, code) for code in values[unknown].tolist()]
            return picked

        return pick

    def _renamed(self, name: str) -> str:
        if (today := self.former_names.get(name, name)) is None:
            raise ValueError(
                f"the policy knows {name!r} by its place in an array, which varies in these logs: read them "
                "with context=policy.columns"
            )
        return today


@dataclasses.dataclass(frozen=True, eq=False)
class Sparse:
    """Of a whole file.

    Attributes:
        fixed_features: if the logs name their actions, makes their features [K, f] and names the columns.
        former_actions: the names that the first release gave them, or None if it gave none.
    """

    context: SparseColumns
    actions: SparseColumns
    fixed_features: Callable[[], tuple[NDArray[Any], tuple[str, ...]]] | None
    former_actions: tuple[str, ...] | None

    def renamed(self, schema: Schema, action_names: tuple[str, ...] | None) -> Schema:
        """With today's names for the actions."""
        if self.fixed_features is None or action_names is None:
            return schema
        if self.former_actions is None or schema.action_names is None:
            by_place = self.former_actions is schema.action_names
            return dataclasses.replace(schema, action_names=action_names) if by_place else schema
        today = dict(zip(self.former_actions, action_names, strict=False))
        return dataclasses.replace(schema, action_names=tuple(today.get(n, n) for n in schema.action_names))
