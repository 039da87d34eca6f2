"""The default learner, where effects are steps and where they are not."""

import functools
import re

import jax
import numpy as np
import pytest
from scipy import special
from support import bandit_logs, play, stream_of

import ocbjax as ocb
from ocbjax._encoding import fit_schema
from ocbjax.learners.tree import Stepwise

ROWS = 8000


def customers(rng, rows):
    """Each discount wins over one audience, and costs margin on every sale."""
    age, spend, visits = (
        np.round(18 + rng.gamma(2.5, 8, rows)),
        rng.lognormal(4, 1, rows),
        rng.pareto(2, rows),
    )
    lift = np.column_stack([0 * age, age < 30, (spend >= 60) & (age >= 25)])
    return np.column_stack([age, spend, visits]), 0.25 + 0.4 * lift, np.array([[30, 24, 21]])


@functools.cache
def campaign():
    rng = np.random.default_rng(0)
    context, rate, margin = customers(rng, ROWS)
    logger = special.softmax(np.log(context[:, 1:2]) * np.array([[-0.3, 0, 0.3]]) + np.array([[1, 0, -1]]), 1)
    logs = play(
        rng, context, rate, logger, columns=["age", "spend", "visits"], action_names=["no", "some", "big"]
    )
    return logs._replace(reward=logs.reward * margin[0, logs.action], reward_range=(0.0, 30.0))


@functools.cache
def learned():
    return ocb.learn(campaign())


def share_of_the_best_gain(policy):
    context, rate, margin = customers(np.random.default_rng(1), 4000)
    means = rate * margin
    return (np.sum(policy.probs(context) * means, axis=1).mean() - means.mean()) / (
        means.max(1).mean() - means.mean()
    )


def test_the_default_finds_steps_in_skewed_columns():
    assert share_of_the_best_gain(learned().policy) > 0.95
    assert learned().certificate.deploy
    assert "if age < 30: no +0, some +" in str(learned().policy)


def test_its_printed_points_are_what_it_plays(tmp_path):
    ocb.save(tmp_path / "steps.safetensors", learned().policy)
    policy, context = ocb.load(tmp_path / "steps.safetensors"), campaign().context[:200]
    points = np.zeros((len(context), 3))
    for line in str(policy).splitlines()[1:]:
        condition, earned = line.strip().removeprefix("if ").split(": ")
        holds = [eval(condition, dict(zip(policy.columns, row, strict=True), always=True)) for row in context]
        points[holds] += np.array([re.findall(r" ([+-][^,]+)", earned)], float)
    np.testing.assert_array_equal(
        policy.act(context).action, np.array(["no", "some", "big"])[points.argmax(1)]
    )
    np.testing.assert_array_equal(policy.model(policy.encoder(context)).argmax(axis=1), points.argmax(axis=1))
    np.testing.assert_array_equal(jax.jit(policy.sample)(jax.random.key(0), context), points.argmax(axis=1))
    young = context[:, 0] < 25
    assert np.mean(points[young, 1] - points[young, 0]) == pytest.approx(0.65 * 24 - 0.25 * 30, abs=2)


@pytest.mark.slow
def test_a_stream_gets_steps_too():
    assert share_of_the_best_gain(ocb.Holdout().fit(stream_of(campaign(), 2), jax.random.key(0))) > 0.95


def test_a_model_that_was_asked_for_has_no_rival():
    assert str(ocb.Holdout(model="linear").fit(campaign(), jax.random.key(0))).startswith("Greedy(Linear")


def test_an_action_that_was_never_logged_is_never_played():
    logs = campaign()._take(campaign().action > 0)
    assert not Stepwise.of(logs, fit_schema(logs), 0).policy(0.0).probs(logs.context)[:, 0].any()


@pytest.mark.parametrize("seed", range(3))
def test_slopes_give_steps_no_head_start_and_curves_stay_with_a_network(seed):
    rng = np.random.default_rng(seed)
    context = rng.normal(size=(ROWS, 5))
    linear = play(
        rng, context, special.expit(context @ rng.normal(0, 0.3, (5, 3))), np.full((ROWS, 3), 1 / 3)
    )
    rival = Stepwise.of(linear, None, 0)
    assert rival is None or rival.head_start <= 0
    assert "points" not in str(ocb.Holdout().fit(bandit_logs(4000, seed), jax.random.key(seed)))


def test_rows_that_repeat_within_groups_show_no_step():
    rng = np.random.default_rng(0)
    once = play(
        rng, rng.normal(size=(600, 3)), np.full((600, 2), 0.5), np.full((600, 2), 0.5), group=np.arange(600)
    )
    repeated = once._take(np.repeat(np.arange(600), 10))
    assert Stepwise.of(repeated, None, 0) is None
    assert Stepwise.of(repeated._replace(group=None), None, 0) is not None
