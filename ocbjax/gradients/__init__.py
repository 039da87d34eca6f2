"""Policy gradients over a catalogue, as surrogates: differentiate one, and ascend the result."""

from ocbjax.gradients._slates import latent_perturbation, pl_rank, score_function, slate_covariance
from ocbjax.gradients._softmax import covariance, log_covariance

__all__ = [
    "covariance",
    "latent_perturbation",
    "log_covariance",
    "pl_rank",
    "score_function",
    "slate_covariance",
]
