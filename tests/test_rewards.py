import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ocbjax as ocb

ROWS, ITEMS = 40, 6


def random_logs(reward_range=(0, 1), n_actions=ITEMS):
    rng = np.random.default_rng(0)
    return ocb.Logs(
        context=rng.normal(size=(ROWS, 3)),
        action=rng.integers(ITEMS, size=ROWS),
        reward=rng.choice(np.linspace(*reward_range, 3), ROWS),
        propensity=rng.uniform(0.02, 0.5, ROWS),
        n_actions=n_actions,
        reward_range=reward_range,
    )


def inner_product(table, context, ids):
    return jnp.einsum("nd,nmd->nm", context, table[ids])


def every_item(reward):
    return np.asarray(reward(jnp.broadcast_to(jnp.arange(ITEMS)[None, :, None], (ROWS, ITEMS, 1))))


@pytest.mark.parametrize("reward_range", [(0, 1), (-3, 5)])
@pytest.mark.parametrize("estimator", ["ips", "doubly_robust"])
def test_the_mean_under_a_policy_is_what_evaluate_estimates(estimator, reward_range):
    logs, rng = random_logs(reward_range), np.random.default_rng(1)
    probs, table = rng.dirichlet(np.ones(ITEMS), ROWS), rng.normal(size=(ITEMS, 3))
    model = jax.tree_util.Partial(inner_product, table) if estimator == "doubly_robust" else None
    rewards = every_item(ocb.Reward.from_logs(logs, predict=model))
    report = ocb.evaluate(logs, probs, estimator=estimator, reward_model=model and logs.context @ table.T)
    # `Reward` counts from the bottom of the range, which IPS weighs as it does any reward.
    bottom = reward_range[0] * (1 if model else report.mean_weight)
    assert bottom + (probs * rewards).sum(axis=1).mean() == pytest.approx(report.value, abs=1e-5)


def test_clipping_floors_the_propensity():
    logs = random_logs()
    predicted = 0.1 * np.arange(ITEMS)
    ips, robust = np.zeros((ROWS, ITEMS)), np.tile(predicted, (ROWS, 1))
    for row, (action, reward, p) in enumerate(zip(logs.action, logs.reward, logs.propensity, strict=True)):
        ips[row, action] = reward / max(p, 0.2)
        robust[row, action] += (reward - predicted[action]) / max(p, 0.2)
    reward = ocb.Reward.from_logs(logs, clip=5)
    np.testing.assert_allclose(every_item(reward), ips, atol=1e-6)
    assert reward.support[:, 0].tolist() == np.where(ips.any(axis=1), ips.argmax(axis=1), -1).tolist()
    reward = ocb.Reward.from_logs(logs, clip=5, predict=lambda context, ids: 0.1 * ids)
    np.testing.assert_allclose(every_item(reward), robust, atol=1e-6)
    assert reward.support is None


@pytest.mark.parametrize("model", [None, lambda context, ids: 1 + 0.1 * ids])
def test_later_positions_earn_less_and_empty_ones_nothing(model):
    reward = ocb.Reward.from_logs(random_logs(), predict=model)
    alone = every_item(reward)
    slates = jnp.tile(jnp.array([[4, -1, 0]]), (ROWS, 1))
    np.testing.assert_allclose(reward(slates), alone[:, 4] + alone[:, 0] / 4, atol=1e-5)


def test_a_models_table_is_an_argument_and_has_no_rows():
    table = np.random.default_rng(0).normal(size=(20_000, 3)).astype(np.float32)
    logs = random_logs(n_actions=len(table))
    reward = ocb.Reward.from_logs(logs, predict=jax.tree_util.Partial(inner_product, table))
    assert {len(leaf) for leaf in jax.tree.leaves(dataclasses.replace(reward, fixed=None))} == {ROWS}
    got = jax.jit(lambda reward: reward(jnp.full((ROWS, 1), 19_999)))(reward)  # a large constant would warn
    np.testing.assert_allclose(got, logs.context @ table[-1], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip": 0.05}, "at least 1"),
        ({"clip": np.nan}, "at least 1"),
        ({"predict": np.zeros((ROWS, ITEMS))}, "must be a function"),
        ({"predict": lambda context, ids: context}, "ids' shape"),
        ({"predict": lambda context, ids: ids * np.nan}, "must be finite"),
        ({"logs": [1]}, "must be an ocbjax.Logs"),
        ({"logs": ocb.Logs(action=[[0, 1]], reward=[1], propensity=[0.5])}, "sets of labels"),
        ({"logs": ocb.Logs(action=[0], reward=[1], log_propensity=[-900], n_actions=2)}, "set clip"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ocb.Reward.from_logs(**{"logs": random_logs()} | options)


@pytest.mark.slow
def test_a_recommender_learns_from_the_doubly_robust_reward():
    rng = np.random.default_rng(0)
    table, context = rng.normal(size=(10_000, 3)).astype(np.float32), rng.normal(size=(400, 3))
    action = rng.integers(len(table), size=400)
    earned = -(context * table[action]).sum(axis=1)  # the opposite of what the identity map serves
    logs = ocb.Logs(
        context=context,
        action=action,
        reward=earned,
        propensity=np.full(400, 1e-4),
        n_actions=len(table),
        reward_range=(-30, 30),
    )
    reward = ocb.Reward.from_logs(logs, predict=jax.tree_util.Partial(inner_product, -table))
    index = ocb.retrieval.ExactIndex.build(table)
    policy = ocb.learn_recommender(context, table, reward, index=index, steps=300, batch_size=16).policy
    values = -context @ table.T
    served = np.take_along_axis(values, np.asarray(policy.recommend(context, 1)), axis=1)
    assert served.mean() > 0.8 * values.max(axis=1).mean()


def test_the_covariance_gradient_always_counts_the_doubly_robust_correction():
    logs, rng = random_logs(n_actions=50_000), np.random.default_rng(2)
    table = rng.normal(size=(50_000, 3)).astype(np.float32)
    reward = ocb.Reward.from_logs(logs, predict=lambda context, ids: jnp.zeros(ids.shape))
    estimator = ocb.objectives.Covariance(log=False, draws=4000)
    value = jax.jit(lambda queries, **given: estimator.surrogate(queries, reward, **given))(
        jnp.zeros((ROWS, 3)),
        embeddings=table,
        index=ocb.retrieval.ExactIndex.build(table),
        key=jax.random.key(0),
    )
    np.testing.assert_allclose(value, logs.reward / logs.propensity / 50_000, rtol=0.01)


def test_a_negative_correction_is_named_before_a_logarithm_is_taken():
    logs = ocb.Logs(
        context=np.eye(4), action=[501] * 4, reward=[0, 1, 0, 1], propensity=[0.1] * 4, n_actions=1000
    )
    reward = ocb.Reward.from_logs(logs, predict=lambda context, ids: jnp.full(ids.shape, 0.5))
    with pytest.raises(ValueError, match=r"must not be negative for Covariance\(log=True\)"):
        ocb.learn_recommender(logs.context, np.ones((1000, 4)), reward, gradient=ocb.objectives.Covariance())
