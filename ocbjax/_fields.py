"""The checks of each field of `Logs` on its own."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks
from ocbjax._columns import cells, read_context
from ocbjax.spaces import ActionSpace, Labels, OneOf

_FEWEST_ROWS_TO_LOOK_ONE_HOT = 20
SUMMED = 1e-6  # how far above 1 rounding may lift a sum of probabilities


def floats(values: NDArray[Any]) -> NDArray[np.floating]:
    """A copy wide enough to lose nothing: a timestamp would not survive float32."""
    return values.astype(np.promote_types(values.dtype, np.float32))


def checked_context(
    context: Any, rows: int, columns: Sequence[str] | None, categorical: Sequence[str]
) -> tuple[NDArray[np.floating], dict[float, str] | None]:
    """A copy as cells, and the text of its commonest codes."""
    context = np.zeros((rows, 0)) if context is None else context
    if columns is None:
        return floats(_checks.finite_matrix("context", context)), None
    found = read_context(context, columns, [name in categorical for name in columns])
    return floats(found.cells), found.texts


def require_no_stray_text(
    rows: NDArray[Any], columns: Sequence[str], categorical: Sequence[str], texts: dict[float, str]
) -> None:
    """As in the readers: one slip would otherwise turn a column of numbers into categories."""
    for name, values in zip(columns, rows.T, strict=True):
        text = cells.is_text(values)
        if name not in categorical and 0 < 2 * text.sum() <= (~np.isnan(values)).sum():
            raise ValueError(
                f"column {name!r} holds mostly numbers, but row {text.argmax()} is "
                f"{cells.shown(values[text.argmax()].item(), texts)!r}. "
                "Correct it, or give the column a categorical type"
            )


def action_ids(action: Any, names: Sequence[str] | None) -> NDArray[Any]:
    """Numbers are ids already. Text is a name, or empty for an empty slot."""
    given = np.asarray(action, None if hasattr(action, "dtype") else object)
    if not (given.size and given.dtype.kind in "OUT" and all(isinstance(each, str) for each in given.flat)):
        return _checks.numeric("action", action, ndim=(1, 2))
    if not names:
        raise ValueError(f"action must hold numbers, but row 0 is {str(given.flat[0])!r}: give action_names")
    known = {"": -1} | {cells.action_key(name): id_ for id_, name in enumerate(names)}
    distinct, which = np.unique(given, return_inverse=True)
    ids = np.array([known.get(cells.action_key(name), -2) for name in distinct.tolist()], np.int32)[which]
    ids = _checks.numeric("action", ids.reshape(given.shape), ndim=(1, 2))
    _checks.require("action", given, ids > -2, f"must be one of {cells.listed(names, 10)}")
    return ids


def checked_action(
    given: NDArray[Any], n_actions: int | None, space: ActionSpace | None
) -> tuple[NDArray[np.int32], ActionSpace]:
    if len(given) == 0:
        raise ValueError("action has no rows: logs need at least one")
    if space is None:
        space = OneOf(_checks.count("n_actions", n_actions)) if given.ndim == 1 else _labels(given, n_actions)
    elif not isinstance(space, ActionSpace) or isinstance(space, type) or not isinstance(space, Hashable):
        raise ValueError(f"space must be a frozen ActionSpace, such as spaces.Labels(3), got {space!r}")
    elif n_actions not in (None, space.n_actions, space.n_scores) or given.shape[1:] != space.shape[:-1]:
        raise ValueError(f"action of shape {given.shape} with n_actions={n_actions} does not fit {space!r}")
    return space.checked(given), space


def _labels(action: NDArray[Any], n_actions: int | None) -> Labels:
    """The space of 0/1 rows, unless they seem to mean something else."""
    n_labels = action.shape[1]
    if n_labels < 2:
        raise ValueError(f"action must be [n] ids or have a column for each label, got shape {action.shape}")
    if n_actions not in (None, n_labels, 2**n_labels):
        raise ValueError(
            f"action has {n_labels} labels, which n_actions={n_actions} does not fit: leave it out "
            "or, for slates, give space=spaces.Slates(...)"
        )
    one_hot = len(action) >= _FEWEST_ROWS_TO_LOOK_ONE_HOT and (action.sum(axis=1) == 1).all()
    if one_hot and n_actions != 2**n_labels:
        raise ValueError(
            "action looks one-hot: pass action.argmax(axis=1) or, if its rows are sets of labels, "
            f"n_actions=2**{n_labels}"
        )
    return Labels(n_labels)


def checked_range(reward_range: tuple[float, float]) -> tuple[float, float]:
    limits = _checks.numeric("reward_range", reward_range, ndim=1)
    if len(limits) != 2 or not -np.inf < limits[0] < limits[1] < np.inf:
        raise ValueError(f"reward_range must be (low, high), finite with low < high, got {reward_range!r}")
    return float(limits[0]), float(limits[1])


def _by_slot(name: str, values: ArrayLike, empty: NDArray[np.bool_] | None, if_empty: float) -> NDArray[Any]:
    """A column [n]; or, given the `empty` slots of slates, one for each slot."""
    if empty is None:
        return _checks.numeric(name, values, ndim=1)
    given = _checks.numeric(name, values, ndim=(1, 2))
    if given.shape != empty.shape:
        raise ValueError(f"{name} must have an entry for each slot, {empty.shape}, got shape {given.shape}")
    _checks.require(name, given, ~empty | (given == if_empty), f"must be {if_empty} in an empty slot")
    return given


def checked_reward(reward: ArrayLike, reward_range: tuple[float, float], empty: Any) -> NDArray[np.float64]:
    by_slot = empty is not None and _checks.numeric("reward", reward, ndim=(1, 2)).ndim == 2
    given, (low, high) = _by_slot("reward", reward, empty if by_slot else None, 0), reward_range
    empty = by_slot and empty
    # Compared in the rewards' own type, in which a float32 0.1 is not above a limit of 0.1.
    _checks.require(
        "reward",
        given,
        (given >= low) & (given <= high) | empty,
        f"must be within reward_range {reward_range}",
    )
    return np.where(empty, 0, given.astype(np.float64).clip(low, high))


def checked_log_propensity(
    propensity: ArrayLike | None, log_propensity: ArrayLike | None, empty: Any
) -> NDArray[np.float64]:
    if propensity is not None and log_propensity is None:
        given = _by_slot("propensity", propensity, empty, 1)
        _checks.require("propensity", given, (given > 0) & (given <= 1 + SUMMED), "must be in (0, 1]")
        return np.minimum(np.log(given.astype(np.float64)), 0)
    if log_propensity is not None and propensity is None:
        given = _by_slot("log_propensity", log_propensity, empty, 0)
        _checks.require(
            "log_propensity", given, np.isfinite(given) & (given <= SUMMED), "must be finite and at most 0"
        )
        return np.minimum(given.astype(np.float64), 0)
    raise ValueError(
        "give exactly one of propensity and log_propensity or, if none was logged, estimate_propensities=True"
    )
