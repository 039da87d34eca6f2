"""The rows of a table, as a policy takes them."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax._candidates import Candidates
from ocbjax._columns import Column, Schema, cells
from ocbjax._encoding import ActionEncoder
from ocbjax.io import _sql
from ocbjax.io._action_ids import Actions
from ocbjax.io._open_table import open_table
from ocbjax.io._requests import Requests, id_columns
from ocbjax.io._table import NUMERIC, Loaded, Options, Table

_LongForm = tuple[Any, str, str]  # a policy, and the columns of the request and the candidate


class Offers(NamedTuple):
    """See `read_candidates`."""

    request: NDArray[np.object_]
    action: NDArray[np.object_]
    line: NDArray[np.intp]
    context: NDArray[np.float64]
    eligible: NDArray[np.bool_]
    action_features: NDArray[np.float64] | None


class Rows(NamedTuple):
    """A table's `header` and `cells` as text, less any guard on formulas, and each decision's `context`."""

    header: list[str]
    cells: list[tuple[str | None, ...]]
    context: NDArray[np.float64]
    offers: Offers | None


def read_contexts(
    path: Any,
    policy: Any,
    *,
    missing: Sequence[str] = (),
    encoding: str | None = None,
    decimal: str = ".",
    skip_rows: int | None = None,
) -> NDArray[np.float64]:
    """The contexts [n, len(policy.columns)] that `policy.probs`, `log_prob` and `sample` take.

    Columns are found by name, and others are ignored. Missing values are allowed, and so are
    unseen categories, with a warning.

    Args:
        path: a file or a table, as in `read_logs`. A delimited file's blank rows are skipped.
        policy: learned from logs with named columns.
        missing, encoding, decimal, skip_rows: as in `read_logs`.
    """
    options = Options(encoding=encoding, decimal=decimal, skip_rows=skip_rows, missing=missing)
    feature_columns_of(policy, long_form=False)
    return _read(path, columns_of(policy), options, None, keep_text=False).context


def read_candidates(
    path: Any,
    policy: Any,
    *,
    request: str = "request",
    action: str = "action",
    missing: Sequence[str] = (),
    encoding: str | None = None,
    decimal: str = ".",
    skip_rows: int | None = None,
) -> Offers:
    """`read_contexts` for a table with a line for each request and candidate.

    A policy that knows actions by name is never offered one that it does not know.

    Args:
        request, action: the columns that name each line's request and candidate.

    Returns:
        A record with a row for each request, in the order of their ids. The policy's methods take its
        `context`, `eligible` and `action_features`. `request` [n] holds the ids, as text. For each of the
        policy's actions, `action` [n, K] is the candidate's name and `line` [n, K] its row of the table,
        from 0; they are None and -1 where there is none.

    Raises:
        ValueError: naming a request with a repeated candidate, or with none that the policy knows.
    """
    options = Options(encoding=encoding, decimal=decimal, skip_rows=skip_rows, missing=missing)
    offers = _read(path, columns_of(policy), options, (policy, request, action), keep_text=False).offers
    assert offers is not None
    return offers


def read_rows(
    path: Any, columns: Sequence[Column], long_form: _LongForm | None = None, **options: Any
) -> Rows:
    """`read_contexts` or `read_candidates`, with every column as it was written, for copying to an output."""
    return _read(path, columns, Options(**options), long_form, keep_text=True)


def _read(
    path: Any, columns: Sequence[Column], options: Options, long_form: _LongForm | None, *, keep_text: bool
) -> Rows:
    policy, *ids = long_form or (None,)
    inputs = [*columns, *feature_columns_of(policy, long_form=True)]
    names = [column.name for column in inputs]
    with open_table(path, options, [*ids, *names]) as table:
        if table.kind == "memory":  # the caller will match the actions with the table's rows
            table = dataclasses.replace(table, blank="false")
        places, keys = table.places(names), table.places(ids)
        fitted = dict(zip(places, inputs, strict=True))
        _warn_of_longer_lists(table, places)
        selected = {f"x{place}": table.cell(place, _reading(column)) for place, column in fitted.items()}
        copied = {f"t{place}": _written(table, place) for place in range(len(table.header) * keep_text)}
        exact = keys + [place for place, column in fitted.items() if column.knows_long_ids]
        loaded = table.load(selected | copied | (id_columns(*keys) if keys else {}), exact)
        read, offers = functools.partial(_as_in_training, fitted), None
        if keys:
            requests = Requests.of(loaded, *keys)
            offers = _offers(requests, policy, keys[1], places[: len(columns)], places[len(columns) :], read)
        context = offers.context if offers else loaded.matrix(places, read)
        texts = table.texts([place for place, column in fitted.items() if column.categories])
        Schema(tuple(columns), None).warn_of_new(context, texts)
        if offers and offers.action_features is not None:
            described = Schema(tuple(inputs[len(columns) :]), None)
            described.warn_of_new(offers.action_features[offers.eligible], texts)
        query = f"SELECT {', '.join(copied)} FROM loaded WHERE NOT blank"
        return Rows(
            list(table.header), table.db.execute(query).fetchall() if keep_text else [], context, offers
        )


def _reading(column: Column) -> _sql.Reading:
    if column.kind == "category":
        return "id" if column.long_ids_as_text else "category"
    return "answer" if column.fill in (0, 0.5, 1) else "any"  # the medians of true and false


def _written(table: Table, place: int) -> str:
    """The SQL for a cell as text, with the table's decimal mark."""
    text = f"c{place}::VARCHAR"
    numeric = NUMERIC.fullmatch(table.types[place])
    return f"replace({text}, '.', {_sql.literal(table.options.decimal)})" if numeric else text


