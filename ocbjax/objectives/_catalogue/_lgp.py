"""Slates retrieved for a noisy query."""

import dataclasses
import math
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ocbjax import _checks, gradients
from ocbjax.objectives._catalogue._protocol import Needs
from ocbjax.retrieval import Index
from ocbjax.rewards import Reward

# For each density p: its sampler, its standard deviation, and -d log p(z) / dz.
_NOISES = {
    "gaussian": (jax.random.normal, 1.0, jnp.positive),
    "logistic": (jax.random.logistic, math.pi / math.sqrt(3), lambda z: jnp.tanh(z / 2)),
    "laplace": (jax.random.laplace, math.sqrt(2), jnp.sign),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class LGP:
    """Latent perturbation; see `gradients.latent_perturbation`.

    The policy retrieves the top slate for a noisy query. The gradient is unbiased for the slates that
    the index returns, whatever the reward, and does not reach the embeddings.
    Source: Sakhi (2023), section 8.3.

    Attributes:
        noise: the noise's length relative to the query's, sigma sqrt(d) / ||h||. Only this ratio
            affects the policy.
        draws: slates for each row.
        baseline: "leave_one_out", the mean reward of the row's other slates; "antithetic", pairs of
            opposite draws; or "none", as in the thesis.
        distribution: of each coordinate of the noise.
    """

    noise: float = 0.35
    draws: int = 4
    baseline: Literal["leave_one_out", "antithetic", "none"] = "leave_one_out"
    distribution: Literal["gaussian", "logistic", "laplace"] = "gaussian"

    def __post_init__(self) -> None:
        _checks.plain_numbers(self)
        _checks.positive("noise", self.noise)
        _checks.one_of("baseline", self.baseline, ("leave_one_out", "antithetic", "none"))
        _checks.one_of("distribution", self.distribution, tuple(_NOISES))
        _checks.count("draws", self.draws, minimum=1 if self.baseline == "none" else 2)
        if self.baseline == "antithetic" and self.draws % 2:
            raise ValueError(f"antithetic draws come in pairs, so draws must be even, got {self.draws}")

    def surrogate(
        self,
        queries: Array,
        reward: Reward,
        *,
        embeddings: Array,
        index: Index,
        key: Array,
        slate_size: int = 1,
    ) -> Array:
        """See `Gradient.surrogate`."""
        rows, dim = queries.shape
        sampler, deviation, slope = _NOISES[self.distribution]
        sigma = self.noise / (deviation * math.sqrt(dim))
        length = optax.safe_norm(queries, 0.0, axis=1, keepdims=True)
        direction = queries / jnp.where(length > 0, length, 1)
        paired = self.baseline == "antithetic"
        noise = sampler(key, (rows, self.draws // 2 if paired else self.draws, dim), queries.dtype)
        noise = jnp.concatenate([noise, -noise], axis=1) if paired else noise
        perturbed = lax.stop_gradient(direction)[:, None] + sigma * noise
        slates, _ = index.search(perturbed.reshape(-1, dim), slate_size)
        rewards = reward(slates.reshape(rows, self.draws, slate_size))
        return gradients.latent_perturbation(
            direction, slope(noise), rewards, sigma=sigma, leave_one_out=self.baseline == "leave_one_out"
        )

    @property
    def _needs(self) -> Needs:
        return Needs(fixed_items=True)
