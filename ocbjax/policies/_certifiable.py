"""Tying a certificate to exactly the policy that it describes."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax

from ocbjax._provenance import Fingerprint
from ocbjax.certificate import Certificate
from ocbjax.policies._lineage import Lineage, mark_model, of_equal_model
from ocbjax.spaces import ActionSpace, OneOf


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Certifiable:
    """A policy, and a pytree, that `learn` can return."""

    # Unlike the certificate, it passes to every copy, changed or not.
    _lineage: Lineage = dataclasses.field(default=None, kw_only=True)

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
        """Of the logs that `learn` was given."""
        return of_equal_model(self._model) if isinstance(self._lineage, str) else self._lineage

    @property
    def _model(self) -> Any:
        """Its trained part, which nothing else holds."""
        raise NotImplementedError

    @property
    def _scores_held(self) -> int | None:
        """How many scores `log_prob` computes for a row, if that is fewer than all."""
        return None

    def _space_of(self, n_scores: int) -> ActionSpace:
        return OneOf(n_scores)

    def _n_scores(self, row: Any) -> int:
        """The width of its `probs`, given one row of context."""
        raise NotImplementedError

    def _with_encoder(self, change: Callable[[Any], Any]) -> Self:
        """A copy whose encoder is `change` of this one's."""
        raise NotImplementedError

    def _remember(self, lineage: Lineage) -> None:
        """For a policy that is being made. Its model remembers too, for any policy that is built on it."""
        if lineage is not None:
            object.__setattr__(self, "_lineage", lineage)
            mark_model(self._model, lineage)

    def _changed(self, **fields: Any) -> Self:
        """Unlike `dataclasses.replace`, it keeps whatever else a user's subclass holds."""
        policy = copy.copy(self)
        vars(policy).update(fields)
        return policy

    def _certified(self, certificate: Certificate | None, *, trained_on: Fingerprint | None = None) -> Self:
        policy = dataclasses.replace(self)
        policy._remember(trained_on)
        object.__setattr__(policy, "_issued", (certificate, *jax.tree.flatten(policy)))
        return policy
