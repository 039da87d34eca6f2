import dataclasses
import math
import pickle
import re
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import special
from support import PlainIndex, play

import ocbjax as ocb
from ocbjax.learners.shortlist._choice import most_certifiable
from ocbjax.policies import Shortlist, TwoTower
from ocbjax.retrieval import BlockIndex, ExactIndex

RNG = np.random.default_rng(0)
ITEMS = RNG.normal(size=(300, 4))
ITEMS /= np.linalg.norm(ITEMS, axis=1, keepdims=True)
TASTE = RNG.normal(size=(5, 4))
BELIEF = TASTE + RNG.normal(size=(5, 4))


def world(rows, seed):
    """Contexts, every item's click rate, and a logger with a poor idea of the users' tastes."""
    context = np.random.default_rng(seed).normal(size=(rows, 5))
    taste, belief = (
        q / np.linalg.norm(q, axis=1, keepdims=True) for q in (context @ TASTE, context @ BELIEF)
    )
    return context, special.expit(5 * taste @ ITEMS.T - 4), special.softmax(4 * belief @ ITEMS.T, axis=1)


def logged(rows, **options):
    return play(np.random.default_rng(1), *world(rows, 2), **options)


def learn(logs, **options):
    return ocb.learn(logs, method=ocb.Holdout(**{"embeddings": ITEMS, "steps": 30} | options))


def changed(logs, **fields):
    kept = {name: getattr(logs, name) for name in ("context", "action", "reward", "propensity", "n_actions")}
    return ocb.Logs(**kept | fields)


@pytest.fixture(scope="module")
def logs():
    return logged(30_000)


@pytest.fixture(scope="module")
def options():
    return {"index": BlockIndex.build(ITEMS, max_k=128), "explore": 0.05, "steps": 200}


@pytest.fixture(scope="module")
def learned(logs, options):
    return learn(logs, **options)


def test_the_certified_gain_is_real(learned):
    context, rate, logger = world(4000, 3)
    true, before = (
        (probs * rate).sum(axis=1).mean() for probs in (np.asarray(learned.policy.probs(context)), logger)
    )
    assert before + 0.05 < learned.certificate.value <= true
    assert 0.05 < learned.certificate.improvement <= true - before


def test_the_certificate_is_that_of_the_policy_as_served(learned, logs):
    policy, held_out = learned.policy, logs.split(0.62, seed=0)[1]
    queries = np.asarray(policy.recommender.queries(held_out.context), np.float64)
    ids = np.asarray(policy.recommender.index.search(queries, policy.size)[0])
    within = special.softmax(np.einsum("nd,nkd->nk", queries, ITEMS[ids]) / policy.temperature, axis=1)
    w = (0.95 * (within * (ids == held_out.action[:, None])).sum(axis=1) + 0.05 / 300) / held_out.propensity
    by_hand = ocb.certify(w * held_out.propensity, held_out, anytime=False)
    assert (learned.certificate.value, learned.certificate.improvement) == pytest.approx(
        (by_hand.value, by_hand.improvement), abs=2e-3
    )


def test_only_that_policy_carries_the_certificate(learned):
    policy = learned.policy
    assert policy.certificate is learned.certificate
    rebuilt = dataclasses.replace(policy.recommender, index=ExactIndex.build(ITEMS))
    assert dataclasses.replace(policy, recommender=rebuilt).certificate is None
    assert dataclasses.replace(policy).certificate is None
    assert jax.tree.map(lambda leaf: leaf, policy).certificate is None
    assert pickle.loads(pickle.dumps(policy)).certificate == learned.certificate
    with pytest.raises(ValueError, match="read-only"):
        policy.recommender.encoder.mixing[0] = 0


def test_the_held_out_rows_and_the_rewards_units_do_not_shape_the_policy(learned, logs, options):
    held_out = np.isin(logs.context[:, 0], logs.split(0.62, seed=0)[1].context[:, 0])
    other = changed(
        logs,
        context=np.where(held_out[:, None], 50 * logs.context + 7, logs.context),
        action=np.where(held_out, 0, logs.action),
        reward=np.where(held_out, -4, 8 * logs.reward - 4),
        reward_range=(-4, 4),
    )
    result = learn(other, **options)
    assert jax.tree.structure(result.policy) == jax.tree.structure(learned.policy)
    jax.tree.map(np.testing.assert_array_equal, result.policy, learned.policy)
    assert result.certificate.value == -4


@pytest.mark.parametrize(("certified_rows", "greedy"), [(300, False), (1e9, True)])
def test_the_choice_spreads_only_when_rows_are_scarce(certified_rows, greedy):
    rng, items = np.random.default_rng(0), np.linspace(1, 0, 16)[:, None]
    rate = np.tile(np.r_[1.0, np.full(15, 0.7)], (20_000, 1))
    logs = play(rng, np.ones((20_000, 1)), rate, np.full(rate.shape, 1 / 16))
    worse, better = (TwoTower(tower, ExactIndex.build(items)) for tower in (jnp.negative, jnp.asarray))
    policy = most_certifiable([worse, better], logs, explore=0, certified_rows=certified_rows)
    assert policy.recommender is better
    assert (policy.probs(np.ones((1, 1)))[0, 0] > 0.95) == greedy


