"""Pictures of estimates, weights, training runs, certificates and studies. They need the `plot` extra.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from ocbjax.plots._study import study
from ocbjax.plots._training import training
from ocbjax.plots._verdicts import certified, estimates, progress, weights

__all__ = ["certified", "estimates", "progress", "study", "training", "weights"]
