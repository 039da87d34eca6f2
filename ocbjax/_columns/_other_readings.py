"""Lining a policy's categories up with logs that read the same column in another way."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax._columns import cells
from ocbjax._columns._schema import Column

_MOST_TRIED = 100
_LONGEST_ID = 2**67  # 20 digits


def as_fitted(rows: NDArray[Any], columns: Sequence[Column]) -> NDArray[Any]:
    """Cells [..., columns] as the policy's own reading would give them; or an error, if that is lost."""
    for place, column in enumerate(columns):
        if not column.categories:
            continue
        values = rows[..., place]
        _require_names(column, values[~cells.is_text(values)])
        if not column.long_ids_as_text and cells.is_text(values).any():
            rows, known = rows.copy(), _rounded(column.categories)
            distinct, which = np.unique(values, return_inverse=True)
            rows[..., place] = np.array([known.get(cell, cell) for cell in distinct.tolist()])[which]
    return rows


def _require_names(column: Column, numbers: NDArray[Any]) -> None:
    """Outside `categorical`, long ids are rounded and percentages divided."""
    percentages = (f"{100 * number:g}%" for number in np.unique(numbers[:_MOST_TRIED]).tolist())
    if (column.knows_long_ids and (np.abs(numbers) > cells.EXACT).any()) or any(
        cells.text_code(text) in column.categories for text in percentages
    ):
        raise ValueError(
            f"the logs hold column {column.name!r} as numbers, but the policy knows its values as text: "
            "name it in `categorical`"
        )


@functools.lru_cache(maxsize=16)
def _rounded(categories: tuple[float, ...]) -> dict[float, float]:
    """For the code of each long id that a float rounds to one of these categories, that category."""
    found = {}
    for category in categories:
        if cells.EXACT <= abs(category) <= _LONGEST_ID:
            reach = int(math.ulp(category)) // 2
            near = range(int(category) - reach, int(category) + reach + 1)
            found |= {cells.cell(id_, ids=True): category for id_ in near if float(id_) == category}
    return found
