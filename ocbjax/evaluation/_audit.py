"""What logs say about themselves, whatever the policy. It takes one pass."""

import dataclasses
import functools
import math
from typing import NamedTuple, Self, cast

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray
from scipy import special

from ocbjax import _devices
from ocbjax.evaluation._copies import Repeats
from ocbjax.evaluation._rounding import Digits, Rounding
from ocbjax.intervals import Betting, Histogram, Terms
from ocbjax.logs import Logs
from ocbjax.objectives import capped_weights
from ocbjax.spaces import Slates
from ocbjax.streams import Census, LogStream, own_chunks, rng_of

REFUTATION = 5e-4  # the chance that true propensities fail one test of their weights
WIDEST_TABLE = 1024  # beyond so many actions, a table of them costs much and tightens little

_FIRST_ROWS = 64
_FEW_PLAYS = 20
_MOST_CHECKED = 4096
_SHORT = (
    "Some slots were left empty although an item was available. The bounds hold only if those slots stay "
    "empty, and `sample` would fill them: close them with `eligible` [n, L, K] when serving."
)
_APPRENTICE = (
    "These look like logs of apprentice mode, so the bounds are void. There _label_cost says only whether "
    "the action agrees with the baseline that users saw. Keep only the events of online mode or, if "
    "_label_cost is what the logged action earned, remove _original_label_cost."
)
ESTIMATED = (
    "The propensities were estimated, not logged, so this is an estimate and no certificate. It is biased if "
    "the logger used anything outside the context. Only a randomised test can confirm it."
)
_EVENLY = Rounding(assumption="equal propensities for all that was eligible")


def refuted_propensities(sign: str, *, cause: str = "") -> str:
    return (
        f"{sign}, so the bounds are void. The propensities are wrong{cause}: each must be the probability "
        "with which the logger chose that row's own action, and no row may be dropped for its action."
    )


class _Tally(NamedTuple):
    """It adds up over parts of the logs. The tests need independent rows, and get each group's first."""

    census: Census
    reward: float  # the sum, mapped to [0, 1]
    # Whether some part differs from `logging_probs`, differs from a uniform logger, has slots that share
    # items, has pages that are cut short, or is an apprentice's.
    signs: NDArray[np.bool_]
    plays: Terms  # [2, K]: how often each action was played, and its sum of known probabilities
    digits: Digits
    surprises: Histogram  # of -ln p, with the logarithm of the number of actions as each one's size
    repeats: Repeats

    @classmethod
    def of(cls, logs: Logs, rng: np.random.Generator) -> Self:
        first = np.flatnonzero(logs._places() == 0)
        logged, stated = logs.log_propensity, logs.logging_probs
        stated = logged if stated is None else logs._log_prob_under(stated).reshape(len(logs), -1).sum(axis=1)
        varies = logs.eligible is not None or logs.space.slots
        uniform = (
            logs.space._log_uniform(logs.action, logs._candidates.eligible)
            if varies
            else np.full(len(logs), -math.log(logs.n_actions))
        )
        differ = [not np.allclose(known, logged, 0, 1e-5) for known in (stated, uniform)]
        overlap = logs.eligible is None or logs.eligible.ndim < 3 or logs.eligible.sum(axis=1).max() > 1
        signs = *differ, overlap and logs.space.slots != 1, _cut_short(logs), logs._apprentice
        return cls(
            Census.of(logs),
            logs._unit_reward().sum(),
            np.array(signs, bool),
            _plays(logs, first),
            Digits.of(logs),
            Histogram.empty().extended(-logs.log_propensity[first], -uniform[first]),
            Repeats.of(logs, first, rng),
        )

    def merged(self, other: Self) -> Self:
        return type(self)(
            Census.merged([self.census, other.census]),
            self.reward + other.reward,
            self.signs | other.signs,
            self.plays + other.plays,
            self.digits.merged(other.digits),
            self.surprises.merged(other.surprises),
            self.repeats.merged(other.repeats),
        )


