"""Logs in, certified policy out."""

import dataclasses
import os
from typing import Any

from jax.sharding import Mesh

from ocbjax import _checks, _display
from ocbjax.certificate import Certificate
from ocbjax.evaluation import Assume, Audit, Baseline, Inputs, Per, assumed, claims_of
from ocbjax.learners._holdout import Holdout
from ocbjax.learners._protocol import marked
from ocbjax.learners.pac_bayes import PacBayes
from ocbjax.logs import Logs
from ocbjax.streams import LogStream, own_chunks
from ocbjax.training import Runtime


@dataclasses.dataclass(frozen=True, eq=False)
class Learned:
    """The `policy` that `learn` found, and the `certificate` of exactly that policy."""

    policy: Any
    certificate: Certificate

    def __str__(self) -> str:
        return str(self.certificate)

    _repr_pretty_ = _display.pretty

    def _repr_html_(self) -> str:
        return self.certificate._repr_html_()


def learn(
    logs: Logs | LogStream,
    *,
    method: Holdout | PacBayes | None = None,
    delta: float = 0.05,
    seed: int = 0,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    baseline: Baseline | None = None,
    per: Per = "row",
    assume: Assume = None,
) -> Learned:
    """Learn a policy from logs, and certify its value and its gain over the logger or over a `baseline`.

    A policy is returned even when no gain is certified, so check `certificate.deploy`. To keep the
    best of m runs on the same logs, with other seeds or methods, give each `delta / m`.

    Args:
        logs: contexts may be raw and unscaled. A stream, like several processes, needs `Holdout`.
        method: how to learn and certify: `Holdout()`, the default, or `PacBayes()`.
        delta: the probability of failure of each bound.
        seed: fixes the split, the starting parameters and the minibatches.
        mesh: split the rows over these devices. If it spans processes, each passes its own rows, and all
            get one policy and one certificate.
        checkpoint, progress: as in `train`.
        baseline, per: as in `certify`. They change the certificate, and not the policy.
        assume: as in `certify`. The more is assumed, the nearer a slate policy keeps to its best ranking.

    >>> logs = Logs(action=[0, 1] * 500, reward=[0, 1] * 500, propensity=[0.5] * 1000, n_actions=2)
    >>> result = learn(logs)
    >>> result.certificate.deploy, result.policy.probs(logs.context[:1]).tolist()
    (True, [[0.0, 1.0]])
    """
    runtime = Runtime(progress, mesh, checkpoint)
    chunks = own_chunks(logs, runtime.mesh)
    _checks.fraction("delta", delta)
    method = Holdout() if method is None else method
    if not isinstance(method, Holdout | PacBayes):
        raise ValueError(f"method must be a record such as Holdout() or PacBayes(), got {method!r}")
    audit = Audit.of(logs, runtime.mesh)
    inputs = Inputs.of(logs, audit.like, runtime.mesh, by_slot=assumed(assume), baseline=baseline)
    claims = claims_of(logs, inputs, audit, None, runtime.mesh, per=per, seed=_checks.seed(seed))
    policy, certificate = method._learn(claims, delta, runtime)
    return Learned(marked(policy, certificate, chunks, runtime.mesh), certificate)
