"""Tying a certificate to exactly the policy that it describes."""

import dataclasses
from typing import Self

import jax

from ocbjax._provenance import Fingerprint
from ocbjax.certificate import Certificate


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Certifiable:
    """A policy, and a pytree, that `learn` can return."""

    @property
    def certificate(self) -> Certificate | None:
        """The certificate that `learn` gave this policy. A copy or a changed model has none."""
        certificate, leaves, structure = vars(self).get("_issued", (None, [], None))
        if certificate is None:
            return None
        leaves_now, structure_now = jax.tree.flatten(self)
        unchanged = list(map(id, leaves)) == list(map(id, leaves_now)) and structure == structure_now
        return certificate if unchanged else None

    @property
    def _trained_on(self) -> Fingerprint | None:
        """Of the logs that `learn` was given. A copy has none, but a model changed in place keeps it."""
        return vars(self).get("_fingerprint")

    def _certified(self, certificate: Certificate | None, *, trained_on: Fingerprint | None = None) -> Self:
        policy = dataclasses.replace(self)
        object.__setattr__(policy, "_fingerprint", trained_on)
        object.__setattr__(policy, "_issued", (certificate, *jax.tree.flatten(policy)))
        return policy
