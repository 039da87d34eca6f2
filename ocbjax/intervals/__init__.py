"""Bounds on a mean, from terms [n] that are independent and identically distributed.

The functions named `*_lower` are finite-sample: each holds with probability 1 - delta at any n. They
need non-negative terms, such as w r with rewards in [0, 1] and weights at most the true ones. For an
upper bound on the value use 1 - lower(w (1 - r)), and for an interval give each end delta / 2.

`empirical_likelihood` is asymptotic, as `dro.interval` is.
"""

from ocbjax.intervals._betting import betting_lower
from ocbjax.intervals._concentration import bernstein_lower, hoeffding_lower, log_smoothing_lower
from ocbjax.intervals._likelihood import empirical_likelihood

__all__ = [
    "bernstein_lower",
    "betting_lower",
    "empirical_likelihood",
    "hoeffding_lower",
    "log_smoothing_lower",
]
