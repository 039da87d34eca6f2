"""Logs from a file or a table."""

from collections.abc import Sequence
from typing import Any, Literal

from ocbjax.io._action_ids import Actions
from ocbjax.io._log_columns import Roles
from ocbjax.io._open_table import open_table
from ocbjax.io._table import Options
from ocbjax.logs import Logs


def read_logs(
    path: Any,
    *,
    action: str = "action",
    reward: str = "reward",
    propensity: str = "propensity",
    context: Sequence[str] | Literal["all"] | None = None,
    group: str | None = None,
    time: str | None = None,
    exact_propensities: bool = False,
    reward_range: tuple[float, float] = (0, 1),
    action_names: Sequence[str | int] | None = None,
    n_actions: int | None = None,
    categorical: Sequence[str] = (),
    missing: Sequence[str] = (),
    encoding: str | None = None,
    decimal: str = ".",
    skip_rows: int | None = None,
) -> Logs:
    """Read logs, one decision to a row. Column names match regardless of case and surrounding spaces.

    Args:
        path: a CSV, TSV or JSON Lines file, plain or ending in .gz, .bz2, .xz or .zst; a Parquet file;
            or a pandas, Polars or Arrow table.
        action: a column of names, or of ids from 0.
        reward, propensity, group: the columns that `Logs` describes.
        time: a column of numbers, of dates or of ISO 8601 text, such as 2024-03-31T14:05:00+02:00.
        exact_propensities, reward_range: as in `Logs`.
        context: columns of numbers or text, in which values may be missing; or "all", for every named
            column with no other part. A column recorded after the action voids any certificate.
        action_names: every action's name, in the order of their ids. By default those found, sorted.
        n_actions: in its place, the number of ids. By default one more than the largest found.
        categorical: context columns, or the action column, whose numbers are names, as postcodes are.
        missing: more ways to write a missing value, besides an empty cell, NA, N/A, NaN, null and None.
        encoding: of a text file, by Python's name for it. By default UTF-8.
        decimal: "." or ",".
        skip_rows: the number of lines above the header of a delimited file.

    Returns:
        Logs whose `context` is [n, columns], with their `columns` and any `action_names`.

    Raises:
        ValueError: naming the file, the column, the first bad row (from 1, after the header) and its value.
    """
    roles = Roles(
        action=action,
        reward=reward,
        propensity=propensity,
        context=context,
        group=group,
        time=time,
        exact_propensities=exact_propensities,
        reward_range=reward_range,
        categorical=categorical,
        actions=Actions.stated(action_names, n_actions),
    )
    options = Options(encoding=encoding, decimal=decimal, skip_rows=skip_rows, missing=missing)
    with open_table(path, options, roles.wanted) as table:
        return roles.read(table)
