"""Reading who interacted with what into a sparse 0/1 matrix."""

import datetime
import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ocbjax import _checks

_DENSE_HINT = "Pass a dense users x items matrix as scipy.sparse.csr_array(matrix)"
_EXACT = "given as floats must be whole, and too small to have been rounded"
_MISSING = ("None", "nan", "<NA>", "NaT")


class Interactions(NamedTuple):
    matrix: Any  # [users, items], CSR
    user_names: NDArray[Any]
    item_names: NDArray[Any]
    times: Any = None  # like `matrix`, but each entry is the rank from 1 of the pair's earliest time


def read_interactions(interactions: Any, time: Any) -> Interactions:
    """Pairs or a sparse matrix, checked. Names are sorted, so the order of the pairs does not matter."""
    if sparse.issparse(interactions):
        if time is not None:
            raise ValueError("time needs interactions as (user, item) pairs, not as a sparse matrix")
        return _from_matrix(interactions)
    users, items = _columns(interactions)
    (user_names, rows), (item_names, columns) = _numbered("users", users), _numbered("items", items)
    if all(len(names) <= 2 and set(names.tolist()) <= {0, 1} for names in (user_names, item_names)):
        raise ValueError(f"interactions holds only zeros and ones, not (user, item) pairs. {_DENSE_HINT}")
    matrix = incidence(rows, columns, (len(user_names), len(item_names)))
    if time is None:
        return Interactions(matrix, user_names, item_names)
    ranks = _time_ranks(time)
    _checks.same_rows("time", len(ranks), "interactions", len(rows))
    earliest = np.full(matrix.nnz, len(ranks))
    np.minimum.at(earliest, np.unique(rows * len(item_names) + columns, return_inverse=True)[1], ranks)
    times = sparse.csr_array((earliest, matrix.indices, matrix.indptr), shape=matrix.shape)
    return Interactions(matrix, user_names, item_names, times)


def incidence(rows: ArrayLike, columns: ArrayLike, shape: tuple[int, int]) -> Any:
    """A CSR matrix with a 1 at each (row, column), however often that is given."""
    matrix = sparse.csr_array((np.ones(np.shape(rows), np.float32), (rows, columns)), shape=shape)
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def _from_matrix(matrix: Any) -> Interactions:
    if matrix.ndim != 2 or max(matrix.shape) > np.iinfo(np.int32).max:
        raise ValueError(
            f"a sparse matrix must be [users, items], with fewer than 2^31 of each, got shape "
            f"{matrix.shape}. Pass large ids as (user, item) pairs"
        )
    entries = matrix.tocoo()
    values = _checks.numeric("the entries of interactions", entries.data, ndim=1)
    valid = np.isfinite(values) & (values >= 0)
    if not valid.all():
        first = np.argmin(valid)
        raise ValueError(
            f"interactions must be finite and at least 0, but row {entries.row[first]}, "
            f"column {entries.col[first]} is {values[first]}"
        )
    ones = incidence(entries.row[values > 0], entries.col[values > 0], matrix.shape)
    return Interactions(ones, np.arange(matrix.shape[0]), np.arange(matrix.shape[1]))


def _time_ranks(time: Any) -> NDArray[np.intp]:
    """Each time's place from 1 among the distinct ones. Ranks, unlike floats, keep nanoseconds apart."""
    zoned = getattr(time, "dtype", None)  # with a time zone, pandas would make an object of each row
    times = np.asarray(time, zoned.base if zoned is not None and hasattr(zoned, "tz") else None)
    if times.ndim != 1:
        raise ValueError(f"time must hold one time for each pair, got shape {times.shape}")
    if times.dtype.kind in "iufMm":
        valid = times == times
    else:
        kinds = numbers.Real | datetime.date | np.datetime64
        valid = np.array([isinstance(cell, kinds) and cell == cell for cell in times], bool)
    _checks.require("time", times, valid & ~np.ma.getmask(time), "must be numbers or dates, none missing")
    try:
        return np.unique(times, return_inverse=True)[1] + 1
    except TypeError as error:
        raise ValueError(f"time must be all of one kind: {error}") from None


def _columns(pairs: Any) -> list[NDArray[Any]]:
    """The users and the items, each in its own type: a common one could round large integers."""
    is_frame = hasattr(pairs, "shape") and hasattr(pairs, "columns")
    if not is_frame:
        pairs = np.asanyarray(pairs, dtype=None if hasattr(pairs, "dtype") else object)
    shape = tuple(pairs.shape)
    if shape[:1] == (0,):
        raise ValueError("interactions has no rows")
    if len(shape) != 2 or shape[1] != 2:
        got = f"shape {shape}" if shape else f"a {type(pairs.item()).__name__}"
        raise ValueError(
            f"interactions must be [n, 2] (user, item) pairs or a sparse matrix, got {got}. {_DENSE_HINT}"
        )
    if is_frame:
        return [np.asarray(pairs[name]) for name in getattr(pairs, "column_names", pairs.columns)]
    _checks.require("interactions", pairs, ~np.ma.getmaskarray(pairs), "must have no missing values")
    return list(np.asarray(pairs).T)


def _numbered(name: str, column: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The distinct names in order, and each row's position among them."""
    if column.dtype.kind in "OUT":
        column = column.astype(object)
        kinds = set(map(type, column))
        if all(issubclass(kind, str) for kind in kinds):
            _checks.require(name, column, column != "", "must have no missing values")
            return _numbered_objects(column)
        if not all(issubclass(kind, numbers.Integral) for kind in kinds):
            _require_whole_numbers(name, column)
        try:
            column = column.astype(np.int64)
        except OverflowError:
            return _numbered_objects(column)
    elif column.dtype.kind == "f":
        _checks.require(name, column, ~np.isnan(column), "must have no missing values")
        _checks.require(name, column, _is_exact(column), _EXACT)
        column = column.astype(np.int64)
    elif column.dtype.kind not in "iu":
        hint = f". {_DENSE_HINT}" if column.dtype == bool else ""
        raise ValueError(f"{name} must be integers or text, got {column.dtype}{hint}")
    return np.unique(column, return_inverse=True)


def _numbered_objects(column: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    # Hashing is far faster than sorting every row, and fixed-width text would pad each to the longest.
    position = {name: i for i, name in enumerate(sorted(set(column)))}
    return np.array(list(position), object), np.fromiter(map(position.get, column), np.intp, len(column))


def _require_whole_numbers(name: str, cells: NDArray[Any]) -> None:
    def require(test: Any, rule: str) -> None:
        _checks.require(name, cells, np.fromiter(map(test, cells), bool, len(cells)), rule)

    # As text, because pandas' NA refuses to be compared.
    require(lambda cell: isinstance(cell, str) or str(cell) not in _MISSING, "must have no missing values")
    kind = str if isinstance(cells[0], str) else numbers.Real
    require(lambda cell: isinstance(cell, kind), "must be all integers or all text")
    require(lambda cell: isinstance(cell, numbers.Integral) or _is_exact(np.asarray(cell)), _EXACT)


def _is_exact(floats: NDArray[Any]) -> NDArray[np.bool_]:
    """Whole, and small enough that two ids cannot have been rounded to one."""
    return (floats == np.floor(floats)) & (np.abs(floats) < 2.0 ** (np.finfo(floats.dtype).nmant + 1))
