import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import reference_cases

from ocbjax import pac_bayes

KINDS = {
    "mcallester_bound": pac_bayes.mcallester,
    "catoni_bound": pac_bayes.catoni,
    "moment_bound": pac_bayes.moments,
    "log_smoothing_bound": pac_bayes.log_smoothing,
    "bernstein_bound": pac_bayes.bernstein,
}
BOUNDS = {
    "mcallester": pac_bayes.mcallester,
    "catoni": pac_bayes.catoni,
    "moments": functools.partial(pac_bayes.moments, order=2),
    "log_smoothing": pac_bayes.log_smoothing,
    "bernstein": pac_bayes.bernstein,
}


def bound(name, target, logger, action, reward, **options):
    """Any bound, from tables [n, K]."""
    rows = jnp.arange(len(action)), action
    columns = (target, logger, action) if name == "bernstein" else (target[rows], logger[rows])
    return BOUNDS[name](*columns, reward, **{"delta": 0.05, "tau": 0.1} | options)


def random_rows(seed, n=200):
    rng = np.random.default_rng(seed)
    target, logger = jnp.asarray(rng.dirichlet(np.ones(4), (2, n)))
    return target, logger, jnp.asarray(rng.integers(4, size=n)), jnp.asarray(rng.random(n))


@pytest.mark.parametrize("case", [case for kind in KINDS for case in reference_cases("pac_bayes", kind)])
def test_the_reference_bounds(case):
    given = dict(case["inputs"])
    names, reward = ["target_prob", "propensity"], -np.array(given["cost"])
    if "xi" in given:
        names, given["baseline"] = ["target_probs", "logging_probs", "actions"], -given["xi"]
    if "lam" in given:
        given["lambdas"] = given["lam"]
    options = {
        key: given[key] for key in given.keys() & {"kl", "delta", "tau", "order", "lambdas", "baseline"}
    }
    got = KINDS[case["kind"]](*(np.array(given[name]) for name in names), reward, **options)
    assert got.dtype == np.float32
    np.testing.assert_allclose(-got, case["expected"], rtol=case["rtol"], atol=case["atol"])


@pytest.mark.parametrize("case", reference_cases("pac_bayes", "gaussian_kl"))
def test_the_reference_divergences(case):
    got = pac_bayes.gaussian_kl(**{name: np.array(value) for name, value in case["inputs"].items()})
    np.testing.assert_allclose(got, case["expected"], rtol=case["rtol"], atol=case["atol"])


@pytest.mark.parametrize("seed", range(10))
def test_catoni_beats_mcallester_and_the_logarithm_beats_every_order(seed):
    target, logger, _, reward = random_rows(seed)
    kl, tau, lam = 10 ** np.random.default_rng(seed).uniform([-1, -2, -2], [2, 0, 0.5])
    columns, options = (target[:, 0], logger[:, 0], reward), {"kl": kl, "delta": 0.05, "tau": tau}
    assert pac_bayes.catoni(*columns, **options) >= pac_bayes.mcallester(*columns, **options)
    best = pac_bayes.log_smoothing(*columns, lambdas=lam, **options)
    for order in (1, 2, 3, 8, 30):
        assert best >= pac_bayes.moments(*columns, order=order, lambdas=lam, **options)


@pytest.mark.parametrize("name", BOUNDS)
def test_a_minibatch_with_n_stands_for_the_whole(name):
    rows = random_rows(0)
    whole = [jnp.concatenate([column] * 5) for column in rows]
    assert bound(name, *rows, kl=3.0, n=1000) == pytest.approx(float(bound(name, *whole, kl=3.0)), abs=1e-5)


@pytest.mark.parametrize("name", ["log_smoothing", "bernstein"])
def test_options_that_would_flatter_the_bound_are_refused(name):
    with pytest.raises(ValueError, match="kl must be a scalar"):
        bound(name, *random_rows(0), kl=np.array([1.0, 50]), lambdas=0.3)
    assert np.isnan(bound(name, *random_rows(0), kl=1.0, lambdas=[-0.01, 0.3]))


def test_two_priors_pay_delta_twice_and_replays_pay_for_fewer_contexts():
    rows, options = random_rows(0), {"kl": 3.0, "lambdas": 0.1}
    twice = bound("log_smoothing", *rows, n_priors=2, **options)
    assert twice == pytest.approx(float(bound("log_smoothing", *rows, delta=0.05**2, **options)))
    of_contexts = [np.sqrt((3 + np.log(4 * n**0.5 / 0.05)) / (2 * n)) for n in (200, 50)]
    loss = bound("bernstein", *rows, **options) - bound("bernstein", *rows, n_contexts=50, **options)
    assert loss == pytest.approx(of_contexts[1] - of_contexts[0], abs=1e-6)


