import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize
from support import reference_cases

from ocbjax import estimators, weights

SLATES = {
    "slate_ips": estimators.slate_ips,
    "slate_independent_ips": estimators.slate_independent,
    "slate_reward_interaction_ips": estimators.slate_cascade,
    "slate_pseudo_inverse": estimators.slate_pseudo_inverse,
}
REFERENCE = {
    "ips": lambda w, r, **_: estimators.ips(w, r),
    "clipped_ips": lambda w, r, clip, **_: estimators.ips(weights.clip(w, clip), r),
    "power_mean_ips": lambda w, r, lam, **_: estimators.ips(weights.power_mean(w, lam), r),
    "snips": lambda w, r, **_: estimators.snips(w, r),
    "dm": lambda w, r, d, **_: d,
    "dr": lambda w, r, q, d, **_: estimators.doubly_robust(w, r, q, d),
    "sndr": lambda w, r, q, d, **_: estimators.self_normalised_doubly_robust(w, r, q, d),
    "switch_dr": lambda w, r, q, d, tau, **_: estimators.doubly_robust(weights.switch(w, tau), r, q, d),
    "dr_shrinkage": lambda w, r, q, d, lam, **_: estimators.doubly_robust(weights.shrink(w, lam), r, q, d),
} | {kind: lambda w, r, estimator=estimator, **_: estimator(w, r) for kind, estimator in SLATES.items()}


@pytest.mark.parametrize("kind", REFERENCE)
def test_float32_matches_the_reference(kind):
    cases = reference_cases("estimators", kind)
    assert cases
    for case in cases:
        given = {name: jnp.asarray(value) for name, value in case["inputs"].items()}

        def logged(table, given=given):
            return jnp.take_along_axis(table, given["action"][..., None], axis=-1)[..., 0]

        if "reward_model" in given:
            model = given["reward_model"]
            given |= {"q": logged(model), "d": estimators.direct(given["target_dist"], model)}
        terms = REFERENCE[kind](logged(given["target_dist"]) / given["propensity"], given["reward"], **given)
        assert terms.dtype == jnp.float32
        assert terms.mean() == pytest.approx(case["expected"], rel=1e-4)


def in_two_slots(estimator):
    return lambda w, r: estimator(jnp.stack([w, w / (1 + w)], axis=-1), jnp.stack([r, 1 - r], axis=-1))


CONTRACT = {
    "ips": estimators.ips,
    "snips": estimators.snips,
    "control_variate given": lambda w, r: estimators.control_variate(w, r, 0.3),
    "control_variate mean": lambda w, r: estimators.control_variate(w, r, "mean"),
    "control_variate optimal": lambda w, r: estimators.control_variate(w, r, "optimal"),
    "direct": in_two_slots(estimators.direct),
    "doubly_robust": lambda w, r: estimators.doubly_robust(w, r, r / 2, r / 3),
    "self_normalised_doubly_robust": lambda w, r: estimators.self_normalised_doubly_robust(
        w, r, r / 2, r / 3
    ),
    "slate_cascade_doubly_robust": in_two_slots(
        lambda w, r: estimators.slate_cascade_doubly_robust(w, r, r / 2, r / 3)
    ),
} | {estimator.__name__: in_two_slots(estimator) for estimator in SLATES.values()}
EXTREMES = jnp.array([[0.5, 2, 1, 0.1], [0] * 4, [1] * 4, [1e-30] * 4, [1e-17, 0, 0, 0], [1e15, 0, 1, 1e-30]])


def test_the_contract_leaves_no_estimator_out():
    assert {name.split()[0] for name in CONTRACT} == set(estimators.__all__) - {"optimal_baseline"}


