"""Empirical likelihood on groups. It needs weights and rewards apart, so it is no bound on terms."""

import numpy as np

from ocbjax import _devices, intervals
from ocbjax.evaluation._fold import Evidence
from ocbjax.intervals import Terms

# Only its state is used, which holds each group's sums of w r and of w (1 - r).
LIKELIHOOD = intervals.Pooled("empirical_likelihood", intervals.empirical_likelihood)


def likelihood_interval(evidence: Evidence, delta: float, weight_limit: float) -> tuple[float, float]:
    """Each group counts as one row, with its mean weight. Rows of weight 1 pad it, so that is still 1."""
    (earned, sizes), (missed, _) = evidence.states["low"], evidence.states["high"]
    limit = evidence.counts.group_limit or 1
    w = np.minimum((earned + missed + (limit - sizes)) / limit, weight_limit)

    def lower(sums: Terms) -> float:
        def padded(m: float) -> float:
            reward = np.minimum((sums + m * (limit - sizes)) / limit / np.where(w > 0, w, 1), 1)
            return float(intervals.empirical_likelihood(w, reward, delta=delta, weight_limit=weight_limit)[0])

        return intervals.padded_root(padded, sizes, limit, 1.0)

    with _devices.float64():
        return lower(earned), 1 - lower(missed)
