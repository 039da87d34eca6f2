import itertools

import jax
import numpy as np
import pytest
from scipy import special

import ocbjax as ocb
from ocbjax.datasets import hamming_loss, multilabel_to_bandit
from ocbjax.policies import Factorised, GreedyFactorised

CONTEXT, TEST = np.random.default_rng(0).normal(size=(2, 3000, 3))
SETS = np.array(list(itertools.product([0, 1], repeat=3)))
POLICY, LOGGER = Factorised(lambda x: 2 * x), Factorised(lambda x: 0.3 * x)
LOGS = multilabel_to_bandit(CONTEXT, CONTEXT > 0, logger=LOGGER)


@pytest.mark.parametrize(
    ("policy", "on"),
    [
        (Factorised(lambda x: x, explore=0.2), 0.8 * special.expit(CONTEXT[0]) + 0.1),
        (GreedyFactorised(lambda x: x), CONTEXT[0] > 0),
    ],
)
def test_probabilities_and_draws_agree_with_enumeration(policy, on):
    expected = np.where(SETS, on, 1 - on).prod(axis=1)
    np.testing.assert_allclose(policy.probs(CONTEXT[:1])[0], on, atol=1e-6)
    np.testing.assert_allclose(np.exp(policy.log_prob(CONTEXT[[0] * 8], SETS)), expected, atol=1e-6)
    draws = np.asarray(policy.sample(jax.random.key(0), CONTEXT[[0] * 20_000]))
    np.testing.assert_allclose(np.bincount(draws @ [4, 2, 1], minlength=8) / 20_000, expected, atol=0.015)
    wrong = np.abs(SETS - [1, 0, 0]).sum(axis=1)
    assert hamming_loss(policy, CONTEXT[:1], [[1, 0, 0]]) == pytest.approx(expected @ wrong, abs=1e-6)


@pytest.mark.parametrize("estimator", ["ips", "snips", "doubly_robust"])
def test_evaluate_finds_the_true_value(estimator):
    true = 1 - hamming_loss(POLICY, TEST, TEST > 0) / 3
    report = ocb.evaluate(LOGS, POLICY, estimator=estimator)
    assert true - 0.1 < report.lower < true < report.upper < true + 0.1
    assert ocb.evaluate(LOGS, POLICY.probs(CONTEXT), estimator=estimator).value == pytest.approx(report.value)


def test_propensities_below_the_smallest_float_still_give_weights():
    context = np.random.default_rng(1).normal(size=(50, 2000))
    logs = multilabel_to_bandit(context, context > 0, logger=LOGGER)
    assert not logs.propensity.any()
    assert ocb.evaluate(logs, LOGGER).value == pytest.approx(logs.reward.mean(), rel=1e-3)
    loss, _ = ocb.objectives.IPS()(lambda x: 0.3 * x, logs.batch(), None)
    assert -loss == pytest.approx(logs.reward.mean(), rel=1e-2)


def test_snips_survives_weights_that_are_all_tiny():
    context = np.random.default_rng(1).normal(size=(50, 100))
    logs = multilabel_to_bandit(context, context > 0)
    report = ocb.evaluate(logs, Factorised(lambda x: 3 * x), estimator="snips")
    assert report.max_weight < 1e-16
    assert logs.reward.min() <= report.value <= logs.reward.max()


def test_learn_certifies_a_true_gain():
    result = ocb.learn(LOGS)
    true = 1 - hamming_loss(result.policy, TEST, TEST > 0) / 3
    assert result.certificate.deploy
    assert true > max(0.9, result.certificate.value)


def logs_of(action, **options):
    return ocb.Logs(action=action, reward=[0] * len(action), propensity=[0.5] * len(action), **options)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: logs_of([[0, 2]]), "multi-label action"),
        (lambda: logs_of([[0, 1]], n_actions=3), "2 labels"),
        (lambda: logs_of([[0, 1]] * 30), "looks one-hot"),
        (lambda: logs_of([[0, 1]], logging_probs=[[0.5, 0.5]]), "must equal the propensity"),
        (
            lambda: ocb.Logs(action=[[1] * 99], reward=[0], log_propensity=[-20], logging_probs=[[0.5] * 99]),
            "must equal the propensity",
        ),
        (lambda: ocb.evaluate(LOGS, ocb.policies.Softmax(lambda x: x)), "use Factorised"),
        (lambda: ocb.evaluate(logs_of([0], n_actions=3), POLICY), "use Softmax"),
        (lambda: ocb.evaluate(LOGS, np.full((3000, 2), 0.5)), "has 2 labels"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
