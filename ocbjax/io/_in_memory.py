"""A pandas, Polars or Arrow table as a `Table`. Arrow converts each column exactly, or else it is text."""

from typing import Any

from ocbjax.io import _sql
from ocbjax.io._table import Options, Table, described

_CATEGORIES = ("categor", "enum", "dictionary")


def open_in_memory(db: _sql.Connection, source: Any, label: str, options: Options) -> Table:
    import pyarrow

    if hasattr(type(source), "collect_schema"):  # Polars, perhaps lazy
        source = source.lazy().collect()
        header, columns = source.columns, source.get_columns()
    elif hasattr(source, "iloc") and source.ndim == 2:
        header, columns = source.columns, [column for _, column in source.items()]
    elif isinstance(source, pyarrow.Table | pyarrow.RecordBatch):
        header, columns = source.column_names, source.columns
    else:
        raise ValueError(
            "expected a path, a list of paths, or a pandas, Polars or Arrow table; "
            f"got a {type(source).__name__}"
        )
    if not columns:
        raise ValueError(f"{label} is empty")
    arrays = [_readable(db, column) for column in columns]
    db.register("given", pyarrow.table(arrays, names=_sql.aliases(len(arrays))))
    _, types, query = described(db, "given")
    return Table(
        db=db,
        label=label,
        kind="memory",
        options=options,
        names=[str(name) for name in header],
        types=types,
        source=query,
        blank=" AND ".join(f"{column} IS NULL" for column in _sql.aliases(len(types))),
        categories=frozenset(
            place
            for place, column in enumerate(columns)
            if str(getattr(column, "dtype", arrays[place].type)).lower().startswith(_CATEGORIES)
        ),
    )


def _readable(db: _sql.Connection, column: Any) -> Any:
    import duckdb
    import pyarrow

    try:
        if hasattr(column, "iloc"):
            array = pyarrow.array(column, from_pandas=True)
        else:
            array = column.to_arrow() if hasattr(column, "to_arrow") else column
        if array.type == pyarrow.float16():  # which DuckDB lacks
            array = array.cast(pyarrow.float32())
        elif getattr(array.type, "value_type", None) == pyarrow.float16() and "list" in str(array.type):
            array = array.cast(pyarrow.large_list(pyarrow.float32()))
        db.from_arrow(pyarrow.table([array[:0]], names=["column"]))
        # DuckDB would show a period or an interval as the numbers that store it.
        if "extension<pandas." not in str(array.type):
            return array
    except (pyarrow.ArrowException, OverflowError, duckdb.Error):
        pass
    values = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
    absent = column.isna() if hasattr(column, "isna") else [value is None for value in values]
    texts = [None if gap else str(value) for value, gap in zip(values, absent, strict=True)]
    return pyarrow.array(texts, pyarrow.string())
