import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import PlainIndex, query_gradient, slow

import ocbjax as ocb
from ocbjax.objectives import (
    LGP,
    Covariance,
    FullSoftmax,
    PLRank,
    Reinforce,
    SampledCovariance,
    SlateCovariance,
)
from ocbjax.retrieval import Candidates, Excluding

TRAIN, DIM = 1500, 8


@functools.cache
def task(items=1000):
    """Each user likes the 10 items nearest to a taste, of which the context is a distorted view."""
    rng = np.random.default_rng(0)
    embeddings, tastes = rng.normal(size=(items, DIM)), rng.normal(size=(2000, DIM))
    contexts = tastes @ (np.eye(DIM) + 0.4 * rng.normal(size=(DIM, DIM)))
    return contexts, embeddings.astype(np.float32), np.argsort(-tastes @ embeddings.T)[:, :10], tastes


def hit_rate(policy, contexts, relevant):
    best = np.asarray(policy.recommend(contexts[TRAIN:], 1))
    return (best == relevant[TRAIN:]).any(axis=1).mean()


def learn(contexts=None, embeddings=None, reward=None, **options):
    contexts = task()[0] if contexts is None else contexts
    embeddings = task()[1] if embeddings is None else embeddings
    result = ocb.learn_recommender(
        contexts[:TRAIN], embeddings, task()[2][:TRAIN] if reward is None else reward, **options
    )
    return result, hit_rate(result.policy, contexts, task()[2])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"slate_size": 3},
        {"gradient": Covariance()},
        {"gradient": Covariance(log=False)},
        {"gradient": LGP(), "slate_size": 3},
        {"gradient": Covariance(), "tower": "mlp"},
        {"gradient": Covariance(), "tower": nnx.Linear(DIM, DIM, rngs=nnx.Rngs(0)), "steps": 2000},
        {"index": PlainIndex(jnp.asarray(task()[1]))},
    ],
    ids=["default", "slate", "log", "mean", "lgp", "mlp", "own tower", "own index"],
)
@pytest.mark.slow
def test_learns_far_more_than_the_identity_map(options):
    contexts, embeddings, relevant, _ = task()
    assert hit_rate(ocb.policies.TwoTower(lambda x: x, PlainIndex(embeddings)), contexts, relevant) < 0.6
    result, hits = learn(**options)
    assert hits > 0.9
    # The default starts at a regression, which may leave nothing to gain here.
    assert result.validation_reward > result.starting_reward or ("gradient" not in options and hits > 0.97)


@pytest.mark.slow
@pytest.mark.usefixtures("indexes_of_a_cpu")
def test_a_large_catalogue_trains_and_serves_through_a_block_index():
    contexts, embeddings, relevant, _ = task(6000)
    policy = ocb.learn_recommender(contexts[:TRAIN], embeddings, relevant[:TRAIN]).policy
    assert isinstance(policy.index, ocb.retrieval.BlockIndex)
    assert hit_rate(policy, contexts, relevant) > 0.9


@pytest.mark.parametrize(("context_scale", "item_scale"), [(1e-4, 1e-4), (1e3, 1e3)])
@pytest.mark.slow
def test_the_scale_of_the_data_does_not_matter_and_nothing_is_compiled_again(
    compilations, context_scale, item_scale
):
    _, expected = learn()
    compilations.clear()
    _, hits = learn(task()[0] * context_scale, task()[1] * np.float32(item_scale))
    assert hits == pytest.approx(expected, abs=0.02)
    assert compilations == []


def test_raw_contexts_of_another_width():
    rng = np.random.default_rng(1)
    contexts = np.hstack([task()[3], rng.normal(size=(2000, 2)), np.ones((2000, 1))])
    assert learn(contexts * 10 ** rng.uniform(-3, 3, 11) + 1e6)[1] > 0.9


@pytest.mark.slow
def test_an_offset_does_not_trap_the_identity_start():
    assert all(learn(task()[0] + 1000, seed=seed)[1] > 0.9 for seed in range(3))


