"""Each slot's conditional and marginal probabilities, against sums over every slate."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import reference_cases, slow

from ocbjax.distributions import (
    plackett_luce_log_prob,
    plackett_luce_marginals,
    plackett_luce_slot_log_probs,
)

PRECISIONS = pytest.mark.parametrize(("x64", "rtol", "atol"), [(False, 2e-5, 1e-9), (True, 1e-12, 1e-17)])


def enumerated(scores, size):
    """Every slate [S, L], its conditionals' logarithms [n, S, L], and the marginals [n, L, K]."""
    slates = np.array(list(itertools.permutations(range(scores.shape[1]), size)))
    holds = np.eye(scores.shape[1])[slates]
    left = np.where(holds.cumsum(axis=1) > holds, -np.inf, scores.astype(float)[:, None, None])
    log_probs = np.take_along_axis(special.log_softmax(left, axis=3), slates[None, :, :, None], 3)[..., 0]
    return slates, log_probs, np.einsum("ns,slk->nlk", np.exp(log_probs.sum(axis=2)), holds)


def in_two_tiers(counts, gap, size):
    """The marginals when counts[0] equal items lead counts[1] others, by how many leaders are placed."""
    placed, chance, marginals = np.arange(size + 1), np.eye(size + 1)[0], []
    for slot in range(size):
        leaders = np.maximum(counts[0] - placed, 0) * np.exp(gap)
        others = np.maximum(counts[1] - (slot - placed), 0)
        lead, trail = chance * np.stack([leaders, others]) / np.maximum(leaders + others, 1)
        marginals.append(np.repeat([lead.sum() / counts[0], trail.sum() / counts[1]], counts))
        chance = trail + np.roll(lead, 1)
    return np.array(marginals)


@pytest.mark.parametrize("function", [plackett_luce_slot_log_probs, plackett_luce_marginals])
def test_float32_matches_the_reference(function):
    cases = reference_cases("slates", function.__name__)
    assert cases
    for case in cases:
        got = function(**case["inputs"])
        assert got.dtype == jnp.float32
        np.testing.assert_allclose(
            got, case["expected"], case["rtol"], case["atol"], err_msg=case["scenario"]
        )


@pytest.mark.optimised
@PRECISIONS
def test_thousands_of_rows_match_enumeration(x64, rtol, atol):
    rng = np.random.default_rng(0)
    spread, shift = rng.choice([0.1, 1, 4, 15], (9001, 1)), rng.choice([0, 0, 1e5, -1e5], (9001, 1))
    scores = (spread * rng.normal(size=(9001, 5)) + shift).astype(np.float32)
    slates, log_probs, marginals = enumerated(scores, 3)
    logged = rng.integers(len(slates), size=len(scores))
    with jax.enable_x64(x64):
        given = scores.astype(float)
        slots = jax.jit(plackett_luce_slot_log_probs)(given, slates[logged])
        np.testing.assert_allclose(slots, log_probs[np.arange(len(scores)), logged], rtol, rtol / 20)
        np.testing.assert_allclose(plackett_luce_marginals(given, 3), marginals, rtol, atol)


@pytest.mark.optimised
@PRECISIONS
@pytest.mark.parametrize(
    ("counts", "size", "rows"), [((8, 12), 3, 6000), slow((10, 990), 20, 6), slow((30, 30), 60, 6)], ids=str
)
def test_marginals_at_full_size_match_a_recursion(counts, size, rows, x64, rtol, atol):
    gaps = [0.0, 5.0, 12.0]
    order = np.random.default_rng(1).permutation(sum(counts))
    scores = np.tile([np.repeat([gap, 0], counts)[order] for gap in gaps], (rows // 3, 1))
    expected = np.tile([in_two_tiers(counts, gap, size)[:, order] for gap in gaps], (rows // 3, 1, 1))
    with jax.enable_x64(x64):
        np.testing.assert_allclose(plackett_luce_marginals(scores, size), expected, 5 * rtol, atol)


@pytest.mark.parametrize("mask", [-np.inf, -1e30])
def test_slots_beyond_the_eligible_items_are_empty(mask):
    scores = jnp.array([[0.5, mask, -1.0, mask], [mask] * 4])
    slates = jnp.array([[2, 0, -1], [-1, -1, -1]])
    p = special.expit(1.5)
    expected = [[[p, 0, 1 - p, 0], [1 - p, 0, p, 0], [0] * 4], [[0] * 4] * 3]
    np.testing.assert_allclose(plackett_luce_marginals(scores, 3), expected, 1e-5)
    np.testing.assert_allclose(
        plackett_luce_slot_log_probs(scores, slates), [[np.log(1 - p), 0, 0], [0] * 3], 1e-5
    )
    np.testing.assert_allclose(plackett_luce_log_prob(scores, slates), [np.log(1 - p), 0], 1e-5)

    def total(scores):
        return (
            plackett_luce_log_prob(scores, slates).sum() + plackett_luce_marginals(scores, 3)[:, 1:, 0].sum()
        )

    slope = p + p * (1 - p)
    np.testing.assert_allclose(jax.jit(jax.grad(total))(scores), [[-slope, 0, slope, 0], [0] * 4], 1e-5)


def test_an_impossible_slot_is_marked_and_leaves_the_others():
    slates = [[1, 1], [0, 1], [1, -1], [1, 3], [1, -2]]
    half, never = np.log(0.5), -np.inf
    np.testing.assert_allclose(
        plackett_luce_slot_log_probs([-1e30, 0, 0], slates),
        [[half, never], [never, half], [half, never], [half, np.nan], [half, np.nan]],
        1e-6,
    )


def test_gradients_match_finite_differences_of_enumeration():
    rng = np.random.default_rng(2)
    scores, worth = rng.normal(size=(2, 3, 5)) * [1, 1, 2, 4, 30], rng.normal(size=(3, 5))

    def ours(scores):
        slots = plackett_luce_slot_log_probs(scores, jnp.array([1, 4, 0]))
        return jnp.sum(plackett_luce_marginals(scores, 3) * worth) + slots @ worth[:, 0]

    def exact(scores):
        slates, log_probs, marginals = enumerated(scores.reshape(-1, 5), 3)
        slots = log_probs[:, slates.tolist().index([1, 4, 0])]
        return ((marginals * worth).sum(axis=(1, 2)) + slots @ worth[:, 0]).reshape(scores.shape[:-1])

    step = 1e-5 * np.eye(5)
    expected = (exact(scores[:, :, None] + step) - exact(scores[:, :, None] - step)) / 2e-5
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.vmap(jax.grad(ours))))(scores), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(0, 4), (2, 3, 4)])
@pytest.mark.parametrize("size", [1, 4])
def test_marginals_keep_their_leading_axes(shape, size):
    expected = np.full((*shape[:-1], size, 4), 0.25, np.float32)
    np.testing.assert_allclose(
        plackett_luce_marginals(np.zeros(shape, int), size), expected, 1e-5, strict=True
    )


@pytest.mark.parametrize(("rows", "items", "size"), [(50_000, 20, 3), (200, 1000, 20)])
def test_the_marginals_and_their_gradient_need_little_memory_beyond_their_result(rows, items, size):
    both = jax.jit(jax.value_and_grad(lambda scores: (plackett_luce_marginals(scores, size) ** 2).sum()))
    compiled = both.lower(jax.ShapeDtypeStruct((rows, items), jnp.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * (4 * rows * items * size) + 2**26
