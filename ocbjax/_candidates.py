"""What a row says of its actions beside the context: which are eligible, and their features."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from ocbjax import _checks
from ocbjax._columns import cells, read


class Candidates(NamedTuple):
    """Of n rows. The fields are named as the keywords of `Logs` and of policies are."""

    eligible: Any = None  # [n, K]; or [n, L, K], for each choice of an action
    action_features: Any = None  # [n, K, f], or [K, f] for all rows

    @property
    def offered(self) -> Any:
        """[n, K]: the actions that some choice may take; or None, for all."""
        return self.eligible if np.ndim(self.eligible) < 3 else self.eligible.any(axis=1)

    @property
    def width(self) -> int | None:
        """K, if either field shows it."""
        if self.eligible is not None:
            return self.eligible.shape[-1]
        return None if self.action_features is None else self.action_features.shape[-2]

    def checked(
        self,
        rows: int,
        columns: Sequence[str] | None,
        names: Sequence[str] | None = None,
        beside: str = "context",
    ) -> Self:
        """A user's arrays, with 0 for the features of ineligible actions: a masked NaN spoils gradients."""
        eligible, features = self
        if features is None:
            _require_in_place(eligible, names)
        eligible = (
            None if eligible is None else _checked_mask(eligible)[..., _order(eligible, "columns", names)]
        )
        if isinstance(eligible, np.ndarray):
            _checks.same_rows("eligible", len(eligible), beside, rows)
        if features is None:
            return type(self)(eligible)
        if not isinstance(features, Tracer):
            features = _numbers(features, columns)[..., _order(features, "index", names), :]
        if features.ndim == 3:
            _checks.same_rows("action_features", len(features), beside, rows)
        given = type(self)(eligible, features)
        if features.shape[-2] != given.width:
            raise ValueError(
                f"action_features has {features.shape[-2]} actions but eligible has {given.width}"
            )
        if eligible is not None and features.ndim == 3:
            xp = jnp if isinstance(features, Tracer) or isinstance(eligible, Tracer) else np
            features = xp.where(given.offered[..., None], features, 0)
        if isinstance(features, np.ndarray) and not cells.all_numbers(features):
            valid = cells.valid(features) if columns else np.abs(features) <= cells.LARGEST
            _checks.require("action_features", features, valid, "must be finite (in float32)")
        return type(self)(eligible, features)

    def take(self, rows: Any) -> Self:
        """Those of some rows."""
        eligible, features = self
        return type(self)(
            None if eligible is None else eligible[rows],
            features[rows] if np.ndim(features) == 3 else features,
        )

    def keywords_for(self, method: Any) -> dict[str, Any]:
        """Those that are there, and that it takes."""
        given = {name: part for name, part in self._asdict().items() if part is not None}
        own = _parameters(method) if given else []
        takes_any = any(each.kind is each.VAR_KEYWORD for each in own)
        return {
            name: part for name, part in given.items() if takes_any or name in (each.name for each in own)
        }


def reads_features(model: Any) -> bool:
    """Whether it is called as `model(context, action_features)`: its second argument says so."""
    second = next((each for each in _parameters(model)[1:2] if each.kind <= each.POSITIONAL_OR_KEYWORD), None)
    return second is not None and (second.default is second.empty or second.name == "action_features")


def scores_of(model: Any, context: Array, action_features: Any) -> Any:
    """A model's outputs. One that reads features gets them for each row, unless it is `_pairwise`."""
    if action_features is None or not reads_features(model):
        try:
            return model(context)
        except TypeError as error:
            if reads_features(model):
                raise ValueError(
                    "the model scores each action by its features: give action_features"
                ) from error
            raise
    if action_features.ndim == 2 and not getattr(model, "_pairwise", False):
        xp = action_features.__array_namespace__()
        action_features = xp.broadcast_to(action_features, (len(context), *action_features.shape))
    return model(context, action_features)


def score_at(model: Any, context: Array, action_features: Any, action: Array) -> Array | None:
    """The scores [n] of these actions alone, if the model can skip the others."""
    if action_features is None or action.ndim > 1 or not getattr(model, "_pairwise", False):
        return None
    return model(context, features_at(action_features, action)[:, None])[:, 0]


def features_at(action_features: Any, action: Any) -> Any:
    """The features [n, f] of one action [n] in each row."""
    if action_features.ndim == 2:
        return action_features[action]
    return action_features[action.__array_namespace__().arange(len(action)), action]


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        function = getattr(inspect.unwrap(function), "to_nnx__module", function)  # a bridge takes anything
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in function may have no signature
        return []


def _order(frame: Any, axis: str, names: Sequence[str] | None) -> list[int] | slice:
    """The place of each action in a data frame whose labels are their names."""
    found = list(map(cells.action_key, cells.labels(frame, axis)))
    wanted = list(map(cells.action_key, names or ())) if found else []
    return list(map(found.index, wanted)) if found and sorted(found) == sorted(wanted) else slice(None)


def _require_in_place(eligible: Any, names: Sequence[str] | None) -> None:
    """Columns that are not all the actions' names go by position, which those that are must not belie."""
    found = cells.labels(eligible, "columns")
    if not found or len(found) != len(names or ()) or _order(eligible, "columns", names) != slice(None):
        return
    words = {cells.key(name) for name in names or () if not name.isdecimal()}
    for label, name in zip(found, names or (), strict=True):
        if cells.key(label) in words - {cells.key(name)}:
            raise ValueError(
                f"eligible has the columns {cells.listed(found, 10)}, "
                f"but the actions are {cells.listed(names or (), 10)}"
            )


def _checked_mask(eligible: Any) -> Any:
    if isinstance(eligible, Tracer):
        return eligible.astype(bool)
    mask = _checks.numeric("eligible", eligible, ndim=(2, 3))
    if mask.dtype != bool:
        _checks.require("eligible", mask, (mask == 0) | (mask == 1), "must be a mask of True and False")
    return mask.astype(bool)


def _numbers(features: Any, columns: Sequence[str] | None) -> Any:
    if columns is not None:
        features = read("action_features", features, columns).cells
    features = _checks.numeric("action_features", features, ndim=(2, 3))
    if columns is not None and features.shape[-1] != len(columns):
        raise ValueError(
            f"action_features has {features.shape[-1]} features but there are {len(columns)} action_columns: "
            f"{cells.listed(columns)}"
        )
    return features.astype(np.promote_types(features.dtype, np.float32), copy=False)
