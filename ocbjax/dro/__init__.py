"""Distributionally robust values of any estimator's terms. All are asymptotic: none is a certificate.

The ball of radius eps holds the reweightings q of n rows with mean(phi(n q)) <= eps, where phi(t) is

    chi2: (t - 1)^2    kl: t ln t - t + 1    burg: t - 1 - ln t    hellinger: (sqrt t - 1)^2

Terms are [n], one for each independent unit. Source: Sakhi (2023), chapter 3.
"""

from ocbjax.dro._approximations import adaptive_temperature, soft_minimum, variance_penalised
from ocbjax.dro._ball import best_case, calibrated_radius, interval, worst_case
from ocbjax.dro._divergences import DIVERGENCES as DIVERGENCES, Name as Name, named as named
from ocbjax.dro._dual import Duals, dual_terms, initial_duals

__all__ = [
    "Duals",
    "adaptive_temperature",
    "best_case",
    "calibrated_radius",
    "dual_terms",
    "initial_duals",
    "interval",
    "soft_minimum",
    "variance_penalised",
    "worst_case",
]
