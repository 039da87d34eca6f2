"""What BLO and BLOB are compared with. Each function fits a scorer: histories -> scores [n, n_items]."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import normalize

import ocbjax as ocb

Scorer = Callable[[ocb.Sessions], np.ndarray]

WINDOW = 32
ADAM = optax.adam(3e-3)
FAST_ADAM = optax.adam(0.1)


def count_matrix(sessions: ocb.Sessions) -> Any:
    views = np.concatenate(sessions.tolist()).astype(np.int32)
    rows = np.repeat(np.arange(len(sessions), dtype=np.int32), sessions.lengths)
    return sparse.csr_array(
        (np.ones(len(views), np.float32), (rows, views)), (len(sessions), sessions.n_items)
    )


def constant(scores: np.ndarray) -> Scorer:
    return lambda histories: np.tile(scores, (len(histories), 1))


def most_viewed(sessions: ocb.Sessions) -> Scorer:
    return constant(count_matrix(sessions).sum(axis=0))


def correlated_items(sessions: ocb.Sessions, *, last_only: bool) -> Scorer:
    """The thesis's item kNN: correlations of being viewed, with the last item or all that were viewed."""
    seen = count_matrix(sessions).sign()
    share = seen.mean(axis=0)
    cov = (seen.T @ seen).toarray() / len(sessions) - np.outer(share, share)
    deviation = np.sqrt(cov.diagonal() + 1 / len(sessions))  # an item that nobody viewed has no variance
    correlation = cov / np.outer(deviation, deviation)
    if last_only:
        return lambda histories: correlation[[views[-1] for views in histories.tolist()]]
    return lambda histories: count_matrix(histories) @ correlation


def cosine_items(sessions: ocb.Sessions) -> Scorer:
    """Item kNN for large catalogues: summed cosines, with no items x items array."""
    columns = normalize(count_matrix(sessions).sign(), axis=0)
    return lambda histories: (count_matrix(histories) @ columns.T @ columns).toarray()


def most_clicked(events: ocb.Events) -> Scorer:
    """The ad with the best logged click rate, shrunk towards the typical ad's with a weight of 500."""
    ads, clicks = (np.bincount(events.item, rows, events.n_items) for rows in (events.is_ad, events.click))
    return constant((clicks + 500 * np.mean(clicks[ads > 0] / ads[ads > 0])) / (ads + 500))


def logistic_regression(events: ocb.Events) -> Scorer:
    """Clicks on the history's view shares and a 1, crossed with the ad.

    Held-out users choose two ridges: the inverse `C`, and a scale that sets the shares' apart.
    """

    def features(histories: ocb.Sessions) -> Any:
        return sparse.hstack([normalize(count_matrix(histories), "l1"), np.ones((len(histories), 1))], "csr")

    ad, click, user = (column[events.is_ad] for column in (events.item, events.click, events.user))
    shares, n_items = features(events.histories).tocoo(), events.n_items
    used, column = np.unique(shares.col * n_items + ad[shares.row], return_inverse=True)
    crossed, fit = sparse.csr_array((shares.data, (shares.row, column))), user % 5 > 0

    def solve(ridges: tuple[float, float], rows: Any) -> tuple[np.ndarray, float]:
        scale = np.where(used < n_items**2, ridges[1], 1)
        model = LogisticRegression(C=ridges[0], tol=1e-6).fit(
            crossed[rows] @ sparse.diags_array(scale), click[rows]
        )
        return scale * model.coef_[0], model.intercept_[0]

    def held_out_loss(ridges: tuple[float, float]) -> float:
        weights, intercept = solve(ridges, fit)
        return log_loss(click[~fit], special.expit(crossed[~fit] @ weights + intercept))

    weights = np.zeros((n_items + 1, n_items))
    best = min(itertools.product((0.003, 0.02, 0.15), (0.3, 1.0, 3.0)), key=held_out_loss)
    weights.flat[used] = solve(best, slice(None))[0]
    return lambda histories: features(histories) @ weights


def _ips_loss(model: Any, clicks: tuple[Array, ...], key: Any, fixed: Any) -> tuple[Array, dict]:
    shares, ad, propensity = clicks
    return -jnp.mean(jax.nn.softmax(model(shares))[jnp.arange(len(ad)), ad] / propensity), {}


def ips(events: ocb.Events) -> Scorer:
    """A linear softmax policy on the view shares, by unclipped IPS. Held-out users choose when to stop."""
    clicked = events.click[events.is_ad]  # the other rows add nothing to the estimate
    shares = normalize(events.histories[clicked].counts(), "l1")
    columns, fit = (
        (shares, events.item[events.click], events.propensity[events.click]),
        events.user[events.click] % 5 > 0,
    )
    held_out = tuple(column[~fit] for column in columns)
    model = ocb.train(
        _ips_loss,
        ocb.models.Linear(events.n_items, events.n_items),
        tuple(column[fit] for column in columns),
        key=jax.random.key(0),
        optimizer=FAST_ADAM,
        steps=100,
        validate=lambda model: -_ips_loss(model, held_out, None, None)[0],
        progress=False,
    ).params
    kernel, bias = np.asarray(model.kernel[...]), np.asarray(model.bias[...])
    return lambda histories: normalize(count_matrix(histories), "l1") @ kernel + bias


