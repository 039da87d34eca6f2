"""What a policy remembers of the table that trained it. Fit it on training rows only."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import cells
from ocbjax._columns._frames import by_label, read_context
from ocbjax._columns._layout import Layout

_MOST_CATEGORIES = 100
_FEWEST_ROWS = 3
_SMALLEST_SHARE = 1e-3
_MOST_RARE_VALUES = 1000
_MOST_RARE_ROWS = 0.1  # as a share


@dataclasses.dataclass(frozen=True)
class Column:
    """How one column becomes features.

    Attributes:
        kind: a "number" gives itself, and a "category" a 0/1 feature for each of `categories`.
        fill: stands in for a missing number. With None, a missing number is refused.
        categories: the cells that have a feature, in increasing order. Any other gives zeros.
        flagged: whether a last 0/1 feature says that the cell is missing.
        labels: the text of each category, if the logs knew it.
        rare: the other cells in training. None if unknown, or so many that new ones are to be expected.
    """

    name: str
    kind: Literal["number", "category"] = "number"
    fill: float | None = None
    categories: tuple[float, ...] = ()
    flagged: bool = False
    labels: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    rare: tuple[float, ...] | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def fit(
        cls, name: str, values: NDArray[Any], *, categorical: bool, texts: Mapping[float, str] | None = None
    ) -> Self:
        present = values[~np.isnan(values)]
        if len(present) and not categorical and not cells.is_text(present).any():
            return cls(name, fill=float(np.median(present)), flagged=len(present) < len(values))
        # Rare values teach nothing, and that leaves ids and timestamps with no feature at all.
        fewest = max(_FEWEST_ROWS, _SMALLEST_SHARE * len(values))
        distinct, counts = np.unique(present, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        kept = np.sort(distinct[commonest[counts[commonest] >= fewest]])
        rare = ~np.isin(distinct, kept)
        few = rare.sum() <= _MOST_RARE_VALUES and counts[rare].sum() <= _MOST_RARE_ROWS * len(values)
        return cls(
            name,
            "category",
            categories=tuple(kept.tolist()),
            flagged=0 < len(present) < len(values),
            labels=tuple(cells.shown(cell, texts or {}) for cell in kept.tolist()),
            rare=tuple(distinct[rare].tolist()) if few else None,
        )

    @functools.cached_property
    def long_ids_as_text(self) -> bool:
        """Whether to read whole numbers beyond 2^53 as text. Some saved policies know them rounded."""
        rounded = any(cells.EXACT <= abs(cell) <= cells.LARGEST for cell in self.categories)
        return self.kind == "category" and (self.knows_long_ids or not rounded)

    @functools.cached_property
    def knows_long_ids(self) -> bool:
        """Whether some category is a whole number beyond 2^53, as text."""
        return any(
            cells.cell(label, ids=True) != cells.cell(label) for label in self.labels if label[-1:].isdigit()
        )

    @functools.cached_property
    def _seen(self) -> frozenset[float] | None:
        """None unless a new value is worth a warning."""
        return frozenset(self.categories + self.rare) if self.categories and self.rare is not None else None

    @property
    def width(self) -> int:
        return (self.kind == "number") + len(self.categories) + self.flagged


@dataclasses.dataclass(frozen=True)
class Schema:
    """The context's columns and the actions' names. It holds no array, so `jit` cannot round its codes."""

    columns: tuple[Column, ...] | None
    action_names: tuple[str, ...] | None

    @functools.cached_property
    def names(self) -> tuple[str, ...] | None:
        return None if self.columns is None else tuple(column.name for column in self.columns)

    def checked(self, context: Any, *, serving: bool = False) -> Any:
        """A user's rows as cells [n, columns]. It warns of new categories in a table, or if `serving`."""
        if isinstance(context, Tracer):
            return context
        if self.columns is None:
            return _checks.finite_matrix("context", context)
        found = read_context(context, self.names or (), self._long_ids)
        if serving or by_label(context) is not None:
            self.warn_of_new(found.cells, found.texts)
        return found.cells

    def warn_of_new(self, rows: NDArray[Any], texts: Mapping[float, str]) -> None:
        """A category that training never saw is often a known one, spelled in another way."""
        for place, column in enumerate(self.columns or ()):
            if column._seen is None or column._seen.issuperset(values := rows[..., place].ravel().tolist()):
                continue
            if new := sorted(cell for cell in set(values) - column._seen if cell == cell):
                shown = cells.listed([cells.shown(cell, texts) for cell in new], 3)
                warnings.warn(
                    f"column {column.name!r} holds categories never seen in training, which the policy "
                    f"treats as none of those that it knows: {shown}",
                    stacklevel=2,
                )

    def encode(self, context: Any) -> Any:
        """Finite features [..., width] of checked cells, on the host and in their own precision."""
        if self.columns is None:
            return context
        if isinstance(context, Tracer):
            if not self._layout.plain:
                raise ValueError("text and missing values are encoded on the host: call this outside jit")
            return context
        if self._layout.plain and cells.all_numbers(context):
            return context
        *leading, width = context.shape
        rows = self._layout.dense(context.reshape(math.prod(leading), width))
        return rows.reshape(*leading, self._layout.width)

    def compact(self, context: Any) -> Any:
        """The same features, but `Coded` if they are wide."""
        if isinstance(context, Tracer) or not self.coded_width:
            return self.encode(context)
        return self._layout.coded(context)

    @property
    def coded_width(self) -> int:
        """The number of features, if there are many more than cells; else 0."""
        return self._layout.width if self._layout.wide else 0

    @functools.cached_property
    def _long_ids(self) -> list[bool]:
        return [column.long_ids_as_text for column in self.columns or ()]

    @functools.cached_property
    def _layout(self) -> Layout:
        return Layout(self.columns or ())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TableEncoder:
    """The encoder of a policy that was learned from a table: the schema's features, then `scaler`."""

    scaler: Callable[[Any], Array] | None
    schema: Schema = dataclasses.field(metadata={"static": True})

    def __call__(self, context: Any) -> Array:
        features = self.unscaled(self.schema.checked(context))
        return jnp.asarray(features, float) if self.scaler is None else self.scaler(features)

    def unscaled(self, rows: Any) -> Any:
        """What `scaler` reads of checked cells."""
        return self.schema.encode(rows)


def schema_of(encoder: Any) -> Schema | None:
    return encoder.schema if isinstance(encoder, TableEncoder) else None
