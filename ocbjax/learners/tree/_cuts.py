"""Where to cut one column, so that the means of the two sides differ most.

A histogram holds `totals` [bins, k], the sums of k values over their variances, and `precisions` [bins, k],
the sums of 1 over those variances. If k > 1 they are the actions', and only their differences count.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ocbjax.learners.tree._bins import Bins, Floats, Mask

_COST_OF_A_MEAN = 1.0  # in nats: what a normal prior of 2.5 standard errors charges
_CREDIBLE = 0.2, 0.8
_TINY = 1e-12


class Cut(NamedTuple):
    evidence: float  # the logarithm of a Bayes factor against no cut
    yes: Mask


def best_cut(bins: Bins, totals: Floats, precisions: Floats, least: float) -> Cut:
    """Each side gets at least the share `least` of the precision."""
    mass = precisions @ np.ones(precisions.shape[1])
    if bins.ordered:
        options = [
            _fit(_running(totals, missing), _running(precisions, missing), totals, precisions, least)
            for missing in ((False, True) if mass[0] else (False,))
        ]
        missing = int(np.argmax([fit.max() for fit in options]))
        if (best := options[missing].max()) == -np.inf:
            return Cut(-np.inf, bins.below(0, False))
        # The likelihood is averaged over the cuts that differ, so their number is paid for.
        differs = np.append(True, mass[1:] > 0)
        evidence = best + np.log(np.exp(options[missing][differs] - best).mean() / len(options) + _TINY)
        yes = bins.below(likeliest(bins, options[missing]), bool(missing))
    else:
        order = by_taste(totals, precisions)
        order = order[mass[order] > 0]
        if len(order) < 2:
            return Cut(-np.inf, mass > 0)
        fit = _fit(totals[order].cumsum(axis=0), precisions[order].cumsum(axis=0), totals, precisions, least)
        fit -= cost_of_sets(len(order), np.arange(1, len(order) + 1))
        yes = np.isin(np.arange(len(bins)), order[: fit.argmax() + 1])
        evidence, yes = fit.max(), yes | ((mass == 0) & (mass[yes].sum() > mass.sum() / 2))
    return Cut(float(evidence) - _COST_OF_A_MEAN * max(totals.shape[1] - 1, 1), yes)


def fit_of(yes: Mask, totals: Floats, precisions: Floats) -> float:
    """The log-likelihood ratio of one cut."""
    left, of_left = totals[yes].sum(axis=0, keepdims=True), precisions[yes].sum(axis=0, keepdims=True)
    return float(_fit(left, of_left, totals, precisions, -1)[0])


def placed(bins: Bins, yes: Mask, for_yes: Floats, mass: Floats) -> Mask:
    """A cut, placed again given each bin's log-likelihood ratio of belonging to its first side."""
    if bins.ordered:
        missing = bool(for_yes[0] > 0 if mass[0] else yes[0])
        return bins.below(likeliest(bins, _running(for_yes, missing)), missing)
    prior = np.log((yes[mass > 0].sum() + 1) / ((~yes)[mass > 0].sum() + 1))
    yes = for_yes + prior > 0
    return np.where(mass > 0, yes, mass[yes].sum() > mass.sum() / 2)


def likeliest(bins: Bins, log_posterior: Floats) -> int:
    """Of the cuts after 0 to all bins of numbers, the roundest near the posterior's median.

    That median errs less than the highest point of a noisy curve does.
    """
    assert bins.roundness is not None
    below = np.cumsum(np.exp(log_posterior - log_posterior.max()))
    first, middle, last = below.searchsorted(below[-1] * np.array([_CREDIBLE[0], 0.5, _CREDIBLE[1]]))
    cuts = np.arange(first, last + 1)
    cuts = cuts[log_posterior[cuts] >= log_posterior[[first, middle, last]].min()]
    roundness = np.concatenate([[np.inf], bins.roundness, [np.inf]])[cuts]
    return int(cuts[np.lexsort((np.abs(cuts - middle), -roundness))[0]])


def by_taste(totals: Floats, precisions: Floats) -> np.ndarray:
    """The bins in order along the direction in which their means differ most."""
    excess = totals - precisions * (totals.sum(axis=0) / (precisions.sum(axis=0) + _TINY))[None]
    mass = precisions.sum(axis=1, keepdims=True) + _TINY
    if totals.shape[1] > 1:
        excess = excess - precisions * excess.sum(axis=1, keepdims=True) / mass
    direction = np.linalg.eigh(excess.T @ (excess / mass))[1][:, -1]
    return np.argsort(excess @ direction / (precisions @ direction**2 + _TINY), kind="stable")


def cost_of_sets(categories: int, chosen: np.ndarray | int) -> Floats:
    """In nats, of naming how many categories are on one side, and which."""
    return -special.betaln(chosen + 1, categories - chosen + 1) - np.log(6)


def _running(sums: Floats, missing: bool) -> Floats:
    """Over the first 0 to all bins of numbers."""
    return sums.cumsum(axis=0) - (0 if missing else sums[:1])


def _fit(left: Floats, of_left: Floats, totals: Floats, precisions: Floats, least: float) -> Floats:
    """The log-likelihood ratio of each cut, given the sums [cuts, k] of its left side."""
    # Products with ones are several times faster than sums of such narrow arrays.
    across, down = np.ones(totals.shape[1]), np.ones((1, len(totals)))
    whole = down @ precisions + _TINY
    share = of_left / whole
    excess, precision = left - share * (down @ totals), of_left * (1 - share) + _TINY * (1 + whole)
    fit = excess**2 / precision @ across
    if len(across) > 1:
        fit -= (excess @ across) ** 2 / (precision @ across)
    return np.where(np.abs(of_left @ across / whole.sum() - 0.5) <= 0.5 - least, fit / 2, -np.inf)
