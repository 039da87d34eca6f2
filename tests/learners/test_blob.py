import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from support import relative_error, slow

import ocbjax as ocb
from ocbjax.models import ClickPriors
from ocbjax.models._clicks import Basis, ClickPosterior

KEY = jax.random.key(0)
N_ITEMS, DIM = 12, 3
RNG = np.random.default_rng(0)
PSI, RHO = 1.5 * RNG.normal(size=(N_ITEMS, 2)), RNG.normal(size=N_ITEMS)
# Ads work the other way round from views along the second axis, and some are simply better.
BETA, KAPPA = PSI * [0.5, -0.5], RNG.normal(-1.5, 0.5, N_ITEMS)


def users(count, seed):
    """Tastes, and events in which each user views 10 items, sees 10 random ads, and views one more."""
    rng = np.random.default_rng(seed)
    taste = rng.normal(size=(count, 2))
    views = ((taste @ PSI.T + RHO)[:, None] + rng.gumbel(size=(count, 11, N_ITEMS))).argmax(axis=2)
    ads = rng.integers(N_ITEMS, size=(count, 10))
    clicks = rng.random(ads.shape) < np.take_along_axis(special.expit(taste @ BETA.T + KAPPA), ads, axis=1)
    return taste, ocb.Events(
        user=np.repeat(np.arange(count), 21),
        item=np.hstack([views[:, :10], ads, views[:, 10:]]).ravel(),
        time=np.tile(np.arange(21), count),
        is_ad=np.tile([0] * 10 + [1] * 10 + [0], count),
        click=np.pad(clicks, ((0, 0), (10, 1))).ravel(),
        propensity=np.full(21 * count, 1 / N_ITEMS),
        n_items=N_ITEMS,
    )


TRAIN, (TASTE, TEST) = users(1500, 1)[1], users(600, 2)
HISTORIES, RATES = TEST.histories[::10], special.expit(TASTE @ BETA.T + KAPPA)


def surprise(scores):
    """The cross-entropy of predictions against the test users' true distributions of views."""
    return -np.sum(special.softmax(TASTE @ PSI.T + RHO, axis=1) * special.log_softmax(scores, axis=1)) / len(
        TASTE
    )


def gap_closed(model, **options):
    """From knowing only the popularities, 0, to knowing each true taste, 1."""
    truth = TASTE @ PSI.T + RHO
    blind = surprise(np.log(special.softmax(truth, axis=1).mean(axis=0, keepdims=True)))
    return (blind - surprise(model.items.scores(model.posterior(HISTORIES, **options).mean))) / (
        blind - surprise(truth)
    )


def value(ads):
    return RATES[np.arange(len(RATES)), np.ravel(ads)].mean()


@pytest.fixture(scope="module")
def blo():
    return ocb.fit_blo(TRAIN, dim=DIM, steps=600)


@pytest.fixture(scope="module")
def blob(blo):
    return ocb.fit_blob(TRAIN, organic=blo, steps=1000)


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({"encoder": "deep"}, 0.8),
        ({"bound": "log_concave"}, 0.8),
        ({"negatives": 8}, 0.75),
        ({"bound": "bouchard", "negatives": 8}, 0.6),
        ({"bound": "one_vs_each", "negatives": 8}, 0.6),
    ],
)
@pytest.mark.slow
def test_every_bound_learns_the_tastes(options, least):
    assert gap_closed(ocb.fit_blo(TRAIN, dim=DIM, steps=600, **options)) > least


@pytest.mark.parametrize(
    ("method", "alone"),
    [
        ("newton", ocb.organic.newton),
        ("em", ocb.organic.batch_em),
        ("online_em", lambda views, items: ocb.organic.online_em(views, items, key=KEY)),
    ],
)
@pytest.mark.slow
def test_posteriors_are_those_of_each_session_alone(blo, method, alone):
    lists = [[3, 3, 5], [], [1] * 2000 + [2] * 700, [3, 3, 5]]
    taste = blo.posterior(lists, inference=method, key=KEY)
    for row, views in enumerate(lists):
        expected = alone(views, blo.items)
        assert np.allclose(taste.mean[row], expected.mean, atol=5e-3)
        assert np.allclose(taste.cov[row], expected.cov, atol=5e-3)


def test_the_encoder_is_nearly_as_good_as_newton_and_knows_no_views(blo):
    assert gap_closed(blo) > max(0.8, gap_closed(blo, inference="newton") - 0.05)
    assert [part.tolist() for part in blo.posterior([[]])] == [[[0] * DIM], [[1] * DIM]]


def test_blo_recommends_the_likeliest_views(blo):
    taste = blo.posterior(HISTORIES[:5])
    order = np.argsort(-blo.items.scores(taste.mean), axis=1)
    assert blo.recommend(HISTORIES[:5], 3).tolist() == order[:, :3].tolist()
    left = blo.recommend(taste, N_ITEMS + 1, exclude=np.column_stack([order[:, 0], np.full(5, -1)]))
    assert left.tolist() == np.pad(order[:, 1:], ((0, 0), (0, 2)), constant_values=-1).tolist()
    probs = jax.vmap(lambda taste: ocb.organic.next_item_probs(blo.items, taste, key=KEY))(taste)
    assert blo.recommend(taste, 3, key=KEY).tolist() == np.argsort(-probs, axis=1)[:, :3].tolist()


