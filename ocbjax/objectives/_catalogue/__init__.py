"""Gradient estimators over a catalogue, for `learn_recommender` or a loss of your own."""

from ocbjax.objectives._catalogue._covariance import Covariance
from ocbjax.objectives._catalogue._full import FullSoftmax, PLRank, Reinforce
from ocbjax.objectives._catalogue._lgp import LGP
from ocbjax.objectives._catalogue._protocol import Gradient, Needs, gradient_needs, item_rewards
from ocbjax.objectives._catalogue._sampled import SampledCovariance
from ocbjax.objectives._catalogue._slate_covariance import SlateCovariance

__all__ = [
    "LGP",
    "Covariance",
    "FullSoftmax",
    "Gradient",
    "Needs",
    "PLRank",
    "Reinforce",
    "SampledCovariance",
    "SlateCovariance",
    "gradient_needs",
    "item_rewards",
]
