"""Checks of values on the host, made once where data enters."""

import numbers
import os
import pathlib
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.core import Tracer
from numpy.typing import ArrayLike, NDArray

MOST_CELLS = 2**30
MOST_SCORED_ACTIONS = 250_000


def numeric(name: str, values: ArrayLike, *, ndim: int | tuple[int, ...]) -> NDArray[Any]:
    """`values` as an array of real numbers with `ndim` axes. It may share the caller's memory."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None
    allowed = ndim if isinstance(ndim, tuple) else (ndim,)
    if array.ndim not in allowed:
        got = f"shape {array.shape}" if array.ndim else f"a {type(values).__name__}"
        raise ValueError(
            f"{name} must be a dense {'- or '.join(map(str, allowed))}-dimensional array, got {got}"
        )
    if isinstance(values, np.ma.MaskedArray):
        require(name, array, ~np.ma.getmaskarray(values), "must have no masked entries")
    if array.dtype.kind in "biuf":
        return array
    if np.can_cast(array.dtype, np.float32):  # bfloat16 and its kin
        return array.astype(np.float32)
    cells = np.asarray(values, dtype=object)
    is_number = np.vectorize(lambda cell: isinstance(cell, numbers.Real | np.bool_), otypes=[bool])
    require(name, cells, is_number(cells), "must hold numbers")
    return cells.astype(np.float64)


def require(name: str, values: NDArray[Any], valid: NDArray[np.bool_], rule: str) -> None:
    """Raise a ValueError that names the first entry of `values` that is not `valid`."""
    if valid.all():
        return
    where = np.unravel_index(np.argmin(valid), valid.shape)
    place = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column", "entry"), where, strict=False))
    value = values[where]
    shown = repr(str(value)) if isinstance(value, str) else str(value)
    raise ValueError(f"{name} {rule}, but {place} is {shown}")


def finite_matrix(name: str, values: ArrayLike) -> NDArray[Any]:
    """A matrix whose entries are finite, in float32 too."""
    array = numeric(name, values, ndim=2)
    largest = np.finfo(np.float32).max
    # The extremes carry any NaN, so the clean case needs no second array of this size.
    if array.size and not (-largest <= array.min() and array.max() <= largest):
        require(name, array, np.abs(array) <= largest, "must be finite (in float32)")
    return array


def ids(name: str, values: ArrayLike, *, ndim: int, low: int, count: int) -> NDArray[np.int32]:
    """Whole numbers from `low` to `count - 1`: JAX would read any other index without complaint."""
    array = numeric(name, values, ndim=ndim)
    valid = (array >= low) & (array < count)
    if array.dtype.kind == "f":
        valid &= array == np.floor(array)
    require(name, array, valid, f"must be a whole number from {low} to {count - 1}")
    return array.astype(np.int32)


def item_lists(name: str, values: NDArray[Any], n_items: int | None) -> None:
    """Refuse a matrix of users by items, whose entries would pass for rows [n, m] of item ids."""
    width = values.shape[-1]
    if not values.size or width <= 2 or n_items not in (None, width) or values.min() < 0:
        return
    counts = n_items is not None and width >= 8 and np.count_nonzero(values) < values.size / 2
    if counts or (values.min() == 0 and values.max() == 1):
        raise ValueError(
            f"{name} looks like a 0/1 matrix of users by items: give each user's item ids instead, padded "
            "with -1"
        )


def probabilities(name: str, values: ArrayLike, *, ndim: int, sum_to_1: bool = True) -> NDArray[Any]:
    """A vector of probabilities, or a matrix: with `sum_to_1`, one distribution in each row."""
    array = numeric(name, values, ndim=ndim)
    require(name, array, (array >= 0) & (array <= 1), "must be in [0, 1]")
    if ndim == 2 and sum_to_1:
        total = array.sum(axis=1, dtype=np.float64)
        require(f"the sum of each row of {name}", total, np.abs(total - 1) <= 1e-3, "must be 1")
    return array


def names(name: str, values: ArrayLike) -> NDArray[Any]:
    """A copy of a column of numbers or text, with none missing."""
    given = np.array(values, dtype=None if hasattr(values, "dtype") else object)
    if given.ndim != 1:
        raise ValueError(f"{name} must be a 1-dimensional array, got shape {given.shape}")
    if given.dtype.kind == "O":
        present = np.array(
            [cell is not None and (cell == cell) is not False and str(cell) != "<NA>" for cell in given], bool
        )
    else:
        present = given == given
    require(name, given, present & ~np.ma.getmask(values), "must not be missing")
    if given.dtype.kind != "O":
        return given
    common = np.array(given.tolist())  # so that 1 and 1.0 are one name
    rounded = common.dtype.kind == "f" and np.abs(common).max(initial=0) >= 2**53  # as hashed ids would be
    return given.astype(str) if rounded or common.dtype.kind == "O" else common


def same_rows(name: str, rows: int, other: str, other_rows: int) -> None:
    if rows != other_rows:
        lacking = name if rows < other_rows else other
        raise ValueError(
            f"{name} has {rows} rows but {other} has {other_rows}: "
            f"row {min(rows, other_rows)} is missing from {lacking}"
        )


def fits(name: str, rows: int, width: int, advice: str) -> None:
    """Refuse a dense array that would exhaust memory, before any of it is made."""
    if rows * width > MOST_CELLS:
        raise ValueError(
            f"{name} would hold {rows:,} x {width:,} numbers, and the limit is {MOST_CELLS:,}: {advice}"
        )


def scorable(n_actions: int, advice: str) -> None:
    """Refuse to train a model with an output for each of too many actions."""
    if n_actions > MOST_SCORED_ACTIONS:
        raise ValueError(
            f"there are {n_actions:,} actions, and a model that scores each is limited to "
            f"{MOST_SCORED_ACTIONS:,}: {advice}"
        )


def path(name: str, value: Any) -> pathlib.Path:
    """A path on this machine, in which ~ is the home folder."""
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"{name} must be a file's path, got a {type(value).__name__}")
    text = os.fsdecode(value)
    if re.match("[A-Za-z][A-Za-z0-9+.-]+:/", text):  # a Path has lost the second slash
        raise ValueError(
            f"{name} must be a local path, but {text!r} is a URL: copy the files, or mount their store"
        )
    return pathlib.Path(os.path.expanduser(text))


def folder(name: str, value: Any) -> pathlib.Path:
    """A `path` that need not exist yet."""
    if (found := path(name, value)).exists() and not found.is_dir():
        raise ValueError(f"{name} must be a folder, but {found} is a file")
    return found


def count(name: str, value: Any, *, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}")
    return int(value)


def seed(value: Any) -> int:
    if count("seed", value, minimum=0) >= 2**63:
        raise ValueError(f"seed must be below 2**63, got {value!r}")
    return int(value)


def number(name: str, value: Any, holds: Callable[[Any], bool], rule: str) -> None:
    """Check a setting. One that is traced, as in a sweep, has no value yet, and need only be a scalar."""
    if not (value.ndim == 0 if isinstance(value, Tracer) else holds(value)):
        raise ValueError(f"{name} {rule}, got {value!r}")


def fraction(name: str, value: float, *, closed: bool = False) -> None:
    if closed:
        number(name, value, lambda x: 0 <= x <= 1, "must be in [0, 1]")
    else:
        number(name, value, lambda x: 0 < x < 1, "must be in (0, 1)")


def positive(name: str, value: float) -> None:
    number(name, value, lambda x: 0 < x < np.inf, "must be positive and finite")


def non_negative(name: str, value: float) -> None:
    number(name, value, lambda x: 0 <= x < np.inf, "must be finite and at least 0")


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def where_given(record: Any, **checks: Callable[[str, Any], Any]) -> None:
    """Check each of these fields of a record of options, unless it is None."""
    for name, check in checks.items():
        if (value := getattr(record, name)) is not None:
            check(name, value)


def plain_numbers(record: Any) -> None:
    """Make a frozen record's scalar arrays floats, unless traced: `jit` must be able to hash it."""
    for name, value in vars(record).items():
        if isinstance(value, jax.Array | np.ndarray) and value.ndim == 0 and not isinstance(value, Tracer):
            object.__setattr__(record, name, float(value))


def maps_to(name: str, model: Any, n_features: int, n_outputs: int, action_features: Any = None) -> None:
    """Check the shapes of a user's model without running it."""
    shapes = [(n_features,)] + ([] if action_features is None else [action_features.shape[-2:]])
    given = " and ".join(f"[n, {', '.join(map(str, shape))}]" for shape in shapes)
    wanted = f"{name} must map {given} to [n, {n_outputs}]"
    inputs = [jax.ShapeDtypeStruct((3, *shape), np.float32) for shape in shapes]
    try:
        output = jax.eval_shape(lambda model, *inputs: model(*inputs), model, *inputs)
    except Exception as error:  # Linen has a class of its own for each fault
        raise ValueError(f"{wanted}, but it failed on such input: {error}") from error
    if output.shape != (3, n_outputs):
        raise ValueError(f"{wanted}, but gave {output.shape} for 3 rows")