@pytest.mark.slow
def test_a_block_index_is_sized_for_the_queries_that_it_will_serve():
    rng = np.random.default_rng(2)
    centres = rng.normal(size=(60, 16))
    embeddings = centres[rng.integers(60, size=20_000)] + 0.7 * rng.normal(size=(20_000, 16))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    tastes = rng.normal(size=(2000, 16))  # between the clusters, unlike any item
    relevant = np.asarray(ocb.retrieval.ExactIndex.build(embeddings).search(tastes, 1)[0])
    index = ocb.retrieval.BlockIndex.build(embeddings, max_k=16)
    assert hit_rate(ocb.policies.TwoTower(lambda x: x, index), tastes, relevant) < 0.9
    result = ocb.learn_recommender(tastes[:TRAIN], embeddings, relevant[:TRAIN], index=index, steps=20)
    assert hit_rate(result.policy, tastes, relevant) >= 0.95
    assert result.validation_reward >= 0.95


def test_the_start_is_kept_when_training_only_harms():
    _, embeddings, _, tastes = task()
    result, hits = learn(tastes, learning_rate=100.0)
    assert [stage.step for stage in result.stages] == [0, 0]
    assert hits == 1
    np.testing.assert_array_equal(
        result.policy.recommend(tastes[:50], 1)[:, 0], (tastes[:50] @ embeddings.T).argmax(axis=1)
    )


def test_a_dense_reward_that_is_no_sum_over_items():
    _, embeddings, _, tastes = task()

    def worst_of_slate(slates, taste):
        return jnp.einsum("nld,nd->nl", jnp.asarray(embeddings)[slates], taste).min(axis=1) - 20

    result, hits = learn(reward=ocb.Reward(worst_of_slate, tastes[:TRAIN]), slate_size=2)
    assert len(result.stages) == 1
    assert hits > 0.9


@pytest.mark.parametrize(
    ("gradient", "slate_size"),
    [
        (FullSoftmax(), 1),
        (SampledCovariance(head=32, draws=100), 1),
        (Reinforce(), 1),
        (PLRank(draws=2), 3),
        (SlateCovariance(draws=4), 3),
    ],
)
@pytest.mark.slow
def test_the_estimators_of_the_thesis_learn_too(gradient, slate_size):
    assert learn(gradient=gradient, slate_size=slate_size, steps=300, batch_size=32)[1] > 0.85


def test_a_table_that_all_rows_share_is_no_constant_and_is_not_cut():
    _, embeddings, _, tastes = task()

    def liking(slates, taste, table):
        return jnp.sum(table[slates[:, 0], :DIM] * taste, axis=1)

    assert learn(reward=ocb.Reward(liking, tastes[:TRAIN], fixed=np.tile(embeddings, 10)))[1] > 0.9


@pytest.mark.slow
def test_trained_items_mend_poor_embeddings_and_are_indexed_on_schedule():
    rng = np.random.default_rng(0)
    kind = rng.integers(40, size=2000)
    contexts, embeddings = rng.normal(size=(40, DIM))[kind], rng.normal(size=(300, DIM))
    built = []

    def build(vectors):
        built.append(vectors)
        return PlainIndex(jnp.asarray(vectors))

    items = ocb.ItemTraining(learning_rate=0.05, rebuild_every=100, build=build)
    fixed, trained = (
        ocb.learn_recommender(contexts, embeddings, kind[:, None], train_items=items, steps=400)
        for items in (None, items)
    )
    assert len(built) == 1 + 4
    assert hit_rate(fixed.policy, contexts, kind[:, None]) < 0.5
    assert hit_rate(trained.policy, contexts, kind[:, None]) > 0.9
    np.testing.assert_array_equal(trained.policy.index.items, trained.embeddings)
    np.testing.assert_array_equal(fixed.embeddings, embeddings.astype(np.float32))


