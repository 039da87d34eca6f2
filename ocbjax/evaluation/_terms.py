"""Terms with a known floor, whose mean is at most the difference between two policies' values.

Rewards r and predictions q are in [0, 1], p is the logger, and a the logged action.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax._splits import place_in_group
from ocbjax.intervals import Terms

Role = Literal["target", "baseline", "logger", "nothing"]


class Contrast(NamedTuple):
    """The value of `plus` less that of `minus`."""

    plus: Role
    minus: Role

    @property
    def floor(self) -> float:
        """How far below 0 its `plain_terms` were before they were shifted."""
        return float(self.minus != "nothing")

    @property
    def against_policy(self) -> bool:
        return self.minus in ("target", "baseline")


class Tables(NamedTuple):
    """For m rows. Each table is [m, K], of the logs' actions: a policy may play others too."""

    action: NDArray[np.int32]
    reward: Terms
    probs: dict[Role, Terms]
    half_width: Terms  # of the logger's probabilities
    predicted: Terms | None


def plain_terms(plus: Terms, minus: Terms, reward: Terms | float, shared: Terms | None = None) -> Terms:
    """From two policies' weights: w+ r + w- (1 - r). Each side assumes the worst of unplayed actions.

    The part of the weights that the two have in common is mere noise, if its mean is known: that is
    `shared`, the sum over all actions of the smaller probability.
    """
    terms = plus * reward + minus * (1 - reward)
    return terms if shared is None else np.maximum(terms - np.minimum(plus, minus), 0) + shared


def chained(log_w: Terms, unit: NDArray[np.intp], place: NDArray[np.intp]) -> Terms:
    """The sums of each row's log-weight and those of its group's earlier rows."""
    order = np.lexsort((place, unit))
    sums, place = log_w[order], place_in_group(unit[order])
    for shift in 2 ** np.arange(int(place.max()).bit_length()):
        sums[shift:] += np.where(place[shift:] >= shift, sums[:-shift], 0)
    return sums[np.argsort(order)]


class Controlled(NamedTuple):
    """Terms G = d(a) r - s Z(a) - R with a control variate, for a logger whose support is known.

        d = max((plus - minus) / p, -W)        R = sum over all actions of max(minus - plus - W p, 0)
        Z(a) = d(a) q(a) - sum_b p(b) d(b) q(b)

    R pays for the clip W. Z has mean 0 in every context, and s in [0, 1] is the most of it that keeps
    G above -B whatever is played and earned. B must be one number, or the bets would not be fair.

    Attributes:
        constant: q, or None for the reward model's.
        clip, depth: W and B. B is at least W + 1 against a policy, and else at least 1.
    """

    contrast: Contrast
    constant: float | None
    clip: float
    depth: float

    def terms(self, tables: Tables) -> tuple[Terms, Terms]:
        """G + B; and (G + B) / B for a reward of 0, whose mean is at most 1 if the logger is as stated.

        With rounded propensities, G is the smaller of its values at their two ends.
        """
        d, z, remainder = self._parts(tables)
        bare, controlled = self._depths(d, z, remainder)
        most = np.maximum(self.depth - bare, 0) / np.maximum(controlled - bare, 1e-300)
        share = np.where(controlled <= self.depth, 1, np.minimum(most, 1))
        played = slice(None), np.arange(len(share)), tables.action
        earned, idle = (
            (d[played] * r - share * z[played]).min(axis=0) - remainder for r in (tables.reward, 0)
        )
        return np.maximum(earned + self.depth, 0), np.maximum(idle / self.depth + 1, 0)

    def needed_depths(self, tables: Tables) -> Terms:
        """The B at which each row could use its whole control."""
        return self._depths(*self._parts(tables))[1]

    def _parts(self, tables: Tables) -> tuple[Terms, Terms, Terms]:
        """d and Z [ends, m, K], which are 0 for unplayed actions, and R [m]."""
        p, half, (plus, minus) = tables.probs["logger"], tables.half_width, self.contrast
        rounded, supported = half.any(), p > 0
        ends = np.where(supported, np.stack([p - half, p + half]) if rounded else p[None], 1)
        above, below = (tables.probs.get(role, np.zeros(())) for role in (plus, minus))
        q = np.float64(self.constant) if self.constant is not None else np.asarray(tables.predicted)
        if rounded and q.ndim:  # sum_b p(b) q(b) is then known only if q ignores the action
            q = q.mean(axis=1, keepdims=True)
        if self.contrast.against_policy:
            d = np.maximum((above - below) / ends, -self.clip)
            expected = np.maximum(above - below, -self.clip * ends[-1])
            remainder = np.maximum(1 - np.minimum(below, above + self.clip * (p - half)).sum(axis=1), 0)
        else:
            d, remainder = above / ends - self.contrast.floor, np.zeros(len(p))
            expected = above - self.contrast.floor * p / p.sum(axis=1, keepdims=True)
        z = d * q - (expected * q * supported).sum(axis=1, keepdims=True)
        return d * supported, z * supported, np.minimum(remainder, 1)

    @staticmethod
    def _depths(d: Terms, z: Terms, remainder: Terms) -> tuple[Terms, Terms]:
        """How far below 0 each row's G can be, with s = 0 and with s = 1."""
        lost = np.maximum(-d, 0)
        return lost.max(axis=(0, 2)) + remainder, (z + lost).max(axis=(0, 2)) + remainder
