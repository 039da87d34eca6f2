"""Policies that people can read: a tree, and a sum of steps that the default learner may choose."""

from ocbjax.learners.tree._learner import Tree
from ocbjax.learners.tree._rival import Stepwise

__all__ = ["Stepwise", "Tree"]
