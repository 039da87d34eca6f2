"""The default learner: small networks that score every action."""

from ocbjax.learners.tabular._learner import Tabular

__all__ = ["Tabular"]
