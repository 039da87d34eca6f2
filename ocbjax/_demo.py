"""Both main jobs, on data that needs no download."""

import numpy as np
from numpy.typing import NDArray

from ocbjax.datasets import supervised_to_bandit, true_value
from ocbjax.learners import learn, learn_recommender
from ocbjax.policies import Softmax
from ocbjax.retrieval import BlockIndex, ExactIndex
from ocbjax.rewards import Reward

_ITEMS, _USERS, _TEST_USERS, _DIM, _SLATE = 20_000, 3_000, 1_000, 16, 5


def run() -> None:
    _certified_policy()
    print()
    _recommender()


def _certified_policy() -> None:
    from sklearn.datasets import load_digits  # slow to import, and needed only here

    images, labels = load_digits(return_X_y=True)
    images, digits = np.asarray(images), np.asarray(labels, int)
    seen, logged, test = np.split(np.random.default_rng(0).permutation(len(digits)), [30, 1400])
    # A weak logger: it compares an image with the sum of the few that it has seen of each digit.
    templates = np.eye(10)[digits[seen]].T @ images[seen]
    templates /= np.linalg.norm(templates, axis=1, keepdims=True).clip(1)
    logger = Softmax(lambda image: 0.15 * image @ templates.T, explore=0.1)
    logs = supervised_to_bandit(images[logged], digits[logged], logger=logger, replays=4)
    print("1. Logs in, certified policy out")
    print(f"   A weak logger guessed {len(logged):,} handwritten digits 4 times each.", flush=True)

    result = learn(logs)
    certificate, true = result.certificate, true_value(result.policy, images[test], digits[test])
    print(f"   logger's value   {true_value(logger, images[test], digits[test]):.3f}")
    print(f"   certified value  {certificate.value:.3f}  (with {1 - certificate.delta:.0%} confidence)")
    print(f"   true value       {true:.3f}  (on unseen images)")
    print(f"   verdict          {certificate.verdict}")


def _recommender() -> None:
    contexts, embeddings, relevant = _catalogue(np.random.default_rng(0))
    print("2. A recommender, with retrieval inside the compiled step")
    print(f"   {_ITEMS:,} synthetic items, {_USERS:,} users, slates of {_SLATE}.", flush=True)

    policy = learn_recommender(contexts[:_USERS], embeddings, relevant[:_USERS], slate_size=_SLATE).policy
    reward = Reward.from_relevant(relevant[_USERS:])
    untrained, _ = ExactIndex.build(embeddings).search(contexts[_USERS:], _SLATE)
    print(f"   reward before    {reward(untrained).mean():.3f}  (the context as the query, on unseen users)")
    print(f"   reward after     {reward(policy.recommend(contexts[_USERS:], _SLATE)).mean():.3f}")
    if isinstance(policy.index, BlockIndex):
        print(f"   index recall     {policy.index.recall(_SLATE):.3f}")


def _catalogue(
    rng: np.random.Generator,
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int32]]:
    """Users who like 10 of the 40 items nearest to their taste, of which the context is a distorted view."""
    embeddings = (rng.normal(size=(_ITEMS, _DIM)) * rng.lognormal(0, 0.3, (_ITEMS, 1))).astype(np.float32)
    tastes = rng.normal(size=(_USERS + _TEST_USERS, _DIM))
    nearest = np.asarray(ExactIndex.build(embeddings).search(tastes, 40)[0])
    distortion = np.eye(_DIM) + 0.3 * rng.normal(size=(_DIM, _DIM))
    return (tastes @ distortion).astype(np.float32), embeddings, rng.permuted(nearest, axis=1)[:, :10]