@pytest.mark.slow
def test_an_index_that_misses_the_top_items_is_reported():
    contexts, embeddings, _, _ = task()
    half = embeddings * (np.arange(1000) % 2)[:, None].astype(np.float32)
    with pytest.warns(UserWarning, match="the index finds only"):
        result, _ = learn(index=PlainIndex(jnp.asarray(half)))
    top = np.argsort(-np.asarray(result.policy.queries(contexts)) @ embeddings.T)[:, :16]
    assert result.recall == pytest.approx((top % 2).mean(), abs=0.05)


def test_a_numpy_function_serves_in_training_and_its_failure_is_raised():
    embeddings, calls_left = task()[1], np.inf

    def top_k(queries, k):
        nonlocal calls_left
        if (calls_left := calls_left - 1) < 0:
            raise OSError("the server has gone")
        return np.broadcast_to(np.arange(1000), (len(queries), 1000)), queries @ embeddings.T

    options = {
        "index": ocb.retrieval.HostIndex(top_k),
        "gradient": Covariance(),
        "batch_size": 32,
        "steps": 200,
    }
    assert learn(**options)[1] > 0.85
    calls_left = 50
    with pytest.raises(ValueError, match="the server has gone"):
        learn(**options)


@pytest.mark.parametrize("seed", [0, slow(1), slow(2)])
def test_a_few_lucky_validation_clicks_do_not_choose_the_parameters(seed):
    contexts, embeddings, _, tastes = task()
    rng, liked = (
        np.random.default_rng(seed),
        tastes @ embeddings.T > 1.5 * np.linalg.norm(tastes, axis=1)[:, None],
    )
    user, action = rng.integers(2000, size=20_000), rng.integers(1000, size=20_000)
    logs = ocb.Logs(
        action=action, reward=liked[user, action], propensity=np.full(20_000, 1e-3), n_actions=1000
    )
    result = ocb.learn_recommender(
        contexts[user], embeddings, ocb.Reward.from_logs(logs), steps=300, seed=seed
    )
    assert liked[np.arange(2000), result.policy.recommend(contexts, 1)[:, 0]].mean() > 0.95


@functools.cache
def unit_task():
    """Too many items to search at every step."""
    rng = np.random.default_rng(3)
    embeddings, tastes = rng.normal(size=(30_000, 24)).astype(np.float32), rng.normal(size=(2000, 24))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return tastes @ rng.normal(size=(24, 24)), embeddings, np.argpartition(-tastes @ embeddings.T, 3)[:, :3]


@pytest.mark.slow
def test_the_default_searches_between_steps_and_renews_stale_candidates():
    contexts, embeddings, relevant = unit_task()
    searched = []

    def top_k(queries, k):
        searched.append(len(queries))
        return tuple(map(np.asarray, exact.search(queries, k)))

    exact, index = ocb.retrieval.ExactIndex.build(embeddings), ocb.retrieval.HostIndex(top_k)
    tower = nnx.Linear(24, 24, rngs=nnx.Rngs(0))  # its first candidates are of no use
    learn = functools.partial(
        ocb.learn_recommender, contexts[:TRAIN], embeddings, relevant[:TRAIN], tower=tower
    )
    results = [learn(index=index, seed=seed) for seed in range(3)]  # one run in four lags by 0.05 or more
    hits = np.median([hit_rate(result.policy, contexts, relevant) for result in results])
    expected = hit_rate(learn(index=exact, gradient=[Covariance(), LGP()]).policy, contexts, relevant)
    assert hits > expected - 0.04 > 0.6
    visits = 128 * sum(len(stage.history["loss"]) for result in results for stage in result.stages)
    assert 2 * TRAIN * len(results) < sum(searched) < visits / 4


@pytest.mark.parametrize("gradient", [None, Covariance()], ids=["candidates", "index"])
def test_excluded_items_are_neither_offered_nor_rivals(gradient):
    """Users have seen their 60 best items, so the true tower is right only if those are left out."""
    _, embeddings, _, tastes = task()
    ranked = np.argsort(-tastes @ embeddings.T)
    seen, wanted = ranked[:, :60], ranked[:, 60:63]
    result = ocb.learn_recommender(
        tastes[:TRAIN], embeddings, ranked[:TRAIN, 58:63], exclude=seen[:TRAIN], gradient=gradient, steps=100
    )
    assert result.starting_reward == 1
    np.testing.assert_array_equal(result.policy.recommend(tastes, 1, exclude=seen), wanted[:, :1])


