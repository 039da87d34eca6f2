"""A learner over a catalogue, whose steps are sublinear in the number of actions."""

from ocbjax.learners.shortlist._choice import baseline_notes
from ocbjax.learners.shortlist._learner import NO_FEATURES, OverCatalogue

__all__ = ["NO_FEATURES", "OverCatalogue", "baseline_notes"]
