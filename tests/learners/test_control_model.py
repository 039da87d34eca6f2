"""The reward model of a certificate's control variate."""

import numpy as np
import pytest
from scipy import special
from support import play

import ocbjax as ocb
from ocbjax.learners.tabular import control_model


def uniform_logs(context, mean, **options):
    return play(np.random.default_rng(1), context, mean, np.full(mean.shape, 1 / mean.shape[1]), **options)


def test_it_predicts_in_the_rewards_units_from_raw_contexts_and_compiles_nothing(compilations):
    x = np.random.default_rng(0).normal(size=(6000, 4))
    mean, raw = special.expit(x[:, :1] + 0.5 * x[:, 1:] - 1), x * [1e-6, 1, 100, 1e5] + [0, 0, 1.7e12, 0]
    clicks = uniform_logs(raw, mean)
    logs = ocb.Logs(
        context=raw,
        action=clicks.action,
        reward=40 * clicks.reward - 10,
        propensity=clicks.propensity,
        n_actions=3,
        reward_range=(-10, 30),
    )
    compilations.clear()
    predicted = control_model(logs, 0, None)(raw)
    assert compilations == []
    assert np.abs(predicted - (40 * mean - 10)).mean() < 1


def test_it_reads_text_and_missing_values():
    rng = np.random.default_rng(0)
    city, age = rng.choice(["Oslo", "Lima"], 3000), np.where(rng.random(3000) < 0.3, np.nan, rng.random(3000))
    mean = np.stack([0.2 + 0.6 * (city == "Oslo"), 0.1 + 0.4 * np.isnan(age)], axis=1)
    logs = uniform_logs(np.array([city, age], object).T, mean, columns=["city", "age"])
    model = control_model(logs, 0, None)
    assert np.abs(model(logs.context) - mean).mean() < 0.03
    swapped = logs.context[:, [0, 0]]  # text in the column of numbers
    np.testing.assert_array_equal(model(swapped), model(swapped * [1, np.nan]))


def test_it_finds_the_main_directions_of_wide_contexts():
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(3000, 3))
    context, mean = traits @ rng.normal(size=(3, 500)) + rng.normal(size=(3000, 500)), special.expit(traits)
    assert np.abs(control_model(uniform_logs(context, mean), 0, None)(context) - mean).mean() < 0.06


def test_a_stream_gives_the_model_of_its_rows():
    context = np.random.default_rng(0).normal(size=(2000, 2))
    logs = uniform_logs(context, special.expit(context))
    stream = ocb.LogStream([lambda part=part: part for part in logs.split(0.5)])
    whole, streamed = (control_model(each, 0, None)(context) for each in (logs, stream))
    np.testing.assert_allclose(streamed, whole, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 2, 300])
@pytest.mark.parametrize("features", [0, 1, 400])
@pytest.mark.parametrize("reward", [0.0, 0.3, 1.0])
def test_constant_rewards_are_predicted_on_degenerate_logs(rows, features, reward):
    context, action = np.random.default_rng(0).normal(size=(rows, features)), np.arange(rows) % 2
    logs = ocb.Logs(
        context=context, action=action, reward=np.full(rows, reward), propensity=[0.5] * rows, n_actions=1024
    )
    predicted = control_model(logs, 0, None)(context)
    assert predicted.shape == (rows, 1024)
    assert ((predicted >= 0) & (predicted <= 1)).all()
    np.testing.assert_allclose(predicted[np.arange(rows), action], reward, atol=0.2 / rows**0.5)
