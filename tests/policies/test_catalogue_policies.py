import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from support import PlainIndex

import ocbjax as ocb
from ocbjax._columns import Schema, TableEncoder
from ocbjax._columns._schema import Column
from ocbjax._scaling import Standardiser, Whitener
from ocbjax.models._scorers import QueryTower
from ocbjax.policies import Shortlist, TwoTower, _shortlist
from ocbjax.retrieval import BlockIndex, ExactIndex, HostIndex

RNG = np.random.default_rng(0)
ITEMS, CONTEXTS = RNG.normal(size=(12, 4)).astype(np.float32), RNG.normal(size=(35, 4)).astype(np.float32)
SCORES = CONTEXTS.astype(np.float64) @ ITEMS.T
RECOMMENDER = TwoTower(jnp.asarray, ExactIndex.build(ITEMS))


class PositiveOnly(NamedTuple):
    """Returns padding in place of the items that score below `least`."""

    inner: PlainIndex
    least: float

    def search(self, queries, k):
        ids, scores = self.inner.search(queries, k)
        return jnp.where(scores > self.least, ids, -1), jnp.where(scores > self.least, scores, -jnp.inf)


def enumerated(size, temperature, explore, least=-np.inf):
    listed = (np.sort(SCORES)[:, [-size]] <= SCORES) & (least < SCORES)
    logits = np.where(listed, SCORES / temperature, -1e9)  # uniform if nothing is listed
    return (1 - explore) * special.softmax(logits, axis=1) + explore / len(ITEMS)


@pytest.mark.parametrize("index", [RECOMMENDER.index, PlainIndex(jnp.asarray(ITEMS))])
@pytest.mark.parametrize("wrap", [lambda policy: policy, lambda policy: Shortlist(policy, n_actions=12)])
def test_excluded_items_are_left_out(index, wrap):
    policy = wrap(TwoTower(jnp.asarray, index))
    exclude = np.random.default_rng(1).integers(-1, 12, size=(35, 6))  # with repeats and padding
    expected = [
        [a for a in np.argsort(-row) if a not in seen][:4] for row, seen in zip(SCORES, exclude, strict=True)
    ]
    assert policy.recommend(CONTEXTS, 4, exclude=exclude).tolist() == expected
    compiled = jax.jit(lambda policy, contexts, seen: policy.recommend(contexts, 4, exclude=seen))
    assert compiled(policy, CONTEXTS, exclude).tolist() == expected
    assert policy.recommend(CONTEXTS, 4).tolist() == np.argsort(-SCORES)[:, :4].tolist()


def test_too_few_items_left_gives_padding():
    assert RECOMMENDER.recommend(CONTEXTS[:1], 3, exclude=[range(1, 12)]).tolist() == [[0, -1, -1]]


@pytest.mark.parametrize(
    ("exclude", "message"),
    [([[12]], "from -1 to 11"), ([[0.5]], "whole number"), ([3], "2-dimensional"), ([[1], [2]], "2 rows")],
)
def test_bad_exclusions_are_named(exclude, message):
    with pytest.raises(ValueError, match=message):
        RECOMMENDER.recommend(CONTEXTS[:1], 3, exclude=exclude)


@pytest.mark.parametrize(
    ("size", "explore", "least"), [(1, 0, -np.inf), (5, 0.2, -np.inf), (5, 0, 2), (5, 1, 2)]
)
def test_probabilities_match_enumeration(size, explore, least):
    recommender = TwoTower(jnp.asarray, PositiveOnly(PlainIndex(jnp.asarray(ITEMS)), least))
    policy = Shortlist(recommender, n_actions=12, size=size, temperature=0.7, explore=explore)
    expected, action = enumerated(size, 0.7, explore, least), np.arange(35) % 12
    assert (SCORES.max(axis=1) < 2).any(), "some rows must get nothing but padding"
    np.testing.assert_allclose(policy.probs(CONTEXTS), expected, atol=1e-6)
    for log_prob in (Shortlist.log_prob, jax.jit(Shortlist.log_prob)):
        got = np.exp(log_prob(policy, CONTEXTS, action))
        np.testing.assert_allclose(got, expected[np.arange(35), action], atol=1e-6)


def test_samples_follow_the_probabilities():
    recommender = TwoTower(jnp.asarray, PositiveOnly(PlainIndex(jnp.asarray(ITEMS)), 2.0))
    policy = Shortlist(recommender, n_actions=12, size=5, temperature=0.7, explore=0.2)
    for row in (SCORES.max(axis=1).argmin(), SCORES.max(axis=1).argmax()):
        drawn = jax.jit(Shortlist.sample)(policy, jax.random.key(0), np.tile(CONTEXTS[row], (6000, 1)))
        expected = 6000 * enumerated(5, 0.7, 0.2, 2.0)[row]
        assert stats.chisquare(np.bincount(drawn, minlength=12), expected).pvalue > 1e-3


