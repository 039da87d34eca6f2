"""The probabilities and samplers of policies that play the best of several noisy scores.

Where a probability is an integral, it is computed by quadrature, at a cost linear in the number of
actions: random draws would void a certificate.
"""

from ocbjax.distributions._lig import lig_log_prob, lig_probs
from ocbjax.distributions._mixed_logit import mixed_logit_probs
from ocbjax.distributions._plackett_luce import (
    log_probs_and_normalisers as log_probs_and_normalisers,
    plackett_luce_log_prob,
    plackett_luce_sample,
    plackett_luce_slot_log_probs,
    slates_and_rivals as slates_and_rivals,
)
from ocbjax.distributions._plackett_luce_marginals import plackett_luce_marginals
from ocbjax.distributions._rejection import rejection_sample

__all__ = [
    "lig_log_prob",
    "lig_probs",
    "mixed_logit_probs",
    "plackett_luce_log_prob",
    "plackett_luce_marginals",
    "plackett_luce_sample",
    "plackett_luce_slot_log_probs",
    "rejection_sample",
]
