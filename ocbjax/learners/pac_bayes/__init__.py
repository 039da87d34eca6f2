"""`PacBayes`: learning and certifying on the same rows."""

from ocbjax.learners.pac_bayes._features import Features
from ocbjax.learners.pac_bayes._method import PacBayes

__all__ = ["Features", "PacBayes"]
