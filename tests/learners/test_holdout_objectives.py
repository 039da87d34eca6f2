import numpy as np
import pytest
from scipy import special
from support import play

import ocbjax as ocb
from ocbjax import objectives as obj

N = 1500
CONTEXT, TEST = np.random.default_rng(0).normal(size=(2, N, 3))
CIPS = obj.IPS(clip=20.0)


def click(context):
    return 0.05 + 0.9 * np.eye(3)[context.argmax(axis=1)]


# The logger leans the wrong way, so imitating it is not enough.
LOGS = play(np.random.default_rng(1), CONTEXT, click(CONTEXT), special.softmax(-0.3 * CONTEXT, axis=1))


@pytest.mark.parametrize(
    ("objective", "optimizer"),
    [
        (obj.SNIPS(), "adam"),
        (obj.DoublyRobust(), "adam"),
        (obj.EntropyBonus(obj.Direct(), strength=0.1), "adam"),
        (obj.CRM(CIPS), "adam"),
        (obj.KLCRM(CIPS, temperature=10.0), "adam"),
        (obj.NearLogger(obj.DRODual(CIPS, divergence="burg"), strength=1e-3), "adam"),
        (obj.DRODual(obj.ConvexSurrogate()), "adam"),
        (obj.AdaptiveKLCRM(), "lbfgs"),
        (obj.ConvexSurrogate(baseline="mean"), "lbfgs"),
        ([obj.DRO(CIPS, divergence=name) for name in ("chi2", "hellinger")], "lbfgs"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
@pytest.mark.slow
def test_each_objective_learns_a_certified_gain(objective, optimizer):
    result = ocb.learn(LOGS, method=ocb.Holdout(objective=objective, model="linear", optimizer=optimizer))
    assert result.certificate.deploy
    assert (result.policy.probs(TEST) * click(TEST)).sum(axis=1).mean() > max(0.85, result.certificate.value)


def test_validation_passes_over_a_bad_objective():
    def contrary(model, batch, key, fixed):
        return -CIPS(model, batch, key)[0], {}

    assert ocb.learn(LOGS, method=ocb.Holdout(objective=[contrary, CIPS], model="linear")).certificate.deploy


@pytest.mark.parametrize("options", [{"objective": []}, {"objective": "poem"}, {"optimizer": "sgd"}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ocb.Holdout(**options)