class MultiVAE(nnx.Module):
    """Liang et al. (2018), with one hidden layer of 100 units on each side and 20 latent ones."""

    def __init__(self, n_items: int, rngs: nnx.Rngs) -> None:
        sizes = (n_items, 100), (100, 40), (20, 100), (100, n_items)
        self.layers = nnx.List([nnx.Linear(*size, rngs=rngs) for size in sizes])

    def __call__(self, counts: Array, key: Array | None = None) -> tuple[Array, Array]:
        inputs = counts / jnp.maximum(jnp.linalg.norm(counts, axis=1, keepdims=True), 1)
        if key is not None:
            dropout_key, key = jax.random.split(key)
            inputs *= 2 * jax.random.bernoulli(dropout_key, 0.5, inputs.shape)
        mean, log_variance = jnp.split(self.layers[1](jnp.tanh(self.layers[0](inputs))), 2, axis=1)
        noise = 0 if key is None else jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        kl = jnp.sum(mean**2 + jnp.exp(log_variance) - log_variance - 1, axis=1) / 2
        return self.layers[3](jnp.tanh(self.layers[2](mean + noise))), kl


def _vae_loss(model: MultiVAE, counts: Array, key: Array, beta: Array) -> tuple[Array, dict]:
    scores, kl = model(counts, key)
    return jnp.mean(beta * kl - jnp.sum(counts * jax.nn.log_softmax(scores), axis=1)), {}


def multi_vae(sessions: ocb.Sessions, steps: int) -> Scorer:
    """The KL's weight is annealed from 0 to 0.2."""
    model = ocb.train(
        _vae_loss,
        MultiVAE(sessions.n_items, nnx.Rngs(0)),
        sessions.counts(),
        key=jax.random.key(0),
        fixed=jnp.float32(0),
        refresh=lambda _, beta: beta + 0.01,
        optimizer=ADAM,
        steps=steps,
        progress=False,
    ).params
    return lambda histories: _padded_call(model, histories.counts())


@jax.jit
def _decode(model: MultiVAE, counts: Array) -> Array:
    return model(counts)[0]


def _padded_call(model: MultiVAE, counts: np.ndarray) -> np.ndarray:
    """The simulator's groups of users shrink, and each new size would be compiled."""
    return np.asarray(_decode(model, np.pad(counts, ((0, -len(counts) % 256), (0, 0)))))[: len(counts)]


class GRU(nnx.Module):
    """The next item's scores after each view of windows [n, WINDOW], from 64 hidden units."""

    def __init__(self, n_items: int, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(n_items, 64, rngs=rngs)
        self.cell = nnx.GRUCell(64, 64, rngs=rngs)
        self.output = nnx.Linear(64, n_items, rngs=rngs)

    def __call__(self, windows: Array) -> Array:
        start = jnp.zeros((len(windows), 64))
        states = jax.lax.scan(lambda state, item: self.cell(state, item), start, self.embed(windows.T))[1]
        return self.output(states.swapaxes(0, 1))


def _windows(stretches: list[list[int]]) -> np.ndarray:
    return np.array([views + [-1] * (WINDOW - len(views)) for views in stretches])


@jax.jit
def _gru_loss(model: GRU, windows: Array, key: Any, fixed: Any) -> tuple[Array, dict]:
    losses = optax.softmax_cross_entropy_with_integer_labels(model(windows[:, :-1]), windows[:, 1:])
    return jnp.mean(losses, where=windows[:, 1:] >= 0), {}


def gru(sessions: ocb.Sessions, steps: int) -> Scorer:
    """Trained on windows of 32 views. A tenth of the sessions chooses when to stop."""
    lists = sessions.tolist()
    held_out, fit = (
        _windows([views[at : at + WINDOW] for views in part for at in range(0, len(views) - 1, WINDOW - 1)])
        for part in (lists[: len(lists) // 10], lists[len(lists) // 10 :])
    )
    model = ocb.train(
        _gru_loss,
        GRU(sessions.n_items, nnx.Rngs(0)),
        fit,
        key=jax.random.key(0),
        optimizer=ADAM,
        batch_size=32,
        steps=steps,
        validate=lambda model: -_gru_loss(model, held_out, None, None)[0],
        patience=3,
        progress=False,
    ).params

    def score(histories: ocb.Sessions) -> np.ndarray:
        scores = np.asarray(model(_windows([views[-WINDOW:] for views in histories.tolist()])))
        return scores[np.arange(len(scores)), np.minimum(histories.lengths, WINDOW) - 1]

    return score
