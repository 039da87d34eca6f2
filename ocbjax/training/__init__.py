"""The one training loop."""

from ocbjax.training._loop import Loss, Trained, train
from ocbjax.training._optimizers import annealed_adam

__all__ = ["Loss", "Trained", "annealed_adam", "train"]
