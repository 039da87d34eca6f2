"""Regions of a table, such as a tree's leaves, as 0/1 features for a `Linear` model."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from numpy.typing import NDArray

from ocbjax._columns import cells
from ocbjax._columns._layout import text_among_numbers
from ocbjax._columns._schema import TableEncoder

_EXACT_IN_FLOAT32 = 2**24


@dataclasses.dataclass(frozen=True)
class Condition:
    """What a region asks of one column's cell.

    Attributes:
        column: its place in a context.
        low, high: a number must have low <= number < high.
        categories: if not None, the cell must be one of these or, with `others`, none of them.
        missing: whether a missing value passes.
    """

    column: int
    low: float = -np.inf
    high: float = np.inf
    categories: tuple[float, ...] | None = None
    others: bool = False
    missing: bool = False

    def holds(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """In the values' own precision, in which a float32 0.7 is not below 0.7."""
        if self.categories is None:
            passes = (values >= self.low) & (values < self.high)
        else:
            passes = np.isin(values, np.array(self.categories, values.dtype)) != self.others
        return np.where(np.isnan(values), self.missing, passes)

    def changes(self, dtype: Any) -> NDArray[Any]:
        """The values at which `holds` may differ from just below."""
        points = np.array((self.low, self.high) if self.categories is None else self.categories, dtype)
        return points if self.categories is None else np.append(points, np.nextafter(points, np.inf))


class _Lookup(NamedTuple):
    column: int
    edges: NDArray[Any]  # the last is infinite, and only NaN sorts after it
    passes: NDArray[np.bool_]  # [edges + 1, regions]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Regions:
    """From cells [n, n_features], whether each row is in each region. It holds no array for `jit` to round.

    Attributes:
        regions: the conditions of each, on different columns.
        leaves: whether every row is in exactly one region.
        ranked: whether the logs had ineligible actions, so that the rules name more than a first choice.
        fragile: the columns whose thresholds float32 would blur, such as timestamps.
    """

    regions: tuple[tuple[Condition, ...], ...]
    n_features: int
    leaves: bool = True
    ranked: bool = False
    fragile: tuple[int, ...] = ()

    def __call__(self, context: Any) -> Array:
        return jax.device_put(self.scaled(context))

    def scaled(self, context: Any) -> Any:
        """The same, in NumPy unless the context is traced."""
        if context.shape[-1] != self.n_features:
            raise ValueError(
                f"context has {context.shape[-1]} features but the policy was fitted on {self.n_features}"
            )
        xp: Any = jnp if isinstance(context, Tracer) else np
        context = xp.asarray(context, xp.promote_types(context.dtype, np.float32))
        single = context.dtype == np.float32
        if single and self.fragile:
            raise ValueError(
                f"float32 cannot hold feature {self.fragile[0]}, whose offset dwarfs its spread: pass "
                "float64 NumPy contexts outside jit, or subtract the offset before learning"
            )
        if single and xp is jnp and self._has_long_codes:
            raise ValueError("text and long ids are encoded on the host: call this outside jit")
        inside = xp.ones((*context.shape[:-1], len(self.regions)), bool)
        for column, edges, passes in self._in_float32 if single else self._in_float64:
            inside &= xp.asarray(passes)[xp.asarray(edges).searchsorted(context[..., column], side="right")]
        return inside.astype(np.float32)

    @property
    def _has_long_codes(self) -> bool:
        codes = (code for region in self.regions for each in region for code in each.categories or ())
        return any(abs(code) >= _EXACT_IN_FLOAT32 for code in codes)

    @functools.cached_property
    def _in_float32(self) -> list[_Lookup]:
        with np.errstate(over="ignore"):  # the codes of text, which such a context cannot hold
            return self._lookups(np.float32)

    @functools.cached_property
    def _in_float64(self) -> list[_Lookup]:
        return self._lookups(np.float64)

    def _lookups(self, dtype: Any) -> list[_Lookup]:
        asked: dict[int, dict[int, Condition]] = {}
        for place, region in enumerate(self.regions):
            for condition in region:
                asked.setdefault(condition.column, {})[place] = condition
        lookups = []
        for column, conditions in asked.items():
            points = np.unique(np.concatenate([each.changes(dtype) for each in conditions.values()]))
            points = points[np.isfinite(points)]
            examples = np.array([-np.inf, *points, np.nan], dtype)
            passes = np.ones((len(examples), len(self.regions)), bool)
            for place, condition in conditions.items():
                passes[:, place] = condition.holds(examples)
            lookups.append(_Lookup(column, np.array([*points, np.inf], dtype), passes))
        return lookups


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class CellEncoder(TableEncoder):
    """A table's encoder whose `scaler` reads the cells themselves, and not the schema's features."""

    def unscaled(self, rows: Any) -> Any:
        if not isinstance(rows, Tracer) and (text := cells.is_text(rows).any(axis=0)).any():
            for column, has_text in zip(self.schema.columns or (), np.ravel(text), strict=False):
                if has_text and column.kind == "number":
                    raise text_among_numbers(column.name)
        return rows
