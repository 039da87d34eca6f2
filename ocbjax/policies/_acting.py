"""Deciding for users' rows: NumPy in and out, through one compiled program."""

import functools
import hashlib
import operator
import os
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._candidates import Candidates
from ocbjax._coded import expanded
from ocbjax._columns import Schema, by_label, schema_of
from ocbjax.policies._serving import candidates_of, checked_context, host_features

_CELLS_AT_ONCE = 2**21


class Decision(NamedTuple):
    """What `act` chose. Log both fields, to learn from them later.

    Attributes:
        action: [n], names if the logs had them, and else ids. For slates [n, L], with "" or -1 in an
            empty slot; for sets of labels, 0/1 rows.
        propensity: [n], the probability of that action; for slates [n, L], given the slots above.
    """

    action: NDArray[Any]
    propensity: NDArray[np.float64]


class Acting:
    """For a policy with `sample` and `log_prob`: `act`, and the names that it keeps from its logs."""

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns of a context, in order, if the logs named them."""
        return None if self._schema is None else self._schema.names

    @property
    def action_names(self) -> tuple[str, ...] | None:
        """The name of each action id, if the logs named them."""
        return None if self._schema is None else self._schema.action_names

    def act(
        self, context: Any, *, seed: int | None = None, eligible: Any = None, action_features: Any = None
    ) -> Decision:
        """Draw an action for each row, with its propensity. Batches of any size share a few programs.

        Args:
            context: an array [n, features]; or a data frame, a dict of columns or a list of dicts, which
                are matched with `columns` by name. One dict of values, or one vector, is one row.
            seed: the same seed and context give the same draws, so leave it out when serving users.
            eligible, action_features: as in `Logs`. For one row, `eligible` may be a vector.

        Warns:
            UserWarning: if a column holds a category that training never saw.
        """
        if by_label(context) is None and np.ndim(context) == 1 and len(context):
            context = context[None] if isinstance(context, np.ndarray) else [list(context)]
        rows = checked_context(self._encoder, context, serving=True)
        if eligible is not None and np.ndim(eligible) == 1 and len(rows) == 1:
            eligible = [eligible]
        given = Candidates(eligible, action_features)
        action, propensity, names = draw(self, rows, given, seed)
        if not (propensity >= 0).all():
            row = np.argwhere(~(propensity >= 0))[0, 0]
            raise ValueError(f"the policy's scores overflow on row {row}, whose context is too extreme")
        return Decision(action if names is None else names[action], propensity)

    @property
    def _encoder(self) -> Any:
        raise NotImplementedError

    @property
    def _schema(self) -> Schema | None:
        return schema_of(self._encoder)

    def _without_encoders(self) -> Any:
        """A copy that takes encoded rows, if it can be compiled."""
        return None


def draw(policy: Any, rows: NDArray[Any], given: Candidates, seed: int | None, salt: bytes = b"") -> Any:
    """For checked cells: ids, their propensities (NaN where scores overflow), and any array of names."""
    server = _SERVERS.get(policy)
    if server is None or not server.is_current():
        server = _SERVERS[policy] = _Server(policy)
    width, slots = server.sizes(policy, rows, given := _checked(policy, rows, given))
    step, words = (
        max(_CELLS_AT_ONCE // max(width * slots, rows.shape[1], server.coded_width, 128), 1),
        _words(rows, seed, salt),
    )
    parts = []
    for number, start in enumerate(range(0, max(len(rows), 1), step)):
        count = min(step, len(rows) - start)
        size = min(4 ** -(-max(count - 1, 0).bit_length() // 2), step)
        some = slice(start, start + count) if size == count else np.arange(size).clip(max=count - 1) + start
        if not count:  # only the shapes are wanted
            rows, given = jax.tree.map(_one_if_empty, (rows, given))
        found = server.decide(policy, np.array([*words, number], np.uint32), rows[some], given.take(some))
        parts.append([np.asarray(part)[:count] for part in found])
    action, log_prob = map(np.concatenate, zip(*parts, strict=True))
    propensity = np.where(log_prob > -np.inf, np.exp(np.minimum(log_prob, 0), dtype=np.float64), np.nan)
    named = server.names is not None and given.width in (None, len(server.names) - 1)
    return action, propensity, server.names if named else None


class _Server:
    """What a policy need work out only once. Flattening a Flax module takes longer than running it."""

    def __init__(self, policy: Any) -> None:
        self.names = policy.action_names and np.array([*policy.action_names, ""])
        self._width = policy._scores_held
        schemas = policy._schema, getattr(getattr(policy, "action_encoder", None), "schema", None)
        self.coded_width, self._of_candidate = (each.coded_width if each else 0 for each in schemas)
        self._leaves, self._program, self._parts = [], None, []
        # A user's subclass may override any method, or read state of its own.
        if type(policy).__module__.startswith("ocbjax.") and (bare := policy._without_encoders()):
            leaves, structure = jax.tree.flatten(bare)
            self._leaves, self._program = leaves, _program(structure)
            kinds = nnx.Module | nnx.Variable | nnx.List
            self._parts = [part for _, part in nnx.iter_graph(policy._model) if isinstance(part, kinds)]
        self._contents = self._contents_now()

    def is_current(self) -> bool:
        """Whether the model is unchanged, although an NNX module can be updated in place."""
        now = self._contents_now()
        return len(now) == len(self._contents) and all(map(operator.is_, now, self._contents))

    def sizes(self, policy: Any, rows: NDArray[Any], given: Candidates) -> tuple[int, int]:
        """The most numbers that a row's candidates hold, and the slots of an action."""
        widths = [
            np.prod(part.shape[-2:] if part.ndim == 3 else given.width) for part in given if part is not None
        ]
        widths += [given.width * self._of_candidate] if np.ndim(given.action_features) == 3 else []
        if not widths and self._width is None:
            self._width = policy._n_scores(_one_if_empty(rows[:1]))
        space = getattr(policy, "space", None)
        return int(max(widths or [self._width])), (space and space.slots) or 1

    def decide(self, policy: Any, words: NDArray[np.uint32], rows: Any, given: Candidates) -> Any:
        if self._program is None:
            return _decide(policy, words, rows, given)
        encoded = candidates_of(policy.action_encoder, given, rows)
        return self._program(self._leaves, words, host_features(policy._encoder, rows), *encoded)

    def _contents_now(self) -> list[Any]:
        found = []
        for part in self._parts:
            found += [part.get_raw_value()] if isinstance(part, nnx.Variable) else vars(part).values()
        return found


