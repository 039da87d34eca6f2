"""What a user passes beside the logs, read in one way, with a warning wherever another way is possible."""

import dataclasses
import warnings
from typing import Any, Self

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _checks, _devices
from ocbjax._columns import cells
from ocbjax.evaluation._matching import Always
from ocbjax.evaluation._slots import require_slots
from ocbjax.evaluation._targets import Target
from ocbjax.evaluation._terms import Role
from ocbjax.logs import Logs
from ocbjax.models import is_predictor
from ocbjax.objectives import BySlot, capped_weights
from ocbjax.policies import Policy
from ocbjax.streams import LogStream

Baseline = Target | int | str

_CLEAR_SIGN = 3.5  # standard errors


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Policies, functions, or arrays with a row for each row of the logs.

    Attributes:
        doubts: what may have been misread. They withhold Deploy.
        by_slot: the estimator that weighs a slate's slots, if something is assumed of them.
    """

    target: Any = None
    baseline: Any = None
    reward_model: Any = None
    doubts: tuple[str, ...] = ()
    by_slot: BySlot | None = None

    @classmethod
    def of(
        cls, logs: Logs | LogStream, like: Logs, mesh: Mesh | None, *, by_slot: Any = None, **given: Any
    ) -> Self:
        """`like` is some rows of the logs."""
        by_slot = by_slot and by_slot._sized(like.space.slots)
        with _devices.failing_together(mesh):
            inputs = dataclasses.replace(cls._read(logs, like, given), by_slot=by_slot)
        if by_slot is not None:
            require_slots(by_slot, like)
        for doubt in inputs.doubts:
            warnings.warn(doubt, stacklevel=3)
        return inputs

    @classmethod
    def _read(cls, logs: Logs | LogStream, like: Logs, given: dict[str, Any]) -> Self:
        baseline = given.get("baseline")
        if not (baseline is None or isinstance(baseline, Policy) or np.ndim(baseline)):
            given["baseline"] = _always(baseline, like)
        doubts: list[str] = []
        for name, value in given.items():
            if value is None or isinstance(value, Policy) or callable(value):
                continue
            if is_predictor(value):
                how = "fit_reward_model(other_logs, model=...)"
                how = how if name == "reward_model" else "Holdout(learner=...).fit(other_logs, key)"
                raise ValueError(f"the {name} cannot be a {type(value).__name__} here: pass {how}")
            if isinstance(logs, LogStream):
                wanted = "a function of contexts" if name == "reward_model" else "a policy"
                raise ValueError(f"a stream needs {wanted} as the {name}, got a {type(value).__name__}")
            given[name], doubt = by_labels(name, value, like)
            if np.ndim(given[name]):
                _checks.same_rows(name, len(given[name]), "the logs", len(logs))
            doubts += filter(None, (doubt, _doubt_of_vector(name, given[name], logs)))
        return cls(**given, doubts=tuple(doubts))

    @property
    def policies(self) -> dict[Role, Any]:
        return (
            {"target": self.target}
            if self.baseline is None
            else {"target": self.target, "baseline": self.baseline}
        )

    def take(self, rows: NDArray[np.bool_]) -> Self:
        arrays = {name: part[rows] for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        return dataclasses.replace(self, **arrays)

    def rival(self, like: Logs) -> str:
        """What the target is compared with, in words."""
        if not isinstance(self.baseline, Always):
            return "the logger" if self.baseline is None else "the baseline"
        action = self.baseline.action
        return f"always playing {like.action_names[action] if like.action_names else action!r}"


def by_labels(name: str, table: Any, logs: Logs) -> tuple[Any, str | None]:
    """An array, with a frame's columns in the order of the actions that they name; and any doubt of that."""
    labels = getattr(table, "column_names", getattr(table, "columns", None))
    if labels is None:
        return table if np.ndim(table) == 0 else _checks.numeric(name, table, ndim=np.ndim(table)), None
    array, numerals = _checks.numeric(name, table, ndim=2), list(map(str, range(len(labels))))
    labels = [cells.action_key(str(label)) for label in labels]
    actions = list(map(cells.action_key, logs.action_names or numerals))
    unlabelled = [label.removeprefix("column_") for label in labels] == numerals  # by pandas or Polars
    if sorted(labels) == sorted(actions):
        array = array[:, [labels.index(action) for action in actions]]
        sure = labels == actions or not unlabelled
    else:
        sure = unlabelled or not (logs.action_names or set(labels) & set(actions))
    if sure or len(labels) != len(actions):  # the wrong width is refused later
        return array, None
    return array, (
        f"The columns of {name}, {cells.listed(labels, 5)}, may not be matched with the right actions, "
        f"{cells.listed(actions, 5)}. Name them after the actions, in that order, or pass an array."
    )


def _doubt_of_vector(name: str, vector: Any, logs: Logs) -> str | None:
    """A classifier's predictions of 0 and 1 would pass for probabilities."""
    if np.ndim(vector) != 1 or logs.action.ndim != 1 or vector.dtype.kind not in "iub":
        return None
    if vector.dtype.kind == "b":
        # Unlike a choice between two actions, a mask such as `action == 1` depends on the logged one.
        signed = vector * (2 * logs.action - 1) * capped_weights(-logs.log_propensity)
        if logs.n_actions != 2 or signed.sum() ** 2 >= _CLEAR_SIGN**2 * (signed**2).sum():
            return None
    advice = "If it holds chosen actions, pass np.eye(n_actions)[chosen]; if probabilities, pass floats"
    if vector.max() > 1:
        raise ValueError(f"{name} must be in [0, 1], but holds {vector.max()}. {advice}")
    return f"The {name} holds only 0 and 1, which were read as probabilities of the logged actions. {advice}."


def _always(action: Any, logs: Logs) -> Always:
    """Text is a name. A number is a name or an id, and must not be both."""
    names = [cells.action_key(name) for name in logs.action_names or ()]
    key = cells.action_key(str(action))
    found = {names.index(key)} if key in names else set()
    if key.isdecimal() and int(key) < logs.n_actions and not (names and isinstance(action, str)):
        found.add(int(key))
    if len(found) > 1:
        raise ValueError(f"baseline={action} is one action's id and another's name: give the name as text")
    if logs.action.ndim > 1 or not found:
        known = cells.listed(names, 5) if names else str(logs.space)
        raise ValueError(
            f"baseline must be a policy, a table or one of the logs' actions ({known}), got {action!r}"
        )
    return Always(found.pop(), logs.n_actions)
