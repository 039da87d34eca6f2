"""Every estimator's declaration, checked on logs that hold each outcome as often as it is expected."""

import itertools

import jax
import numpy as np
import pytest

import ocbjax as ocb
from ocbjax import objectives as obj

ESTIMATORS = [
    obj.IPS(),
    obj.IPS(clip=1.5),
    obj.IPS(propensity=lambda p: ocb.weights.floor(p, 0.3)),
    obj.LogSmoothing(lam=0.3),
    obj.SNIPS(),
    obj.ControlVariate(),
    obj.ControlVariate(baseline=0.3),
    obj.DoublyRobust(),
    obj.DoublyRobust(clip=1.5),
    obj.DoublyRobust(self_normalised=True),
    obj.Direct(),
    # With each action on its own. Those that share are enumerated in `evaluation/test_many_actions.py`.
    obj.MIPS(clusters=["b", "c", "a"]),
    obj.MIPS(clusters=[0, 1, 2], clip=1.5),
    obj.OffCEM(clusters=[0, 1, 2]),
    obj.PolicyConvolution(bandwidth=0.1, embeddings=np.eye(3)),
    obj.PolicyConvolution(bandwidth=0.1, embeddings=np.eye(3), self_normalised=True),
]

pytestmark = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: each.declare(4).name)

TARGET, RATE, PREDICTED = np.array([0.1, 0.2, 0.7]), np.array([0.2, 0.5, 0.8]), np.array([0.9, 0.0, 1.0])
LIMIT = 3.5


def exact_logs(logger):
    outcomes = [
        (action, reward)
        for action, reward in itertools.product(range(3), (0, 1))
        for _ in range(round(200 * logger[action] * (RATE[action] if reward else 1 - RATE[action])))
    ]
    action, reward = np.random.default_rng(0).permutation(outcomes).T
    stated = {"propensity": np.array(logger)[action], "logging_probs": np.tile(logger, (len(action), 1))}
    return ocb.Logs(action=action, reward=reward, n_actions=3, **stated)


def terms_on(estimator, logs, rows=slice(None)):
    action = logs.action[rows]
    with jax.enable_x64(True):
        w = estimator.row_weights(np.log(TARGET[action]), logs.log_propensity[rows])
        direct = np.full(len(action), TARGET @ PREDICTED)
        return np.asarray(estimator.row_terms(obj.Rows(w, logs.reward[rows], PREDICTED[action], direct)))


def evaluated(estimator, logs, **options):
    target, predicted = (np.tile(row, (len(logs), 1)) for row in (TARGET, PREDICTED))
    return ocb.evaluate(
        logs, target, estimator=estimator, reward_model=predicted, weight_limit=LIMIT, **options
    )


LOGS = exact_logs([0.5, 0.3, 0.2])


def test_it_is_listed_with_every_other(estimator):
    public = [getattr(obj, name) for name in obj.__all__]
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, obj.Estimate)}
    # The surrogate is only a loss, and slates are enumerated in `test_slates.py`.
    assert kinds - {obj.Estimate, obj.ConvexSurrogate, obj.Cascade} == set(map(type, ESTIMATORS))
    assert isinstance(estimator, obj.Estimator)


def test_what_it_declares_is_true(estimator):
    declared, terms = estimator.declare(LIMIT), terms_on(estimator, LOGS)
    assert declared.floor <= terms.min() <= terms.max() <= declared.ceiling
    assert np.allclose(terms_on(estimator, LOGS, slice(7)), terms[:7]) == declared.rowwise
    if declared.rowwise and declared.bias == "none":
        assert terms.mean() == pytest.approx(TARGET @ RATE)
    if declared.bias == "low":
        for logs in (LOGS, exact_logs([0.5, 0.5, 0])):
            assert terms_on(estimator, logs).mean() <= TARGET @ RATE + 1e-12


def test_it_is_one_object_as_a_loss_an_estimate_and_the_input_of_a_bound(estimator):
    def every_row(values):
        return lambda context: jax.numpy.tile(jax.numpy.asarray(values)[None], (len(context), 1))

    fixed = obj.Fixed(reward_model=every_row(PREDICTED))
    loss, _ = estimator(every_row(np.log(TARGET)), LOGS.batch(), None, fixed)
    report, declared = evaluated(estimator, LOGS), estimator.declare(LIMIT)
    assert report.value == pytest.approx(terms_on(estimator, LOGS).mean())
    assert report.value == pytest.approx(-float(loss), abs=1e-5)
    assert report.finite_sample == (declared.rowwise and declared.bias != "unknown")
    if report.finite_sample:
        assert report.lower < TARGET @ RATE < report.upper
