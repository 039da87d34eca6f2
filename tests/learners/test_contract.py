"""Every learner, through `Holdout`: it learns from the training groups, and never sees the others."""

import dataclasses

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from support import bandit_logs, click_rates

import ocbjax as ocb
from ocbjax.learners.tabular import control_model


@dataclasses.dataclass
class Classified:
    """A user's own policy, which knows nothing of JAX."""

    classifier: LogisticRegression

    def log_prob(self, context, action):
        return np.where(self.classifier.predict(context) == action, 0.0, -np.inf)


def by_classifier(logs, key):
    weight = logs.reward / logs.propensity
    return Classified(LogisticRegression().fit(logs.context, logs.action, sample_weight=weight))


LEARNERS = {
    "tabular": ocb.Holdout(model="linear").fit,
    "shortlist": ocb.Holdout(embeddings=np.eye(3), steps=100).fit,
    "tree": ocb.Holdout(model="tree").fit,
    "potec": ocb.POTEC(clusters=[0, 0, 1]),
    "regressor": ocb.Holdout(learner=Ridge()).fit,
    "own": by_classifier,
}

LOGS = bandit_logs(3000, group=np.arange(3000) // 2)
FRESH = bandit_logs(4000, seed=1).context


def probs(policy):
    return np.exp([policy.log_prob(FRESH, np.full(len(FRESH), action)) for action in range(3)]).T


@pytest.mark.parametrize("name", LEARNERS)
def test_the_certificate_is_that_of_rows_which_the_learner_never_saw(name):
    given = []

    def learner(logs, key):
        given.append((logs, key))
        return LEARNERS[name](logs, key)

    result = ocb.learn(LOGS, method=ocb.Holdout(learner=learner, train_fraction=0.6), seed=3)
    ((training, key),), (expected, held_out) = given, LOGS.split(0.6, seed=3)
    np.testing.assert_array_equal(training.group, expected.group)
    assert not set(training.group) & set(held_out.group)
    again = LEARNERS[name](training, key)
    np.testing.assert_array_equal(probs(again), probs(result.policy))
    model = control_model(training, 3, None)
    by_hand = ocb.certify(again, held_out, group_limit=2, reward_model=model)
    assert result.certificate.rows == by_hand.rows
    assert result.certificate.logger_value == by_hand.logger_value
    assert result.certificate.estimated_gain == pytest.approx(by_hand.estimated_gain, abs=0.01)
    assert result.certificate.deploy
    assert result.certificate.value < np.sum(probs(result.policy) * click_rates(FRESH), axis=1).mean()


def test_the_built_in_learner_is_holdouts_own():
    method = ocb.Holdout(model="linear", train_fraction=0.6)
    # A logger that is not known allows no control variate.
    logs = LOGS._replace(log_propensity=LOGS.log_propensity + 1e-3 * LOGS.action)
    training, held_out = logs.split(0.6)
    by_hand = ocb.certify(method.fit(training, jax.random.key(0)), held_out, group_limit=2, anytime=False)
    assert ocb.learn(logs, method=method).certificate == by_hand


def test_a_subclass_of_a_policy_is_certified_and_returned_as_it_is(mesh):
    class Sharpened(ocb.policies.Softmax):
        scale = 0.0

        def log_prob(self, context, action):
            return super().log_prob(self.scale * context, action)

    policy = Sharpened(lambda x: x)
    policy.scale = 20.0
    result = ocb.learn(LOGS, method=ocb.Holdout(learner=lambda logs, key: policy), mesh=mesh)
    assert result.policy is policy
    assert result.certificate.deploy


def test_an_own_policy_may_read_missing_values_but_not_text():
    class First:
        def __init__(self, logs, key):
            pass

        def log_prob(self, context, action):
            return np.where(action == np.isnan(context[:, 0]), 0.0, -np.inf)

    def learned(cells):
        action = np.random.default_rng(0).integers(2, size=1000)
        columns = {"action": action, "reward": action == np.arange(1000) % 2, "propensity": [0.5] * 1000}
        logs = ocb.Logs(context=cells * 500, columns=["age"], n_actions=2, **columns)
        return ocb.learn(logs, method=ocb.Holdout(learner=First))

    assert learned([[30], [None]]).certificate.value > 0.8
    with pytest.raises(ValueError, match="column 'age' is text"):
        learned([["young"], [None]])


def test_a_learner_that_is_seen_to_have_read_all_the_logs_gets_no_certificate():
    leaked = ocb.learn(LOGS, method=ocb.Holdout(model="linear")).policy
    with pytest.raises(ValueError, match="share rows with those that trained the policy"):
        ocb.certify(LEARNERS["tabular"](LOGS, jax.random.key(0)), LOGS)
    with pytest.raises(ValueError, match="share rows with those that trained the policy"):
        ocb.learn(LOGS, method=ocb.Holdout(learner=lambda logs, key: leaked))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "tree"}, r"function \(logs, key\)"),
        ({"learner": by_classifier, "explore": 0.1}, "explore is for the built-in learners"),
        ({"learner": by_classifier, "embeddings": np.eye(3)}, "embeddings is for the built-in learners"),
        ({"learner": lambda logs, key: np.ones(len(logs))}, "must return a policy"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        ocb.learn(LOGS, method=ocb.Holdout(**options))
