"""The shrunk regression, and when the default learner prefers it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import optimize, special
from support import play

import ocbjax as ocb
from ocbjax.learners.tabular import _shrunk
from ocbjax.learners.tabular._shrunk import Shrunk
from ocbjax.models import host_scores

KEY = jax.random.key(0)


def world(rows, effect, *, seed=0, knowing=0.0, level=-1.0):
    """Logs of four actions, and their click rates. Contexts matter far more than actions do."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 8))
    rate = special.expit(level + x[:, :1] + effect * x[:, 4:])
    return play(rng, x, rate, special.softmax(knowing * x[:, 4:], axis=1)), rate


def share_of_best_gain(scores, rate):
    """Over a uniform choice."""
    value = rate[np.arange(len(rate)), np.argmax(scores, axis=1)].mean()
    return (value - rate.mean()) / (rate.max(axis=1).mean() - rate.mean())


def scores_of(fit, logs):
    return logs.context @ fit.kernel + fit.bias


def test_the_coefficients_maximise_the_posterior():
    logs, _ = world(2000, 0.5, knowing=0.5)
    fit = Shrunk.fit(logs, 0)
    leaning = np.sum(logs.context * fit.leaning[logs.action], axis=1)
    design = np.column_stack([np.ones(len(logs)), logs.context, leaning])
    variance = np.repeat(fit.variance, [1, 8, 1], axis=1)[[0, 1, 1, 1, 1]]

    def loss(flat):
        parts = flat.reshape(5, 10)
        logits = np.sum(design * (parts[0] + parts[1 + logs.action]), axis=1)
        return np.sum(np.logaddexp(0, logits) - logs.reward * logits) + np.sum(parts**2 / variance) / 2

    best = optimize.minimize(loss, np.zeros(50)).x.reshape(5, 10)
    np.testing.assert_allclose(fit.coefficients, best[0] + best[1:], atol=0.01)


@pytest.mark.parametrize(("effect", "low", "high"), [(0.0, 0.0, 0.06), (1.0, 0.25, 0.45)])
def test_actions_differ_only_as_far_as_the_logs_show(effect, low, high):
    # The true spread is 0.31 effect. Separate regressions would show 0.08 with no effect.
    kernel = Shrunk.fit(world(3000, effect)[0], 0).kernel
    assert low <= np.sqrt(kernel.var(axis=1).mean()) < high


def test_rewards_with_less_noise_are_shrunk_less():
    logs, rate = world(1000, 0.02)
    exact = logs._replace(reward=rate[np.arange(len(logs)), logs.action])
    np.testing.assert_allclose(special.expit(scores_of(Shrunk.fit(exact, 0), logs)), rate, atol=1e-3)


def test_what_the_logger_knows_helps():
    def share(knowing):
        worlds = [world(3000, 0.2, seed=seed, knowing=knowing) for seed in range(8)]
        return np.mean(
            [share_of_best_gain(scores_of(Shrunk.fit(logs, 0), logs), rate) for logs, rate in worlds]
        )

    assert share(0.3) > share(0.0) + 0.1


def test_one_good_action_among_rare_rewards_does_not_derail_it():
    rng = np.random.default_rng(0)
    rate, probs = np.tile([0.001, 0.6], (20_000, 1)), np.tile([0.995, 0.005], (20_000, 1))
    logs = play(rng, np.zeros((20_000, 0)), rate, probs)
    seen = [logs.reward[logs.action == action].mean() for action in (0, 1)]
    np.testing.assert_allclose(special.expit(Shrunk.fit(logs, 0).bias), seen, rtol=0.03)


def test_more_rows_than_are_held_at_once_all_count(monkeypatch):
    logs, _ = world(6000, 0.5)
    whole = Shrunk.fit(logs, 0)
    monkeypatch.setattr(_shrunk, "_ROWS_AT_ONCE", 700)
    np.testing.assert_allclose(Shrunk.fit(logs, 0).kernel, whole.kernel, atol=0.02)


@pytest.mark.slow
def test_the_default_finds_most_of_a_faint_gain():
    worlds = [world(6000, 0.25, seed=seed) for seed in range(4)]
    shares = [
        share_of_best_gain(ocb.Holdout().fit(logs, KEY).probs(logs.context), rate) for logs, rate in worlds
    ]
    assert np.mean(shares) > 0.72


def test_a_network_still_wins_on_noisy_rewards_that_are_not_linear():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 8))
    rate = special.expit(x[:, 2:3] + 0.8 * np.sign(x[:, :1] * x[:, 1:2]) * [1, -1, 0, 0])
    policy = ocb.Holdout().fit(play(rng, x, rate, np.full(rate.shape, 1 / 4)), KEY)
    assert share_of_best_gain(policy.probs(x), rate) > 0.6


def test_a_stream_is_fitted_on_all_its_rows(monkeypatch):
    logs, _ = world(6000, 0.25)
    monkeypatch.setattr("ocbjax.learners.tabular._sampling._MOST_SAMPLED_ROWS", 3000)
    monkeypatch.setattr("ocbjax.learners.tabular._sampling._FEWEST_SAMPLED_ROWS", 3000)
    stream = ocb.LogStream([lambda part=part: part for part in logs.split(0.5)])
    whole, streamed = (ocb.Holdout(model="linear").fit(each, KEY).model for each in (logs, stream))
    np.testing.assert_allclose(streamed.kernel[...], whole.kernel[...], atol=0.04)


def test_an_action_that_was_never_logged_is_never_played():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2))
    logs = play(rng, x, special.expit(x[:, [0, 1, 1]]), np.tile([0.5, 0.5, 0.0], (2000, 1)))
    model = ocb.Holdout(model="linear").fit(logs, KEY).model
    assert model.bias[2] < -1000


def test_a_network_on_the_host_scores_as_on_the_device():
    rng = np.random.default_rng(0)
    outline = ocb.models.MLP(3, 2, hidden=(5, 4), rngs=nnx.Rngs(0))
    model = jax.tree.map(lambda leaf: jnp.asarray(rng.normal(size=leaf.shape), leaf.dtype), outline)
    context = rng.normal(size=(20, 3)).astype(np.float32)
    np.testing.assert_allclose(host_scores(model, context), model(context), rtol=1e-4, atol=1e-4)


def test_a_level_that_is_not_linear_does_not_bring_in_the_network():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 8))
    rate = special.expit(2 * np.abs(x[:, :1]) - 2 + 0.25 * x[:, 4:])
    policy = ocb.Holdout().fit(play(rng, x, rate, np.full(rate.shape, 1 / 4)), KEY)
    assert type(policy.model) is ocb.models.Linear
    assert share_of_best_gain(policy.probs(x), rate) > 0.6
