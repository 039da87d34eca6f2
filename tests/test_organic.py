import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats
from support import reference_cases, relative_error

from ocbjax import organic
from ocbjax.organic._bags import Bags, bag_sums

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
PSI, RHO = RNG.normal(size=(12, 2)), RNG.normal(size=12)
ITEMS = organic.Items(jnp.asarray(PSI), jnp.asarray(RHO))
VIEWS = np.array([3, 3, 7, 0, 3, 9])
MEAN, COV = np.array([0.3, -0.6]), np.array([[0.3, 0.1], [0.1, 0.2]])
TASTE = organic.Taste(jnp.asarray(MEAN), jnp.asarray(COV))
BOUNDS = {
    "elbo": lambda *session: organic.elbo(*session, key=KEY),
    "bouchard": lambda *session, **options: organic.bouchard(*session, a=3.0, **options),
    "log_concave": lambda *session, **options: organic.log_concave(*session, log_phi=-3.0, **options),
    "one_vs_each": lambda *session, **options: organic.one_vs_each(*session, key=KEY, **options),
}


def grid(mean, cov):
    """Gauss-Hermite nodes [n, 2] and weights for N(mean, cov)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    points = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    return mean + points @ np.linalg.cholesky(cov).T, np.outer(weights, weights).ravel() / (2 * np.pi)


def log_likelihood(tastes, views=VIEWS, psi=PSI, rho=RHO):
    return special.log_softmax(tastes @ psi.T + rho, axis=-1)[..., views].sum(axis=-1)


def kl_by_quadrature():
    points, weights = grid(MEAN, COV)
    normal = stats.multivariate_normal
    return weights @ (normal(MEAN, COV).logpdf(points) - normal(np.zeros(2)).logpdf(points))


def session_of(case):
    inputs = {name: jnp.asarray(value) for name, value in case["inputs"].items()}
    return inputs, (inputs["views"], organic.Items(inputs["psi"], inputs["rho"]))


@pytest.mark.parametrize("case", reference_cases("organic", "bouchard_bound"))
def test_bouchard_matches_the_reference(case):
    inputs, session = session_of(case)
    got = jax.jit(organic.bouchard)(
        *session, organic.Taste(inputs["mean"], inputs["cov"]), a=inputs["a"], xi=inputs["xi"]
    )
    assert relative_error(got, case["expected"]) <= case["rtol"]


@pytest.mark.parametrize("case", reference_cases("organic", "log_concave_bound"))
def test_log_concave_matches_the_reference(case):
    inputs, session = session_of(case)
    taste = organic.Taste(inputs["mean"], inputs["cov"])
    got = jax.jit(organic.log_concave)(*session, taste, log_phi=jnp.log(inputs["phi"]))
    assert relative_error(got, case["expected"]) <= case["rtol"]


@pytest.mark.parametrize("case", reference_cases("organic", "bouchard_em"))
def test_batch_em_matches_the_reference(case):
    taste = organic.batch_em(*session_of(case)[1], steps=2000)
    assert relative_error(taste.mean, case["expected"]["mean"]) <= case["rtol"]
    assert relative_error(taste.cov, case["expected"]["cov"]) <= case["rtol"]


def test_the_sampled_bounds_match_quadrature():
    points, weights = grid(MEAN, COV)
    scores = points @ PSI.T + RHO
    wins = sum(special.log_expit(scores[:, [v]] - np.delete(scores, v, axis=1)).sum(axis=1) for v in VIEWS)
    for bound, terms in ((organic.elbo, log_likelihood(points)), (organic.one_vs_each, wins)):
        got = jax.jit(bound, static_argnames="draws")(VIEWS, ITEMS, TASTE, key=KEY, draws=100_000)
        assert got == pytest.approx(weights @ terms - kl_by_quadrature(), rel=3e-3)


def test_every_bound_is_below_the_elbo_and_the_evidence():
    points, weights = grid(np.zeros(2), np.eye(2))
    evidence = special.logsumexp(log_likelihood(points), b=weights)
    taste = organic.newton(VIEWS, ITEMS)
    elbo = organic.elbo(VIEWS, ITEMS, taste, key=KEY, draws=100_000)
    assert evidence - 0.2 < elbo < evidence + 0.01
    assert all(
        BOUNDS[name](VIEWS, ITEMS, taste) < elbo for name in ("bouchard", "log_concave", "one_vs_each")
    )


def test_the_default_phi_and_xi_are_the_best():
    best = optimize.minimize_scalar(
        lambda x: -float(organic.log_concave(VIEWS, ITEMS, TASTE, log_phi=x)), (-4, -2)
    )
    assert organic.log_concave(VIEWS, ITEMS, TASTE) == pytest.approx(-best.fun, rel=1e-5)
    best = optimize.minimize(
        jax.jit(jax.value_and_grad(lambda xi: -organic.bouchard(VIEWS, ITEMS, TASTE, a=3.0, xi=xi))),
        np.ones(12),
        jac=True,
    )
    assert organic.bouchard(VIEWS, ITEMS, TASTE, a=3.0) == pytest.approx(-best.fun, rel=1e-4)


@pytest.mark.parametrize("name", BOUNDS)
def test_bounds_ignore_padding_take_diagonals_and_have_gradients(name):
    diagonal = organic.Taste(TASTE.mean, jnp.array([0.3, 0.2]))
    expected = BOUNDS[name](VIEWS, ITEMS, diagonal._replace(cov=jnp.diag(diagonal.cov)))
    rows = np.array([[*VIEWS, -1, -1], [-1] * 8])
    both = jax.jit(jax.vmap(jax.value_and_grad(BOUNDS[name], argnums=(1, 2)), in_axes=(0, None, None)))
    values, grads = both(rows, ITEMS, diagonal)
    assert values[0] == pytest.approx(float(expected), rel=1e-5)
    assert values[1] == pytest.approx(-(0.45 + 0.5 - 2 - np.log(0.06)) / 2, rel=1e-5)  # the KL alone
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(grads))


@pytest.mark.parametrize("name", ["bouchard", "log_concave", "one_vs_each"])
@pytest.mark.parametrize("probs", [None, np.arange(1, 13) / 78])
def test_negatives_are_unbiased(name, probs):
    def estimate(key):
        negatives = organic.Negatives.draw(key, 12, 3, probs=None if probs is None else jnp.asarray(probs))
        return BOUNDS[name](VIEWS, ITEMS, TASTE, negatives=negatives)

    estimates = jax.jit(jax.vmap(estimate))(jax.random.split(KEY, 40_000))
    assert abs(estimates.mean() - BOUNDS[name](VIEWS, ITEMS, TASTE)) < 4 * estimates.std() / 200


def test_the_best_phi_is_refused_with_negatives():
    with pytest.raises(ValueError, match="give log_phi"):
        organic.log_concave(VIEWS, ITEMS, TASTE, negatives=organic.Negatives.draw(KEY, 12, 3))


def test_online_em_approaches_batch_em():
    online = organic.online_em(VIEWS, ITEMS, key=KEY, steps=10_000, size=20)
    batch = organic.batch_em(VIEWS, ITEMS, steps=1000)
    assert relative_error(online.mean, batch.mean) < 0.08
    assert relative_error(online.cov, batch.cov) < 0.05


@pytest.mark.parametrize(
    ("n_items", "length", "repeat"), [(12, 6, False), (500, 40, False), (500, 300, True)]
)
def test_newton_finds_the_mode_and_its_curvature(n_items, length, repeat):
    rng = np.random.default_rng(1)
    psi, rho = rng.normal(size=(n_items, 4)), 3 * rng.normal(size=n_items)
    # Views of nothing but the least popular item make plain Newton steps overshoot.
    views = np.full(length, rho.argmin()) if repeat else rng.integers(n_items, size=length)

    def depth(taste):
        return taste @ taste / 2 - log_likelihood(taste, views, psi, rho)

    mode = optimize.minimize(depth, np.zeros(4), tol=1e-9).x
    steps = 1e-3 * np.eye(4)
    hessian = [
        [depth(mode + a + b) - depth(mode + a - b) - depth(mode - a + b) + depth(mode - a - b) for a in steps]
        for b in steps
    ]
    taste = organic.newton(views, organic.Items(jnp.asarray(psi), jnp.asarray(rho)))
    assert relative_error(taste.mean, mode) < 1e-3
    assert relative_error(taste.cov, np.linalg.inv(np.array(hessian) / 4e-6)) < 1e-2


def test_next_item_probs_match_quadrature():
    points, weights = grid(MEAN, COV)
    expected = weights @ special.softmax(points @ PSI.T + RHO, axis=1)
    assert relative_error(organic.next_item_probs(ITEMS, TASTE, key=KEY, draws=100_000), expected) < 0.01
    assert relative_error(organic.next_item_probs(ITEMS, TASTE), special.softmax(PSI @ MEAN + RHO)) < 1e-5


def test_bag_sums_and_their_gradients_match_a_dense_product():
    views = np.random.default_rng(2).integers(12, size=5000)
    spans = np.array([[0, 0], [0, 3000], [10, 11], [7, 7], [2990, 5000], [5000, 5000]])
    counts = np.array([np.bincount(views[start:stop], minlength=12) for start, stop in spans])
    cotangent = np.arange(12.0).reshape(6, 2)
    sums, pull_back = jax.vjp(
        lambda table: bag_sums((table,), Bags(*map(jnp.asarray, (views, spans))))[0], ITEMS[0]
    )
    assert relative_error(sums, counts @ PSI) < 1e-5
    assert relative_error(pull_back(jnp.asarray(cotangent))[0], counts.T @ cotangent) < 1e-6