@pytest.mark.slow
def test_no_array_has_rows_times_items_entries(tmp_path):
    rows, n_items, rng = 20_000, 100_000, np.random.default_rng(0)
    logs = ocb.Logs(
        context=rng.normal(size=(rows, 3)),
        action=rng.integers(4, size=rows),
        reward=rng.random(rows) < 0.1,
        propensity=np.full(rows, 0.25),
        n_actions=n_items,
    )
    embeddings = rng.normal(size=(n_items, 3)) * rng.lognormal(size=(n_items, 1))
    index = BlockIndex.build(embeddings, max_k=128)
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    tracemalloc.start()
    try:
        learn(logs, embeddings=embeddings, index=index, imitate=False)
        host_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        jax.config.update("jax_dump_ir_to", "")
    programs = "".join(path.read_text() for path in tmp_path.iterdir())
    shapes = [
        tuple(map(int, shape.split("x"))) for shape in set(re.findall(r"tensor<([\dx]+)x[a-z]", programs))
    ]
    assert (n_items, 3) in shapes
    assert max(math.prod(shape) for shape in shapes) < 50 * n_items
    assert host_bytes < 4 * 500 * n_items


@pytest.mark.slow
def test_groups_without_features():
    rng = np.random.default_rng(0)
    rate = np.tile([0.1, 0.1, 0.9], (3000, 1))
    logs = play(rng, None, rate, np.tile([0.4, 0.4, 0.2], (3000, 1)), group=np.arange(3000) // 3)
    result = learn(logs, embeddings=np.eye(3), steps=200, index=PlainIndex(jnp.eye(3)))
    assert result.certificate.group_limit == 3
    assert 0.5 < result.certificate.value <= float(result.policy.probs(np.zeros((1, 0)))[0] @ rate[0])


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "reward"), [(2, 0), (2, 1)])
def test_too_little_evidence_gives_a_policy_and_no_promise(rows, reward):
    logs = changed(logged(rows), reward=np.full(rows, reward))
    result = learn(logs)
    assert isinstance(result.policy, Shortlist)
    assert not result.certificate.deploy
    assert float(result.policy.probs(logs.context).sum()) == pytest.approx(rows)


@pytest.mark.slow
def test_a_module_can_be_the_tower():
    module = nnx.Linear(5, 4, rngs=nnx.Rngs(0))
    policy = learn(logged(300), model=module, standardise=False, imitate=False).policy
    assert isinstance(policy.recommender.tower, nnx.Linear)
    assert policy.recommender.encoder is None
    assert policy.certificate is not None
    policy.recommender.tower.precision = "highest"
    assert policy.certificate is None


def test_the_shortlist_is_no_longer_than_the_index_was_sized_for(logs):
    recommender = TwoTower(lambda context: context @ TASTE, BlockIndex.build(ITEMS, max_k=3))
    assert most_certifiable([recommender], logs, explore=0, certified_rows=300).size == 3


@pytest.mark.slow
def test_a_graph_index_too_small_for_a_graph_does_not_limit_the_shortlist(logs):
    policy = learn(logs, index=ocb.retrieval.FaissIndex.build(ITEMS)).policy
    assert isinstance(policy.recommender.index, ocb.retrieval.FaissIndex)
    assert policy.size > 1


@pytest.mark.slow
def test_a_usual_reward_above_the_bottom_is_noted(learned):
    notes = learn(changed(logged(300), reward_range=(-1, 1))).certificate.notes
    assert any("Most rewards are 0" in note for note in notes)
    assert not any("Most rewards" in note for note in learned.certificate.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embeddings": ITEMS[:7]}, "7 rows but the logs have n_actions=300"),
        ({"embeddings": ITEMS * np.nan}, "embeddings must be finite"),
        ({"embeddings": None, "index": ExactIndex.build(ITEMS)}, "index needs the embeddings"),
        ({"index": ExactIndex.build(ITEMS[:7])}, "index holds 7 items"),
        ({"index": ExactIndex}, "must be a built index"),
        ({"objective": ocb.objectives.IPS()}, "cannot be used with embeddings"),
        ({"group_limit": 3}, "needs logs with a group"),
        ({"optimizer": "lbfgs"}, "cannot be used with embeddings"),
        ({"model": ocb.models.Linear(5, 300)}, r"model must map \[n, 5\] to \[n, 4\]"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        learn(logged(50), **options)


def test_sets_of_labels_are_refused():
    logs = ocb.Logs(action=[[0, 1], [1, 1]], reward=[1, 0], propensity=[0.5, 0.5])
    with pytest.raises(ValueError, match="not sets of labels"):
        learn(logs, embeddings=np.eye(4))
