"""The one training loop."""

from ocbjax.training._loop import train
from ocbjax.training._minibatches import hashed as hashed
from ocbjax.training._optimizers import annealed_adam
from ocbjax.training._progress import progress_bar
from ocbjax.training._runtime import Runtime
from ocbjax.training._schedule import Schedule
from ocbjax.training._steps import Loss
from ocbjax.training._trained import Trained

__all__ = ["Loss", "Runtime", "Schedule", "Trained", "annealed_adam", "progress_bar", "train"]
