"""A user's regressor or classifier as a learner."""

import dataclasses

from jax import Array

from ocbjax._encoding import Encoding
from ocbjax.learners._protocol import seed_of
from ocbjax.logs import Logs
from ocbjax.models import Predictor, fit_predictor
from ocbjax.policies import Greedy


@dataclasses.dataclass(frozen=True)
class Regression:
    """Fits the rewards, and plays the action with the highest prediction."""

    model: Predictor
    explore: float

    def __call__(self, logs: Logs, key: Array) -> Greedy:
        if not isinstance(logs, Logs):
            raise ValueError(f"a {type(self.model).__name__} needs all its rows at once, and not a stream")
        encoding = Encoding.fit(logs, standardise=False)
        rewards = fit_predictor(self.model, logs, encoding, seed_of(key))
        return Greedy(
            rewards, explore=self.explore, encoder=encoding.encoder, action_encoder=encoding.actions
        )