@pytest.mark.slow
def test_a_second_fit_compiles_nothing_and_repeats_the_first(blob, compilations):
    again = ocb.fit_blob(TRAIN, organic=ocb.fit_blo(TRAIN, dim=DIM, steps=600), steps=1000)
    assert compilations == []
    assert np.array_equal(again.embeddings, blob.embeddings)


@pytest.mark.parametrize("options", [{}, slow({"posterior": "mnq", "inference": "newton"})])
def test_blob_learns_where_views_mislead(blo, options):
    blob = ocb.fit_blob(TRAIN, organic=blo, steps=1000, **options)
    assert np.abs(blob(blob.contexts(HISTORIES)) - RATES).mean() < 0.06
    assert value(blob.recommend(HISTORIES, 1)) > 0.9 * RATES.max(axis=1).mean()
    assert value(blo.recommend(HISTORIES, 1)) < 0.8 * RATES.max(axis=1).mean()


@pytest.mark.slow
def test_one_call_fits_both_even_with_no_clicks_or_earlier_views():
    events = ocb.Events(
        user=[0, 0, 1], item=[0, 1, 2], time=[0, 1, 0], is_ad=[1, 0, 1], click=[0, 0, 0], n_items=4
    )
    blob = ocb.fit_blob(events, steps=300)
    assert np.all(blob(blob.contexts([[], [3]])) < 0.2)


@pytest.mark.slow
def test_later_views_do_not_reach_the_click_model(blo, blob):
    columns = {name: getattr(TRAIN, name).copy() for name in ("user", "item", "time", "is_ad", "click")}
    columns["item"][20::21] = 0
    changed = ocb.fit_blob(ocb.Events(**columns, n_items=N_ITEMS), organic=blo, steps=1000)
    assert np.array_equal(changed.embeddings, blob.embeddings)


def test_blob_serves_through_an_index_and_as_a_reward_model(blob):
    best = blob.recommend(HISTORIES, 1)
    found = ocb.retrieval.BlockIndex.build(blob.embeddings).search(blob.contexts(HISTORIES), 1)[0]
    assert np.array_equal(found, best)
    logs, policy = TEST.logs(blob.contexts), ocb.policies.Greedy(blob)
    for estimator in (ocb.objectives.Direct(), ocb.objectives.DoublyRobust()):
        report = ocb.evaluate(logs, policy, estimator=estimator, reward_model=blob, interval="dro_kl")
        assert report.value == pytest.approx(value(best), abs=0.04)
    assert logs.reward.mean() < ocb.certify(policy, logs).value < value(best)


@pytest.mark.slow
def test_draws_centre_on_the_means_and_spread_more_with_fewer_ads(blo, blob):
    def draws(model):
        return jax.vmap(lambda key: model.draw(key).embeddings)(jax.random.split(KEY, 2000))

    assert relative_error(draws(blob).mean(axis=0), blob.embeddings) < 0.02
    unsure = ocb.fit_blob(TRAIN.split(0.03)[0], organic=blo, steps=1000)
    assert draws(unsure).std(axis=0).mean() > 2 * draws(blob).std(axis=0).mean()


def test_thompson_sampling_plays_each_draws_best_ad(blob):
    contexts = blob.contexts(HISTORIES[:50])
    best = [np.argmax(blob.draw(key)(contexts), axis=1) for key in jax.random.split(KEY, 20)]
    probs = blob.thompson(KEY, draws=20, explore=0.1).probs(contexts)
    assert np.allclose(probs, 0.9 * np.eye(N_ITEMS)[best].mean(axis=0) + 0.1 / N_ITEMS, atol=1e-6)
    assert probs.max(axis=1).min() < 0.8


def test_seen_items_can_be_left_out(blob):
    lists = [[3, 3, 5], [], list(range(N_ITEMS)) * 3]
    order = np.argsort(-blob(blob.contexts(lists)), axis=1).tolist()
    left = [[ad for ad in ads if ad not in views] + [-1, -1] for ads, views in zip(order, lists, strict=True)]
    assert blob.recommend(lists, 2, exclude=lists).tolist() == [ads[:2] for ads in left]
    assert blob.recommend([], 2).shape == (0, 2)


@pytest.mark.slow
def test_an_unviewed_items_popularity_settles():
    sessions = ocb.Sessions([[0, 1, 1, 0]] * 50, n_items=3)
    popularity = ocb.fit_blo(sessions, dim=1, steps=3000).items.popularity
    assert special.softmax(popularity)[2] == pytest.approx(0.5 / 201.5, rel=0.3)


@pytest.mark.slow
def test_float64_mode_gives_the_same_tastes(blo):
    for method in ("newton", "em", "online_em"):
        with jax.enable_x64(True):
            wide = np.asarray(blo.posterior([[3, 3, 5]], inference=method, key=KEY).mean)
        assert np.allclose(wide, blo.posterior([[3, 3, 5]], inference=method, key=KEY).mean, atol=0.05)
    with jax.enable_x64(True):
        assert ocb.datasets.RecoGym().simulate(20).is_ad.any()


