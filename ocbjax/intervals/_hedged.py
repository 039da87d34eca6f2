"""A lower bound for one look at a fixed number of terms, about as tight as a z-test."""

import dataclasses
import zlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax.intervals._histogram import Histogram
from ocbjax.intervals._protocol import Terms

_GOAL = 1 / 1.05  # aiming a little too high lets the wealth get there in finitely many steps
_MOST_AT_RISK = 0.99
_CANDIDATES, _REFINEMENTS = 16, 2
_SMALLEST_GAP = 1e-6  # between the sample mean and the bound, relative to the first
_SHUFFLED_AT_ONCE, _STEPS_AT_ONCE = 2**20, 2**12


@dataclasses.dataclass(frozen=True)
class Hedged:
    """A gambler bets against each mean m, so as to end n groups with either nothing or just enough.

    In a random order, group t of n_t <= M rows and sum S_t multiplies a wealth u, at first delta / 1.05, by

        1 + min(phi(Phi^-1(u)) / (u sqrt((n - t + 1) v_t)), 0.99 / (M m)) (S_t - m n_t),

    where v_t is the variance of the earlier groups. The bound is the largest m at which u reaches 1 / 1.05.
    The stakes use only earlier groups, so Ville's inequality holds at any n. It fails if the bound is run
    again on more terms, or if their mean drifts.
    """

    seed: int = 0

    name, finite_sample, needs_floor, needs_ceiling = "hedged", True, True, False

    def init(self) -> Histogram:
        return Histogram.empty()

    def update(self, state: Histogram, sums: Terms, sizes: Terms) -> Histogram:
        return state.sampled(sums, sizes, self._rng(1, int(state.counts.sum())))

    def lower(self, state: Histogram, *, delta: float, max_size: int, ceiling: float) -> float:
        # A step rises with the wealth and falls with m, so every mean below a refuted one is refuted too.
        low, high = 0.0, state.mean
        means = high * (1 - np.geomspace(1, _SMALLEST_GAP, _CANDIDATES + 1)[1:])
        for _ in range(1 + _REFINEMENTS if high > 0 else 0):
            low = means[self._refuted(state, means, delta, max_size)].max(initial=low)
            high = means[means > low].min(initial=high)
            means = np.linspace(low, high, _CANDIDATES + 2)[1:-1]
        return float(low)

    def _refuted(self, state: Histogram, means: Terms, delta: float, max_size: int) -> NDArray[np.bool_]:
        wealth, caps = np.full(len(means), delta * _GOAL), _MOST_AT_RISK / (max_size * means)
        with _devices.on_host():  # each step waits for the last, which no accelerator suits
            for groups in self._groups(state, max_size):
                for block in np.split(groups, range(_STEPS_AT_ONCE, len(groups), _STEPS_AT_ONCE)):
                    padded = np.pad(block, ((0, _STEPS_AT_ONCE - len(block)), (0, 0)))  # for one program
                    wealth = _played(wealth, padded, len(block), means, caps)
        return np.asarray(wealth) >= _GOAL

    def _groups(self, state: Histogram, max_size: int) -> Iterator[Terms]:
        """Each group's sum, size and 1 / sqrt((n - t + 1) v_t), in a random order."""
        # By the seed alone, the largest terms of any logs would come at the same lucky or unlucky turns.
        rng, left = self._rng(0, zlib.crc32(f"{state.mean:.5g}".encode())), state.counts.astype(np.int64)
        n, seen = int(left.sum()), np.array([0, 0, 0, max_size**2 / 4])  # groups, sum, rows and squares
        while seen[0] < n:
            drawn = rng.multivariate_hypergeometric(left, min(_SHUFFLED_AT_ONCE, n - int(seen[0])))
            left = left - drawn
            entries = rng.permutation(np.repeat(np.arange(len(left)), drawn))
            sums, sizes = state.sums[entries], state.sizes[entries]
            count, total, rows = (
                np.cumsum(np.r_[before, column])
                for before, column in zip(seen, (np.ones(len(sums)), sums, sizes), strict=False)
            )
            errors = np.where(count[:-1] > 0, sums - sizes * total[:-1] / np.maximum(rows[:-1], 1), 0)
            squares = np.cumsum(np.r_[seen[3], errors**2])
            yield np.column_stack([sums, sizes, ((n - count[:-1]) * squares[:-1] / count[1:]) ** -0.5])
            seen = np.array([count[-1], total[-1], rows[-1], squares[-1]])

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(4, *stream)))


@jax.jit
def _played(wealth: Array, groups: Array, count: int, means: Array, caps: Array) -> Array:
    def step(turn: Array, u: Array) -> Array:
        total, size, boldness = groups[turn]
        density = jnp.exp(-(ndtri(jnp.clip(u, 1e-300, _GOAL)) ** 2) / 2) / (2 * np.pi) ** 0.5
        return jnp.where(
            u >= _GOAL, u, u + jnp.minimum(density * boldness, u * caps) * (total - means * size)
        )

    return jax.lax.fori_loop(0, count, step, wealth)
