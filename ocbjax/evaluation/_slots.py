"""The probabilities of logged slates, slot by slot, of the kind that an estimator needs."""

from typing import Any, Literal

import numpy as np

from ocbjax import _checks
from ocbjax.evaluation._audit import Audit
from ocbjax.evaluation._matching import ask
from ocbjax.evaluation._ranked import Ranked, marginals_of
from ocbjax.evaluation._targets import Places, TargetOnLogs
from ocbjax.intervals import Terms
from ocbjax.logs import Logs
from ocbjax.objectives import BySlot, Cascade, Independent, PseudoInverse

Assume = Literal["cascade", "independent", "additive"] | None

_ASSUMPTIONS: dict[str, BySlot] = {
    "cascade": Cascade(),
    "independent": Independent(),
    "additive": PseudoInverse(),
}

_SMALLEST_MARGINAL = 1e-9  # below which quadrature is not reliable


def assumed(assume: Assume) -> BySlot | None:
    if assume is not None:
        _checks.one_of("assume", assume, tuple(_ASSUMPTIONS))
    return assume and _ASSUMPTIONS[assume]


def require_slots(estimator: BySlot, like: Logs) -> None:
    name = estimator.declare(np.inf).name
    if not like.space.slots:
        raise ValueError(f"{name} needs logs of slates, but these have {like.space}")
    if estimator._splits_reward and like._slot_reward is None:
        raise ValueError(f"{name} needs a reward for each slot, but these logs have one for the page")


def require_logger(estimator: BySlot, audit: Audit) -> None:
    name = estimator.declare(np.inf).name
    if estimator._reads == "conditional" or audit.separate:
        return
    if estimator._reads == "separate":
        raise ValueError(
            f"{name} is biased unless the logger draws the slots independently, which it cannot if two "
            "may take one item, even at random. Each item needs a slot of its own in `eligible`"
        )
    if not audit.knows_odds or np.ndim(audit.like._candidates.eligible) == 3:
        raise ValueError(
            f"{name} needs the logger's marginals, and would be biased with the slots' propensities. Give "
            "exact logging_probs of a Plackett-Luce logger, with one mask for all slots, or assume a cascade"
        )


def assumption_of(estimator: BySlot, audit: Audit) -> str:
    of_logger = estimator._reads != "conditional" and audit.separate and audit.like.space.slots > 1
    return (
        f"{estimator.declare(np.inf).assumes}"
        + ", and a logger that draws the slots independently" * of_logger
    )


def slot_weights(estimator: BySlot, on_logs: TargetOnLogs, audit: Audit) -> tuple[Terms, Terms]:
    """[n, L]: as logged, and the least that they can be if the propensities were rounded."""
    logs, name = on_logs.logs, estimator.declare(np.inf).name
    require_logger(estimator, audit)
    if estimator._reads == "conditional" or audit.separate:
        target = _conditionals(on_logs, name, independent=estimator._reads != "conditional")
        logged: Any = logs._slot_log_propensity
        ends = np.exp(logged), np.exp(audit.rounding.log_ends(logged)[1])
        if estimator._reads == "marginal":  # an item can be shown only where it was
            target, *ends = (each[..., None] * np.eye(logs.space.slots)[None] for each in (target, *ends))
        return estimator._slot_weights(target, ends[0]), estimator._slot_weights(target, ends[1])
    w = on_logs.in_chunks(lambda rows: estimator._slot_weights(*_marginals(on_logs, rows, audit, name)))
    return w, w


def _conditionals(on_logs: TargetOnLogs, name: str, *, independent: bool) -> Terms:
    target, logs = on_logs.target, on_logs.logs
    if independent and not isinstance(on_logs.target, Ranked):
        raise ValueError(f"{name} needs the target's marginals: pass a policies.InSpace")
    if hasattr(target, "slot_probs"):
        method = target.slot_probs
        target = on_logs.in_chunks(lambda rows: np.asarray(ask(method, logs, rows, logs.action[rows])))
    elif np.ndim(target) != 2:
        raise ValueError(
            f"{name} needs the target's probability of each logged item, given the slots above: pass a "
            f"policy with slot_probs, or an array [n, {logs.space.slots}]"
        )
    target = _checks.probabilities("the target's slot_probs", target, ndim=2, sum_to_1=False)
    return np.where(logs.action < 0, 1, target.astype(np.float64))


def _marginals(on_logs: TargetOnLogs, rows: Places, audit: Audit, name: str) -> list[Terms]:
    """The target's and the logger's [m, L, L]. Conditional propensities in their place would be biased."""
    target, logs, size = on_logs.target, on_logs.logs, on_logs.logs.space.slots
    if not isinstance(target, Ranked):
        raise ValueError(f"{name} needs the target's marginals: pass a policies.InSpace")
    action, known = logs.action[rows], np.arange(logs.space.n_scores)[None] < audit.like.space.n_scores
    offered = np.broadcast_to(
        known if logs.eligible is None else logs.eligible[rows], (len(rows), known.size)
    )
    if audit.evenly:
        logger = np.repeat((offered / offered.sum(axis=1, keepdims=True))[:, None], size, axis=1)
    else:
        with np.errstate(divide="ignore"):
            logger = marginals_of(np.log(offered * logs.logging_probs[rows]), size)  # pyright: ignore[reportOptionalSubscript]
    filled, every = action >= 0, np.arange(len(rows))[:, None, None]
    # The policies fill a page's slots in turn, and pass over those that it lacks.
    turn, both = np.cumsum(filled, axis=1) - 1, filled[:, :, None] & filled[:, None]
    lacking = ~filled[:, :, None] * np.eye(size)[None]
    tables = [
        table[every, turn[:, None], action[:, :, None]] * both + lacking
        for table in (ask(target.marginals, logs, rows), logger)
    ]
    return [tables[0], np.maximum(tables[1], _SMALLEST_MARGINAL * both)]
