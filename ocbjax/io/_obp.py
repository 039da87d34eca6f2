"""Open Bandit Pipeline's `bandit_feedback`, and the Open Bandit Dataset's CSV."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._columns import cells
from ocbjax.io._action_ids import Actions
from ocbjax.io._files import Paths
from ocbjax.io._log_columns import Roles
from ocbjax.io._table import Options
from ocbjax.logs import Logs
from ocbjax.spaces import Slates

_OBD_CONTEXT = ("position", *(f"user_feature_{number}" for number in range(4)))


def from_obp(
    bandit_feedback: Mapping[str, Any],
    *,
    reward_range: tuple[float, float] = (0, 1),
    exact_propensities: bool = False,
) -> Logs:
    """The logs in Open Bandit Pipeline's dictionary, in the same order.

    `pscore` is the probability of an action at its position, so a policy must know the position: if there
    are several, the context gains a 0/1 feature for each. `pi_b`, if present, gives `logging_probs`.
    obp's `action_dist` becomes the target `action_dist[np.arange(n), :, position]`. Feedback with a
    `slate_id` gives `spaces.Slates`, whose propensities come from `pscore_cascade`.

    >>> from_obp({"n_actions": 3, "action": [0, 2], "reward": [1, 0], "pscore": [0.5, 0.25]})
    Logs(rows=2, features=0, n_actions=3, reward_range=(0.0, 1.0), grouped=False)
    """
    if not isinstance(bandit_feedback, Mapping):
        raise ValueError(f"bandit_feedback must be a dictionary, got a {type(bandit_feedback).__name__}")
    given = {key: value for key, value in bandit_feedback.items() if value is not None}
    if "slate_id" in given:
        return _slates(given, reward_range=reward_range, exact_propensities=exact_propensities)
    _require_keys(given, "n_actions", "action", "reward", "pscore")
    rows = len(_checks.numeric("action", given["action"], ndim=1))
    pscore = _column(given, "pscore", rows, ndim=1)
    _checks.require("pscore", pscore, (pscore > 0) & (pscore <= 1), "must be in (0, 1]")
    context = _column(given, "context", rows, ndim=2) if "context" in given else np.zeros((rows, 0), bool)
    pi_b = _column(given, "pi_b", rows, ndim=3) if "pi_b" in given else None
    position = _column(given, "position", rows, ndim=1) if "position" in given else np.zeros(rows, int)
    position = _checks.ids(
        "position", position, ndim=1, low=0, count=2**31 if pi_b is None else pi_b.shape[2]
    )
    if position.any():
        slots = int(position.max()) + 1
        _checks.fits("the positions' features", rows, slots, "number the positions from 0, without gaps")
        context = np.hstack([context, position[:, None] == np.arange(slots)])
    return Logs(
        context=context,
        action=given["action"],
        reward=given["reward"],
        propensity=pscore,
        n_actions=given["n_actions"],
        reward_range=reward_range,
        exact_propensities=exact_propensities,
        logging_probs=None if pi_b is None else pi_b[np.arange(rows), :, position],
    )


def _slates(given: Mapping[str, Any], **options: Any) -> Logs:
    _require_keys(given, "n_unique_action", "action", "reward", "position", "pscore_cascade")
    rows, size = len(given["slate_id"]), int(np.max(given["position"])) + 1
    names = "slate_id", "position", "action", "reward", "pscore_cascade"
    slate, position, *columns = (_column(given, name, rows, ndim=1) for name in names)
    place = np.arange(rows) % size
    in_order = (position == place) & (slate == slate[np.arange(rows) - place]) & (rows % size == 0)
    _checks.require("position", position, in_order, f"must run from 0 to {size - 1} in every slate")
    _checks.require("pscore_cascade", columns[2], columns[2] > 0, "must be positive")
    action, reward, so_far = (column.reshape(-1, size) for column in columns)
    return Logs(
        context=given.get("context"),
        action=action,
        reward=reward,
        log_propensity=np.diff(np.log(so_far), prepend=0),
        space=Slates(given["n_unique_action"], size),
        **options,
    )


def _require_keys(given: Mapping[str, Any], *keys: str) -> None:
    for key in keys:
        if key not in given:
            raise ValueError(f"bandit_feedback has no {key!r}; found {cells.listed(list(given)) or 'none'}")


def _column(given: Mapping[str, Any], key: str, rows: int, *, ndim: int) -> NDArray[Any]:
    values = _checks.numeric(key, given[key], ndim=ndim)
    _checks.same_rows(key, len(values), "action", rows)
    return values


def read_obd(
    path: Paths,
    *,
    context: Sequence[str] | str | None = _OBD_CONTEXT,
    n_actions: int | None = None,
    time: str | None = "timestamp",
    exact_propensities: bool = False,
) -> Logs:
    """Read a campaign of the Open Bandit Dataset, such as `bts/men/men.csv`, in the file's order.

    Args:
        path: the CSV file, compressed or not.
        context: as in `read_logs`. By default the position and the four user features. Keep the position:
            a propensity is the probability of an item at its position. It counts from 1, as in the file.
        n_actions: the campaign's number of items. By default one more than the largest `item_id`.
        time: as in `read_logs`, if the file has that column: the Thompson sampling logger learned as it went.
            The rows of one page share a time, and are one group. The dataset does not say who saw a page.
        exact_propensities: as in `Logs`.
    """
    roles = Roles(
        action="item_id",
        reward="click",
        propensity="propensity_score",
        context=context,
        group=None,
        time=None,
        exact_propensities=exact_propensities,
        actions=Actions.stated(None, n_actions),
        action_codes=False,
    )
    with roles.opened(path, Options()) as (roles, table):
        if time != "timestamp" or time in map(cells.key, table.names):
            roles = dataclasses.replace(roles, time=time)
        logs = roles.read(table)
    return logs if logs.time is None else logs._replace(group=logs.time.view("i8"))
