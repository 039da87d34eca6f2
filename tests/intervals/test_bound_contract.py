"""Every bound, held to what it declares."""

import functools

import jax
import numpy as np
import pytest

from ocbjax import intervals

BOUNDS = intervals.BOUNDS

pytestmark = pytest.mark.parametrize("bound", BOUNDS, ids=lambda bound: bound.name)


def lower(bound, chunks, delta=0.1):
    with jax.enable_x64(True):
        state = functools.reduce(lambda state, chunk: bound.update(state, *chunk), chunks, bound.init())
        state = jax.tree.map(np.asarray, state)  # as processes pass it on
        return bound.lower(state, delta=delta, max_size=4, ceiling=2.0 if bound.needs_ceiling else np.inf)


def groups(rng, count):
    """Long groups earn less, so the mean of the groups' averages, 0.8, is above that of a row, 0.56."""
    long = rng.random(count) < 0.5
    sizes = np.where(long, 4, 1)
    return 2.0 * rng.binomial(sizes, np.where(long, 0.2, 0.6)), sizes * 1.0


def test_chunks_give_the_bound_of_the_whole(bound):
    assert isinstance(bound, intervals.Bound)
    sums, sizes = groups(np.random.default_rng(0), 400)
    chunks = zip(np.split(sums, [1, 150]), np.split(sizes, [1, 150]), strict=True)
    assert lower(bound, chunks) == pytest.approx(lower(bound, [(sums, sizes)]), rel=1e-9)


def test_it_tightens_with_more_groups_and_a_larger_delta(bound):
    chunk = groups(np.random.default_rng(0), 400)
    strict, once, more = lower(bound, [chunk], 0.001), lower(bound, [chunk]), lower(bound, [chunk] * 10)
    assert 0 <= strict < once < more < chunk[0].sum() / chunk[1].sum() < more + 0.1


def test_it_covers_the_mean_of_a_row_when_sizes_depend_on_rewards(bound):
    rng = np.random.default_rng(1)
    misses = [lower(bound, [groups(rng, 400)]) > 0.56 for _ in range(60)]
    assert np.mean(misses) <= (0.1 if bound.finite_sample else 0.2)
