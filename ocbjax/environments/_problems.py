"""The field's usual problems, as populations."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ocbjax import _checks
from ocbjax.datasets import checked_examples
from ocbjax.environments._population import Population


def classification(context: ArrayLike, labels: ArrayLike, *, logger: Any = None) -> Population:
    """Labelled examples, where a right guess earns 1. The arguments are `datasets.supervised_to_bandit`'s."""
    return Population(*checked_examples(context, labels, logger))


def synthetic(
    n_actions: int = 10,
    *,
    temperature: float = 1.0,
    unsupported: int = 0,
    contexts: int = 1000,
    features: int = 5,
    seed: int = 0,
) -> Population:
    """Normal contexts, mean rewards sigmoid(s) for a random linear s, and a logger softmax(s / temperature).

    Args:
        temperature: a negative one prefers the worst actions, and an infinite one is uniform.
        unsupported: how many actions, chosen at random in each context, the logger never plays.
        contexts, features: the shape of `Population.context`.
        seed: fixes the contexts and the rewards, whatever the logger.

    >>> synthetic(20, unsupported=5)
    Population(contexts=1000, features=5, n_actions=20)
    """
    rng, context = _contexts(contexts, features, seed)
    effects = rng.normal(size=(_checks.count("n_actions", n_actions), features + 1))
    return _linear(rng, context, effects, temperature, unsupported)


def embedded(
    n_actions: int = 1000,
    *,
    n_clusters: int = 10,
    spread: float = 0.0,
    temperature: float = 1.0,
    unsupported: int = 0,
    contexts: int = 1000,
    features: int = 5,
    seed: int = 0,
) -> Population:
    """`synthetic`, where s is bilinear in the context and the action's embedding, its `action_features`.

    Args:
        n_clusters: action a is in cluster `a % n_clusters`, whose centre is standard normal.
        spread: the embeddings' standard deviation around their centres. At 0 the actions of a cluster earn
            the same, as `objectives.MIPS` assumes.
    """
    _checks.non_negative("spread", spread)
    rng, context = _contexts(contexts, features, seed)
    centres = rng.normal(size=(_checks.count("n_clusters", n_clusters), features + 1))
    points = centres[np.arange(_checks.count("n_actions", n_actions)) % n_clusters]
    points = points + spread * rng.normal(size=points.shape)
    return _linear(rng, context, points, temperature, unsupported, action_features=points)


def slates(n_items: int = 10, size: int = 3, **options: Any) -> Population:
    """`synthetic` with its `options`, for slates whose slots are examined at the rates 1, 1/2, 1/3..."""
    examination = 1 / np.arange(1, _checks.count("size", size) + 1)
    return dataclasses.replace(
        synthetic(_checks.count("n_items", n_items), **options), examination=examination
    )


def _contexts(contexts: int, features: int, seed: int) -> tuple[np.random.Generator, np.ndarray]:
    rng = np.random.default_rng(_checks.seed(seed))
    return rng, rng.normal(size=(_checks.count("contexts", contexts), _checks.count("features", features)))


def _linear(
    rng: np.random.Generator, context: Any, effects: Any, temperature: float, unsupported: int, **more: Any
) -> Population:
    if not abs(temperature) > 0:
        raise ValueError(f"temperature must be a number other than 0, got {temperature!r}")
    if _checks.count("unsupported", unsupported, minimum=0) >= len(effects):
        raise ValueError(f"unsupported must leave one of the {len(effects)} actions, got {unsupported}")
    _checks.fits("mean_reward", len(context), len(effects), "use fewer contexts")
    scores = (context @ effects[:, 1:].T + effects[:, 0]) / np.sqrt(effects.shape[1])
    never = rng.permuted(np.broadcast_to(np.arange(len(effects)) < unsupported, scores.shape), axis=1)
    logits = np.where(never, -np.inf, scores / temperature)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return Population(context, 1 / (1 + np.exp(-scores)), odds / odds.sum(axis=1, keepdims=True), **more)