@pytest.mark.parametrize("name", CONTRACT)
def test_contract(name):
    estimator, reward = CONTRACT[name], jnp.tile(jnp.array([1, 0, 0.3, 1]), (len(EXTREMES), 1))
    one_by_one = np.stack([estimator(*arrays) for arrays in zip(EXTREMES, reward, strict=True)])
    assert one_by_one.shape == EXTREMES.shape
    assert np.isfinite(one_by_one).all()
    for batched in (estimator, jax.jit(jax.vmap(estimator))):
        np.testing.assert_allclose(batched(EXTREMES, reward)[:-1], one_by_one[:-1], rtol=1e-5, atol=1e-6)
    gradients = jax.jit(jax.vmap(jax.grad(lambda w, r: estimator(w, r).mean(), (0, 1))))(EXTREMES, reward)
    assert np.isfinite(gradients).all()
    with pytest.raises(AssertionError, match="shape"):
        estimator(jnp.ones(4), jnp.ones((4, 1)))


def test_the_terms_of_snips_give_the_ratios_variance():
    rng = np.random.default_rng(0)
    w = rng.exponential(size=(2000, 500))
    terms = np.asarray(estimators.snips(w, rng.random(w.shape) < w / (1 + w)))
    assert terms.var(axis=1).mean() / 500 == pytest.approx(terms.mean(axis=1).var(), rel=0.1)


def test_the_optimal_baseline_minimises_the_variance():
    rng = np.random.default_rng(1)
    w = rng.exponential(size=200)
    reward = rng.random(200) * (w > 1)
    best = optimize.minimize_scalar(lambda b: np.var(b + w * (reward - b))).x
    np.testing.assert_allclose(
        estimators.control_variate(w, reward, "optimal"), best + w * (reward - best), atol=1e-4
    )


@pytest.mark.parametrize(
    ("estimator", "slot_rewards"),
    [
        (estimators.slate_ips, lambda a, b: [a * b, a + 1]),
        (estimators.slate_cascade, lambda a, b: [a, a * b]),
        (estimators.slate_independent, lambda a, b: [a, b**2]),
        (estimators.slate_pseudo_inverse, lambda a, b: [a + b**2, 0]),
    ],
)
def test_slate_estimators_are_unbiased_under_their_assumptions(estimator, slot_rewards):
    slates = np.array(list(itertools.product(range(3), repeat=2)))
    logger, target = np.random.default_rng(2).dirichlet(np.ones(3), size=(2, 2))[:, [0, 1], slates]
    reward = np.array([slot_rewards(*slate) for slate in slates])
    expectation = logger.prod(axis=1) @ estimator(target / logger, reward)
    assert expectation == pytest.approx(target.prod(axis=1) @ reward.sum(axis=1), rel=1e-5)


@pytest.mark.parametrize("case", reference_cases("slates", "slate_cascade_doubly_robust"))
def test_cascade_doubly_robust_matches_the_reference(case):
    terms = estimators.slate_cascade_doubly_robust(**case["inputs"])
    assert terms.dtype == jnp.float32
    np.testing.assert_allclose(terms, case["expected"], rtol=case["rtol"], atol=case["atol"])


@pytest.mark.parametrize("exact_model", [False, True])
def test_cascade_doubly_robust_is_unbiased_with_any_model_and_constant_with_the_true_one(exact_model):
    rng = np.random.default_rng(3)
    first, second = np.array(list(itertools.product(range(3), repeat=2))).T
    logger, target = rng.dirichlet(np.ones(3), size=(2, 4))  # slot 2 after each item, then slot 1
    upper, lower = rng.random(3), rng.random((3, 3))
    to_come = upper + (target[:3] * lower).sum(axis=1)
    model = np.vstack([lower, to_come]) if exact_model else rng.normal(size=(4, 3))

    def logged(table):
        return np.column_stack([table[3, first], table[first, second]])

    direct = np.broadcast_to((target * model).sum(axis=1, keepdims=True), model.shape)
    terms = estimators.slate_cascade_doubly_robust(
        logged(target / logger), logged(np.vstack([lower, upper])), logged(model), logged(direct)
    )
    assert logged(logger).prod(axis=1) @ terms == pytest.approx(target[3] @ to_come, rel=1e-5)
    assert (np.ptp(terms) < 1e-4) == exact_model
