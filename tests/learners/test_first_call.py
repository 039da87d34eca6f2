"""What a default `learn` compiles, and that sharing one program changes nothing that it learns."""

import jax
import numpy as np
import pytest
from support import bandit_logs, play

import ocbjax as ocb
from ocbjax.objectives import RewardRegression, WeightedLikelihood


def logs_of(rows, features, actions, mean_reward=lambda x: 0.1 + 0.8 * (x > 0), **options):
    rng = np.random.default_rng(0)
    context = rng.normal(size=(rows, features))
    uniform = np.full((rows, actions), 1 / actions)
    return play(rng, context, mean_reward(context[:, :actions]), uniform, **options)


@pytest.mark.parametrize(
    ("options", "scans"),
    [({}, 1), ({"group": np.arange(4000) // 20, "columns": list("abcdefgh")}, 2)],
    ids=["plain", "few groups for each feature"],
)
def test_a_default_learn_compiles_few_programs_from_cold(compilations, options, scans):
    logs = logs_of(4000, 8, 5, **options)
    jax.clear_caches()
    ocb.learn(logs)
    assert len(compilations) <= 25
    assert compilations.count("jit(scan_steps)") == scans


@pytest.mark.slow
def test_sets_of_labels_share_one_program_too(compilations):
    rng = np.random.default_rng(0)
    context, action = rng.normal(size=(1000, 3)), rng.random((1000, 3)) < 0.5
    reward = (action == (context > 0)).mean(axis=1)
    ocb.learn(ocb.Logs(context=context, action=action, reward=reward, propensity=np.full(1000, 1 / 8)))
    assert compilations.count("jit(scan_steps)") == 1


def test_the_shared_program_learns_what_the_objectives_own_programs_do():
    logs, named = bandit_logs(1000), [WeightedLikelihood(), RewardRegression()]
    shared, apart = (
        # Without standardising, the shrunk regression does not compete.
        ocb.learn(
            logs, method=ocb.Holdout(model="linear", objective=objective, standardise=False)
        ).policy.model
        for objective in (None, named)
    )
    assert np.abs(apart.kernel[...]).max() > 0.1
    np.testing.assert_allclose(shared(logs.context), apart(logs.context), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mean_reward", "kind"),
    [
        (lambda x: 1 / (1 + np.exp(-x)), ocb.models.Linear),
        (lambda x: np.abs(x + x[:, :1]) > 1, ocb.models.MLP),
    ],
)
def test_a_linear_winner_has_no_idle_network(mean_reward, kind):
    assert type(ocb.learn(logs_of(4000, 8, 5, mean_reward)).policy.model) is kind
