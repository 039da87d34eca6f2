"""Named objectives: losses on logs, and gradient estimators over a catalogue.

A loss on logs trains a model's softmax policy or, on multi-label logs, its factorised policy. It maps
the rewards from their range to [0, 1]. Losses compose: `NearLogger(DRO(IPS(clip=10.0)), strength=0.01)`.
"""

from ocbjax.objectives._catalogue import (
    LGP,
    Covariance,
    FullSoftmax,
    Gradient,
    PLRank,
    Reinforce,
    SampledCovariance,
    SlateCovariance,
)
from ocbjax.objectives._estimates import IPS, SNIPS, ControlVariate, Direct, DoublyRobust, Estimate
from ocbjax.objectives._penalties import EntropyBonus, NearLogger
from ocbjax.objectives._reward_model import RewardModel
from ocbjax.objectives._robust import CRM, DRO, KLCRM, AdaptiveKLCRM, DRODual
from ocbjax.objectives._rows import Fixed
from ocbjax.objectives._supervised import Imitation, RewardRegression, WeightedLikelihood
from ocbjax.objectives._surrogate import ConvexSurrogate, reanchor

__all__ = [
    "CRM",
    "DRO",
    "IPS",
    "KLCRM",
    "LGP",
    "SNIPS",
    "AdaptiveKLCRM",
    "ControlVariate",
    "ConvexSurrogate",
    "Covariance",
    "DRODual",
    "Direct",
    "DoublyRobust",
    "EntropyBonus",
    "Estimate",
    "Fixed",
    "FullSoftmax",
    "Gradient",
    "Imitation",
    "NearLogger",
    "PLRank",
    "Reinforce",
    "RewardModel",
    "RewardRegression",
    "SampledCovariance",
    "SlateCovariance",
    "WeightedLikelihood",
    "reanchor",
]
