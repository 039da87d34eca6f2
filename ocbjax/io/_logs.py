"""Logs from a file or a table."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ocbjax.io._action_ids import Actions
from ocbjax.io._log_columns import Roles
from ocbjax.io._long_form import LongForm
from ocbjax.io._table import Options
from ocbjax.logs import Logs


def read_logs(
    path: Any,
    *,
    action: str = "action",
    reward: str = "reward",
    propensity: str | float | Mapping[Any, float] = "propensity",
    context: Sequence[str] | Literal["all"] | None = None,
    group: str | None = None,
    time: str | None = None,
    request: str | None = None,
    chosen: str | None = None,
    position: str | None = None,
    reward_per: Literal["slot", "page"] | None = None,
    action_features: Sequence[str] | Literal["all"] | None = None,
    exact_propensities: bool = False,
    reward_range: tuple[float, float] = (0, 1),
    action_names: Sequence[str | int] | None = None,
    n_actions: int | None = None,
    categorical: Sequence[str] = (),
    missing: Sequence[str] = (),
    encoding: str | None = None,
    decimal: str = ".",
    skip_rows: int | None = None,
    estimate_propensities: bool = False,
) -> Logs:
    """Read logs with a row for each decision or, given `request`, a line for each candidate or slot.

    Column names match regardless of case and surrounding spaces.

    Args:
        path: a CSV, TSV or JSON Lines file, plain or ending in .gz, .bz2, .xz, .zst or .lz4; a Parquet file;
            a folder, a pattern or a list of such files; or a pandas, Polars or Arrow table.
        action: a column of names, or of ids from 0. Plainly sparse numbers, such as 10, 20 and 30, are names.
        reward, group: the columns that `Logs` describes. A reward may be Yes or No, or a percentage.
        propensity: their column; or, for an A/B test, one number or a dict with each arm's share.
        estimate_propensities: in its place, as in `Logs`: the results are then estimates, with no guarantee.
        time: a column of numbers, of dates or of ISO 8601 text, such as 2024-03-31T14:05:00+02:00.
        request: the column of each line's request. A request's lines may come in any order, and make one
            row of the logs. `action` is then the candidate's name, and only those listed are `eligible`.
            A propensity on every line that sums to 1 in each request gives `logging_probs`.
        chosen: with `request`, the column that is 1 or true on the line played. By default "chosen".
        position: in its place, for slates: the column of each line's slot, empty for a candidate that was
            not shown. A slot's propensity is its item's probability given the slots above it.
        reward_per: with `position`, whether each "slot" has a reward, or the whole "page" has one.
        action_features: with `request`, the columns that describe a candidate, or "all" as for `context`.
            If both are "all", the columns that vary within a request are the features.
        exact_propensities, reward_range: as in `Logs`.
        context: columns of numbers or text, in which values may be missing; or "all", for every named
            column with no other part. A column recorded after the action voids any certificate. Lists of
            numbers in a column x give the columns x[0], x[1] and so on.
        action_names: every action's name, in the order of their ids. By default those found, sorted.
        n_actions: in its place, the number of ids. By default one more than the largest found.
        categorical: columns whose numbers are names, as postcodes are: the action's, context or features.
            A column of a categorical type need not be listed.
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
        request=request,
        chosen=chosen,
        position=position,
        reward_per=reward_per,
        action_features=action_features,
        exact_propensities=exact_propensities,
        reward_range=reward_range,
        categorical=categorical,
        actions=Actions.stated(action_names, n_actions),
        estimate_propensities=estimate_propensities,
    )
    options = Options(encoding=encoding, decimal=decimal, skip_rows=skip_rows, missing=missing)
    with roles.opened(path, options) as (roles, table):
        logs = roles.read(table) if request is None else LongForm.read(table, roles).logs()
    return logs._with_estimated_propensities() if estimate_propensities else logs
