"""Policies that people can read: a tree, and a sum of steps that the default learner may choose."""

from ocbjax.learners.tree._learner import Tree

__all__ = ["Tree"]
