"""BLO, the Bayesian latent organic model, as it serves."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax import _checks
from ocbjax.models._encoder import SessionEncoder
from ocbjax.organic import Items, Taste, _inference, next_item_probs
from ocbjax.organic._bags import Bags
from ocbjax.policies._two_tower import checked_exclusions
from ocbjax.sessions import Sessions, as_sessions

Inference = Literal["encoder", "newton", "em", "online_em"]

_DEFAULT_STEPS = {"encoder": 1, "newton": 10, "em": 100, "online_em": 3000}
_ONLINE_SAMPLE = 100
_ROWS_AT_ONCE = 256
_NUMBERS_AT_ONCE = 2**22


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BLO:
    """A fitted organic model, from `fit_blo`: a taste w ~ N(0, I), and views ~ softmax(Psi w + rho).

    Its methods take `Sessions` or a list of item ids for each user. Source: Sakhi (2023), chapter 6.

    Attributes:
        items: Psi [n_items, dim] and rho [n_items], as the functions of `organic` take them.
    """

    items: Items
    _encoder: SessionEncoder

    def posterior(
        self,
        sessions: Any,
        *,
        method: Inference = "encoder",
        steps: int | None = None,
        key: Array | None = None,
    ) -> Taste:
        """Each user's taste: means [n, dim], with variances [n, dim] or covariances [n, dim, dim].

        Args:
            method: "encoder" costs only the session's length, and gives variances. "newton", "em" and
                "online_em" are `organic.newton`, `organic.batch_em` and `organic.online_em`.
            steps: of those three; by default as there.
            key: needed by "online_em".
        """
        _checks.one_of("method", method, get_args(Inference))
        steps = _DEFAULT_STEPS[method] if steps is None else _checks.count("steps", steps)
        if method == "online_em" and key is None:
            raise ValueError("online_em samples items, so it needs a key")
        sessions = as_sessions(sessions, len(self.items.popularity))
        # A run of ads shares one history.
        spans, copy_of = np.unique(sessions._spans, axis=0, return_inverse=True)
        views = device_views(sessions)
        taste = _in_chunks(lambda spans: _infer(self, Bags(views, spans), key, steps, method), spans)
        return Taste(*(jnp.asarray(part[copy_of.ravel()]) for part in taste))

    def recommend(
        self, taste: Any, k: int, *, exclude: Any = None, key: Array | None = None, draws: int = 100
    ) -> Array:
        """The ids [n, k] of the likeliest next views, best first, padded with -1. It scores every item.

        Args:
            taste: from `posterior`; or sessions, which go through the encoder.
            exclude: [n, m] ids padded with -1, to leave out.
            key, draws: as in `organic.next_item_probs`: without a key, predict at the mean.
        """
        taste = taste if isinstance(taste, Taste) else self.posterior(taste)
        n_items, dim = self.items.embeddings.shape
        if taste.mean.shape[1:] != (dim,):
            raise ValueError(f"taste must have means [n, {dim}], got {taste.mean.shape}")
        k, draws = _checks.count("k", k), 1 if key is None else _checks.count("draws", draws)
        rows = len(taste.mean)
        exclude = checked_exclusions(np.zeros((rows, 0)) if exclude is None else exclude, rows, n_items)
        return jnp.asarray(
            _in_chunks(lambda rows: _likeliest(self.items, *rows, key, draws, k), (taste, exclude))
        )

    def __repr__(self) -> str:
        return "BLO(n_items={}, dim={})".format(*self.items.embeddings.shape)


def device_views(sessions: Sessions) -> Array:
    """Padded to a power of 16, so that sessions of a new size seldom compile anything."""
    size = 16 ** max(4, -(-len(sessions._items).bit_length() // 4))
    return jnp.asarray(np.pad(sessions._items, (0, min(size - len(sessions._items), 2**24))))


def _in_chunks(function: Callable[[Any], Any], rows: Any) -> Any:
    """`function` on chunks of one size, the last filled up with copies."""
    rows = jax.tree.map(np.asarray, rows)
    count = len(jax.tree.leaves(rows)[0])
    if count == 0:
        raise ValueError("there are no sessions")
    chunks = np.arange(count + -count % _ROWS_AT_ONCE).reshape(-1, _ROWS_AT_ONCE) % count
    parts = [function(jax.tree.map(lambda column, chunk=chunk: column[chunk], rows)) for chunk in chunks]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *parts)


def _map_rows(function: Callable[[Any], Any], rows: Any, numbers_per_row: int) -> Any:
    """A `vmap` of bounded memory, in batches that divide a chunk."""
    size = 2 ** max((_NUMBERS_AT_ONCE // numbers_per_row).bit_length() - 1, 0)
    return jax.lax.map(function, rows, batch_size=min(size, _ROWS_AT_ONCE))


@functools.partial(jax.jit, static_argnames="method")
@jax.default_matmul_precision("highest")
def _infer(model: BLO, bags: Bags, key: Array, steps: int, method: Inference) -> Taste:
    items, viewed = model.items, bags.viewed(model.items)
    if method == "encoder":
        return model._encoder(bags, viewed.embedding)
    if method == "online_em":
        return jax.vmap(lambda viewed: _inference.sampled_em(viewed, items, key, steps, _ONLINE_SAMPLE))(
            viewed
        )
    infer = _inference.laplace if method == "newton" else _inference.em
    return _map_rows(lambda viewed: infer(viewed, items, steps), viewed, items.embeddings.size)


@functools.partial(jax.jit, static_argnames=("draws", "k"))
def _likeliest(items: Items, taste: Taste, exclude: Array, key: Array | None, draws: int, k: int) -> Array:
    n_items = len(items.popularity)

    def best(row: tuple[Taste, Array]) -> Array:
        taste, exclude = row
        # At the mean the logits rank alike, and cannot underflow to ties.
        ranked = (
            items.scores(taste.mean) if key is None else next_item_probs(items, taste, key=key, draws=draws)
        )
        ranked = ranked.at[exclude].set(-jnp.inf, mode="drop", wrap_negative_indices=False)
        scores, ids = jax.lax.top_k(ranked, min(k, n_items))
        return jnp.pad(jnp.where(scores > -jnp.inf, ids, -1), (0, k - len(ids)), constant_values=-1)

    return _map_rows(best, (taste, exclude), draws * n_items)
