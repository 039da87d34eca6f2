import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from scipy import optimize, special, stats
from support import play, slow, stream_of

import ocbjax as ocb
from ocbjax import objectives as obj

KEY, N, CLIP = jax.random.key(0), 120, 3.0
RNG = np.random.default_rng(0)
CONTEXT, KERNEL, OTHER = RNG.normal(size=(N, 2)), *RNG.normal(size=(2, 2, 3))
LOGGER, PI = special.softmax(CONTEXT @ OTHER, axis=1), special.softmax(CONTEXT @ KERNEL, axis=1)
Q = special.expit(CONTEXT @ KERNEL[::-1])
LOGS = play(RNG, CONTEXT, Q, LOGGER)
ROW = np.arange(N), LOGS.action
W, R, D = PI[ROW] / LOGGER[ROW], LOGS.reward, (PI * Q).sum(axis=1)
CLIPPED = np.minimum(W, CLIP) * R
CIPS = obj.IPS(clip=CLIP)
KL_RADIUS = stats.norm.isf(0.05) ** 2 / (2 * N)
LBFGS = {"optimizer": optax.lbfgs(), "batch_size": None, "key": KEY}


def linear(kernel):
    return Partial(product_with, jnp.asarray(kernel, jnp.float32))


def product_with(kernel, context):
    return context @ kernel


def fixed(anchor=KERNEL, low=0, high=1):
    def predict(context):
        return low + (high - low) * jax.nn.sigmoid(linear(KERNEL[::-1])(context))

    return obj.Fixed(reward_model=predict, logger=linear(OTHER), anchor=linear(anchor))


def value(objective, kernel=KERNEL, logs=LOGS, **options):
    return -float(objective(linear(kernel), logs.batch(), KEY, fixed(**options))[0])


def rebuilt(**changes):
    names = ("context", "action", "reward", "log_propensity", "n_actions")
    return ocb.Logs(**{name: getattr(LOGS, name) for name in names} | changes)


def soft_minimum(terms, gamma):
    return -gamma * np.log(np.mean(np.exp(-terms / gamma)))


def kl_dual(gamma):
    return soft_minimum(CLIPPED, gamma) - gamma * KL_RADIUS


FORMULAS = {
    "ips": (obj.IPS(), np.mean(W * R)),
    "clipped": (CIPS, CLIPPED.mean()),
    "floored": (
        obj.IPS(propensity=lambda p: ocb.weights.floor(p, 0.3), weight=jnp.log1p),
        np.mean(np.log1p(PI[ROW] / np.maximum(LOGGER[ROW], 0.3)) * R),
    ),
    "smoothed": (obj.LogSmoothing(), np.mean(np.log1p(W * R / N**0.5)) * N**0.5),
    "kl": (obj.KLPenalty(CIPS, strength=0.1), CLIPPED.mean() - 0.1 * np.mean(W * np.log(W) - W + 1)),
    "snips": (obj.SNIPS(), W @ R / W.sum()),
    "control variate": (obj.ControlVariate(), np.mean(W * (R - R.mean())) + R.mean()),
    "direct": (obj.Direct(), D.mean()),
    "doubly robust": (obj.DoublyRobust(), np.mean(D + W * (R - Q[ROW]))),
    "normalised": (obj.DoublyRobust(self_normalised=True), D.mean() + W @ (R - Q[ROW]) / W.sum()),
    "poem": (obj.CRM(CIPS, lam=jnp.sqrt(4.0)), CLIPPED.mean() - 2 * CLIPPED.std(ddof=1) / N**0.5),
    "kl-crm": (obj.KLCRM(CIPS, temperature=2.0), soft_minimum(CLIPPED, 2.0)),
    "akl-crm": (obj.AdaptiveKLCRM(CIPS), kl_dual(np.sqrt(CLIPPED.var(ddof=1) / (2 * KL_RADIUS)))),
    "dro": (obj.DRO(CIPS), -optimize.minimize_scalar(lambda g: -kl_dual(g), bounds=(0.1, 100)).fun),
    "chi2": (
        obj.DRO(CIPS, divergence="chi2", radius=0.01),
        CLIPPED.mean() - np.sqrt(0.01 * CLIPPED.var()),
    ),
    "entropy": (obj.EntropyBonus(obj.Direct(), strength=0.5), np.mean(D + 0.5 * stats.entropy(PI, axis=1))),
    "near": (obj.NearLogger(CIPS, strength=0.1), CLIPPED.mean() - 0.1 * np.sum((KERNEL - OTHER) ** 2)),
    "surrogate": (obj.ConvexSurrogate(baseline=0.4), np.mean(W * (R - 0.4)) + 0.4),
    "likelihood": (obj.WeightedLikelihood(tau=0.2), np.mean(R / LOGGER[ROW].clip(0.2) * np.log(PI[ROW]))),
    "regression": (
        obj.RewardRegression(),
        stats.bernoulli.logpmf(R, special.expit(CONTEXT @ KERNEL)[ROW]).mean(),
    ),
}


