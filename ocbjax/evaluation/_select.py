"""The best of several fixed policies, with a certificate that pays for the choice."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from jax.sharding import Mesh

from ocbjax import _checks, _devices, _display
from ocbjax.certificate import Certificate
from ocbjax.evaluation._audit import Audit
from ocbjax.evaluation._certify import certificate_from, claims_of, evidence_for
from ocbjax.evaluation._claims import Per
from ocbjax.evaluation._fold import checked_limit, fold, labelled
from ocbjax.evaluation._inputs import Baseline, Inputs
from ocbjax.evaluation._slots import Assume, assumed
from ocbjax.evaluation._targets import Target
from ocbjax.logs import Logs
from ocbjax.policies import Policy
from ocbjax.streams import LogStream

_CANDIDATES_SHOWN = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Selected:
    """What `select` chose.

    Attributes:
        choice: the winner's key among the candidates, or its position.
        policy: the winner.
        certificate: its bounds, which hold although it was chosen on the same rows.
        lower_bounds: on each candidate's value, by key or position. All hold together.
    """

    choice: Any
    policy: Any = dataclasses.field(repr=False)
    certificate: Certificate
    lower_bounds: dict[Any, float]

    @property
    def _headline(self) -> str:
        return _display.printable(f"Chose {self.choice!r} of {len(self.lower_bounds)} candidates.")

    def __str__(self) -> str:
        return f"{self._headline} {self.certificate}"

    _repr_pretty_ = _display.pretty

    def _repr_html_(self) -> str:
        ranked = sorted(self.lower_bounds.items(), key=lambda entry: -entry[1])
        rows = [
            (str(key), f"≥ {bound:.4g}", "chosen" if key == self.choice else "")
            for key, bound in ranked[:_CANDIDATES_SHOWN]
        ]
        if len(ranked) > len(rows):
            rows.append((f"and {len(ranked) - len(rows):,} more", "", ""))
        note = f"These bounds on value hold together, with {_display.confidence(self.certificate.delta)}."
        return _display.card(self._headline, rows, [note]) + self.certificate._repr_html_()


def select(
    logs: Logs | LogStream,
    candidates: Iterable[Target] | Mapping[Any, Target],
    *,
    delta: float = 0.05,
    group_limit: int | None = None,
    mesh: Mesh | None = None,
    baseline: Baseline | None = None,
    per: Per = "row",
    assume: Assume = None,
) -> Selected:
    """Pick the policy with the highest lower bound on its value; the first, if tied.

    Each of the m candidates is certified at delta / m, so by a union bound the winner's certificate
    holds at delta. Choosing by the bound also passes over a policy whose estimate rests on a few
    large weights. Source: Sakhi, Aouali, Alquier and Chopin (2024).

    Args:
        logs: rows that no candidate was fitted on, and that did not shape the list.
        candidates: a list or a dict of anything that `certify` takes.
        delta, group_limit, mesh, baseline, per, assume: as in `certify`.
    """
    _checks.fraction("delta", delta)
    if isinstance(candidates, Policy) or not isinstance(candidates, Iterable):
        raise ValueError(
            f"candidates must be a list or a dict of policies, got a {type(candidates).__name__}"
        )
    named = dict(candidates.items() if isinstance(candidates, Mapping) else enumerate(candidates))
    if not named:
        raise ValueError("candidates is empty")
    audit, claims, evidence = Audit.of(logs, mesh := _devices.checked_mesh(mesh)), {}, {}
    for key, policy in named.items():
        with labelled(label := f"candidate {key!r}"):
            inputs = Inputs.of(
                logs, audit.like, mesh, by_slot=assumed(assume), target=policy, baseline=baseline
            )
        claims[key] = claims_of(logs, inputs, audit, group_limit, mesh, per=per)
        evidence[key] = evidence_for(claims[key], label)
    fold(logs, list(evidence.values()), checked_limit(group_limit, audit.like), mesh)
    certificates = {}
    for key, each in evidence.items():
        with labelled(each.label):
            certificates[key] = certificate_from(claims[key], each, delta / len(named))
    lower_bounds = {key: certificate.value for key, certificate in certificates.items()}
    choice = max(lower_bounds, key=lower_bounds.__getitem__)
    certificate = dataclasses.replace(certificates[choice], delta=float(delta))
    # What one candidate's weights show of the logs holds for all.
    refuted = next(filter(None, (each.refutations for each in evidence.values())), ())
    certificate = dataclasses.replace(certificate, faults=certificate.faults or refuted)
    return Selected(choice, named[choice], certificate, lower_bounds)
