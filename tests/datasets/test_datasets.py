import numpy as np
import pytest

import ocbjax as ocb
from ocbjax.datasets import supervised_to_bandit, true_value

CONTEXT = np.array([[0.0, 1.0, 2.0], [2.0, 0.0, 0.0]])
PROBS = np.array([[0.2, 0.8, 0.0], [0.1, 0.3, 0.6]])


@pytest.mark.parametrize(
    ("labels", "right"), [([1, 0], [[0, 1, 0], [1, 0, 0]]), ([[1, 0, 1], [0, 0, 0]],) * 2]
)
def test_replays_follow_the_logger_and_form_groups(labels, right):
    logs = supervised_to_bandit(CONTEXT, labels, logger=PROBS, replays=5000)
    np.testing.assert_array_equal(logs.context, CONTEXT[logs.group])
    np.testing.assert_array_equal(logs.reward, np.array(right)[logs.group, logs.action])
    np.testing.assert_allclose(logs.propensity, PROBS[logs.group, logs.action])
    played = [np.bincount(logs.action[logs.group == example], minlength=3) / 5000 for example in (0, 1)]
    np.testing.assert_allclose(played, PROBS, atol=0.02)
    assert true_value(PROBS, CONTEXT, labels) == pytest.approx(logs.reward.mean(), abs=0.02)


def test_the_logger_is_uniform_or_a_policy():
    uniform = supervised_to_bandit(CONTEXT, [3, 0])
    assert (uniform.n_actions, uniform.group) == (4, None)
    np.testing.assert_allclose(uniform.propensity, 0.25)
    greedy = ocb.policies.Greedy(lambda x: x)
    assert supervised_to_bandit(CONTEXT, [1, 0], logger=greedy).action.tolist() == [2, 0]
    assert true_value(greedy, CONTEXT, [1, 0]) == 0.5


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 3], "labels .* row 1 is 3"),
        ([0], "labels has 1 rows"),
        ([[0, 2, 0]] * 2, "column 1 is 2"),
        ([[0, 1]] * 2, "2 columns"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        supervised_to_bandit(CONTEXT, labels, logger=PROBS)