_SERVERS: weakref.WeakKeyDictionary[Any, _Server] = weakref.WeakKeyDictionary()


def _checked(policy: Any, rows: NDArray[Any], given: Candidates) -> Candidates:
    if given.eligible is None and given.action_features is None:
        return given
    if not given.keywords_for(policy.sample):
        raise ValueError(f"a {type(policy).__name__} policy takes no eligible or action_features")
    given = given.checked(len(rows), policy.action_columns, policy.action_names)
    if given.eligible is not None:
        policy._space_of(given.width).check_eligible(given.eligible)
    return given


def _words(rows: NDArray[Any], seed: int | None, salt: bytes) -> NDArray[np.uint32]:
    if seed is None:
        return np.frombuffer(os.urandom(8), np.uint32)
    # Other contexts get other draws, even from a script that passes one seed every day.
    digest = hashlib.sha256(rows.astype(np.float64, copy=False).tobytes() + salt).digest()
    return np.random.SeedSequence(
        [_checks.count("seed", seed, minimum=0), int.from_bytes(digest)]
    ).generate_state(2)


def _one_if_empty(array: NDArray[Any]) -> NDArray[Any]:
    return array if len(array) else np.ones((1, *array.shape[1:]), array.dtype)


@functools.lru_cache(maxsize=32)
def _program(structure: Any) -> Callable[..., tuple[Array, Array]]:
    """Policies of one structure share it."""

    def act(leaves: list[Array], words: Array, features: Array, *given: Any) -> tuple[Array, Array]:
        return _decide(structure.unflatten(leaves), words, features, Candidates(*expanded(given)))

    return jax.jit(act)


def _decide(policy: Any, words: Any, rows: Any, given: Candidates) -> tuple[Array, Array]:
    """Actions, and the log-probabilities that `evaluate` will compute for them."""
    key = jax.random.fold_in(jax.random.wrap_key_data(jnp.asarray(words[:2]), impl="threefry2x32"), words[2])
    keywords = given.keywords_for(policy.sample)
    action = policy.sample(key, rows, **keywords)
    if hasattr(policy, "slot_probs") and policy.space.slots:
        return action, jnp.log(policy.slot_probs(rows, action, **keywords))
    return action, policy.log_prob(rows, action, **keywords)
