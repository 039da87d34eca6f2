"""Several logs as one, with their columns and actions matched by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import cells

FEWEST_ROWS_TO_DIFFER = 64  # shorter discrete parts can be equal by chance


def joined(parts: Sequence[Any]) -> Any:
    """The `Logs` of all their rows, in order."""
    first = parts[0]
    parts = _with_all_actions([_in_columns(part, first.columns) for part in parts])
    if any(part.logging_probs is None for part in parts):  # such as a dict of arms beside one number
        parts = [part._replace(logging_probs=None) for part in parts]
    _require_distinct(parts)
    wanted, exact = parts[0]._description(), all(part.exact_propensities for part in parts)
    for number, part in enumerate(parts):
        for name, value in part._description().items():
            if value != wanted[name] and "propensities" not in name:
                raise ValueError(f"logs {number} have {name} {value}, but logs 0 have {wanted[name]}")
    arrays = {name: [getattr(part, name) for part in parts] for name in parts[0]._arrays()}
    return parts[0]._replace(
        **{name: _groups(each) if name == "group" else np.concatenate(each) for name, each in arrays.items()},
        exact_propensities=exact,
        _categorical=tuple(dict.fromkeys(name for part in parts for name in part._categorical)),
        _texts={code: text for part in parts for code, text in (part._texts or {}).items()},
        **{
            flag: any(getattr(part, flag) for part in parts)
            for flag in ("_actions_inferred", "_apprentice", "_estimated")
        },
    )


def _require_distinct(parts: Sequence[Any]) -> None:
    """The audit tells copied rows by their contexts, which an A/B test may lack."""
    numbers = {}
    for number, part in enumerate(parts):
        rows = tuple(hash(each.tobytes()) for each in (part.context, part.action, part.reward))
        if (
            numbers.setdefault(rows, number) != number
            and len(part) >= FEWEST_ROWS_TO_DIFFER
            and np.ptp(part.action)
        ):
            raise ValueError(
                f"logs {number} hold the same rows as logs {numbers[rows]}, which a bound would count twice"
            )


def _in_columns(logs: Any, columns: tuple[str, ...] | None) -> Any:
    if not columns or sorted(map(cells.key, logs.columns or ())) != sorted(map(cells.key, columns)):
        return logs
    places = cells.positions(columns, logs.columns, "the logs")
    categorical = set(map(cells.key, logs._categorical))
    return logs._replace(
        context=logs.context[:, places],
        columns=columns,
        _categorical=(*logs._categorical, *(name for name in columns if cells.key(name) in categorical)),
    )


def _with_all_actions(parts: list[Any]) -> list[Any]:
    """One day's file may lack an action, or list them in another order."""
    if any(part.action_features is not None for part in parts):
        return parts
    if all(part.action_names for part in parts):
        names = {}
        for name in (name for part in parts for name in part.action_names):
            names.setdefault(cells.action_key(name), name)
        place = {key: id_ for id_, key in enumerate(names)}
        ids = [[place[cells.action_key(name)] for name in part.action_names] for part in parts]
        return [
            _renumbered(part, own, len(names))._replace(action_names=tuple(names.values()))
            for part, own in zip(parts, ids, strict=True)
        ]
    count = max(part.space.n_scores for part in parts)
    return [
        _renumbered(part, range(part.space.n_scores), count)
        if part._actions_inferred and not part.action_names
        else part
        for part in parts
    ]


def _renumbered(logs: Any, ids: Sequence[int], count: int) -> Any:
    def spread(table: NDArray[Any] | None) -> NDArray[Any] | None:
        if table is None:
            return None
        wider = np.zeros((*table.shape[:-1], count), table.dtype)
        wider[..., ids] = table
        return wider

    return logs._replace(
        action=np.array([*ids, -1], np.int32)[logs.action],  # an empty slot stays empty
        space=logs.space._resized(count),
        logging_probs=spread(logs.logging_probs),
        eligible=spread(logs.eligible),
    )


def _groups(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """NumPy would join signed and unsigned ids as floats, which merges long ones."""
    if len({part.dtype.kind for part in parts}) == 1:
        return np.concatenate(parts)
    return _checks.names("group", [name for part in parts for name in part.tolist()])
