"""A running test's certificate at many looks, from one fold."""

from typing import Any

import numpy as np

from ocbjax import _checks
from ocbjax.certificate import Certificate
from ocbjax.evaluation._audit import Audit
from ocbjax.evaluation._certify import certificate_from, claims_of, evidence_for
from ocbjax.evaluation._fold import require_order
from ocbjax.evaluation._inputs import Baseline, Inputs
from ocbjax.evaluation._predictions import check_reward_model
from ocbjax.evaluation._slots import Assume, assumed
from ocbjax.evaluation._targets import Target
from ocbjax.logs import Logs
from ocbjax.streams import LogStream, own_chunks


def watch(
    policy: Target,
    logs: Logs | LogStream,
    *,
    looks: int = 20,
    delta: float = 0.05,
    baseline: Baseline | None = None,
    reward_model: Any = None,
    group_limit: int | None = None,
    assume: Assume = None,
) -> list[Certificate]:
    """The certificates of `certify` on the first rows of the logs, at evenly spaced looks up to all of them.

    All hold together with probability 1 - delta, so a test may stop at its first Deploy. Groups are taken
    whole, in the order in which they begin: by `time` within each chunk, and else by their place.
    `plots.progress` draws the result. Source: Ville's inequality.

    Args:
        looks: how many certificates to give, if there are that many rows or groups.
        policy, logs, delta, baseline, reward_model, group_limit, assume: as in `certify`.

    >>> logs = Logs(action=[0, 1] * 50, reward=[0, 1] * 50, propensity=[0.5] * 100, n_actions=2)
    >>> [(look.rows, look.deploy) for look in watch([[0.2, 0.8]] * 100, logs, looks=4)]
    [(25, False), (50, True), (75, True), (100, True)]
    """
    _checks.fraction("delta", delta)
    require_order(logs, policy)
    audit = Audit.of(logs, None)
    inputs = Inputs.of(
        logs,
        audit.like,
        None,
        by_slot=assumed(assume),
        target=policy,
        baseline=baseline,
        reward_model=reward_model,
    )
    check_reward_model(reward_model, logs, None, strict=True)
    evidence = evidence_for(claims := claims_of(logs, inputs, audit, group_limit, None))
    looks = min(_checks.count("looks", looks), audit.groups)
    ends, done, certificates = np.arange(1, looks + 1) * audit.groups // looks, 0, []
    for chunk in own_chunks(logs, None):
        evidence.recognise(chunk, None)
        rank = done + np.argsort(np.argsort(chunk._starts(), kind="stable"))
        look, done = np.searchsorted(ends, rank, "right")[chunk._units()], done + len(rank)
        for number in np.unique(look):
            evidence.add(chunk, look == number, claims.group_limit, None)
            if evidence.counts.groups == ends[number]:
                certificates.append(certificate_from(claims, evidence, delta))
    return certificates
