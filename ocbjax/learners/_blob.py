"""Views and ads in, a Bayesian model of clicks out."""

import os
from typing import Literal

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh
from scipy import special

from ocbjax import _checks
from ocbjax.events import Events
from ocbjax.learners._blo import fit_blo
from ocbjax.models import BLO, BLOB, Basis, ClickPosterior, ClickPriors
from ocbjax.organic import Items
from ocbjax.training import Runtime, Schedule

_LEARNING_RATE = 0.03
_BATCH_SIZE = 1024
_PRIORS = ClickPriors()


def fit_blob(
    events: Events,
    *,
    organic: BLO | None = None,
    priors: ClickPriors = _PRIORS,
    posterior: Literal["nq", "mnq"] = "nq",
    inference: Literal["encoder", "newton"] = "encoder",
    steps: int | None = None,
    seed: int = 0,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> BLOB:
    """Fit BLO to the views, and then a posterior over click models to the ads.

    An ad's context is the mean taste given the views before it. With N ads, the posterior Q maximises
    mean(E_Q log p(click)) - KL(Q || prior) / N. `ClickPriors` has the model. Propensities are not used.
    Source: Sakhi (2023), section 6.3.2.

    To evaluate or certify what it learns, hold users out first, with `events.split`.

    Args:
        events: views, and ads with their clicks.
        organic: a model from `fit_blo`, with options or data of your own. By default `fit_blo(events)`.
        priors: `ClickPriors.thesis()` gives the thesis's.
        posterior: "nq" gives each entry of zeta its own deviation; "mnq", one for each row and column.
        inference: how views become tastes, now and when serving, as in `BLO.posterior`.
        steps: on minibatches of 1,024 ads. By default 20 epochs, from 3,000 to 20,000 steps.
        seed, mesh, checkpoint, progress: as in `learn`.
    """
    runtime = Runtime(progress, mesh, checkpoint)
    runtime.require_one_process("fit_blob")
    if not isinstance(events, Events):
        raise ValueError(f"events must be an Events, got a {type(events).__name__}")
    if not events.is_ad.any():
        raise ValueError("events has no ads: give is_ad and click, or fit the views alone with fit_blo")
    if not isinstance(priors, ClickPriors):
        raise ValueError(f"priors must be a ClickPriors, got a {type(priors).__name__}")
    if not isinstance(organic, BLO | None):
        raise ValueError(f"organic must be the result of fit_blo, got a {type(organic).__name__}")
    _checks.one_of("posterior", posterior, ("nq", "mnq"))
    _checks.one_of("inference", inference, ("encoder", "newton"))
    item, click = events.item[events.is_ad], events.click[events.is_ad]
    default_steps = int(np.clip(20 * len(item) // _BATCH_SIZE, 3000, 20_000))
    steps = default_steps if steps is None else _checks.count("steps", steps)
    schedule = Schedule(
        steps=steps,
        batch_size=_BATCH_SIZE,
        learning_rate=_LEARNING_RATE,
        seed=_checks.seed(seed),
        runtime=runtime,
    )

    organic = organic or fit_blo(events, seed=seed, **runtime.for_next_run())
    taste = organic.posterior(events.histories, inference=inference).mean
    # Views cannot tell a shift that all items share. Left in, it would blur what `base` and the rest mean.
    basis = Basis.of(Items(*(part - part.mean(axis=0, keepdims=True) for part in organic.items)))
    level = float(special.logit((click.sum() + 0.5) / (len(click) + 1)))
    start = ClickPosterior(
        events.n_items, taste.shape[1], priors, matrix_normal=posterior == "mnq", level=level
    )
    ads = taste, jnp.asarray(item), jnp.asarray(click, jnp.float32)
    trained = schedule.train(_negative_elbo, start, ads, fixed=(basis, float(len(item)))).params
    return BLOB(organic, trained.embeddings(basis), trained, basis, inference)


def _negative_elbo(
    posterior: ClickPosterior, ads: tuple[Array, ...], key: Array, fixed: tuple[Basis, float]
) -> tuple[Array, dict[str, Array]]:
    (taste, item, click), (basis, n_ads) = ads, fixed
    logits = posterior.draw_logits(basis, key, taste, item)
    return optax.sigmoid_binary_cross_entropy(logits, click).mean() + posterior.kl() / n_ads, {}
