"""Serving: from a user's rows to named actions and their propensities."""

import hashlib
import math
import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocbjax import _checks
from ocbjax._candidates import Candidates, reads_features
from ocbjax._columns import Schema, by_label, cells, schema_of
from ocbjax.policies._server import Server
from ocbjax.policies._serving import checked_context


class Decision(NamedTuple):
    """What `act` chose. Log both fields, to learn from them later.

    Attributes:
        action: [n], names if the logs had them, and else ids. For slates [n, L], with "" or -1 in an
            empty slot; for sets of labels, 0/1 rows.
        propensity: [n], the probability of that action; for slates [n, L], given the slots above.
    """

    action: NDArray[Any]
    propensity: NDArray[np.float64]


class Acting:
    """For a policy with `sample` and `log_prob`: `act`, and the names that it keeps from its logs."""

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns of a context, in order, if the logs named them."""
        return None if self._schema is None else self._schema.names

    @property
    def action_names(self) -> tuple[str, ...] | None:
        """The name of each action id, if the logs named them."""
        return None if self._schema is None else self._schema.action_names

    def act(
        self, context: Any, *, seed: int | None = None, eligible: Any = None, action_features: Any = None
    ) -> Decision:
        """Draw an action for each row, with its propensity. Batches of any size share a few programs.

        Args:
            context: an array [n, features]; or a data frame, a dict of columns or a list of dicts, which
                are matched with `columns` by name. One dict of values, or one vector, is one row.
            seed: the same seed and context give the same draws, so leave it out when serving users.
            eligible, action_features: as in `Logs`. For one row, `eligible` may be a vector. With
                features the action is a place among them, unless a frame's index holds `action_names`.

        Warns:
            UserWarning: if a column holds a category that training never saw.
        """
        rows = checked_context(self._encoder, _as_rows(context), serving=True)
        given, server = _checked(self, len(rows), eligible, action_features), Server.of(self)
        action, propensity = server.draw(self, rows, given, _key(rows, seed))
        if math.isnan(np.add.reduce(propensity, None)):
            row = np.argwhere(np.isnan(propensity))[0, 0]
            raise ValueError(f"the policy's scores overflow on row {row}, whose context is too extreme")
        if server.names is not None and (action_features is None or _keeps_names(self, action_features)):
            action = server.names[action]
        return Decision(action, propensity)

    @property
    def _encoder(self) -> Any:
        raise NotImplementedError

    @property
    def _schema(self) -> Schema | None:
        return schema_of(self._encoder)

    def _without_encoders(self) -> Any:
        """A copy that takes encoded rows, if it can be compiled."""
        return None


def _as_rows(context: Any) -> Any:
    """A vector is one row."""
    if type(context) is dict or getattr(context, "ndim", 1) != 1 or by_label(context) is not None:
        return context
    if isinstance(context, np.ndarray):
        return context[None]
    return [list(context)] if np.ndim(context) == 1 and len(context) else context


def _checked(policy: Any, rows: int, eligible: Any, action_features: Any) -> Candidates:
    if eligible is None and action_features is None:
        return Candidates()
    if not hasattr(policy, "action_columns"):
        raise ValueError(f"a {type(policy).__name__} policy takes no eligible or action_features")
    if rows == 1 and eligible is not None and np.ndim(eligible) == 1:
        eligible = eligible.to_frame().T if hasattr(eligible, "iloc") else [eligible]  # with its labels
    given = Candidates(eligible, action_features).checked(rows, policy.action_columns, policy.action_names)
    if eligible is not None:
        policy._space_of(given.width)._check_eligible(given.eligible)
    return given


def _keeps_names(policy: Any, action_features: Any) -> bool:
    """Features may describe other actions than those of the logs, unless their labels say otherwise."""
    labels = sorted(map(cells.action_key, cells.labels(action_features, "index")))
    return not reads_features(policy._model) or labels == sorted(map(cells.action_key, policy.action_names))


def _key(rows: NDArray[Any], seed: int | None) -> bytes:
    if seed is None:
        return os.urandom(8)
    # Other contexts get other draws, even from a program that always passes one seed.
    salt = _checks.seed(seed).to_bytes(8, "little")
    return hashlib.blake2s(salt + rows.astype(np.float64, copy=False).tobytes(), digest_size=8).digest()
