"""Bounds on a mean, from terms [n] that are independent and identically distributed.

The functions named `*_lower` are finite-sample: each holds with probability 1 - delta at any n. They
need non-negative terms, such as w r with rewards in [0, 1] and weights at most the true ones. For an
upper bound on the value use 1 - lower(w (1 - r)), and for an interval give each end delta / 2.

`normal`, `bootstrap` and `empirical_likelihood` give both ends and are asymptotic, as `dro.interval` is.
A `Bound` takes its terms in chunks and groups.
"""

import functools
from typing import Any

from ocbjax import dro
from ocbjax.intervals._asymptotic import Bootstrap, Normal as Normal, bootstrap, normal
from ocbjax.intervals._betting import Betting, Drifting as Drifting, betting_lower
from ocbjax.intervals._concentration import bernstein_lower, hoeffding_lower, log_smoothing_lower
from ocbjax.intervals._hedged import Hedged
from ocbjax.intervals._histogram import Histogram as Histogram
from ocbjax.intervals._likelihood import empirical_likelihood
from ocbjax.intervals._of_groups import Padded, Pooled, padded_root as padded_root
from ocbjax.intervals._protocol import Bound, Terms as Terms
from ocbjax.intervals._slope import slope


def _robust_lower(divergence: Any, terms: Any, *, delta: float) -> Any:
    return dro.interval(terms, divergence=divergence, delta=2 * delta)[0]


# Those that `evaluate` knows by name.
BOUNDS: tuple[Bound, ...] = (
    Betting(),
    Hedged(),
    Padded("log_smoothing", log_smoothing_lower, finite_sample=True),
    Padded("hoeffding", hoeffding_lower, finite_sample=True, needs_ceiling=True),
    Padded("bernstein", bernstein_lower, finite_sample=True, needs_ceiling=True),
    Normal(),
    Bootstrap(),
    *(Pooled(f"dro_{name}", functools.partial(_robust_lower, name)) for name in dro.DIVERGENCES),
)

__all__ = [
    "Bound",
    "bernstein_lower",
    "betting_lower",
    "bootstrap",
    "empirical_likelihood",
    "hoeffding_lower",
    "log_smoothing_lower",
    "normal",
    "slope",
]
