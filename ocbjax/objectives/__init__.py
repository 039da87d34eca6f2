"""Named objectives: losses on logs, and gradient estimators over a catalogue.

A loss on logs trains a model's softmax policy or, on multi-label logs, its factorised policy. It maps
the rewards from their range to [0, 1]. Losses compose: `NearLogger(DRO(IPS(clip=10.0)), strength=0.01)`.
"""

from ocbjax.objectives._catalogue import (
    LGP,
    Covariance,
    FullSoftmax,
    Gradient,
    Needs as Needs,
    PLRank,
    Reinforce,
    SampledCovariance,
    SlateCovariance,
    gradient_needs as gradient_needs,
    item_rewards as item_rewards,
)
from ocbjax.objectives._estimates import IPS, SNIPS, ControlVariate, Direct, DoublyRobust
from ocbjax.objectives._estimator import (
    Declaration,
    Estimate,
    Estimator,
    Rows,
    Vouched as Vouched,
    capped_weights as capped_weights,
    log_marginals as log_marginals,
    of_eligible as of_eligible,
    predictions as predictions,
)
from ocbjax.objectives._marginal import (
    MIPS,
    OffCEM,
    PolicyConvolution,
    best_fit as best_fit,
    checked_clusters as checked_clusters,
    fit_in_two_steps as fit_in_two_steps,
)
from ocbjax.objectives._organic import (
    PSEUDO_VIEWS as PSEUDO_VIEWS,
    Corpus as Corpus,
    OrganicBound as OrganicBound,
    OrganicLoss as OrganicLoss,
    Params as Params,
)
from ocbjax.objectives._penalties import EntropyBonus, KLPenalty, NearLogger, require_loss as require_loss
from ocbjax.objectives._reward_model import RewardModel
from ocbjax.objectives._robust import CRM, DRO, KLCRM, AdaptiveKLCRM, DRODual, without_duals as without_duals
from ocbjax.objectives._rows import Fixed, needs_of as needs_of, start_of as start_of
from ocbjax.objectives._slates import (
    BySlot as BySlot,
    Cascade,
    CascadeDoublyRobust as CascadeDoublyRobust,
    Independent as Independent,
    PositionBased,
    PseudoInverse as PseudoInverse,
    Slots as Slots,
)
from ocbjax.objectives._smoothed import LogSmoothing
from ocbjax.objectives._supervised import Imitation, RewardRegression, WeightedLikelihood
from ocbjax.objectives._surrogate import ConvexSurrogate, reanchor

__all__ = [
    "CRM",
    "DRO",
    "IPS",
    "KLCRM",
    "LGP",
    "MIPS",
    "SNIPS",
    "AdaptiveKLCRM",
    "Cascade",
    "ControlVariate",
    "ConvexSurrogate",
    "Covariance",
    "DRODual",
    "Declaration",
    "Direct",
    "DoublyRobust",
    "EntropyBonus",
    "Estimate",
    "Estimator",
    "Fixed",
    "FullSoftmax",
    "Gradient",
    "Imitation",
    "KLPenalty",
    "LogSmoothing",
    "NearLogger",
    "OffCEM",
    "PLRank",
    "PolicyConvolution",
    "PositionBased",
    "Reinforce",
    "RewardModel",
    "RewardRegression",
    "Rows",
    "SampledCovariance",
    "SlateCovariance",
    "WeightedLikelihood",
    "reanchor",
]
