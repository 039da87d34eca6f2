"""The data behind the published figures. The order of the random draws is part of each protocol."""

import gzip
from pathlib import Path
from typing import NamedTuple

import multilabel
import numpy as np
from scipy import optimize, sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

import ocbjax as ocb

INVERSE_RIDGE = 111
DIM = 64
HIDDEN_ITEMS = 50


class Labelled(NamedTuple):
    context: np.ndarray
    labels: np.ndarray


class SoftmaxLogged(NamedTuple):
    """Section 4.6 of the thesis: a softmax logger, fitted on 5% of the examples, plays the rest."""

    logged: Labelled
    test: Labelled
    logger_weights: np.ndarray

    def logging_probs(self, context: np.ndarray, alpha: float) -> np.ndarray:
        return special.softmax(context @ (alpha * self.logger_weights).astype(np.float32), axis=1)

    def logger_value(self, alpha: float) -> float:
        return ocb.datasets.true_value(self.logging_probs(self.test.context, alpha), *self.test)

    def logs(self, alpha: float, seed: int, replays: int = 1) -> ocb.Logs:
        logger = self.logging_probs(self.logged.context, alpha)
        return ocb.datasets.supervised_to_bandit(*self.logged, logger=logger, replays=replays, seed=seed)


def any_label(folder: Path, name: str) -> SoftmaxLogged:
    """A multi-label set, in which an action is one label and any right one earns 1.

    The test examples are drawn afresh: TMC2007's own have fewer labels than its training examples,
    and a certificate says nothing of another distribution.
    """
    train, test = multilabel.load(folder, name, centred=False)
    pool = _unit(np.vstack([train.context, test.context])), np.vstack([train.labels, test.labels])
    order, n = np.random.default_rng(0).permutation(len(pool[0])), len(train.context)
    parts = np.split(order, [n // 20, n])
    (context, labels), logged, test = (Labelled(pool[0][rows], pool[1][rows]) for rows in parts)
    shares, shape = (
        labels / np.maximum(labels.sum(axis=1, keepdims=True), 1),
        (context.shape[1], labels.shape[1]),
    )

    def penalised_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        """Fashion-MNIST's logistic regression, with each example shared among its labels."""
        log_probs = special.log_softmax(context @ flat.reshape(shape), axis=1)
        gradient = context.T @ (np.exp(log_probs) * shares.sum(axis=1, keepdims=True) - shares)
        return flat @ flat / (2 * INVERSE_RIDGE) - np.sum(
            shares * log_probs
        ), gradient.ravel() + flat / INVERSE_RIDGE

    fit = optimize.minimize(penalised_loss, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B")
    return SoftmaxLogged(logged, test, fit.x.reshape(shape))


def fashion(folder: Path) -> SoftmaxLogged:
    def read(split: str) -> Labelled:
        pixels = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
        images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)
        return Labelled(_unit(images), np.frombuffer(labels, np.uint8, offset=8))

    images, labels = read("train")
    logger = LogisticRegression(C=INVERSE_RIDGE, fit_intercept=False, max_iter=500).fit(
        images[:3000], labels[:3000]
    )
    return SoftmaxLogged(Labelled(images[3000:], labels[3000:]), read("t10k"), logger.coef_.T)


class Users(NamedTuple):
    contexts: np.ndarray
    relevant: np.ndarray


class SessionTask(NamedTuple):
    """From the mean embedding of half of a user's items, find the other half.

    The embeddings are an SVD of the training users alone, and their norms are heavy-tailed.
    """

    embeddings: np.ndarray
    train: Users
    test: Users


def gowalla(folder: Path, seed: int) -> SessionTask:
    rng = np.random.default_rng(seed)
    user, item = np.unique(np.loadtxt(folder / "gowalla.csv.gz", int, delimiter=",", skiprows=1), axis=0).T
    by_user = np.split(item, np.unique(user, return_index=True)[1][1:])
    shuffled = (by_user[position] for position in rng.permutation(len(by_user)))
    return _session_task([items for items in shuffled if len(items) > 1], item.max() + 1, rng)


def synthetic(n_items: int, n_users: int, seed: int) -> SessionTask:
    """Each user views 100 items from three topics; topics and their items have Zipf-like popularity."""
    rng = np.random.default_rng(seed)

    def zipf(count: int, shape: tuple[int, ...], offset: int, exponent: float) -> np.ndarray:
        weight = 1 / np.arange(offset, count + offset) ** exponent
        return rng.choice(count, shape, p=weight / weight.sum())

    n_topics = max(16, round(n_items**0.5 / 4))
    topic_size = n_items // n_topics
    favourites = zipf(n_topics, (n_users, 3), 1, 0.7)
    topic = np.take_along_axis(
        favourites, rng.choice(3, (n_users, 2 * HIDDEN_ITEMS), p=[0.6, 0.3, 0.1]), axis=1
    )
    place = topic * topic_size + zipf(topic_size, topic.shape, 5, 0.9)
    return _session_task([np.unique(views) for views in rng.permutation(n_items)[place]], n_items, rng)


def unit_catalogue(n_items: int, seed: int, n_queries: int = 1024) -> tuple[np.ndarray, np.ndarray]:
    """Clustered embeddings of unit norm, on which pruning by norm is useless, and queries."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((max(n_items // 500, 1), DIM), np.float32)
    items, queries = (
        centres[rng.integers(len(centres), size=n)] + 0.7 * rng.standard_normal((n, DIM), np.float32)
        for n in (n_items, n_queries)
    )
    return _unit(items), queries


def unit_task(n_items: int, n_users: int, seed: int) -> SessionTask:
    """`unit_catalogue` with random relevant items: it serves to time steps, and has nothing to learn."""
    embeddings, contexts = unit_catalogue(n_items, seed, n_users)
    users = Users(contexts, np.random.default_rng(seed).integers(n_items, size=(n_users, HIDDEN_ITEMS)))
    return SessionTask(embeddings, users, users)


def _session_task(sessions: list[np.ndarray], n_items: int, rng: np.random.Generator) -> SessionTask:
    def incidence(rows: list[np.ndarray]) -> sparse.csr_matrix:
        starts = np.cumsum([0] + [len(row) for row in rows])
        return sparse.csr_matrix(
            (np.ones(starts[-1], np.float32), np.hstack(rows), starts), (len(rows), n_items)
        )

    sessions = [rng.permutation(session) for session in sessions]
    n_train = len(sessions) * 9 // 10
    _, _, axes = randomized_svd(incidence(sessions[:n_train]), DIM, n_iter=4, random_state=0)
    embeddings = np.ascontiguousarray(axes.T, np.float32)
    seen, hidden = zip(*(np.split(session, [len(session) // 2]) for session in sessions), strict=True)
    contexts = incidence(list(seen)) @ embeddings / np.array([[len(items)] for items in seen], np.float32)
    relevant = np.stack([np.append(items, np.full(HIDDEN_ITEMS, -1))[:HIDDEN_ITEMS] for items in hidden])
    train, test = (Users(contexts[rows], relevant[rows]) for rows in (slice(n_train), slice(n_train, None)))
    return SessionTask(embeddings, train, test)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
