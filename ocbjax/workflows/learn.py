"""Logs in, certified policy out."""

import dataclasses

from ocbjax import _checks
from ocbjax.certificate import Certificate
from ocbjax.logs import Logs
from ocbjax.policies import Shortlist
from ocbjax.policies._scoring import ScoringPolicy
from ocbjax.workflows._evidence import require_logs
from ocbjax.workflows.holdout import Holdout
from ocbjax.workflows.pac_bayes import PacBayes


@dataclasses.dataclass(frozen=True, eq=False)
class Learned:
    """The `policy` that `learn` found, and the `certificate` of exactly that policy."""

    policy: ScoringPolicy | Shortlist
    certificate: Certificate

    def __str__(self) -> str:
        return str(self.certificate)


def learn(
    logs: Logs,
    *,
    method: Holdout | PacBayes | None = None,
    delta: float = 0.05,
    seed: int = 0,
    progress: bool | None = None,
) -> Learned:
    """Learn a policy from logs, and certify its value and its gain over the logger.

    A policy is returned even when no gain is certified, so check `certificate.deploy`. To keep the
    best of m runs on the same logs, with other seeds or methods, give each `delta / m`.

    Args:
        logs: contexts may be raw and unscaled.
        method: how to learn and certify: `Holdout()`, the default, or `PacBayes()`.
        delta: the probability of failure of each bound.
        seed: fixes the split, the starting parameters and the minibatches.
        progress: as in `train`.
    """
    require_logs(logs)
    _checks.fraction("delta", delta)
    method = Holdout() if method is None else method
    if not isinstance(method, Holdout | PacBayes):
        raise ValueError(f"method must be a record such as Holdout() or PacBayes(), got {method!r}")
    policy, certificate = method._learn(
        logs, delta=delta, seed=_checks.count("seed", seed, minimum=0), progress=progress
    )
    return Learned(policy._certified(certificate), certificate)
