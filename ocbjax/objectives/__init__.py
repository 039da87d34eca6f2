"""Named objectives: losses on logs, and gradient estimators over a catalogue."""

from ocbjax.objectives._catalogue import LGP, Covariance, Gradient
from ocbjax.objectives._logged import RewardRegression, WeightedLikelihood

__all__ = ["LGP", "Covariance", "Gradient", "RewardRegression", "WeightedLikelihood"]
