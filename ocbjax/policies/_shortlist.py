"""A policy that draws one action from the few that an index retrieves."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from ocbjax import _checks
from ocbjax._columns import TableEncoder
from ocbjax._numerics import log_add, log_total
from ocbjax._scaling import Standardiser, Whitener
from ocbjax.policies._acting import Acting
from ocbjax.policies._certifiable import Certifiable
from ocbjax.policies._lineage import Lineage, lineage_of, register_policy
from ocbjax.policies._serving import Model, checked_context, features_of, run
from ocbjax.policies._two_tower import TwoTower, checked_exclusions
from ocbjax.retrieval import HostIndex, Index, size_of, without

# Matrix products round differently for each number of rows. Between items with equal or nearly equal
# embeddings, that alone would make a row's action depend on the size of its batch.
_BLOCK = 32
_BLOCKS_AT_ONCE = (256, 16, 1)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Shortlist(Certifiable, Acting):
    """A softmax over the `size` items that a `TwoTower` retrieves, mixed with uniform exploration.

    With S the items that the index returns for query q, and b_a their embeddings, it plays a with probability

        (1 - explore) [a in S] softmax over S of (q . b_a / temperature) + explore / n_actions.

    That is exact whatever the index misses. If the index returns only padding, the action is uniform.
    Only `probs` costs anything for the items outside S.

    Args:
        recommender: the tower, its encoder and the index.
        n_actions: the number of items in the index.
        size: how many to retrieve. With 1 the policy is greedy.
        temperature: in the units of the scores.
        explore: the probability of a uniformly random item of the whole catalogue.

    >>> from ocbjax.retrieval import ExactIndex
    >>> recommender = TwoTower(lambda x: x, ExactIndex.build([[1.0], [0.0], [1.0]]))
    >>> Shortlist(recommender, n_actions=3, size=2).probs([[1.0]]).tolist()
    [[0.5, 0.0, 0.5]]
    """

    recommender: TwoTower
    _: dataclasses.KW_ONLY
    n_actions: int
    size: int = 1
    temperature: float = 1.0
    explore: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.recommender, TwoTower):
            raise ValueError(f"recommender must be a TwoTower, got a {type(self.recommender).__name__}")
        _checks.plain_numbers(self)
        if _checks.count("size", self.size) > _checks.count("n_actions", self.n_actions):
            raise ValueError(f"size is {self.size} but n_actions is only {self.n_actions}")
        _checks.positive("temperature", self.temperature)
        _checks.fraction("explore", self.explore, closed=True)
        self._remember(lineage_of(self.recommender.tower) or self._lineage)

    def log_prob(self, context: Any, action: Any) -> Array:
        """The log-probability [n] of action [n] in context [n, features]."""
        if not isinstance(action, Tracer):
            action = _checks.ids("action", action, ndim=1, low=0, count=self.n_actions)
        ids, log_probs, log_uniform = self._mixture(context)
        if action.shape != ids.shape[:1]:
            raise ValueError(f"action must have shape {ids.shape[:1]}, got {action.shape}")
        return _of_action(ids, log_probs, log_uniform, action, self.n_actions)

    def sample(self, key: Array, context: Any) -> Array:
        """Actions [n], drawn independently for the rows of context [n, features]."""
        return _draw(key, *self._mixture(context), self.n_actions)

    def probs(self, context: Any) -> Array:
        """The probabilities [n, n_actions] of all actions. On a large catalogue, ask for few rows."""
        _checks.fits("probs", len(context), self.n_actions, "ask for fewer rows, or use log_prob or sample")
        ids, log_probs, log_uniform = self._mixture(context)
        uniform = jnp.broadcast_to(jnp.exp(log_uniform)[:, None] / self.n_actions, (len(ids), self.n_actions))
        return uniform.at[jnp.arange(len(ids))[:, None], ids].add(jnp.exp(log_probs))

    def recommend(self, contexts: Any, k: int, *, exclude: Any = None) -> Array:
        """As `TwoTower.recommend`. A certificate describes `sample`, and not this ranking."""
        contexts = checked_context(self.recommender.encoder, contexts)
        exclude = np.zeros((len(contexts), 0)) if exclude is None else exclude
        exclude, k = checked_exclusions(exclude, len(contexts), self.n_actions), _checks.count("k", k)
        return self._search(_best, k, self._queries(contexts), exclude)

    def __repr__(self) -> str:
        return (
            f"Shortlist({self.recommender!r}, size={self.size}, temperature={self.temperature:.3g}, "
            f"explore={self.explore}, certified={self.certificate is not None})"
        )

    @property
    def _encoder(self) -> Any:
        return self.recommender.encoder

    @property
    def _scores_held(self) -> int:
        return self.size

    def _n_scores(self, row: Any) -> int:
        return self.n_actions

    @property
    def _model(self) -> Any:
        return self.recommender.tower

    def _remember(self, lineage: Lineage) -> None:
        if lineage is not None:  # the recommender may be the user's, and must stay unmarked
            object.__setattr__(self, "recommender", dataclasses.replace(self.recommender))
        super()._remember(lineage)

    def _with_encoder(self, change: Callable[[Any], Any]) -> Self:
        recommender = dataclasses.replace(self.recommender, encoder=change(self.recommender.encoder))
        return self._changed(recommender=recommender)

    def _retrieve(self, context: Any) -> tuple[Array, Array]:
        """Ids and scores [n, size]. The scores are NaN where the tower has failed."""
        if size_of(self.recommender.index) not in (None, self.n_actions):
            raise ValueError(
                f"the index holds {size_of(self.recommender.index)} items but n_actions is {self.n_actions}"
            )
        queries = self._queries(checked_context(self.recommender.encoder, context))
        return self._search(_scored, self.size, queries)

    def _queries(self, context: Any) -> Any:
        tower, encoder = self.recommender.tower, self.recommender.encoder
        scaler = encoder.scaler if isinstance(encoder, TableEncoder) else encoder
        # A plain function, or a user's encoder, need not be traceable.
        if isinstance(tower, jax.tree_util.Partial) or not isinstance(scaler, Standardiser | Whitener | None):
            return _in_blocks(self.recommender.queries, (1,), context)
        # Rows are encoded on the host, which sees float64. Only a product has to wait for the blocks.
        mixing = None
        if isinstance(scaler, Whitener):
            mixing, scaler = scaler.mixing, dataclasses.replace(scaler, mixing=None)
        encoder = dataclasses.replace(encoder, scaler=scaler) if isinstance(encoder, TableEncoder) else scaler
        return _in_blocks(
            lambda rows: _map(_query, (), (tower, mixing), features_of(encoder, rows)),
            _BLOCKS_AT_ONCE,
            context,
        )

    def _search(self, search: Callable[..., Any], k: int, *columns: Any) -> Any:
        index = self.recommender.index
        # Compiled code could not raise a host function's errors.
        leaves = jax.tree.leaves(index, is_leaf=lambda node: isinstance(node, HostIndex))
        with jax.default_matmul_precision("highest"):
            if leaves and all(isinstance(leaf, Array | np.ndarray) for leaf in leaves):
                found = _in_blocks(functools.partial(_map, search, (k,), (index,)), _BLOCKS_AT_ONCE, *columns)
            else:
                found = _in_blocks(functools.partial(search, k, index), (1,), *columns)
        return jax.tree.map(jnp.asarray, found)

    def _mixture(self, context: Any) -> tuple[Array, Array, Array]:
        """Ids [n, size], the log-probability of picking each, and that of a uniform draw instead [n]."""
        ids, scores = self._retrieve(context)
        return ids, *_shares(ids, scores, float(self.temperature), float(self.explore))


register_policy(Shortlist, ("recommender",), ("n_actions", "size", "temperature", "explore"))


def _in_blocks(function: Callable[..., Any], counts: tuple[int, ...], *columns: Any) -> Any:
    """`function` of the rows of `columns`. Each call gets the most whole blocks that `counts` allows."""
    n = len(columns[0])
    xp: Any = jnp if any(isinstance(column, Tracer) for column in columns) else np
    total = max(-(-n // _BLOCK), 1) * _BLOCK
    # Copies of a real row are sure to be valid input.
    padded = [xp.pad(column, ((0, total - n), (0, 0)), "edge" if n else "constant") for column in columns]
    if xp is jnp:
        return jax.tree.map(lambda part: part[:n], _each_block(function, *padded))
    parts, start = [], 0
    while start < total:
        stop = start + _BLOCK * next(count for count in counts if start + _BLOCK * count <= total)
        parts.append(function(*(column[start:stop] for column in padded)))
        start = stop
    return jax.tree.map(lambda *pieces: _joined(pieces)[:n], *parts)


def _joined(parts: tuple[Array, ...]) -> Any:
    return jnp.concatenate(parts) if isinstance(parts[0], Tracer) else np.concatenate(parts)


def _each_block(function: Callable[..., Any], *columns: Array) -> Any:
    blocks = [column.reshape(len(column) // _BLOCK, _BLOCK, column.shape[1]) for column in columns]
    results = jax.lax.map(lambda block: function(*block), blocks)
    return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2), results)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _map(function: Callable[..., Any], options: tuple[int, ...], shared: Any, *columns: Array) -> Any:
    return _each_block(functools.partial(function, *options, *shared), *columns)


def _query(tower: Model, mixing: Array | None, features: Array) -> Array:
    # Fused with the tower, the product might not round as it does in `TwoTower.queries`.
    def mixed(rows: Array) -> Array:
        return rows if mixing is None else jax.lax.optimization_barrier(rows @ mixing)

    return run(tower, mixed, features)


def _scored(k: int, index: Index, queries: Any) -> tuple[Array, Array]:
    ids, scores = index.search(jnp.asarray(queries), k)
    return ids, _unless_broken(scores, queries)


def _best(k: int, index: Index, queries: Any, exclude: Any) -> Array:
    return without(index.search(jnp.asarray(queries), k + exclude.shape[1])[0], exclude)[:, :k]


@jax.jit
def _unless_broken(scores: Array, queries: Array) -> Array:
    return jnp.where(jnp.isfinite(queries).all(axis=1, keepdims=True), scores, jnp.nan)


@jax.jit
def _shares(ids: Array, scores: Array, temperature: float, explore: float) -> tuple[Array, Array]:
    real = ids >= 0
    masked = jnp.where(real, scores, -jnp.inf)
    within = jax.nn.log_softmax((masked - masked.max(axis=1, keepdims=True)) / temperature)
    log_uniform = jnp.where(real.any(axis=1), jnp.log(explore), 0)
    # A uniform action would hide a broken tower.
    log_uniform = jnp.where(jnp.isnan(scores).any(axis=1), jnp.nan, log_uniform)
    return jnp.where(real, jnp.log1p(-explore) + within, -jnp.inf), log_uniform


@jax.jit
def _of_action(ids: Array, log_probs: Array, log_uniform: Array, action: Array, n_actions: int) -> Array:
    """NaN for an action out of range, which cannot raise in compiled code."""
    listed = log_total(jnp.where(ids == action[:, None], log_probs, -jnp.inf))
    log_prob = log_add(listed, log_uniform - jnp.log(n_actions))
    return jnp.where((action >= 0) & (action < n_actions), log_prob, jnp.nan)


@jax.jit
def _draw(key: Array, ids: Array, log_probs: Array, log_uniform: Array, n_actions: int) -> Array:
    choice_key, uniform_key = jax.random.split(key)
    uniform = jax.random.randint(uniform_key, (len(ids),), 0, n_actions, ids.dtype)
    choice = jax.random.categorical(choice_key, jnp.column_stack([log_uniform, log_probs]))
    return jnp.take_along_axis(jnp.column_stack([uniform, ids]), choice[:, None], axis=1)[:, 0]
