"""BLO, the Bayesian latent organic model, as it serves."""

import dataclasses
import functools
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ocbjax import _checks
from ocbjax._chunks import coarse_size, in_chunks, map_rows
from ocbjax.models._encoder import SessionEncoder
from ocbjax.models._ranking import top_items
from ocbjax.organic import (
    EM_STEPS,
    NEWTON_STEPS,
    ONLINE_SAMPLE,
    ONLINE_STEPS,
    Bags,
    Items,
    Taste,
    em,
    laplace,
    sampled_em,
)
from ocbjax.sessions import Sessions, as_sessions

Inference = Literal["encoder", "newton", "em", "online_em"]

_DEFAULT_STEPS = {"encoder": 1, "newton": NEWTON_STEPS, "em": EM_STEPS, "online_em": ONLINE_STEPS}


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
        inference: Inference = "encoder",
        steps: int | None = None,
        key: Array | None = None,
    ) -> Taste:
        """Each user's taste: means [n, dim], with variances [n, dim] or covariances [n, dim, dim].

        Args:
            inference: "encoder" costs only the session's length, and gives variances. "newton", "em" and
                "online_em" are `organic.newton`, `organic.batch_em` and `organic.online_em`.
            steps: of those three; by default as there.
            key: needed by "online_em".
        """
        _checks.one_of("inference", inference, get_args(Inference))
        steps = _DEFAULT_STEPS[inference] if steps is None else _checks.count("steps", steps)
        if inference == "online_em" and key is None:
            raise ValueError("online_em samples items, so it needs a key")
        sessions = as_sessions(sessions, len(self.items.popularity))
        # A run of ads shares one history.
        spans, copy_of = np.unique(sessions._spans, axis=0, return_inverse=True)
        views = device_views(sessions)
        taste = in_chunks(lambda spans: _infer(self, Bags(views, spans), key, steps, inference), spans)
        return Taste(*(jnp.asarray(part[copy_of.ravel()]) for part in taste))

    def recommend(
        self, taste: Any, k: int, *, exclude: Any = None, key: Array | None = None, draws: int = 100
    ) -> Array:
        """The ids [n, k] of the likeliest next views, best first, padded with -1. It scores every item.

        Args:
            taste: from `posterior`; or sessions, which go through the encoder.
            exclude: the items to leave out for each user, given as sessions are.
            key, draws: as in `organic.next_item_probs`: without a key, predict at the mean.
        """
        taste = taste if isinstance(taste, Taste) else self.posterior(taste)
        dim = self.items.embeddings.shape[1]
        if taste.mean.shape[1:] != (dim,):
            raise ValueError(f"taste must have means [n, {dim}], got {taste.mean.shape}")
        return top_items(
            self.items, taste, k, exclude, key, 1 if key is None else _checks.count("draws", draws)
        )

    def __repr__(self) -> str:
        return "BLO(n_items={}, dim={})".format(*self.items.embeddings.shape)


def device_views(sessions: Sessions) -> Array:
    """Padded, so that sessions of a new size seldom compile anything."""
    size = max(2**16, coarse_size(len(sessions._items)))
    return jnp.asarray(np.pad(sessions._items, (0, min(size - len(sessions._items), 2**24))))


@functools.partial(jax.jit, static_argnames="inference")
@jax.default_matmul_precision("highest")
def _infer(model: BLO, bags: Bags, key: Array, steps: int, inference: Inference) -> Taste:
    items, viewed = model.items, bags.viewed(model.items)
    if inference == "encoder":
        return model._encoder(bags, viewed.embedding)
    if inference == "online_em":
        return jax.vmap(lambda viewed: sampled_em(viewed, items, key, steps, ONLINE_SAMPLE))(viewed)
    infer = laplace if inference == "newton" else em
    return map_rows(lambda viewed: infer(viewed, items, steps), viewed, items.embeddings.size)