@pytest.mark.parametrize(
    ("estimator", "rows", "slate_size", "tolerance"),
    [
        (Covariance(), 1, 1, 1e-3),
        (FullSoftmax(), 1, 1, 1e-3),
        (SampledCovariance(head=8, draws=40_000), 1, 1, 0.1),
        (Reinforce(draws=40_000), 1, 1, 0.1),
        (PLRank(draws=40), 500, 2, 0.1),  # a row's time grows with the square of its draws
        (SlateCovariance(draws=40_000), 1, 2, 0.15),
        slow(SlateCovariance(draws=40_000, head=8), 1, 2, 0.15),
        (LGP(draws=64), 1, 2, 1e-3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_gradient_with_exclusions_is_that_of_a_catalogue_without_those_items(
    estimator, rows, slate_size, tolerance
):
    items, query, key = task()[1][:30], task()[3][:1].astype(np.float32) / 2, jax.random.key(0)
    order = np.argsort(-items @ query[0])
    items = items[np.r_[order[4:], order[:4]]]  # the four best go last
    queries, reward = np.tile(query, (rows, 1)), ocb.Reward.from_relevant([[0, 3]] * rows)
    excluding = Excluding(PlainIndex(items), jnp.array([[26, -1, 27, 28, 29]] * rows))
    got, expected = (
        np.mean(query_gradient(estimator, queries, reward, embeddings, index, key, slate_size), axis=0)
        for embeddings, index in ((items, excluding), (items[:26], PlainIndex(items[:26])))
    )
    assert np.linalg.norm(got - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.usefixtures("indexes_of_a_cpu")
def test_the_reported_reward_is_that_of_the_policys_search_and_not_of_the_capped_one():
    rng = np.random.default_rng(4)
    embeddings, tastes = rng.normal(size=(60_000, 32)).astype(np.float32), rng.normal(size=(1000, 32))
    relevant = (tastes @ embeddings.T).argmax(axis=1)[:, None]
    with warnings.catch_warnings(action="ignore"):  # of the capped search's recall
        result = ocb.learn_recommender(tastes, embeddings, relevant, gradient=LGP(), steps=2)
    assert result.recall < 0.8 < 0.95 < result.validation_reward


def test_an_own_index_is_never_asked_for_more_items_than_there_are():
    contexts, embeddings = task()[0], task()[1][:20]
    relevant = (task()[3] @ embeddings.T).argmax(axis=1)[:, None]
    result = ocb.learn_recommender(contexts, embeddings, relevant, index=PlainIndex(embeddings), steps=50)
    assert result.validation_reward > 0.6


def test_an_own_gradient_and_index_need_only_their_one_method():
    class Busy(PlainIndex):
        """Its other methods have names that the built-in indexes use."""

        def calibrate(self, *_):
            raise AssertionError("this is no hook")

        check = calibrate

    class TowardsTheSupport:
        def surrogate(self, queries, reward, *, embeddings, **_):
            return jax.nn.log_softmax(queries @ embeddings.T)[jnp.arange(len(queries)), reward.support[:, 0]]

    index, best = Busy(jnp.asarray(task()[1])), task()[2][:TRAIN, :1]
    assert learn(reward=best, gradient=TowardsTheSupport(), index=index, steps=200)[1] > 0.9


def test_the_start_follows_the_reward_and_not_the_support():
    # Every support holds both items, and the context tells which one pays.
    kind = np.arange(400) % 2
    reward = ocb.Reward(
        lambda slates, kind: 2.0 * (slates[:, 0] == kind) - 1, kind, np.tile([0, 1], (400, 1))
    )
    assert ocb.learn_recommender(np.eye(3)[kind], np.eye(2), reward, steps=1).starting_reward == 1


def test_a_user_who_excludes_everything_has_no_gradient():
    items, query = task()[1][:6], task()[3][:1].astype(np.float32)
    index, reward = (
        Excluding(ocb.retrieval.ExactIndex.build(items), jnp.arange(6)[None]),
        ocb.Reward.from_relevant([[-1]]),
    )
    for estimator in (Covariance(), SampledCovariance(draws=8), LGP()):
        assert not query_gradient(estimator, query, reward, items, index, jax.random.key(0)).any()


def test_lgp_on_candidates_that_hold_its_slates_is_lgp():
    _, items, relevant, tastes = task()
    queries, reward, key = (
        tastes[:8].astype(np.float32),
        ocb.Reward.from_relevant(relevant[:8, 1:]),
        jax.random.key(0),
    )
    candidates = Candidates(
        jnp.argsort(-queries @ items.T)[:, :200], jnp.asarray(items), jnp.zeros((8, 0), int)
    )
    got, expected = (
        query_gradient(LGP(), queries, reward, items, index, key, 3)
        for index in (candidates, PlainIndex(items))
    )
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(got, expected, atol=1e-5)


def ips_reward(slates, logged):
    return (slates[:, 0] == logged["action"]) * logged["weight"]


def test_the_log_does_not_cancel_propensities():
    # Item 0 is logged nine times as often, but item 1 earns three times as much.
    action = (np.arange(2000) % 10 == 0) * 1
    logged = {"action": action, "weight": np.where(action, 0.6 / 0.1, 0.2 / 0.9)}
    reward = ocb.Reward(ips_reward, logged, support=action[:, None])
    result = ocb.learn_recommender(np.tile([1.0, 0.0], (2000, 1)), np.eye(2), reward, gradient=Covariance())
    assert result.policy.recommend([[1.0, 0.0]], 1).tolist() == [[1]]


NEGATIVE = ocb.Reward(
    ips_reward, {"action": np.zeros(TRAIN), "weight": -np.ones(TRAIN)}, np.zeros((TRAIN, 1))
)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": np.full((TRAIN, 2), 1000)}, "reward .* from -1 to 999, but row 0, column 0 is 1000"),
        ({"reward": np.zeros((5, 2))}, "reward has 5 rows but contexts has 1500"),
        ({"reward": np.full((TRAIN, 2), -1)}, "nothing to learn"),
        ({"reward": NEGATIVE, "gradient": Covariance()}, "must not be negative"),
        ({"reward": ocb.Reward(lambda slates, _: slates, None)}, "reward function must return shape"),
        ({"contexts": np.full((TRAIN, 2), np.nan)}, "contexts .* row 0, column 0 is nan"),
        ({"reward": np.eye(TRAIN, 1000)}, "looks like a 0/1 matrix"),
        ({"reward": ocb.Reward(lambda slates, _: slates[:, 0] * jnp.nan, None)}, "must be finite"),
        ({"reward": ocb.Reward(ips_reward, NEGATIVE.data), "gradient": Covariance()}, "must not be negative"),
        ({"exclude": task()[2][:TRAIN]}, "no item that is not in exclude"),
        ({"exclude": np.zeros((5, 2))}, "exclude has 5 rows"),
        ({"slate_size": 1001}, "only 1000 items"),
        ({"gradient": "lgp"}, "gradient must be"),
        ({"gradient": PLRank(position_weights=(1, 1)), "slate_size": 2}, "a sum over the slate's items"),
        ({"gradient": LGP(), "train_items": ocb.ItemTraining()}, "no gradient in the embeddings"),
        ({"index": PlainIndex(task()[1]), "train_items": ocb.ItemTraining()}, "cannot follow"),
        ({"tower": "deep"}, "tower must be"),
        ({"tower": ocb.models.Linear(DIM, 3)}, r"tower must map \[n, 8\] to \[n, 8\]"),
        ({"index": ocb.retrieval.BlockIndex}, "must be a built index"),
        ({"index": ocb.retrieval.ExactIndex.build(task()[1][:9])}, "holds 9 items"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        learn(**options)
