"""The probabilities of policies that play the best of several noisy scores.

The noise is independent between actions, so each probability is an integral in one dimension. It is
computed by quadrature, at a cost linear in the number of actions: random draws would void a certificate.
"""

from ocbjax.distributions._lig import lig_log_prob, lig_probs
from ocbjax.distributions._mixed_logit import mixed_logit_probs

__all__ = ["lig_log_prob", "lig_probs", "mixed_logit_probs"]