def _warn_of_longer_lists(table: Table, places: Sequence[int]) -> None:
    for place, elements in table.elements.items():
        if (read := len(set(elements).intersection(places))) < len(elements):
            warnings.warn(
                f"{table.label}: column {table.names[place]!r} has lists of {len(elements)} values, of which "
                f"the policy reads {read}",
                stacklevel=4,
            )


def _as_in_training(fitted: dict[int, Column], loaded: Loaded, place: int) -> NDArray[np.float64]:
    column, values = fitted[place], loaded.array(f"x{place}")
    if column.kind == "number":
        valid = (np.abs(values) <= cells.LARGEST) | (np.isnan(values) & (column.fill is not None))
        loaded.require(place, valid, "must be a number, as in training")
    loaded.require(place, ~np.isinf(values), "must be finite")
    return values


def _offers(
    requests: Requests, policy: Any, action: int, context: list[int], features: list[int], read: Any
) -> Offers:
    loaded = requests.loaded
    if not Candidates(eligible=True).keywords_for(policy.sample):
        raise ValueError(f"a {type(policy).__name__} policy cannot keep to a request's candidates")
    if features:
        column, width = requests.packed(), int(requests.total().max(initial=1))
    else:
        names = policy.action_names
        width = len(names) if names else policy._n_scores(np.zeros((1, len(context))))
        texts, which = loaded.distinct("action")
        column = Actions(width, names, inferred=False).ids(texts)[which]
        known = f"It knows {cells.listed(names, 5) if names else f'ids from 0 to {width - 1}'}"
        valid = requests.total(column >= 0)[requests.row] > 0
        requests.require(action, valid, "must name a candidate that the policy knows", known)
    requests.require_room(width, max(len(features), 1), "pass fewer requests at a time")
    rows = requests.rows(context, "The policy reads it as context")
    line = requests.spread(column, width, np.arange(loaded.rows), -1)
    return Offers(
        request=rows.array("request"),
        action=requests.spread(column, width, loaded.array("action"), None),
        line=line,
        context=rows.matrix(context, read),
        eligible=line >= 0,
        action_features=requests.features(column, width, features, read) if features else None,
    )


def feature_columns_of(policy: Any, *, long_form: bool) -> tuple[Column, ...]:
    """The columns that it needs of every candidate, which only a table in the long form has."""
    encoder = getattr(policy, "action_encoder", None)
    if not isinstance(encoder, ActionEncoder) or encoder.table is not None:
        return ()
    if encoder.schema.columns is None:
        raise ValueError(
            "the policy has no names for its action features: learn it from `read_logs` or "
            "Logs(action_columns=...), or pass it arrays in Python"
        )
    if not long_form:
        raise ValueError(
            f"the policy ranks candidates by {cells.listed(policy.action_columns, 5)}, so it needs a table "
            "with a line for each request and candidate: use read_candidates"
        )
    return encoder.schema.columns


def columns_of(policy: Any) -> tuple[Column, ...]:
    schema = getattr(policy, "_schema", None)
    if schema is None or schema.columns is None:
        raise ValueError(
            "the policy has no column names to look for: learn it from `read_logs` or Logs(columns=...), "
            "or pass it an array"
        )
    return schema.columns