def test_equal_embeddings_do_not_tie_an_action_to_its_batch():
    rng = np.random.default_rng(0)
    items = rng.normal(size=(30, 48))[rng.integers(30, size=3000)]
    items *= 1 + 1e-7 * rng.integers(2, size=(3000, 1))
    contexts = rng.normal(size=(150, 48))
    tower = QueryTower(rng.normal(size=(49, 48)))
    policy = Shortlist(TwoTower(tower, BlockIndex.build(items, max_k=1)), n_actions=3000)
    together = np.asarray(policy.sample(jax.random.key(0), contexts))
    assert all(policy.log_prob(contexts[[row]], together[[row]]) == 0 for row in range(150))
    assert (policy.log_prob(contexts[::-1], together[::-1]) == 0).all()
    assert policy.recommend(contexts, 1)[:, 0].tolist() == together.tolist()


@pytest.mark.parametrize("scaler", [Whitener, Standardiser])
def test_many_rows_take_few_calls_and_round_as_blocks_of_32_do(monkeypatch, scaler):
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(8192 + 512 + 5, 4)) + np.array([[1e9, 0, 0, 0]])  # needs float64
    encoder = TableEncoder(scaler.fit(contexts), Schema(tuple(map(Column, "abcd")), None))
    recommender = TwoTower(QueryTower(rng.normal(size=(5, 4))), RECOMMENDER.index, encoder=encoder)
    blocks = np.split(np.resize(contexts, (8192 + 512 + 32, 4)), 273)
    expected = [recommender.index.search(recommender.queries(block), 3) for block in blocks]
    calls, compiled = [], _shortlist._map
    monkeypatch.setattr(_shortlist, "_map", lambda *given: calls.append(len(given[3])) or compiled(*given))
    found = Shortlist(recommender, n_actions=12, size=3)._retrieve(contexts)
    assert calls == [8192, 512, 32] * 2
    for ours, theirs in zip(found, zip(*expected, strict=True), strict=True):
        np.testing.assert_array_equal(ours, np.concatenate(theirs)[: len(contexts)])


@pytest.mark.parametrize("role", ["tower", "encoder"])
def test_a_plain_function_is_never_compiled(role):
    sign, contexts = np.ones((1, 4)), np.resize(CONTEXTS, (600, 4))
    parts = {"tower": QueryTower(np.eye(5, 4)), role: lambda rows: np.asarray(rows) * sign}
    policy = Shortlist(TwoTower(index=RECOMMENDER.index, **parts), n_actions=12)
    for _ in range(2):
        sign *= -1
        assert policy.recommend(contexts, 1)[:, 0].tolist() == (contexts * sign @ ITEMS.T).argmax(1).tolist()


def test_a_host_index_that_fails_on_real_queries_raises():
    index = HostIndex(lambda queries, k: (np.zeros((1, 1), int), np.ones((1, 1))))
    with pytest.raises(ValueError, match="of one shape"):
        Shortlist(TwoTower(QueryTower(np.eye(5, 4)), index), n_actions=12).probs(CONTEXTS)


def test_a_broken_tower_is_not_certified():
    policy = Shortlist(TwoTower(lambda x: x * jnp.nan, RECOMMENDER.index), n_actions=12)
    logs = ocb.Logs(context=CONTEXTS, action=[0] * 35, reward=[1] * 35, propensity=[0.5] * 35, n_actions=12)
    with pytest.raises(ValueError, match="is nan"):
        ocb.certify(policy, logs)


def test_certify_and_evaluate_never_touch_the_other_items():
    """With two billion actions, a single row of probabilities would take 8 GB."""
    n_actions, rows = 2**31 - 1, 5000
    context = np.resize(CONTEXTS, (rows, 4))
    best = (context @ ITEMS.T).argmax(axis=1)
    action = np.where(np.arange(rows) % 2, best, n_actions - 1)
    logs = ocb.Logs(
        context=context, action=action, reward=action == best, propensity=[0.5] * rows, n_actions=n_actions
    )
    batches = []

    class Counted(PlainIndex):
        def search(self, queries, k):
            batches.append(len(queries))
            return super().search(queries, k)

    policy = Shortlist(TwoTower(jnp.asarray, Counted(jnp.asarray(ITEMS))), n_actions=n_actions)
    assert 0.9 < ocb.certify(policy, logs).value <= 1
    assert sum(batches) < 1.2 * rows
    assert ocb.evaluate(logs, policy).value == pytest.approx(1)


def test_bad_input_is_named():
    policy = Shortlist(RECOMMENDER, n_actions=12)
    for options, message in [
        ({"size": 13}, "only 12"),
        ({"size": 0}, "size must be"),
        ({"temperature": 0}, "temperature must be"),
        ({"explore": 2}, "explore must be"),
        ({"recommender": jnp.asarray}, "must be a TwoTower"),
        ({"n_actions": 13}, "index holds 12 items"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataclasses.replace(policy, **options).probs(CONTEXTS)
    with pytest.raises(ValueError, match="from 0 to 11"):
        policy.log_prob(CONTEXTS[:1], [12])
    with pytest.raises(ValueError, match="action must have shape"):
        policy.log_prob(CONTEXTS, [1])
    with pytest.raises(ValueError, match="12 actions but the logs have n_actions=5"):
        ocb.certify(
            policy, ocb.Logs(context=CONTEXTS[:1], action=[0], reward=[1], propensity=[1], n_actions=5)
        )
    assert np.isnan(jax.jit(Shortlist.log_prob)(policy, CONTEXTS[:1], np.array([-1]))).all()
    assert policy.sample(jax.random.key(0), CONTEXTS[:0]).shape == (0,)
