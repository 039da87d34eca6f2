import numpy as np
import pytest
from support import betting_by_root_finding, play

import ocbjax as ocb


def test_a_lucky_rare_action_loses_and_the_choice_is_paid_for():
    action = np.array([0] * 499 + [1] * 499 + [2] * 2)
    reward = np.where(action == 2, 1, np.arange(1000) % 10 < np.where(action == 1, 7, 4))
    propensity = np.where(action == 2, 0.002, 0.499)
    logs = ocb.Logs(action=action, reward=reward, propensity=propensity, n_actions=3, exact_propensities=True)
    candidates = {name: action == number for number, name in enumerate(["plain", "good", "lucky"])}
    selected = ocb.select(logs, candidates, delta=0.06)
    assert ocb.evaluate(logs, candidates["lucky"]).value == pytest.approx(1)
    assert (selected.choice, selected.certificate.delta) == ("good", 0.06)
    assert selected.policy is candidates["good"]
    expected = betting_by_root_finding((action == 1) * reward / 0.499, 0.02)
    assert selected.certificate.value == selected.lower_bounds["good"] == pytest.approx(expected, abs=1e-6)
    assert "Chose 'good' of 3" in str(selected)


@pytest.mark.slow
def test_the_best_of_many_equal_policies_is_not_oversold():
    rng, failures = np.random.default_rng(0), 0
    for _ in range(10):
        logs = play(rng, None, np.full((300, 2), 0.5), np.full((300, 2), 0.5))
        candidates = [1.0 * (logs.action == rng.integers(2, size=300)) for _ in range(40)]
        failures += ocb.select(logs, candidates, delta=0.2).certificate.value > 0.5
    assert failures <= 2


@pytest.mark.parametrize(
    ("candidates", "message"),
    [([], "empty"), (ocb.policies.Softmax(lambda x: x), "a list or a dict"), ({"b": [0.5]}, "candidate 'b'")],
)
def test_mistakes_are_explained(candidates, message):
    with pytest.raises(ValueError, match=message):
        ocb.select(ocb.Logs(action=[0, 1], reward=[0, 1], propensity=[0.5, 0.5], n_actions=2), candidates)
