"""A policy's draws and their propensities: NumPy in and out, through one compiled program.

One row takes about a hundred microseconds, so each step that a call can skip is skipped.
"""

import functools
import math
import operator
import weakref
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from numpy.typing import NDArray

from ocbjax._candidates import Candidates
from ocbjax._coded import expanded
from ocbjax.policies._serving import candidates_of, host_features

_CELLS_AT_ONCE = 2**21

Draws = tuple[NDArray[np.int32], NDArray[np.float64]]


class Server:
    """What a policy need work out only once. Flattening a Flax module takes longer than running it."""

    def __init__(self, policy: Any) -> None:
        # The last name is that of id -1, an empty slot.
        self.names: Any = policy.action_names and np.array([*policy.action_names, ""])
        self._scores, space = policy._scores_held, getattr(policy, "space", None)
        self._slots = (space and space.slots) or 1
        schemas = policy._schema, getattr(getattr(policy, "action_encoder", None), "schema", None)
        self._of_context, self._of_candidate = (each.coded_width if each else 0 for each in schemas)
        self._leaves, self._program, parts = [], None, []
        # A user's subclass may override any method, or read state of its own.
        if type(policy).__module__.startswith("ocbjax.") and (bare := policy._without_encoders()):
            self._leaves, structure = jax.tree.flatten(bare)
            self._program, parts = _program(structure), [part for _, part in nnx.iter_graph(policy._model)]
        self._getters = [part.get_raw_value for part in parts if isinstance(part, nnx.Variable)]
        self._fields = [vars(part).values() for part in parts if isinstance(part, nnx.Module | nnx.List)]
        self._contents = self._contents_now()

    @classmethod
    def of(cls, policy: Any) -> Self:
        """The one made earlier, unless the policy's module has been updated in place."""
        if server := _SERVERS.get(policy):
            now = server._contents_now()
            if len(now) == len(server._contents) and all(map(operator.is_, now, server._contents)):
                return server
        server = _SERVERS[policy] = cls(policy)
        return server

    def draw(self, policy: Any, rows: NDArray[Any], given: Candidates, key: bytes) -> Draws:
        """Ids and their propensities, NaN where scores overflow, for checked rows and a key of 8 bytes."""
        if not len(rows):  # only the shapes are wanted
            one = jax.tree.map(lambda part: part if len(part) else _one_row(part), (rows, given))
            action, propensity = self.draw(policy, one[0], one[1], key)
            return action[:0], propensity[:0]
        step = self._rows_at_once(policy, rows, given)
        if len(rows) <= step:
            return self._chunk(policy, rows, given, key, 0, step)
        chunks = (slice(start, start + step) for start in range(0, len(rows), step))
        parts = [self._chunk(policy, rows[at], given.take(at), key, n, step) for n, at in enumerate(chunks)]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def _rows_at_once(self, policy: Any, rows: NDArray[Any], given: Candidates) -> int:
        if (width := given.width) is None:
            width = self._scores = self._scores or policy._n_scores(rows[:1])
        else:
            each_rows = [math.prod(part.shape[1:]) for part in given if np.ndim(part) == 3]
            width = max(width, *each_rows, width * self._of_candidate)
        return max(_CELLS_AT_ONCE // max(width * self._slots, rows.shape[1], self._of_context, 128), 1)

    def _chunk(self, policy: Any, rows: Any, given: Candidates, key: bytes, number: int, most: int) -> Draws:
        count, words = len(rows), np.frombuffer(key + number.to_bytes(4, "little"), "<u4")
        if (size := min(4 ** -(-(count - 1).bit_length() // 2), most)) > count:  # the next power of 4
            padded = np.arange(size).clip(max=count - 1)
            rows, given = rows[padded], given.take(padded)
        if self._program is None:
            action, log_prob = _decide(policy, words, rows, given)
        else:
            given = candidates_of(policy.action_encoder, given, rows)
            action, log_prob = self._program(self._leaves, words, host_features(policy.encoder, rows), *given)
        return np.asarray(action)[:count].copy(), np.exp(np.asarray(log_prob)[:count], dtype=np.float64)

    def _contents_now(self) -> list[Any]:
        found = [get() for get in self._getters]
        for values in self._fields:
            found += values
        return found


_SERVERS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _one_row(like: NDArray[Any]) -> NDArray[Any]:
    return np.ones((1, *like.shape[1:]), like.dtype)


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
        log_prob = jnp.log(policy.slot_probs(rows, action, **keywords))
    else:
        log_prob = policy.log_prob(rows, action, **keywords)
    return action, jnp.where(log_prob > -jnp.inf, jnp.minimum(log_prob, 0), jnp.nan)