@pytest.mark.parametrize(("objective", "expected"), FORMULAS.values(), ids=FORMULAS)
def test_the_formula_holds_in_any_units(objective, expected):
    assert value(objective) == pytest.approx(expected, abs=1e-5)
    in_units = rebuilt(reward=5 * R - 2, reward_range=(-2, 3))
    assert value(objective, logs=in_units, low=-2, high=3) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", FORMULAS)
def test_the_gradient_agrees_with_the_value_and_is_finite_far_away(name):
    batch, given = LOGS.batch(), fixed()
    both = jax.jit(
        jax.value_and_grad(lambda kernel, batch: FORMULAS[name][0](linear(kernel), batch, KEY, given)[0])
    )
    step = 1e-3 * OTHER
    difference = (both(KERNEL + step, batch)[0] - both(KERNEL - step, batch)[0]) / 2e-3
    assert np.sum(both(KERNEL, batch)[1] * OTHER) == pytest.approx(float(difference), abs=3e-3)
    for extreme in (batch._replace(log_propensity=batch.log_propensity - 200), batch._replace(reward=0 * R)):
        assert np.isfinite(ravel_pytree(both(1e3 * KERNEL, extreme))[0]).all()


def test_a_penalty_counts_groups_on_a_full_batch_and_all_rows_on_a_minibatch():
    logs, poem = rebuilt(group=np.arange(N) // 4), obj.CRM(CIPS)
    by_group, first = CLIPPED.reshape(-1, 4).mean(axis=1), CLIPPED[:20]
    assert value(poem, logs=logs) == pytest.approx(by_group.mean() - stats.sem(by_group), abs=1e-5)
    loss, _ = poem(linear(KERNEL), jax.tree.map(lambda column: column[:20], logs.batch()), KEY)
    assert -loss == pytest.approx(first.mean() - first.std(ddof=1) / N**0.5, abs=1e-5)


def test_log_smoothing_takes_the_reward_inside_the_logarithm_and_caps_no_weight():
    logs = rebuilt(reward=0.3 * R, log_propensity=LOGS.log_propensity - 120)
    expected = 2 * np.mean(np.log1p(0.5 * W * np.exp(120) * 0.3 * R))
    assert value(obj.LogSmoothing(lam=0.5), logs=logs) == pytest.approx(expected, rel=1e-5)


def test_the_default_smoothing_is_of_the_whole_sample():
    smoothed, terms = obj.LogSmoothing(), np.log1p(W * R / N**0.5) * N**0.5
    loss, _ = smoothed(linear(KERNEL), jax.tree.map(lambda column: column[:20], LOGS.batch()), KEY)
    assert -loss == pytest.approx(terms[:20].mean(), abs=1e-5)
    for logs in (LOGS, stream_of(LOGS, 3)):
        report = ocb.evaluate(logs, ocb.policies.Softmax(linear(KERNEL)), estimator=smoothed)
        assert report.finite_sample
        assert report.value == pytest.approx(terms.mean(), abs=1e-5)
    grouped = ocb.evaluate(rebuilt(group=np.arange(N) % 25), PI, estimator=smoothed)
    assert grouped.value == pytest.approx(5 * np.log1p(W * R / 5).mean())


def test_the_optimal_baseline_has_a_tame_gradient_near_the_logger():
    def gradient(baseline):
        objective = obj.ControlVariate(baseline=baseline)
        slope = jax.grad(lambda kernel, batch: objective(linear(kernel), batch, KEY)[0])
        return jax.jit(slope)(OTHER + 1e-3 * KERNEL, LOGS.batch())

    np.testing.assert_allclose(gradient("optimal"), gradient("mean"), atol=2e-3)
    best = np.cov(W * R, W)[0, 1] / W.var(ddof=1)
    assert value(obj.ControlVariate(baseline="optimal")) == pytest.approx(
        np.mean(W * (R - best)) + best, abs=1e-3
    )


def test_options_may_be_jax_scalars():
    from_arrays = obj.DRO(
        obj.ControlVariate(baseline=jnp.array(0.5), clip=jnp.sqrt(4)), radius=jnp.array(0.25)
    )
    assert hash(from_arrays) == hash(obj.DRO(obj.ControlVariate(baseline=0.5, clip=2.0), radius=0.25))


@pytest.mark.parametrize("baseline", [0.0, 0.4, 1.0])
def test_the_surrogate_is_a_concave_lower_bound(baseline):
    surrogate = obj.ConvexSurrogate(baseline=baseline, clip=CLIP)
    for one, other in KERNEL + np.random.default_rng(1).normal(size=(10, 2, 2, 3)):
        ends = value(surrogate, one), value(surrogate, other)
        assert ends[0] <= value(obj.ControlVariate(baseline=baseline), one) + 1e-5
        assert value(surrogate, (one + other) / 2) >= np.mean(ends) - 1e-5


def test_each_outer_iteration_raises_the_estimate():
    def estimate(model):
        return obj.ControlVariate().terms(model, LOGS.batch()).mean()

    options = {"steps": 40, "check_every": 5, "refresh": obj.reanchor, "validate": estimate, **LBFGS}
    trained = ocb.train(obj.ConvexSurrogate(baseline="mean"), linear(OTHER), LOGS.batch(), **options)
    assert np.diff(list(trained.validation.values())).min() > 1e-4


@pytest.mark.parametrize("divergence", ["chi2", slow("kl"), slow("burg"), slow("hellinger")])
def test_the_minibatch_dual_reaches_the_full_batch_optimum(divergence):
    exact, dual = (kind(CIPS, divergence=divergence, radius=0.05) for kind in (obj.DRO, obj.DRODual))
    # The penalty keeps the optimum finite and unique.
    exact, penalised, batch = *(obj.NearLogger(each, strength=0.1) for each in (exact, dual)), LOGS.batch()
    best = ocb.train(exact, linear(OTHER), batch, fixed=fixed(), steps=30, **LBFGS).params
    adam = optax.adam(optax.cosine_decay_schedule(0.03, 2000))
    options = {"fixed": fixed(), "key": KEY, "optimizer": adam, "steps": 2000, "batch_size": 20}
    reached = ocb.train(penalised, dual.init(linear(OTHER), batch), batch, **options).params
    np.testing.assert_allclose(reached.model.args[0], best.args[0], atol=0.02)
    assert np.abs(best.args[0] - OTHER).max() > 0.1


@pytest.mark.parametrize("logging_probs", [None, LOGGER])
def test_imitation_recovers_the_logger(logging_probs):
    batch = rebuilt(logging_probs=logging_probs).batch()
    model = ocb.train(obj.Imitation(), linear(KERNEL), batch, steps=30, **LBFGS).params
    np.testing.assert_allclose(ocb.policies.Softmax(model).probs(CONTEXT), LOGGER, atol=2e-3)


@pytest.mark.parametrize(
    "objective",
    [obj.IPS(), obj.DoublyRobust(), obj.WeightedLikelihood(), obj.EntropyBonus(obj.Direct(), strength=1.0)],
)
def test_sets_of_labels_equal_a_softmax_over_all_sets(objective):
    sets = np.array(list(itertools.product([0, 1], repeat=3)))
    action, table = np.random.default_rng(2).integers(8, size=N), np.stack([1 - Q, Q / 2], axis=-1)
    of_sets = table[:, np.arange(3), sets].mean(axis=-1)

    def loss(action, kernel, predicted):
        batch, given = (
            rebuilt(action=action, n_actions=8).batch(),
            obj.Fixed(reward_model=lambda _: predicted),
        )
        return float(objective(linear(kernel), batch, KEY, given)[0])

    assert loss(sets[action], KERNEL, table) == pytest.approx(
        loss(action, KERNEL @ sets.T, of_sets), abs=1e-5
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: obj.IPS(clip=0), "clip"),
        (lambda: obj.IPS(weight="shrink"), "weight must be a function"),
        (lambda: obj.WeightedLikelihood(tau=-1), "tau"),
        (lambda: obj.ControlVariate(baseline=2.5), "baseline"),
        (lambda: obj.CRM(obj.WeightedLikelihood()), "estimator must be a record"),
        (lambda: obj.KLCRM(temperature=0), "temperature"),
        (lambda: obj.DRO(divergence="tv"), "hellinger"),
        (lambda: obj.DRO(delta=0.95), "probability of failure"),
        (lambda: obj.NearLogger(obj.IPS, strength=1), "objective must be a loss"),
        (lambda: obj.Direct()(linear(KERNEL), LOGS.batch(), KEY), r"Fixed\(reward_model="),
        (lambda: value(obj.DRODual()), r"objective\.init"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
