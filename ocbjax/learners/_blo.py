"""Sessions of views in, a Bayesian model of tastes out."""

import os
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from ocbjax import _checks
from ocbjax.events import Events
from ocbjax.models import BLO, SessionEncoder, device_views
from ocbjax.objectives import PSEUDO_VIEWS, Corpus, OrganicBound, OrganicLoss, Params
from ocbjax.organic import Items
from ocbjax.sessions import Sessions
from ocbjax.training import Runtime, Schedule

_LARGE_CATALOGUE = 4096
_NEGATIVES = 2048
_BATCH_SIZE = 256
_FIRST_SCALE = 0.05


def fit_blo(
    sessions: Sessions | Events,
    *,
    dim: int = 20,
    encoder: Literal["linear", "deep"] = "linear",
    bound: OrganicBound | None = None,
    negatives: int | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> BLO:
    """Fit the organic model: each user has a taste w ~ N(0, I), and views softmax(Psi w + rho).

    Adam maximises a bound on the sessions' evidence over Psi, rho and an encoder of sessions, with a
    N(0, 1) prior on the entries of Psi, and half a view of each item as a prior on rho. No session is
    cut short, and no users x items array is held.
    Source: Sakhi (2023), section 6.3.1.

    Args:
        sessions: or `Events`, whose views are used.
        dim: the length of a taste.
        encoder: "linear" sums vectors over the views; "deep" adds three ReLU layers.
        bound: a function of `organic`: "elbo", "log_concave", "bouchard" or "one_vs_each". By default
            "elbo", or "log_concave" with negatives.
        negatives: items sampled for each step, in proportion to the square root of their views.
            By default all items are summed up to 4,096, and beyond that 2,048 are sampled.
            "elbo" always sums all.
        steps: on minibatches of 256 sessions. By default 30 epochs, from 2,000 to 20,000 steps.
        learning_rate: at the start. By default 0.05, or 0.01 beyond 4,096 items.
        seed, mesh, checkpoint, progress: as in `learn`.
    """
    runtime = Runtime(progress, mesh, checkpoint)
    runtime.require_one_process("fit_blo")
    sessions = sessions.sessions if isinstance(sessions, Events) else sessions
    if not isinstance(sessions, Sessions):
        raise ValueError(
            f"sessions must be a Sessions or an Events, got a {type(sessions).__name__}: "
            "pass lists of item ids as Sessions(lists, n_items=...)"
        )
    sessions = sessions[sessions.lengths > 0]
    if len(sessions) == 0:
        raise ValueError("there are no views to learn from")
    _checks.one_of("encoder", encoder, ("linear", "deep"))
    n_items, dim, seed = sessions.n_items, _checks.count("dim", dim), _checks.seed(seed)
    loss = _loss(bound, negatives, n_items)
    default_steps = int(np.clip(30 * len(sessions) // _BATCH_SIZE, 2000, 20_000))
    steps = default_steps if steps is None else _checks.count("steps", steps)
    if learning_rate is None:
        # Adam moves an item as far for one rare view as for many, so sparse catalogues need smaller steps.
        learning_rate = 0.01 if n_items > _LARGE_CATALOGUE else 0.05
    _checks.positive("learning_rate", learning_rate)

    counts = np.bincount(sessions._pairs()[1], minlength=n_items) + PSEUDO_VIEWS
    popularity, proposal = (jnp.asarray(part / part.sum(), jnp.float32) for part in (counts, np.sqrt(counts)))
    start_key, key = jax.random.split(jax.random.key(seed))
    items = Items(
        _FIRST_SCALE * jax.random.normal(start_key, (n_items, dim), jnp.float32), jnp.log(popularity)
    )
    model = BLO(items, SessionEncoder(n_items, dim, deep=encoder == "deep", rngs=nnx.Rngs(seed)))
    schedule = Schedule(
        steps=steps,
        batch_size=_BATCH_SIZE,
        learning_rate=learning_rate,
        seed=seed,
        runtime=runtime,
        clip=True,  # a sampled sum of exponentials has heavy tails
    )
    corpus = Corpus(device_views(sessions), proposal, float(len(sessions)), float(sessions.lengths.sum()))
    start = Params(model, -items.popularity, jnp.float32(0))
    return schedule.train(loss, start, sessions._spans, key=key, fixed=corpus).params.model


def _loss(bound: OrganicBound | None, negatives: int | None, n_items: int) -> OrganicLoss:
    if negatives is not None:
        negatives = _checks.count("negatives", negatives)
    elif n_items > _LARGE_CATALOGUE and bound != "elbo":
        negatives = _NEGATIVES
    if bound is None:
        bound = "log_concave" if negatives else "elbo"
    _checks.one_of("bound", bound, get_args(OrganicBound))
    if bound == "elbo" and negatives:
        raise ValueError('the elbo has no unbiased estimate from negatives: use bound="log_concave"')
    return OrganicLoss(bound, negatives)