def random_posterior(priors, matrix_normal):
    rng = np.random.default_rng(3)
    start = ClickPosterior(N_ITEMS, 2, priors, matrix_normal=matrix_normal, level=-1.0)
    return jax.tree.map(lambda leaf: leaf + jnp.asarray(rng.normal(0, 0.5, leaf.shape)), start)


@pytest.mark.parametrize("matrix_normal", [False, True])
def test_local_and_global_draws_give_the_logits_of_the_formula(matrix_normal):
    fixed = {"affinity": (0.3, 0), "mixing": (-0.2, 0), "base": (-1, 0), "popularity": (0.4, 0)}
    posterior = random_posterior(ClickPriors(**fixed, item_spread=(0.1, 0)), matrix_normal)
    basis, taste, ad = (
        Basis.of(ocb.organic.Items(jnp.asarray(PSI), jnp.asarray(RHO))),
        np.array([0.7, -1.2]),
        4,
    )
    affinity, mixing, spread = np.logaddexp(0, [0.3, -0.2, 0.1])
    by_zeta = mixing * np.kron(PSI[ad], np.linalg.cholesky(PSI.T @ PSI / N_ITEMS).T @ taste)
    mean = affinity * PSI[ad] @ taste + by_zeta @ np.ravel(posterior.zeta_mean[...])
    mean += -1 + 0.4 * RHO[ad] + spread * posterior.item_mean[ad]
    deviation = np.hypot(
        np.linalg.norm(by_zeta * np.ravel(posterior._zeta_sd())), spread * np.exp(posterior.item_log_sd[ad])
    )
    local = posterior.draw_logits(basis, KEY, jnp.tile(taste, (20_000, 1)), jnp.full(20_000, ad))
    whole = jax.vmap(lambda key: posterior.embeddings(basis, key)[ad])(jax.random.split(KEY, 20_000))
    for logits in (local, whole @ np.append(taste, 1)):
        assert stats.kstest(logits, stats.norm(mean, deviation).cdf).pvalue > 1e-3
    assert np.linalg.matrix_rank(posterior._zeta_sd(), tol=1e-4) == (1 if matrix_normal else 2)


@pytest.mark.parametrize("matrix_normal", [False, True])
def test_the_kl_matches_a_monte_carlo_estimate(matrix_normal):
    priors = ClickPriors(popularity=(0.2, 0.3))
    posterior, noise = (
        random_posterior(priors, matrix_normal),
        np.random.default_rng(4).normal(size=(5, 200_000)),
    )
    affinity, mixing, base, popularity, spread = np.asarray(posterior._weights(jnp.asarray(noise)), float)
    weights = [*np.log(np.expm1([affinity, mixing])), base, popularity, np.log(np.expm1(spread))]
    expected = sum(
        np.mean(stats.norm(drawn.mean(), drawn.std()).logpdf(drawn) - stats.norm(*prior).logpdf(drawn))
        for drawn, prior in zip(weights, vars(priors).values(), strict=True)
    )
    for mean, sd in (
        (posterior.zeta_mean[...], posterior._zeta_sd()),
        (posterior.item_mean[...], np.exp(posterior.item_log_sd[...])),
    ):
        drawn = np.ravel(mean)[:, None] + np.ravel(sd)[:, None] * noise[0]
        expected += (
            np.sum(stats.norm.logpdf(noise[0]) - np.log(np.ravel(sd))[:, None] - stats.norm.logpdf(drawn))
            / 200_000
        )
    assert posterior.kl() == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_the_thesiss_priors_keep_the_intercepts_together(blo, blob):
    tight = ocb.fit_blob(TRAIN, organic=blo, priors=ClickPriors.thesis(), steps=1000)
    assert tight.embeddings[:, -1].std() < 0.02 < 0.2 < blob.embeddings[:, -1].std()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda blob: ocb.fit_blo([[0, 1]]), r"Sessions\(lists"),
        (lambda blob: ocb.fit_blo(ocb.Sessions([[]], n_items=2)), "no views"),
        (lambda blob: ocb.fit_blo(TRAIN, bound="elbo", negatives=5), "no unbiased estimate"),
        (lambda blob: ocb.fit_blo(TRAIN, bound="tilted"), "bound must be one of"),
        (lambda blob: ocb.fit_blob(ocb.Events(user=[0], item=[0], n_items=2)), "no ads"),
        (lambda blob: ClickPriors(mixing=(0, -1)), "mixing must be"),
        (lambda blob: blob.contexts([[N_ITEMS]]), "session 0 must be a whole number"),
        (lambda blob: blob.contexts(ocb.Sessions([[0]], n_items=2)), "the model has 12 items"),
        (lambda blob: blob(TEST.logs().context), r"events.logs\(blob.contexts\)"),
        (lambda blob: blob.organic.posterior([[0]], inference="online_em"), "needs a key"),
    ],
)
def test_bad_input_names_the_cause(blob, call, message):
    with pytest.raises(ValueError, match=message):
        call(blob)
