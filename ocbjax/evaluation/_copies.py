"""Telling copied rows from honest repeats of a context, which draw their actions afresh."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ocbjax._provenance import offered_hashes, row_hashes
from ocbjax._splits import place_in_group
from ocbjax.evaluation._rounding import Rounding
from ocbjax.intervals import Betting, Histogram, Terms
from ocbjax.logs import Logs
from ocbjax.objectives import capped_weights

_MOST_PAIRED, _MOST_OF_A_CONTEXT, _MOST_COUNTED = 2**16, 256, 2**12
_DIVISORS = (2, 3, 5)
_FALSE_ALARMS = 1e-3  # of each test
_CELLS_AT_ONCE = 2**17


class Repeats(NamedTuple):
    """Two samples of independent rows, chosen by hashes, so that they add up over parts of the logs."""

    # A few rows of each context, picked by lot.
    context: NDArray[np.uint64]
    lot: Terms
    action: NDArray[np.uint64]
    log_propensity: Terms
    # Distinct rows.
    row: NDArray[np.uint64]
    copies: Terms

    @classmethod
    def of(cls, logs: Logs, rows: NDArray[np.intp], rng: np.random.Generator) -> Self:
        parts = np.array_split(rows, -(-len(rows) * (logs.context.shape[1] + 1) // _CELLS_AT_ONCE))
        context = np.concatenate([row_hashes(logs.context[part], np.zeros(len(part))) for part in parts])
        if (offered := offered_hashes(logs, rows)) is not None:
            context ^= offered
        if logs.time is not None:
            context ^= row_hashes(logs.time[rows].view(np.uint16).reshape(len(rows), -1))
        action, log_propensity = row_hashes(logs.action[rows]), logs.log_propensity[rows]
        row = context + action * np.uint64(3) + row_hashes(logs.reward[rows], log_propensity) * np.uint64(5)
        return cls(context, rng.random(len(rows)), action, log_propensity, row, np.ones(len(rows)))._sampled()

    def merged(self, other: Self) -> Self:
        return self._make(map(np.concatenate, zip(self, other, strict=True)))._sampled()

    def faults(self, rounding: Rounding, slots: int) -> tuple[str, ...]:
        if not (self._pairs_agree(rounding, slots) or self._counts_divide()):
            return ()
        return (
            "Identical rows repeat more than chance allows, as after a join that copied them, so the bounds "
            "are void. Remove the copies by an event id or, if they are one user's, give group=.",
        )

    def _pairs_agree(self, rounding: Rounding, slots: int) -> bool:
        """In a pair from one context, [same action] / (the second's propensity) has a mean of at most 1."""
        second = np.flatnonzero(place_in_group(self.context) % 2)
        log_p = rounding.of_whole(self.log_propensity[second], slots)
        terms = (self.action[second] == self.action[second - 1]) * capped_weights(-log_p)
        return Betting.refutes(Histogram(terms, *2 * [np.ones(len(terms))]), _FALSE_ALARMS)

    def _counts_divide(self) -> bool:
        """If the rows are a Poisson sample, k divides a distinct row's count with a chance of about 1 / k."""
        tails = (special.bdtrc(np.sum(self.copies % k == 0) - 1, len(self.copies), 1 / k) for k in _DIVISORS)
        return min(tails) < _FALSE_ALARMS / len(_DIVISORS)

    def _sampled(self) -> Self:
        low = _lowest(self.context, _MOST_PAIRED)
        order = low[np.lexsort((self.lot[low], self.context[low]))]
        order = order[place_in_group(self.context[order]) < _MOST_OF_A_CONTEXT][:_MOST_PAIRED]
        low = _lowest(self.row, _MOST_COUNTED)
        row, which = np.unique(self.row[low], return_inverse=True)
        return self._make(
            [*(column[order] for column in self[:4]), row, np.bincount(which, self.copies[low])]
        )


def _lowest(hashes: NDArray[Any], most: int) -> NDArray[np.intp]:
    """The places of the `most` smallest distinct hashes."""
    rising = np.sort(hashes)  # `np.unique` takes fifty times as long on integers
    return np.flatnonzero(hashes <= rising[np.r_[True, rising[1:] > rising[:-1]]][:most][-1])
