"""Models in scikit-learn's style, as reward models and as learners."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import ocbjax as ocb

RNG = np.random.default_rng(0)
X, ACTION = RNG.uniform(-1, 1, (900, 2)), RNG.integers(2, size=900)
MEANS = 5 + np.column_stack([X[:, 0], 2 * X[:, 1]])
LINEAR = ocb.Logs(
    context=X,
    action=ACTION,
    reward=MEANS[np.arange(900), ACTION],
    propensity=0.5,
    n_actions=2,
    reward_range=(0, 10),
)


def test_a_regressor_is_cloned_and_predicts_in_the_rewards_units():
    model = ocb.fit_reward_model(LINEAR, model=(own := LinearRegression()))
    np.testing.assert_allclose(model(X), MEANS, atol=1e-4)
    np.testing.assert_allclose(jax.jit(lambda model, x: model(x))(model, X), MEANS, atol=1e-4)
    assert not hasattr(own, "coef_")
    report = ocb.evaluate(LINEAR, np.eye(2)[MEANS.argmax(axis=1)], estimator="direct", reward_model=own)
    assert report.value == pytest.approx(MEANS.max(axis=1).mean(), abs=1e-4)


def test_a_model_that_memorises_never_sees_the_group_that_it_predicts():
    user = np.arange(900) // 3
    reward = RNG.integers(2, size=300)[user]
    logs = ocb.Logs(context=X[user], action=0 * user, reward=reward, propensity=1, n_actions=1, group=user)
    model = ocb.fit_reward_model(logs, model=DecisionTreeRegressor())
    assert np.mean(model._out_of_fold(logs.context, user)[:, 0].round() == reward) < 0.65
    assert np.mean(model(logs.context)[:, 0].round() == reward) == 1


def test_a_classifier_learns_a_certified_policy_from_a_table(tmp_path):
    frame = pd.DataFrame({"city": np.where(X[:, 0] > 0, "Oslo", "Rome")})
    reward = RNG.random(900) < np.where((X[:, 0] > 0) == ACTION, 0.9, 0.1)
    logs = ocb.Logs(context=frame, action=ACTION, reward=reward, propensity=0.5, action_names=["a", "b"])
    result = ocb.learn(logs, method=ocb.Holdout(learner=LogisticRegression()))
    assert result.policy.act({"city": ["Oslo", "Rome"]}).action.tolist() == ["b", "a"]
    assert 0.7 < result.policy.certificate.value < 0.9
    with pytest.raises(ValueError, match="share rows"):
        ocb.certify(result.policy, logs)
    with pytest.raises(ValueError, match="only pickle can store"):
        ocb.save(tmp_path / "policy.ocb", result.policy)
    assert not list(tmp_path.iterdir())


def test_one_clone_reads_the_features_of_each_rows_candidates():
    features = RNG.random((900, 2, 1))
    reward = features[np.arange(900), ACTION, 0]
    logs = ocb.Logs(context=X, action=ACTION, reward=reward, propensity=0.5, action_features=features)
    model = ocb.fit_reward_model(logs, model=LinearRegression())
    np.testing.assert_allclose(model(X, features), features[..., 0], atol=1e-4)
    policy = ocb.Holdout(model=LinearRegression(), explore=0.3).fit(logs, jax.random.key(0))
    np.testing.assert_allclose(
        policy.probs(X[:1], action_features=[[0], [1], [0.5]]), [[0.1, 0.8, 0.1]], 1e-5
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ocb.fit_reward_model(LINEAR, model=LogisticRegression()), "use a regressor"),
        (lambda: ocb.fit_reward_model(LINEAR, model=LinearRegression), "give an instance"),
        (lambda: ocb.certify(np.ones(900), LINEAR, reward_model=LinearRegression()), "other_logs"),
        (lambda: ocb.Holdout(learner=LinearRegression(), steps=3), "steps"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
