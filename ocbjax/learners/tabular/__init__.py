"""The default learner: a shrunk regression and small networks, which score every action."""

from ocbjax.learners.tabular._control import control_model as control_model
from ocbjax.learners.tabular._learner import Tabular
from ocbjax.learners.tabular._sampling import sample_of as sample_of

__all__ = ["Tabular"]