@dataclasses.dataclass(frozen=True)
class Audit:
    """Every bound reads this, so that each check of the logs is made in one place.

    Attributes:
        like: the first few rows.
        rows, groups, largest_group: as in `Census`.
        mean_reward: mapped to [0, 1].
        knows_logger: whether `logger` can give the logger's probability of every action.
        states_logger: the same, however many the actions.
        evenly: whether it drew uniformly among each row's `eligible` actions.
        knows_odds: whether that, or exact `logging_probs`, describe a logger of slates.
        separate, short: whether each item of a slate has its own slot, and whether a slot is empty
            although an item was left for it.
        faults: why no bound on these logs can be trusted.
    """

    like: Logs
    rows: int
    groups: int
    largest_group: int
    mean_reward: float
    rounding: Rounding
    knows_logger: bool
    states_logger: bool
    evenly: bool
    knows_odds: bool
    separate: bool
    short: bool
    faults: tuple[str, ...]

    @classmethod
    def of(cls, logs: Logs | LogStream, mesh: Mesh | None) -> Self:
        like, tallies = None, []
        for number, chunk in enumerate(map(Logs._whole, own_chunks(logs, mesh))):
            like = like or chunk._take(np.arange(len(chunk)) < _FIRST_ROWS)
            tallies = [functools.reduce(_Tally.merged, tallies, _Tally.of(chunk, rng_of(0, 3, number, mesh)))]
        assert like is not None
        tally = functools.reduce(_Tally.merged, _devices.gathered(tallies[0], mesh))
        census, (differ, uneven, overlap, short, apprentice) = tally.census, tally.signs.tolist()
        evenly = (like.eligible is not None or like.space.slots > 0) and not uneven
        rounding = _EVENLY if evenly else Rounding.of(tally.digits, tally.surprises, like)
        stated = like.logging_probs is not None and not differ
        states = stated or evenly or rounding.uniform is not None
        known = fits_a_table(like) and states
        refuted = _uniform_faults(tally.surprises, rounding, like) or _play_faults(
            tally.plays, rounding, known
        )
        faults = (_APPRENTICE,) if apprentice else tally.repeats.faults(rounding, like.space.slots) + refuted
        faults = (ESTIMATED, *tally.repeats.faults(rounding, 0)) if like._estimated else faults
        return cls(
            like=like,
            rows=census.rows,
            groups=census.groups,
            largest_group=census.largest_group,
            mean_reward=tally.reward / census.rows,
            rounding=rounding,
            knows_logger=known,
            states_logger=states,
            evenly=evenly,
            knows_odds=evenly or (stated and rounding.exact),
            separate=not overlap,
            short=short,
            faults=faults,
        )

    def logger(self, logs: Logs, rows: NDArray[np.intp]) -> Terms:
        """Its probabilities [m, K] in some rows, without any actions that only a target has."""
        count, uniform = self.like.n_actions, self.rounding.uniform
        if self.evenly:
            return _shares(logs.eligible[rows, :count])  # pyright: ignore[reportOptionalSubscript]
        if uniform is None:
            return logs.logging_probs[rows, :count].astype(np.float64)  # pyright: ignore[reportOptionalSubscript]
        return np.broadcast_to(np.bincount(uniform, minlength=count) / len(uniform), (len(rows), count))

    @property
    def notes(self) -> tuple[str, ...]:
        """For any finite-sample bound."""
        return self.rounding.notes + (_SHORT,) * self.short

    def assumptions(self, *, allows_learning: bool, per: str = "row") -> tuple[str, ...]:
        """For a certificate, given whether its bound holds under a logger that learns."""
        units = "rows" if self.like.group is None else "groups"
        advice = " (if it did, give time=)" if self.like.time is None else ""
        still = () if allows_learning else (f"a logger that did not learn from them{advice}",)
        whole = ("each group's whole history, in order",) if per == "group" else ()
        masked = () if self.like.eligible is None else ("that the policy is always told what is eligible",)
        logged = (
            "that the estimated propensities are true" if self.like._estimated else self.rounding.assumption
        )
        return f"independent {units}, like those to come", *whole, *still, *masked, logged


def fits_a_table(logs: Logs) -> bool:
    return logs.action.ndim == 1 and logs.n_actions <= WIDEST_TABLE


def _cut_short(logs: Logs) -> bool:
    if not (logs.space.slots and (short := (logs.action < 0).any(axis=1)).any()):
        return False
    space, some = cast(Slates, logs.space), logs._take(np.flatnonzero(short)[:_MOST_CHECKED])
    return bool(space._available(some.action, some.eligible)[some.action < 0].any())


def _plays(logs: Logs, rows: NDArray[np.intp]) -> Terms:
    if not fits_a_table(logs):
        return np.zeros((2, 1))
    played = np.bincount(logs.action[rows], minlength=logs.n_actions)
    if logs.logging_probs is not None:
        return np.array([played, logs.logging_probs[rows].sum(axis=0, dtype=np.float64)], np.float64)
    return np.array(
        [played, played if logs.eligible is None else _shares(logs.eligible[rows]).sum(axis=0)], np.float64
    )


def _shares(eligible: NDArray[np.bool_]) -> Terms:
    return eligible / eligible.sum(axis=1, keepdims=True)


def _play_faults(plays: Terms, rounding: Rounding, knows_logger: bool) -> tuple[str, ...]:
    """A known logger plays each action about as often as it says. Binomial tails bound the true ones."""
    if not knows_logger:
        return ()
    played, n, uniform = plays[0].astype(np.int64), int(plays[0].sum()), rounding.uniform
    share = plays[1] / n if uniform is None else np.bincount(uniform, minlength=len(played)) / len(uniform)
    low, high = (np.clip(share + sign * rounding.widest, 0, 1) for sign in (-1, 1))
    tails = np.minimum(special.bdtr(played, n, low), special.bdtrc(played - 1, n, high))
    if tails.min() > REFUTATION / (2 * len(played)):
        return ()
    expected = n * share[worst := np.argmin(tails)]
    sign = f"Action {worst} was played {played[worst]:,} times where about {expected:,.0f} are expected"
    return (refuted_propensities(sign),)


def _uniform_faults(surprises: Histogram, rounding: Rounding, like: Logs) -> tuple[str, ...]:
    """The uniform policy's weights 1 / (K p) have a mean of at most 1, whatever the logger covers."""
    if rounding.uniform is not None:
        return ()
    log_p = rounding.of_whole(-surprises.sums, like.space.slots)
    w = capped_weights(-log_p - surprises.sizes)
    if like._actions_inferred:  # rare actions were counted only because they were played
        w *= log_p > np.log(_FEW_PLAYS / surprises.counts.sum())
    weights = surprises._replace(sums=w, sizes=np.ones(len(w)))
    if not Betting.refutes(weights, REFUTATION):
        return ()
    return (
        refuted_propensities(
            f"A uniform policy's weights average {weights.mean:.3g} where at most 1 is expected"
        ),
    )
