"""Reference cases, simulated worlds whose true values are known, and independent implementations."""

import json
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

import ocbjax as ocb


def reference_cases(file, kind):
    cases = json.loads((Path(__file__).parent / "reference" / f"{file}.json").read_text())["cases"]
    return [case for case in cases if case["kind"] == kind]


def relative_error(got, expected):
    return np.linalg.norm(np.asarray(got) - np.asarray(expected)) / np.linalg.norm(expected)


def betting_by_root_finding(sums, delta, sizes=1, limit=1):
    fractions = np.array([0.9, 0.75] + [2.0**-power for power in range(1, 15)])[:, None]

    def surplus(m):
        log_wealth = np.log(1 + fractions * (np.asarray(sums) / m - sizes) / limit).sum(axis=1)
        return special.logsumexp(log_wealth) - np.log(16 / delta)

    return optimize.brentq(surplus, 1e-20, np.max(sums), xtol=1e-25, rtol=1e-13)


def play(rng, context, mean_reward, logging_probs, /, **options):
    """Logs of clicks whose probabilities are mean_reward [n, K]."""
    rows = np.arange(len(mean_reward))
    action = (rng.random((len(rows), 1)) > logging_probs.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return ocb.Logs(
        context=context,
        action=action,
        reward=rng.random(len(rows)) < mean_reward[rows, action],
        propensity=logging_probs[rows, action],
        n_actions=mean_reward.shape[1],
        **options,
    )


def idle_fields(rng, logger, rows, *, rate=0.5, **fields):
    """The arguments of `Logs` in which all actions earn the same, so that no policy gains."""
    logger = np.broadcast_to(logger, (rows, np.shape(logger)[-1]))
    logs = play(rng, None, np.full(logger.shape, rate), logger)
    played = {
        "action": logs.action,
        "reward": logs.reward,
        "propensity": logger[np.arange(rows), logs.action],
    }
    return played | {"n_actions": logs.n_actions} | fields


def stream_of(logs, chunks):
    """As of one file."""
    parts = np.array_split(np.arange(len(logs)), chunks)
    return ocb.LogStream._of_one_table([lambda rows=rows: logs._take(rows) for rows in parts])


def slow(*values, id=None):
    """A test's parameters that only `-m slow` runs."""
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


def case(name, value):
    """A test's parameter. The first pynndescent graph after installation takes minutes to compile."""
    return (slow if "pynndescent" in name else pytest.param)(value, id=name)


def bandit_logs(rows, seed=0, **options):
    """Uniform logs of three actions. Each pays 0.8 where its own feature is the largest, and else 0.2."""
    rng = np.random.default_rng(seed)
    context = rng.normal(size=(rows, 3)).astype(np.float32)
    return play(rng, context, click_rates(context), np.full((rows, 3), 1 / 3), **options)


def click_rates(context):
    return np.where(context == context.max(axis=1, keepdims=True), 0.8, 0.2)


def leaving_users(rng, users=200, longest=20):
    """Uniform logs of users who leave at their first click, and each action's true value per row."""
    kinds = np.array([[0.9, 0.7], [0.03, 0.01]])  # click rates of an eager and of a reluctant user
    rate = kinds[rng.integers(2, size=users)]
    action = rng.integers(2, size=(users, longest))
    click = rng.random(action.shape) < np.take_along_axis(rate, action, axis=1)
    present = click.cumsum(axis=1) - click == 0
    logs = ocb.Logs(
        action=action[present],
        reward=click[present],
        propensity=np.full(present.sum(), 0.5),
        n_actions=2,
        group=np.nonzero(present)[0],
    )
    expected_rows = (1 - (1 - kinds.mean(axis=1)) ** longest) / kinds.mean(axis=1)
    return logs, expected_rows @ kinds / expected_rows.sum()


def first_item_reward(slates, table):
    return jnp.take_along_axis(table, slates[:, :1], axis=1)[:, 0]


@jax.jit(static_argnames=("estimator", "slate_size"))
def query_gradient(estimator, queries, reward, embeddings, index, key, slate_size=1):
    options = {"embeddings": embeddings, "index": index, "key": key, "slate_size": slate_size}
    return jax.grad(lambda queries: estimator.surrogate(queries, reward, **options).sum())(queries)


class PlainIndex(NamedTuple):
    """A user's own index, with nothing but `search`."""

    items: jax.Array

    def search(self, queries, k):
        scores, ids = jax.lax.top_k(queries @ self.items.T, k)
        return ids, scores
