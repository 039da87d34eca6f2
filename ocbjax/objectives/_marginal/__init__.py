"""Estimators for many actions, which weigh a row by what its action shares with others."""

from ocbjax.objectives._marginal._estimates import MIPS, OffCEM, PolicyConvolution, checked_clusters
from ocbjax.objectives._marginal._fitting import best_fit
from ocbjax.objectives._marginal._two_steps import fit_in_two_steps

__all__ = ["MIPS", "OffCEM", "PolicyConvolution", "best_fit", "checked_clusters", "fit_in_two_steps"]
