"""The record of a past policy's decisions, checked once on the host."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks, _fields, _propensities
from ocbjax._candidates import Candidates
from ocbjax._chunks import in_chunks, rows_at_once
from ocbjax._coded import Coded
from ocbjax._columns import Sparse, cells, named_columns
from ocbjax._joining import joined
from ocbjax._splits import choose_units, cut_in_time, held_share, place_in_group
from ocbjax._times import checked_times
from ocbjax.batch import Batch, Shared, Source
from ocbjax.spaces import ActionSpace, Labels, Slates


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Logs:
    """What a logging policy saw, did and earned. It holds read-only copies of the arrays.

    Args:
        context: [n, features], known before the action was chosen. None means no features. A data frame
            gives its labels as `columns`, and its categorical columns stay categories.
        action: [n], ids from 0 to `n_actions - 1`, or text from `action_names`; or, for multi-label logs,
            0/1 rows [n, n_labels].
        reward: [n], larger being better.
        propensity: [n], the probability in (0, 1] with which the logger chose that action. For an A/B test,
            one number, or a dict with the share of each action, by name or id.
        log_propensity: its logarithm, in its place.
        estimate_propensities: in place of both, if none was logged. A cross-fitted classifier predicts the
            action from the context, so the logger must have used nothing else. `evaluate` then gives an
            estimate with no guarantee, and no certificate holds.
        n_actions: the number of actions, logged or not. Multi-label logs have 2^n_labels; they take
            that number, n_labels or nothing.
        reward_range: the least and the most that a reward could have been.
        group: [n], numbers or text: the user or replayed context of each row. Rows of one group
            may depend on each other. Without `time`, they must be in the order in which they happened.
        time: [n], numbers or dates: when each action was chosen. Give it if the logger learned as it went,
            or was retrained. Every split then holds out the latest rows.
        logging_probs: [n, n_actions], the logger's probability of every action; or [n, n_labels], that
            of every label, if it drew them independently.
        columns: a name for each column of `context`, which may then hold text and missing values (None or
            NaN). `logs.context` keeps a number as it is, a missing value as NaN, and text as a code that
            only a policy learned from such logs can read.
        action_names: a name for each id; `n_actions` may then be left out. A learned policy keeps both
            kinds of name, and is matched with other logs by them.
        space: the kind of action, in place of `n_actions`. By default `spaces.OneOf` for ids, and
            `spaces.Labels` for 0/1 rows. With `spaces.Slates`, `action` and `propensity` are [n, L], and
            `reward` is too, or [n]; `reward_range` is of one entry. `logging_probs` are then the first slot's
            [n, n_items], of a Plackett-Luce logger.
        exact_propensities: your word that they were not rounded. Otherwise a bound pays for the rounding
            that their decimals allow.
        eligible: a mask [n, n_actions] of the actions that each row could play. No policy leaves it.
        action_features: [n_actions, f], or [n, n_actions, f] if each row has its own candidates. A learned
            policy then knows an action by its features alone, and takes any number of them in any order.
            Those of ineligible actions are kept as 0. With either array, `n_actions` may be left out.
        action_columns: as `columns`, for `action_features`.

    Raises:
        ValueError: naming the field, the first bad row and its value.

    >>> Logs(action=[0, 1], reward=[1, 0], propensity=[0.5, 0], n_actions=2)
    Traceback (most recent call last):
    ValueError: propensity must be in (0, 1], but row 1 is 0.0
    """

    context: NDArray[np.floating]
    action: NDArray[np.int32]
    reward: NDArray[np.float64]
    log_propensity: NDArray[np.float64]
    space: ActionSpace
    reward_range: tuple[float, float]
    group: NDArray[Any] | None
    time: NDArray[Any] | None
    exact_propensities: bool
    logging_probs: NDArray[np.floating] | None
    columns: tuple[str, ...] | None
    action_names: tuple[str, ...] | None
    eligible: NDArray[np.bool_] | None
    action_features: NDArray[np.floating] | None
    action_columns: tuple[str, ...] | None
    # Of slates, once `_whole` has put their sums in `reward` and `log_propensity`.
    _slot_reward: NDArray[np.float64] | None
    _slot_log_propensity: NDArray[np.float64] | None
    _categorical: tuple[str, ...]  # the columns, of either kind, whose numbers are names
    _actions_inferred: bool  # whether the actions are merely those that a table happened to hold
    _texts: Mapping[float, str] | None = None  # for the codes of the commonest text, to print them by
    _sparse: Sparse | None = None  # for logs in which an absent feature is 0
    _estimated: bool = False  # whether the propensities were estimated
    _apprentice: bool = False  # whether rewards may say only that the action agreed with another policy's

    def __init__(
        self,
        *,
        context: ArrayLike | None = None,
        action: ArrayLike,
        reward: ArrayLike,
        propensity: ArrayLike | Mapping[Any, float] | None = None,
        log_propensity: ArrayLike | None = None,
        n_actions: int | None = None,
        reward_range: tuple[float, float] = (0, 1),
        group: ArrayLike | None = None,
        logging_probs: ArrayLike | None = None,
        columns: Sequence[str] | None = None,
        action_names: Sequence[str | int] | None = None,
        space: ActionSpace | None = None,
        time: ArrayLike | None = None,
        exact_propensities: bool = False,
        eligible: ArrayLike | None = None,
        action_features: ArrayLike | None = None,
        action_columns: Sequence[str] | None = None,
        estimate_propensities: bool = False,
    ) -> None:
        labels, categorical = named_columns(context)
        inferred = columns is None
        columns = labels if inferred else cells.distinct_names("columns", columns, ignore_case=True)
        described, kinds = named_columns(action_features)
        action_columns = described if action_columns is None else action_columns
        if action_names is not None:
            action_names = cells.distinct_names("action_names", action_names)
            n_actions = len(action_names) if n_actions is None and space is None else n_actions
        if action_columns is not None:
            action_columns = cells.distinct_names("action_columns", action_columns, ignore_case=True)
            if action_features is None:
                raise ValueError("action_columns name the columns of action_features, which is missing")
        kinds = set(map(cells.key, categorical + kinds))
        categorical = tuple(
            name for name in (columns or ()) + (action_columns or ()) if cells.key(name) in kinds
        )
        action = _fields.action_ids(action, action_names)
        candidates = Candidates(eligible, action_features).checked(
            len(action), action_columns, action_names, "action"
        )
        action, space = _fields.checked_action(
            action, candidates.width if n_actions is None and space is None else n_actions, space
        )
        if action_names is not None and action.ndim > 1 and not space.slots:
            raise ValueError("action_names name single actions, not the labels of multi-label logs")
        if action_names is not None and len(action_names) != space.n_scores:
            raise ValueError(f"action_names has {len(action_names)} names but {space}")
        reward_range = _fields.checked_range(reward_range)
        empty = action < 0 if space.slots else None
        rows, texts = _fields.checked_context(context, len(action), columns, categorical)
        if inferred and texts:
            _fields.require_no_stray_text(rows, columns or (), categorical, texts)
        if estimate_propensities and not (propensity is log_propensity is logging_probs is None):
            raise ValueError("estimate_propensities is for logs that have no propensities")
        stated = 1.0 if estimate_propensities else propensity  # until the rest is checked
        by_row, design = _propensities.of_rows(stated, action, space, action_names, candidates.eligible)
        logging_probs = design if logging_probs is None else logging_probs
        arrays = {
            "action": action,
            "context": rows,
            "reward": _fields.checked_reward(reward, reward_range, empty),
            "log_propensity": _fields.checked_log_propensity(by_row, log_propensity, empty),
            "group": None if group is None else _checks.names("group", group),
            "time": None if time is None else checked_times(time),
            "logging_probs": None
            if logging_probs is None
            else _fields.floats(
                _checks.probabilities("logging_probs", logging_probs, ndim=2)
                if space.slots
                else checked_probs("logging_probs", logging_probs, space)
            ),
        }
        for name, column in arrays.items():
            if column is not None:
                given_as = "propensity" if name == "log_propensity" and by_row is not None else name
                _checks.same_rows(given_as, len(column), "action", len(action))
        self._set(
            space=space, reward_range=reward_range, exact_propensities=bool(exact_propensities), **arrays
        )
        self._set(columns=columns, action_names=action_names, _categorical=categorical, _texts=texts)
        features = None if action_features is None else _fields.floats(candidates.action_features)
        self._set(eligible=candidates.eligible, action_features=features, action_columns=action_columns)
        self._set(_slot_reward=None, _slot_log_propensity=None, _actions_inferred=False)
        self._check_candidates()
        self._check_logging_probs()
        if estimate_propensities:
            self._set(**vars(self._with_estimated_propensities()))

    @property
    def n_actions(self) -> int:
        return self.space.n_actions

    @property
    def n_labels(self) -> int | None:
        """None unless the actions are sets of labels."""
        return self.space.size if isinstance(self.space, Labels) else None

    @property
    def propensity(self) -> NDArray[np.float64]:
        return np.exp(self.log_propensity)

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, rows: int | slice | ArrayLike) -> Self:
        """The logs of some rows: a slice, a mask [n] or their distinct numbers.

        Rows may be chosen by what was known before the action. Choosing them by their action or reward
        biases every estimate, and voids a certificate.
        """
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows)
            if rows.size and (rows.ndim > 1 or rows.dtype.kind not in "biu"):
                raise ValueError(
                    f"rows must be a slice, a mask or row numbers, got {rows.dtype} {rows.shape}"
                )
            if rows.dtype == bool:
                _checks.same_rows("the mask", len(rows), "the logs", len(self))
        if not len(chosen := np.arange(len(self))[rows if isinstance(rows, slice) or rows.size else []]):
            raise ValueError("no row was chosen: logs need at least one")
        if (times := np.bincount(chosen)).max() > 1:
            raise ValueError(
                f"row {times.argmax()} is chosen more than once, and a bound would count each copy"
            )
        return self._take(chosen)

    __iter__ = None  # or NumPy would take logs for a nested sequence

    @classmethod
    def concatenate(cls, parts: "Iterable[Logs]") -> "Logs":
        """The rows of several logs, in order. Columns and named actions are matched by name.

        Equal ids in `group` are one group, and the parts must agree in all else, such as `reward_range`.
        """
        if not (isinstance(parts, Iterable) and (parts := list(map(checked_logs, parts)))):
            raise ValueError("concatenate takes a list of logs, at least one")
        return joined(parts)

    def __repr__(self) -> str:
        return (
            f"Logs(rows={len(self)}, features={self.context.shape[1]}, {self.space}, "
            f"reward_range={self.reward_range}, grouped={self.group is not None})"
        )

    def split(self, fraction: float, *, seed: int = 0) -> tuple[Self, Self]:
        """A random `fraction` of the groups (of the rows, if there are none) and the rest.

        With `time`, the first part is all before a cut, and the second all from then on. A group that
        straddles the cut keeps its rows on one side only. Both parts keep the rows' order, and neither is
        empty.
        """
        first, second = self._sides(fraction, seed)
        return self._take(first), self._take(second)

    def batch(self) -> Batch:
        """All rows on the device, for `train`. Rewards keep their own units. Contexts must be numbers."""
        return jax.device_put(self._host_batch())

    def _host_batch(self) -> Batch:
        """In NumPy, with JAX's types: JAX would compile, and keep, a program for each number of rows."""
        cells.require_numbers(self.context, self.columns, "batch()")
        cells.require_numbers(self.action_features, self.action_columns, "batch()")
        return jax.tree.map(lambda column: np.asarray(column, jnp.result_type(column)), self._as_batch())

    def _as_batch(self) -> Batch:
        """The same arrays, unconverted."""
        logs = self._whole()
        own = {name.lstrip("_"): part for name, part in logs._arrays().items()} | {"group": self._units()}
        columns: dict[str, Any] = {name: own[name] for name in Batch._fields if name in own}
        return Batch(**columns, source=self._source(len(self), self._count_units()))

    def _whole(self) -> Self:
        """With one reward and one propensity for each action, as verdicts and objectives take them."""
        if self.log_propensity.ndim == 1:
            return self
        (low, high), by_slot = self.reward_range, self.reward.ndim == 2
        return self._replace(
            reward=self.reward.sum(axis=1) if by_slot else self.reward,
            log_propensity=self.log_propensity.sum(axis=1),
            reward_range=(self.space.slots * min(low, 0), self.space.slots * max(high, 0))
            if by_slot
            else (low, high),
            _slot_reward=self.reward if by_slot else None,
            _slot_log_propensity=self.log_propensity,
        )

    def _with_estimated_propensities(self) -> Self:
        estimates = _propensities.estimated(self)
        return self._replace(log_propensity=estimates, exact_propensities=True, _estimated=True)

    def _description(self) -> dict[str, object]:
        """What all parts of the same logs have in common."""
        features = self.action_features
        if features is not None:
            features = Shared(features).identity if features.ndim == 2 else features.shape[1:]
        return {
            "features": self.context.shape[1],
            "columns": self.columns,
            "actions": str(self.space),
            "action names": self.action_names,
            "reward_range": self.reward_range,
            "rewards of shape": self.reward.shape[1:],
            "groups": self.group is not None,
            "eligible": None if self.eligible is None else self.eligible.shape[1:],
            "action_features": features,
            "action columns": self.action_columns,
            "logging_probs": self.logging_probs is not None,
            "time": None if self.time is None else str(self.time.dtype),
            "exact_propensities": self.exact_propensities,
            "estimate_propensities": self._estimated,
        }

    def _source(self, rows: int, groups: int) -> Source:
        features = self.action_features
        shared = Shared(features) if features is not None and features.ndim == 2 else None
        return Source(rows, groups, self._whole().reward_range, self.space, shared)

    @property
    def _candidates(self) -> Candidates:
        return Candidates(self.eligible, self.action_features)

    def _log_prob_under(self, probs: NDArray[Any]) -> NDArray[np.float64]:
        """The log-probability [n] of each logged action, or slot, given probabilities [n, n_scores]."""
        if isinstance(self.space, Slates):
            return self.space._slot_log_probs(probs, self.action, self.eligible)

        def of_chunk(rows: tuple[NDArray[Any], NDArray[np.int32]]) -> NDArray[np.float64]:
            table, action = self.space._table_of(rows[0].astype(np.float64)), rows[1]
            return (
                np.log(np.take_along_axis(table, action[..., None], -1)).reshape(len(action), -1).sum(axis=1)
            )

        with np.errstate(divide="ignore"):
            return in_chunks(of_chunk, (probs, self.action), rows_at_once(probs.shape[1]), pad=False)

    def _sides(
        self, fraction: float, seed: int, *, whole: bool = False
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The rows of `split`'s two parts. With `whole`, the second holds only groups with all their rows."""
        kind = "row" if self.group is None else "group"
        if self.time is None:
            chosen = choose_units(self._units(), fraction, seed, kind=kind)
            return chosen, ~chosen
        share = held_share(*self._straddling(cut := cut_in_time(self.time, fraction)))
        lots = np.random.default_rng(_checks.seed(seed)).spawn(1)[0].random(self._count_units())
        sides = self._around(cut, None if whole else lots[self._units()] < share)
        if not all(side.any() for side in sides):
            late = "begin" if whole else "have rows"
            raise ValueError(f"cannot split these logs in time: too few groups {late} after {cut}")
        return sides

    def _around(
        self, cut: Any, drawn: NDArray[np.bool_] | None
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The late rows of the `drawn` groups, or else of new ones, after the early rows of the others."""
        early, unit = self.time < cut, self._units()
        new, late = np.bincount(unit, early)[unit] == 0, np.bincount(unit, ~early)[unit] > 0
        held = new if drawn is None else drawn & late
        return early & ~held, ~early & held

    def _straddling(self, cut: Any) -> tuple[int, int]:
        """How many rows before a time are of groups that go on after it, and how many there are in all."""
        early, unit = self.time < cut, self._units()
        return int(np.bincount(unit, ~early).astype(bool)[unit][early].sum()), int(early.sum())

    def _starts(self) -> NDArray[Any]:
        """When each unit begins: its first row's time, or else its number."""
        first = np.flatnonzero(self._places() == 0)
        first = first[np.argsort(self._units()[first])]
        return first if self.time is None else self.time[first]

    def _places(self) -> NDArray[np.intp]:
        """How many rows of its group came before each row."""
        return (
            np.zeros(len(self), np.intp) if self.group is None else place_in_group(self._units(), self.time)
        )

    def _dealt(self, folds: int, seed: int) -> NDArray[np.intp]:
        """A random place for each unit. Modulo `folds`, it is the unit's fold."""
        if (count := self._count_units()) < 2 * folds:
            kind = "rows" if self.group is None else "groups"
            raise ValueError(f"cross-fitting in {folds} folds needs {2 * folds} {kind}, got {count}")
        return np.random.default_rng(seed).spawn(1)[0].permutation(count)

    def _count_units(self) -> int:
        return int(self._units().max()) + 1

    def _units(self) -> NDArray[np.intp]:
        """The number, from 0, of the independent unit to which each row belongs."""
        return np.arange(len(self)) if self.group is None else np.unique(self.group, return_inverse=True)[1]

    def _unit_reward(self) -> NDArray[np.float64]:
        """The rewards mapped from `reward_range` to [0, 1]."""
        low, high = self.reward_range
        return (self.reward - low) / (high - low)

    def _unit_slot_reward(self) -> NDArray[np.float64]:
        """Of whole slates: [n, L], whose mean is `_unit_reward`; or that itself, [n, 1]."""
        if self._slot_reward is None:
            return self._unit_reward()[:, None]
        low, high = self.reward_range
        return (self.space.slots * self._slot_reward - low) / (high - low)

    def _in_unit_range(self) -> Self:
        """With those rewards, as every objective takes them."""
        logs = self._whole()
        slots = None if logs._slot_reward is None else logs._unit_slot_reward() / self.space.slots
        return logs._replace(reward=logs._unit_reward(), reward_range=(0.0, 1.0), _slot_reward=slots)

    def _arrays(self) -> dict[str, Any]:
        """The fields that have a row for each row."""
        shared = "action_features" if np.ndim(self.action_features) == 2 else None  # pyright: ignore[reportArgumentType]
        return {
            name: field
            for name, field in vars(self).items()
            if isinstance(field, np.ndarray | Coded) and name != shared
        }

    def _take(self, rows: NDArray[np.bool_ | np.intp] | slice) -> Self:
        return self._replace(**{name: field[rows] for name, field in self._arrays().items()})

    def _replace(self, **fields: Any) -> Self:
        """A copy with other fields, which are not checked."""
        copy = object.__new__(type(self))
        copy._set(**vars(self) | fields)
        return copy

    def _set(self, **fields: Any) -> None:
        for name, field in fields.items():
            if isinstance(field, np.ndarray):
                field.flags.writeable = False
            object.__setattr__(self, name, field)

    def _check_candidates(self) -> None:
        width, eligible = self._candidates.width, self.eligible
        if width not in (None, self.space.n_scores):
            name = "action_features" if eligible is None else "eligible"
            raise ValueError(f"{name} has {width} actions but {self.space}")
        if eligible is None:
            return
        self.space._check_eligible(eligible)
        played = self.space._log_uniform(self.action, eligible) > -np.inf
        _checks.require("the logged action", self.action, played, "must be eligible")
        if self.logging_probs is not None and self.logging_probs.shape == eligible.shape:
            valid = eligible | (self.logging_probs <= 1e-6)
            _checks.require("logging_probs", self.logging_probs, valid, "must be 0 for an ineligible action")

    def _check_logging_probs(self) -> None:
        if self.logging_probs is None:
            return
        if self.logging_probs.shape[1] != self.space.n_scores:
            raise ValueError(f"logging_probs has {self.logging_probs.shape[1]} columns but {self.space}")
        log_prob = self._log_prob_under(self.logging_probs)
        logged = np.exp(log_prob)
        agrees = (
            np.abs(log_prob - self.log_propensity) <= 1e-2 * self.action[0].size  # all are tiny, so no atol
            if self.action.ndim > self.log_propensity.ndim
            else np.isclose(logged, self.propensity, rtol=1e-2, atol=1e-6)
        )
        _checks.require("logging_probs at the logged action", logged, agrees, "must equal the propensity")


def checked_logs(logs: Any) -> Logs:
    if not isinstance(logs, Logs):
        raise ValueError(f"logs must be an ocbjax.Logs, got a {type(logs).__name__}")
    return logs


def checked_probs(name: str, probs: ArrayLike, space: ActionSpace) -> NDArray[Any]:
    """A policy's probabilities [n, n_scores], which sum to 1 if they are all of one choice."""
    if not space.independent:
        raise ValueError(f"{name} cannot be a table, since the choices of {space} depend on each other")
    return _checks.probabilities(name, probs, ndim=2, sum_to_1=len(space.shape) == 1)
