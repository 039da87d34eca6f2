"""POTEC, in a world of 60 actions in 6 clusters whose true values are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import play, stream_of

import ocbjax as ocb
from ocbjax.learners._potec import _cluster_values
from ocbjax.models import ClusterFirst, linear_model

RNG = np.random.default_rng(0)
CLUSTERS, FEATURES, TASTES = np.arange(60) % 6, RNG.normal(size=(60, 2)), RNG.normal(size=(2, 6))


def world(rows, seed, *, contexts=None):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(contexts or rows, 2))[np.arange(rows) % (contexts or rows)]
    # The features say nothing of the clusters' effects.
    rate = 0.7 * special.expit(2 * x @ TASTES)[:, CLUSTERS] + 0.3 * special.expit(x @ FEATURES.T)
    eligible = (rng.random((rows, 60)) < 0.7) & (CLUSTERS[None] != rng.integers(6, size=(rows, 1)))
    logger = eligible / eligible.sum(axis=1, keepdims=True)
    return play(rng, x, rate, logger, eligible=eligible, action_features=FEATURES), rate


@pytest.mark.slow
@pytest.mark.parametrize("contexts", [None, 150])
def test_it_learns_keeps_to_the_eligible_actions_and_survives_a_file(contexts, tmp_path):
    result = ocb.learn(
        world(12_000, 1, contexts=contexts)[0], method=ocb.Holdout(learner=ocb.POTEC(clusters=CLUSTERS))
    )
    fresh, rate = world(2000, 2)
    probs = np.asarray(result.policy.probs(fresh.context, eligible=fresh.eligible))
    true, logger, best = (
        (probs * rate).sum(axis=1).mean(),
        fresh.reward.mean(),
        (rate * fresh.eligible).max(axis=1).mean(),
    )
    assert not probs[~fresh.eligible].any()
    assert true - logger > 0.8 * (best - logger)
    assert result.certificate.deploy
    assert result.certificate.value < true
    ocb.save(tmp_path / "policy.safetensors", result.policy)
    loaded = ocb.load(tmp_path / "policy.safetensors")
    np.testing.assert_array_equal(loaded.probs(fresh.context, eligible=fresh.eligible), probs)
    assert loaded.certificate == result.certificate


def test_the_policy_takes_the_best_eligible_action_of_the_best_cluster_that_has_one():
    logs = world(200, 3)[0]
    first, second = TASTES, 20 * FEATURES.T
    model = ClusterFirst(
        linear_model(first, np.zeros(6)), (linear_model(second, np.zeros(60)),), jnp.asarray(CLUSTERS), None
    )
    expected = [
        max(np.flatnonzero(mask), key=lambda a, x=x: (x @ first[:, CLUSTERS[a]], x @ second[:, a]))
        for x, mask in zip(logs.context, logs.eligible, strict=True)
    ]
    got = ocb.policies.Greedy(model).probs(logs.context, eligible=logs.eligible).argmax(axis=1)
    np.testing.assert_array_equal(got, expected)


def test_each_clusters_value_is_unbiased_if_the_model_is_right_within_clusters():
    clusters, rate = np.array([1, 0, 1, 0, 2, 1]), np.array([0.2, 0.9, 0.6, 0.3, 1.0, 0.8])
    logger, eligible = np.array([0.5, 0.2, 0.0, 0.3, 0, 0]), np.array([1, 1, 1, 1, 0, 0], bool)
    action = np.repeat(np.arange(6), (10 * logger).astype(int))
    fields = {"propensity": logger[action], "eligible": np.tile(eligible, (10, 1)), "reward_range": (0, 2)}

    class Shifted:
        def _out_of_fold(self, context, unit):
            return np.tile(2 * rate + np.array([0.3, -0.2, 0.1])[clusters], (len(context), 1))

    logs = ocb.Logs(action=action, reward=2 * rate[action], **fields)
    values, available = _cluster_values(
        logs, clusters, Shifted(), lambda rows: np.tile(logger, (len(rows), 1))
    )
    np.testing.assert_allclose(values.mean(axis=0), [0.9, 0.6, 0])
    assert available.tolist() == [[True, True, False]] * 10


def test_what_it_cannot_learn_from_is_explained():
    logs, learner = world(100, 0)[0], ocb.POTEC(clusters=CLUSTERS)
    for given, message in [
        (stream_of(logs, 2), "all the rows at once"),
        (logs._replace(action_features=np.tile(FEATURES, (100, 1, 1))), "fixed actions"),
        (logs._replace(eligible=None), "logger's probability of every action"),
    ]:
        with pytest.raises(ValueError, match=message):
            learner(given, jax.random.key(0))
    with pytest.raises(ValueError, match="clusters has 2 actions but the logs have 60"):
        ocb.POTEC(clusters=[0, 1])(logs, jax.random.key(0))
