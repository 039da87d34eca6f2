"""Rows as a marginal estimator weighs them: by what the action showed, and not by which action it was."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ocbjax.evaluation._audit import Audit
from ocbjax.evaluation._fold import Chunk, labelled
from ocbjax.evaluation._overlap import Overlap
from ocbjax.evaluation._targets import Places, importance_weights
from ocbjax.intervals import Terms
from ocbjax.logs import Logs
from ocbjax.objectives import log_marginals

Table = Callable[[Places], Terms]


def logger_table(logs: Logs, audit: Audit, user: str) -> Table:
    """The logger's probabilities [m, K] in some rows, for a `user` that needs them however many they are."""
    if logs.action.ndim > 1:
        raise ValueError(f"{user} is for single actions, but the logs have {logs.space}")
    if not audit.states_logger:
        advice = (
            "give the logs logging_probs, unless the logger was uniform among the eligible actions"
            if logs.logging_probs is None
            else "logging_probs differ from the propensities, so log both with all their digits"
        )
        raise ValueError(f"{user} needs the logger's probability of every action: {advice}")
    if added := logs.n_actions - audit.like.n_actions:  # that only a target has
        return lambda rows: np.pad(audit.logger(logs, rows), [(0, 0), (0, added)])
    return lambda rows: audit.logger(logs, rows)


def marginalised(chunk: Chunk, likelihoods: Callable[[Logs, Table], Table], audit: Audit, user: str) -> Chunk:
    """With both policies' probabilities of each row's embedding in place of those of its action."""
    logs = chunk.on_logs.logs
    likelihood = likelihoods(logs, logger_table(logs, audit, user))
    if chunk.baseline is not None:
        with labelled("baseline"):
            chunk = chunk._replace(baseline=_of_one(chunk.baseline, likelihood, audit, user))
    return _of_one(chunk, likelihood, audit, user)


def _of_one(chunk: Chunk, likelihood: Table, audit: Audit, user: str) -> Chunk:
    on_logs, kept = chunk.on_logs, chunk.kept
    target, logger = on_logs.table(user), logger_table(on_logs.logs, audit, user)

    def of_rows(rows: Places) -> list[Any]:
        probs, stated, given = target(rows), logger(rows), np.asarray(likelihood(rows), np.float64)
        log_prob, log_propensity = log_marginals(probs, stated, given)
        if audit.rounding.exact:
            return [log_prob, log_propensity, log_propensity, log_propensity]
        half = audit.rounding.half_width(stated)
        ends = (log_marginals(probs, stated + sign * half, given)[1] for sign in (-1, 1))
        return [log_prob, log_propensity, *ends]

    log_prob, log_propensity, least, most = on_logs.in_chunks(of_rows)
    logs = on_logs.logs._replace(log_propensity=log_propensity)
    w = importance_weights(logs, log_prob)
    overlaps = {"all_rows": Overlap.of(w, on_logs.logs.log_propensity), "kept_rows": Overlap.of(w[kept])}
    return chunk._replace(
        on_logs=dataclasses.replace(on_logs, logs=logs),
        log_prob=log_prob[kept],
        w=w[kept],
        counts=chunk.counts._replace(**overlaps),
        log_ends=(least[kept], most[kept]),
    )
