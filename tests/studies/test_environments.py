import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import ocbjax as ocb
from ocbjax import environments, policies
from ocbjax.environments import Population

CONTEXT, MEAN = [[0.0], [1.0]], [[0.9, 0.2, 0.5], [0.1, 0.6, 0.3]]
LOGGER, TARGET = [[0.2, 0.8, 0.0], [0.0, 0.3, 0.7]], [[0.5, 0.25, 0.25], [0.0, 1.0, 0.0]]


def test_the_value_of_a_table_is_exact_and_can_be_differentiated():
    env = Population(CONTEXT, MEAN, LOGGER)
    assert env.value(TARGET) == pytest.approx((0.45 + 0.05 + 0.125 + 0.6) / 2)
    assert jax.jit(Population.value)(env, jnp.array(TARGET)) == pytest.approx(env.value(TARGET))
    np.testing.assert_allclose(jax.grad(env.value)(jnp.array(TARGET)), np.array(MEAN) / 2, rtol=1e-5)


def test_the_value_of_a_policy_keeps_to_the_eligible_actions():
    class OnlyLogProb:
        def log_prob(self, context, action):
            return np.log([0.5, 0.25, 0.25])[action]

    masked = Population(CONTEXT, MEAN, LOGGER, eligible=np.array(LOGGER) > 0)
    assert masked.value(policies.Softmax(lambda x: jnp.zeros((len(x), 3)))) == pytest.approx(0.5)
    assert Population(CONTEXT, MEAN, LOGGER).value(OnlyLogProb()) == pytest.approx((0.625 + 0.275) / 2)


def test_samples_have_the_populations_law_under_jit_and_vmap():
    env, keys = Population(CONTEXT, MEAN, LOGGER), jax.random.split(jax.random.key(0), 4)
    batch = jax.jit(jax.vmap(lambda env, key: env.sample(key, 10_000), (None, 0)))(env, keys)
    np.testing.assert_array_equal(batch.action[2], env.sample(keys[2], 10_000).action)
    place, action, reward = (
        np.ravel(each).astype(int) for each in (batch.context, batch.action, batch.reward)
    )
    np.testing.assert_allclose(np.exp(batch.log_propensity).ravel(), np.array(LOGGER)[place, action], 1e-6)
    counts = np.bincount(6 * place + 2 * action + reward, minlength=12).reshape(2, 3, 2)
    expected = 20_000 * np.array(LOGGER)[..., None] * np.stack([1 - np.array(MEAN), MEAN], axis=-1)
    assert np.all(np.abs(counts - expected) <= 4 * np.sqrt(expected))


def test_the_value_of_slates_is_that_of_enumerating_them():
    env = environments.slates(4, 3, contexts=3, features=4)
    scores, mean, rates = np.asarray(env.context, float), np.asarray(env.mean_reward), [1, 1 / 2, 1 / 3]
    expected = 0.0
    for odds, own in zip(np.exp(scores), mean, strict=True):
        for slate in map(list, itertools.permutations(range(4), 3)):
            chance = np.prod(
                [odds[a] / (odds.sum() - odds[slate[:slot]].sum()) for slot, a in enumerate(slate)]
            )
            expected += chance * (own[slate] @ rates) / 3
    space = ocb.spaces.Slates(4, 3)
    assert env.value(special.softmax(scores, axis=1)) == pytest.approx(expected, rel=1e-6)
    assert env.value(policies.InSpace(lambda x: x, space=space)) == pytest.approx(expected, rel=1e-6)
    best = np.take_along_axis(mean, np.argsort(-scores)[:, :3], axis=1) @ rates
    assert env.value(policies.InSpace(lambda x: x, space=space, greedy=True)) == pytest.approx(best.mean())


def test_a_classification_set_is_worth_a_policys_accuracy():
    context, labels = np.eye(3)[[0, 1, 2, 0]], [0, 1, 2, 1]
    env = environments.classification(context, labels, logger=policies.Softmax(lambda x: x))
    assert env.value(policies.Greedy(lambda x: x)) == 0.75
    np.testing.assert_allclose(env.logging_probs, special.softmax(context, axis=1), 1e-6)


def test_the_synthetic_logger_has_its_temperature_and_its_gaps():
    good, even, bad = (environments.synthetic(temperature=each, contexts=50) for each in (0.5, np.inf, -0.5))
    np.testing.assert_allclose(even.logging_probs, 0.1, 1e-6)
    logits = special.logit(np.asarray(even.mean_reward, float))
    np.testing.assert_allclose(good.logging_probs, special.softmax(2 * logits, axis=1), 1e-4)
    np.testing.assert_allclose(bad.logging_probs, special.softmax(-2 * logits, axis=1), 1e-4)
    assert np.all((environments.synthetic(unsupported=3, contexts=50).logging_probs == 0).sum(axis=1) == 3)


def test_the_actions_of_a_cluster_earn_the_same_unless_they_are_spread():
    tight, spread = (environments.embedded(6, n_clusters=3, spread=each, contexts=9) for each in (0, 0.5))
    np.testing.assert_allclose(tight.mean_reward[:, :3], tight.mean_reward[:, 3:], 1e-6)
    assert np.abs(spread.mean_reward[:, :3] - spread.mean_reward[:, 3:]).max() > 0.05
    np.testing.assert_array_equal(spread.sample(jax.random.key(0), 2).features, spread.action_features)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Population(CONTEXT, [[2, 0, 0]] * 2, LOGGER), r"mean_reward must be in \[0, 1\]"),
        (lambda: Population(CONTEXT[:1], MEAN, LOGGER), "mean_reward has 2 rows but context has 1"),
        (lambda: Population(CONTEXT, MEAN, MEAN), "each row of logging_probs must be 1"),
        (lambda: Population(CONTEXT, MEAN, LOGGER, eligible=np.eye(3)[:2]), "0 for an ineligible action"),
        (lambda: Population(CONTEXT, MEAN, LOGGER, action_features=[[1.0]]), "action_features has 1 rows"),
        (lambda: Population(CONTEXT, MEAN, LOGGER, examination=[1, 1, 1]), "must fill 3 slots"),
        (lambda: Population(CONTEXT, MEAN, LOGGER).value([[0.5, 0.5]] * 2), "target must have"),
        (lambda: Population(CONTEXT, MEAN, LOGGER).sample(jax.random.key(0), 0), "rows must be an integer"),
        (lambda: environments.synthetic(temperature=0), "temperature must be"),
        (lambda: environments.synthetic(3, unsupported=3), "unsupported must leave one"),
        (lambda: environments.slates().value(policies.Softmax(lambda x: x)), "use InSpace"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