@pytest.mark.parametrize("name", BOUNDS)
def test_gradients_match_differences_and_are_finite_at_extremes(name):
    @jax.jit
    def value(point, target, *rest):
        return bound(name, point[0] * target, *rest, kl=point[1])

    rows, point = random_rows(0), jnp.array([0.9, 2.0])
    differences = [(value(point + h, *rows) - value(point - h, *rows)) / 2e-3 for h in 1e-3 * np.eye(2)]
    np.testing.assert_allclose(jax.grad(value)(point, *rows), differences, atol=5e-4)
    ones, points = jnp.ones((200, 4)), jnp.array([[0, 0], [1, 0], [1, 1e9], [1e-30, 1]])
    for logger, reward in ((0 * ones, ones[:, 0]), (ones, 0 * ones[:, 0])):
        both = jax.vmap(jax.value_and_grad(value), (0, None, None, None, None))
        assert all(np.isfinite(part).all() for part in both(points, ones, logger, rows[2], reward))


@pytest.mark.parametrize("name", BOUNDS)
def test_a_posterior_that_memorises_the_rows_is_covered(name):
    """Each row has its own context and every arm earns 0.3. The posterior replays those that paid."""
    n, arms = 400, 5
    uniform, tilts = jnp.full((n, arms), 1 / arms), jnp.array([0.0, 0.1, 0.3, 1, 3, 10])

    def best_claims(key):
        action_key, reward_key = jax.random.split(key)
        action = jax.random.randint(action_key, (n,), 0, arms)
        reward = jax.random.bernoulli(reward_key, 0.3, (n,)) * 1.0

        def claims(tilt):
            target = jax.nn.softmax(tilt * reward[:, None] * jax.nn.one_hot(action, arms))
            kl = jax.scipy.special.rel_entr(target, uniform).sum()
            return jnp.array([bound(name, target, uniform, action, reward, kl=k, tau=0.2) for k in (kl, 0.0)])

        return jax.vmap(claims)(tilts).max(axis=0)

    paid, unpaid = jax.jit(jax.vmap(best_claims))(jax.random.split(jax.random.key(0), 300)).T
    assert np.mean(paid > 0.3) <= 0.05
    assert np.mean(unpaid > 0.3) > 0.9


IMPOSSIBLE = [
    *[{"delta": delta} for delta in (-0.1, 0.0, 1.0, 95.0, np.nan)],
    *[{"kl": kl} for kl in (-0.5, np.nan)],
    *[{"n": n} for n in (-200, 0, 0.5)],
    {"tau": -0.1},
]


@pytest.mark.parametrize("name", BOUNDS)
def test_an_impossible_option_gives_no_bound(name):
    rows = random_rows(0)
    only_here = [{"baseline": 1.5}, {"baseline": -1.0}, {"n_contexts": 201}] * (name == "bernstein")
    only_here += [{"tau": 0.0}] * (name not in ("moments", "log_smoothing"))
    for options in IMPOSSIBLE + only_here:
        assert np.isnan(bound(name, *rows, **{"kl": 1.0} | options)), options
    assert bound(name, *rows, kl=-1e-5) == bound(name, *rows, kl=0.0) < 1


@pytest.mark.parametrize("name", BOUNDS)
def test_an_impossible_row_gives_no_bound(name):
    faults = [(0, 2.0), (0, -0.5), (1, -0.5), (3, -1.0)]  # the place of a column, and a value for it
    faults += [(3, 2.0)] * (name not in ("moments", "log_smoothing")) + [(2, 4)] * (name == "bernstein")
    for place, value in faults:
        rows = list(random_rows(0))
        rows[place] = rows[place].at[7].set(value)
        assert np.isnan(bound(name, *rows, kl=1.0)), (place, value)


@pytest.mark.parametrize(("scale", "prior_scale"), [(-1.0, 1.0), (1.0, -1.0), (-1.0, -1.0), (1.0, 0.0)])
def test_an_impossible_scale_gives_no_divergence(scale, prior_scale):
    assert np.isnan(pac_bayes.gaussian_kl(jnp.ones(2), scale, 0.0, prior_scale))
