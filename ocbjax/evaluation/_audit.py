"""What logs say about themselves, whatever the policy. It takes one pass."""

import dataclasses
import functools
import math
from typing import NamedTuple, Self

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax.evaluation._copies import Repeats
from ocbjax.evaluation._rounding import Digits, Rounding
from ocbjax.intervals import Betting, Histogram, Terms
from ocbjax.logs import Logs
from ocbjax.streams import LogStream, own_chunks, rng_of

REFUTATION = 5e-4  # the chance that true propensities fail one test of their weights
WIDEST_TABLE = 1024  # beyond so many actions, a table of them costs much and tightens little

_FIRST_ROWS = 64
_FEW_PLAYS = 20


def refuted_propensities(weights: str, *, cause: str = "") -> str:
    return (
        f"{weights} where at most 1 is expected, so the bounds are void. The propensities are wrong{cause}: "
        "each must be the probability with which the logger chose that row's own action."
    )


class _Tally(NamedTuple):
    """It adds up over parts of the logs. The tests need independent rows, and get each group's first."""

    sums: Terms  # of rows, groups, rewards in [0, 1], and parts whose `logging_probs` are not exact
    largest_group: int
    digits: Digits
    surprises: Histogram  # of -ln p
    repeats: Repeats

    @classmethod
    def of(cls, logs: Logs, rng: np.random.Generator) -> Self:
        first, sizes = np.flatnonzero(logs._places() == 0), np.bincount(logs._units())
        stated = (
            logs.log_propensity if logs.logging_probs is None else logs._log_prob_under(logs.logging_probs)
        )
        differ = not np.allclose(stated, logs.log_propensity, 0, 1e-5)
        return cls(
            np.array([len(logs), len(sizes), logs._unit_reward().sum(), differ]),
            int(sizes.max()),
            Digits.of(logs),
            Histogram.empty().extended(-logs.log_propensity[first], np.ones(len(first))),
            Repeats.of(logs, first, rng),
        )

    def merged(self, other: Self) -> Self:
        return type(self)(
            self.sums + other.sums,
            int(max(self.largest_group, other.largest_group)),
            self.digits.merged(other.digits),
            self.surprises.merged(other.surprises),
            self.repeats.merged(other.repeats),
        )


@dataclasses.dataclass(frozen=True)
class Audit:
    """Every bound reads this, so that each check of the logs is made in one place.

    Attributes:
        like: the first few rows.
        mean_reward: mapped to [0, 1].
        knows_logger: whether `logger` can give the logger's probability of every action.
        faults: why no bound on these logs can be trusted.
    """

    like: Logs
    groups: int
    largest_group: int
    mean_reward: float
    rounding: Rounding
    knows_logger: bool
    faults: tuple[str, ...]

    @classmethod
    def of(cls, logs: Logs | LogStream, mesh: Mesh | None) -> Self:
        like, tallies = None, []
        for number, chunk in enumerate(own_chunks(logs, mesh)):
            like = like or chunk._take(np.arange(len(chunk)) < _FIRST_ROWS)
            tallies = [functools.reduce(_Tally.merged, tallies, _Tally.of(chunk, rng_of(0, 3, number, mesh)))]
        assert like is not None
        tally = functools.reduce(_Tally.merged, _devices.gathered(tallies[0], mesh))
        rows, groups, rewards, differ = tally.sums
        rounding = Rounding.of(tally.digits, tally.surprises, like)
        stated = like.logging_probs is not None and not differ
        return cls(
            like,
            int(groups),
            int(tally.largest_group),
            rewards / rows,
            rounding,
            fits_a_table(like) and (stated or rounding.uniform is not None),
            _uniform_faults(tally.surprises, rounding, like) + tally.repeats.faults(rounding),
        )

    def logger(self, logs: Logs, rows: NDArray[np.intp]) -> Terms:
        """Its probabilities [m, K] in some rows, without any actions that only a target has."""
        count, uniform = self.like.n_actions, self.rounding.uniform
        if uniform is None:
            return logs.logging_probs[rows, :count].astype(np.float64)  # pyright: ignore[reportOptionalSubscript]
        return np.broadcast_to(np.bincount(uniform, minlength=count) / len(uniform), (len(rows), count))

    def assumptions(self, *, allows_learning: bool, per: str = "row") -> tuple[str, ...]:
        """For a certificate, given whether its bound holds under a logger that learns."""
        units = "rows" if self.like.group is None else "groups"
        advice = " (or give time=)" if self.like.time is None else ""
        still = () if allows_learning else (f"a logger that did not learn from them{advice}",)
        whole = ("each group's whole history, in order",) if per == "group" else ()
        return f"independent {units} from a steady world", *whole, *still, self.rounding.assumption


def fits_a_table(logs: Logs) -> bool:
    return logs.action.ndim == 1 and logs.n_actions <= WIDEST_TABLE


def _uniform_faults(surprises: Histogram, rounding: Rounding, like: Logs) -> tuple[str, ...]:
    """The uniform policy's weights 1 / (K p) have a mean of at most 1, whatever the logger covers."""
    if rounding.uniform is not None:
        return ()
    log_p = rounding.log_ends(-surprises.sums)[1]
    w = np.exp(np.minimum(-log_p - math.log(like.n_actions), 200))
    if like._actions_inferred:  # rare actions were counted only because they were played
        w *= log_p > np.log(_FEW_PLAYS / surprises.counts.sum())
    weights = surprises._replace(sums=w)
    if not Betting.refutes(weights, 1, REFUTATION):
        return ()
    return (refuted_propensities(f"A uniform policy's weights average {weights.mean:.3g}"),)
