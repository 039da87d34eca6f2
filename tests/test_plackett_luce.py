"""Plackett-Luce's probabilities, samplers and gradients, against enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from support import reference_cases, relative_error

from ocbjax import gradients
from ocbjax.distributions import plackett_luce_log_prob, plackett_luce_sample, rejection_sample

DRAWS = 40_000


def every_slate(scores, size):
    slates = np.array(list(itertools.permutations(range(len(scores)), size)))
    scores = np.asarray(scores, float)
    holds = np.eye(len(scores))[slates]
    left = np.where(holds.cumsum(axis=1) > holds, -np.inf, scores)
    return slates, np.exp(np.sum(scores[slates] - special.logsumexp(left, axis=2), axis=1))


def assert_drawn_from(counts, probs):
    assert counts.sum() == DRAWS
    assert (stats.binom.cdf(counts, DRAWS, probs) > 1e-5).all()
    assert (stats.binom.sf(counts - 1, DRAWS, probs) > 1e-5).all()


@pytest.mark.parametrize("case", reference_cases("recommendation", "plackett_luce_log_prob"))
def test_log_prob_matches_the_reference(case):
    assert (
        relative_error(
            jax.jit(plackett_luce_log_prob)(*map(np.array, case["inputs"].values())), case["expected"]
        )
        <= case["rtol"]
    )


def test_log_prob_broadcasts_and_marks_impossible_slates():
    scores = np.array([0.5, 200.0, -1.0, 0.0])
    slates, probs = every_slate(scores, 4)
    np.testing.assert_allclose(np.exp(plackett_luce_log_prob(scores, slates)), probs, atol=1e-6)
    np.testing.assert_array_equal(
        plackett_luce_log_prob(scores, [[1, 1], [0, 4], [0, -1]]), [-np.inf, np.nan, np.nan]
    )
    assert np.isfinite(jax.grad(plackett_luce_log_prob)(scores, slates[0])).all()


@pytest.mark.parametrize("scores", [[0.3, -1, 1, 0, 0.7, -0.2, 0.1], [0.3, 300, 1, -np.inf, 0]])
def test_sampled_slates_have_the_right_frequencies(scores):
    slates, probs = every_slate(scores, 3)
    drawn = np.asarray(plackett_luce_sample(jax.random.key(0), scores, slate_size=3, draws=DRAWS))
    assert_drawn_from((drawn[None] == slates[:, None]).all(axis=2).sum(axis=1), probs)


@pytest.mark.parametrize("mask", [-np.inf, -1e30])
def test_a_slate_is_padded_once_no_item_is_left(mask):
    drawn = plackett_luce_sample(jax.random.key(0), [[mask, 0, mask]] * 2, slate_size=2)
    assert drawn.tolist() == [[1, -1], [1, -1]]


@pytest.mark.parametrize("case", reference_cases("recommendation", "plackett_luce_gradient"))
@pytest.mark.parametrize("form", ["score function", "covariance", "PL-Rank"])
def test_the_expected_gradient_matches_the_reference(case, form):
    query, embeddings, rewards, weights = (
        np.array(case["inputs"][name]) for name in ("query", "embeddings", "rewards", "position_weights")
    )
    slates, probs = every_slate(embeddings @ query, len(weights))
    reward = (rewards[slates] @ weights)[:, None]
    placed_before = np.cumsum(np.eye(len(rewards))[slates], axis=1) - np.eye(len(rewards))[slates]
    rival_probs = special.softmax(np.where(placed_before, -np.inf, embeddings @ query), axis=2)

    def expectation(query, slates, rival_probs):
        f = embeddings @ query
        scores = jnp.broadcast_to(f, (len(slates), len(f)))
        if form == "score function":
            terms = gradients.score_function(scores, slates[:, None], reward, leave_one_out=False)
        elif form == "covariance":
            rivals = (rival_probs @ f)[:, None]  # the surrogate is linear in them
            terms = gradients.slate_covariance(f[slates][:, None], rivals, reward, leave_one_out=False)
        else:
            each = jnp.broadcast_to(rewards, scores.shape)
            terms = gradients.pl_rank(scores, slates[:, None], each, position_weights=weights)
        return terms @ probs

    value, gradient = jax.jit(jax.value_and_grad(expectation))(query, slates, rival_probs)
    assert value == pytest.approx(probs @ reward[:, 0], abs=1e-5)
    assert relative_error(gradient, case["expected"]) <= case["rtol"]


@pytest.mark.parametrize("shift", [0, 2])
def test_empty_slots_change_no_gradient(shift):
    scores, slate = (
        jnp.roll(jnp.array([1.0, 0.0, -np.inf, -np.inf]), shift),
        jnp.array([[1 + shift, shift, -1]]),
    )

    def surrogates(scores, slate):
        weights = 0.5 ** jnp.arange(slate.shape[1])
        return jnp.stack(
            [
                gradients.score_function(scores, slate, jnp.ones(1), leave_one_out=False),
                gradients.pl_rank(scores, slate, jnp.arange(1.0, 5), position_weights=weights),
            ]
        )

    padded, plain = (jax.jit(jax.jacrev(surrogates))(scores, ids) for ids in (slate, slate[:, :2]))
    np.testing.assert_allclose(padded, plain, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("size", [1, 4])
def test_huge_scores_change_no_draw_probability_or_gradient(size):
    @jax.jit
    def outcomes(scores):
        slates = plackett_luce_sample(jax.random.key(0), scores, slate_size=size, draws=2000)
        reward, weights = jnp.arange(9.0) / 9, 0.5 ** jnp.arange(size)
        return (
            slates,
            plackett_luce_log_prob(scores, slates),
            jax.grad(gradients.score_function)(scores, slates[:9], reward),
            jax.grad(gradients.pl_rank)(scores, slates[:9], reward, position_weights=weights),
        )

    scores = np.array([3, -10, 7, 0, 21, -4, 12, 1, -17]) / 16  # exact in float32 after any of the shifts
    leads = np.isin(np.arange(9), [1, 6])
    for shift in [(1e5, 1e5), (-1e5, -1e5), (1e5, -1e5)]:
        small = outcomes(scores + leads * min(shift[0] - shift[1], 200))
        for got, expected in zip(outcomes(scores + np.where(leads, *shift)), small, strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-6, equal_nan=False)


RNG = np.random.default_rng(0)
EMBEDDINGS, QUERY = RNG.normal(size=(40, 3)).astype(np.float32), np.array([1, -0.5, 0.5], np.float32)
SCORES = (EMBEDDINGS @ QUERY).astype(float)
ORDER = np.argsort(-SCORES)


@jax.jit
def by_rejection(query, head, exclude):
    keys = jax.random.split(jax.random.key(0), DRAWS)
    return jax.vmap(lambda key: rejection_sample(key, query, EMBEDDINGS, head, exclude=exclude))(keys)


@pytest.mark.parametrize("exclude", [[-1, -1], [ORDER[0], ORDER[9]]])
def test_rejection_draws_from_the_softmax(exclude):
    items, missed = by_rejection(QUERY, np.append(ORDER[:4], -1), np.array(exclude))
    probs = special.softmax(np.where(np.isin(np.arange(40), exclude), -np.inf, SCORES))
    assert_drawn_from(np.bincount(items, minlength=40), probs)
    assert not missed.any()


def test_an_item_that_the_index_missed_weighs_as_the_least_of_the_head_and_is_reported():
    items, missed = by_rejection(QUERY, ORDER[1:6], np.array([-1, -1]))
    probs = special.softmax(np.where(np.arange(40) == ORDER[0], SCORES[ORDER[5]], SCORES))
    assert_drawn_from(np.bincount(items, minlength=40), probs)
    assert missed[items == ORDER[0]].all()


@pytest.mark.parametrize(("query", "head"), [(QUERY * np.nan, ORDER[:5]), (QUERY, np.full(5, -1))])
def test_rejection_ends_when_nothing_can_be_drawn(query, head):
    assert (by_rejection(query, head, np.array([-1, -1]))[0] == -1).all()
