"""The terms of a certificate, by enumeration of every action and reward in a context."""

import itertools

import numpy as np
import pytest

from ocbjax.evaluation._terms import Contrast, Controlled, Tables, chained

K, CONTEXTS = 4, 200
CONTRASTS = [
    Contrast(*roles)
    for roles in (("target", "nothing"), ("target", "logger"), ("target", "baseline"), ("nothing", "target"))
]


def world(seed, *, full_support):
    rng = np.random.default_rng(seed)
    probs = {role: rng.dirichlet(np.full(K, 0.5), CONTEXTS) for role in ("target", "baseline")}
    logger = (rng.dirichlet(np.ones(K), CONTEXTS) + 0.02) * (full_support | (np.arange(K) > 0))
    return probs | {"logger": logger / logger.sum(axis=1, keepdims=True)}, *rng.random((2, CONTEXTS, K))


def enumerated(control, probs, shown, half_width, means, predicted):
    """Each context's mean term less the depth, and the least term of all."""
    mean, least = np.zeros(CONTEXTS), np.inf
    for action, reward in itertools.product(range(K), (0.0, 1.0)):
        rows = np.full(CONTEXTS, action), np.full(CONTEXTS, reward)
        terms = control.terms(Tables(*rows, probs | {"logger": shown}, half_width, predicted))[0]
        chance = probs["logger"][:, action] * np.abs(1 - reward - means[:, action])
        mean, least = (
            mean + chance * (terms - control.depth),
            min(least, terms[chance > 0].min(initial=np.inf)),
        )
    return mean, least


def difference(contrast, probs, means):
    return ((probs.get(contrast.plus, 0) - probs.get(contrast.minus, 0)) * means).sum(axis=1)


@pytest.mark.parametrize("contrast", CONTRASTS)
@pytest.mark.parametrize("constant", [None, 0.0, 0.4, 1.0])
@pytest.mark.parametrize("depth", [1.0, 3.0])
def test_the_mean_is_the_difference_in_value_whatever_the_control(contrast, constant, depth):
    probs, means, predicted = world(0, full_support=True)
    clip = 60.0  # above every weight
    control = Controlled(contrast, constant, clip, depth + clip * contrast.against_policy)
    mean, _ = enumerated(control, probs, probs["logger"], np.zeros((CONTEXTS, K)), means, predicted)
    np.testing.assert_allclose(mean, difference(contrast, probs, means), atol=1e-9)


@pytest.mark.parametrize("contrast", CONTRASTS)
@pytest.mark.parametrize("constant", [None, 0.6])
@pytest.mark.parametrize("full_support", [True, False])
@pytest.mark.parametrize("decimals", [2, 20])
def test_clipping_rounding_and_unplayed_actions_can_only_lower_it(contrast, constant, full_support, decimals):
    probs, means, predicted = world(1, full_support=full_support)
    control, shown = Controlled(contrast, constant, 2.0, 3.0), probs["logger"].round(decimals)
    half_width = (shown > 0) * 0.005 * (decimals == 2)
    mean, least = enumerated(control, probs, shown, half_width, means, predicted)
    assert (mean <= difference(contrast, probs, means) + 1e-9).all()
    assert least >= 0


def test_a_perfect_model_leaves_no_noise_in_a_gain():
    probs, _, _ = world(2, full_support=True)
    earned, gain = np.random.default_rng(0).random((CONTEXTS, 1)).repeat(K, axis=1), CONTRASTS[1]
    tables = Tables(np.zeros(CONTEXTS, int), earned[:, 0], probs, np.zeros((CONTEXTS, K)), earned)
    np.testing.assert_allclose(Controlled(gain, None, 20.0, 60.0).terms(tables)[0], 60.0)


def test_chained_weights_are_running_sums_within_each_group():
    rng = np.random.default_rng(0)
    unit, place, log_w = rng.integers(5, size=60), rng.permutation(60), rng.normal(size=60)
    log_w[7] = -np.inf
    expected = [log_w[(unit == unit[row]) & (place <= place[row])].sum() for row in range(60)]
    np.testing.assert_allclose(chained(log_w, unit, place), expected)
