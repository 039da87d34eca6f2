"""A target's probabilities on some logs, whether it is a policy or a table of them."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from numpy.typing import ArrayLike, NDArray

from ocbjax import _checks, _devices
from ocbjax._chunks import in_chunks, rows_at_once
from ocbjax._columns import TableEncoder
from ocbjax.evaluation._matching import Matched, ask, match, n_scores_of
from ocbjax.evaluation._ranked import Ranked
from ocbjax.logs import Logs, checked_probs
from ocbjax.objectives import capped_weights
from ocbjax.policies import Certifiable, InSpace, Policy, ScoringPolicy, require_space

Target = Policy | ArrayLike
Places = NDArray[np.intp]

_FEWEST_PADDED = 64
_SPOT_CHECKS = 16
_NEVER = 1e-6


@dataclasses.dataclass(frozen=True)
class TargetOnLogs:
    """A target, and logs that agree with it on columns and actions."""

    logs: Logs
    target: Any  # a policy, or checked probabilities
    size: int  # of a chunk
    pad: bool  # a user's own object gets the logs' rows and no others

    @classmethod
    def of(cls, logs: Logs, target: Any, mesh: Mesh | None = None) -> Self:
        own, devices = isinstance(target, Certifiable), 1 if mesh is None else mesh.local_mesh.size
        require_space(target, logs.space)
        width = target._scores_held if own else None
        if mesh is not None and isinstance(target, ScoringPolicy):
            target = target._with_encoder(functools.partial(_on_mesh, mesh.local_mesh))
        ranks = type(target) is InSpace and logs.space.slots
        logs, target = match(logs._whole(), target)
        if not isinstance(target, Policy):
            own, target = True, _checked_table(logs, target)
        by_slot = logs.space.slots and not isinstance(target, Certifiable | Matched)
        if not by_slot and (n_scores := n_scores_of(target, logs)) not in (0, logs.space.n_scores):
            kind = "labels" if logs.n_labels else "actions"
            raise ValueError(f"the target has {n_scores} {kind} but the logs have {logs.space}")
        if ranks:
            target = Ranked(target if isinstance(target, Matched) else Matched(target), logs.space)
        # Logs of about one size then share their programs.
        enough = max(_FEWEST_PADDED, 2 ** (len(logs) - 1).bit_length())
        if logs.action_features is not None and logs.action_features.ndim == 3:
            width = math.prod(logs.action_features.shape[1:])
        size = min(
            rows_at_once(max(width or logs.space.n_scores * (logs.space.slots or 1), logs.context.shape[1])),
            enough,
        )
        return cls(logs, target, -(-size // devices) * devices, own)

    def in_chunks(self, function: Callable[[Places], Any], *, pad: bool = True) -> Any:
        """`function` of the rows' places, at the precision that certificates assume."""
        with jax.default_matmul_precision("highest"):
            return in_chunks(function, np.arange(len(self.logs)), self.size, pad=pad and self.pad)

    def log_prob(self) -> NDArray[np.float64]:
        """The log-probability [n] of each logged action."""
        if isinstance(self.target, Policy):
            log_prob = self.in_chunks(self._log_prob_at)
            _checks.require("the policy's log_prob", log_prob, log_prob <= 1e-5, "must be at most 0")
            return np.minimum(log_prob, 0)
        if self.target.ndim == 2 and not self.logs.space.slots:
            return self.logs._log_prob_under(self.target)
        with np.errstate(divide="ignore"):
            return np.log(self.target.astype(np.float64)).reshape(len(self.logs), -1).sum(axis=1)

    def table(self, user: str) -> Callable[[Places], NDArray[np.float64]]:
        """The probabilities [m, *space.shape] of every choice in some rows, for a `user` that needs them."""
        target, logs = self.target, self.logs
        if not (hasattr(target, "probs") or np.ndim(target) == 2):
            raise ValueError(
                f"{user} needs the target's probability of every action: pass a policy with probs, or an "
                f"array [n, {logs.space.n_scores}]"
            )

        def at(rows: Places) -> NDArray[np.float64]:
            probs = ask(target.probs, logs, rows) if hasattr(target, "probs") else target[rows]
            _require_eligible(np.asarray(probs), logs, rows)
            return logs.space._table_of(np.asarray(probs, np.float64))

        return at

    def require_independent_rows(self, log_prob: NDArray[np.float64]) -> None:
        """Refuse a policy, such as one with batch normalisation, that would act otherwise on one row."""
        if not isinstance(self.target, Policy):
            return
        rows = np.unique(np.linspace(0, len(self.logs) - 1, _SPOT_CHECKS).astype(int))
        with jax.default_matmul_precision("highest"):
            alone = in_chunks(self._log_prob_at, rows, 1)
        # Among many labels every probability is tiny, so their geometric means are compared.
        alone, in_batch = (np.exp(each / self.logs.action[0].size) for each in (alone, log_prob[rows]))
        # One disagreement may be a tie that rounding broke the other way.
        if np.sum(np.abs(alone - in_batch) > 0.02) > 1:
            raise ValueError(
                "the policy's action for a row depends on the rest of the batch, so no bound describes it"
            )

    def _log_prob_at(self, rows: Places) -> NDArray[np.float64]:
        name, logs = "the policy's log_prob", self.logs
        log_prob = _checks.numeric(name, ask(self.target.log_prob, logs, rows, logs.action[rows]), ndim=1)
        _checks.same_rows(name, len(log_prob), "the logs", len(rows))
        return log_prob.astype(np.float64)


def has_table(target: Any, like: Logs) -> bool:
    """Whether it gives every action's probability. A user's `probs` must agree with `log_prob` on `like`."""
    if not isinstance(target, Policy):
        return np.ndim(target) == 2
    if not hasattr(target, "probs") or type(target).__module__.startswith("ocbjax."):
        return hasattr(target, "probs")
    on_logs = TargetOnLogs.of(like, target)
    from_table = on_logs.logs._log_prob_under(on_logs.in_chunks(on_logs.table("a bound")))
    return np.allclose(np.exp(from_table), np.exp(on_logs.log_prob()), 0, 1e-5)


def importance_weights(logs: Logs, log_prob: NDArray[np.float64]) -> NDArray[np.float64]:
    return capped_weights(log_prob - logs._whole().log_propensity)


def _checked_table(logs: Logs, target: Any) -> NDArray[Any]:
    if np.ndim(target) not in (1, 2):
        raise ValueError(
            "target must be a policy (such as policies.Softmax(model)), [n] probabilities of the logged "
            f"actions, or [n, n_actions]; got a {type(target).__name__} of shape {np.shape(target)}"
        )
    _checks.same_rows("target", len(target), "the logs", len(logs))
    if np.ndim(target) == 1:
        return _checks.probabilities("target", target, ndim=1)
    if logs.space.slots:
        if np.shape(target) != logs.action.shape:
            raise ValueError(
                f"for slates, an array as the target holds each logged item's probability given the slots "
                f"above, {logs.action.shape}; got shape {np.shape(target)}"
            )
        given = np.where(logs.action < 0, 1, _checks.probabilities("target", target, ndim=2, sum_to_1=False))
        if logs.space.slots == logs.space.n_scores:  # a table of all items has this shape too
            full, rule = (logs.action >= 0).all(axis=1), "must be 1 in a last slot that has one item left"
            _checks.require(
                "target", given[:, -1], ~full | (given[:, -1] > 0.999) | (given.prod(axis=1) == 0), rule
            )
        return given
    given = checked_probs("target", target, logs.space)
    if given.shape[1] == logs.space.n_scores:
        _require_eligible(given, logs, slice(None))
    return given


def _require_eligible(probs: NDArray[Any], logs: Logs, rows: Places | slice) -> None:
    if logs.eligible is not None and (wrong := (probs > _NEVER) & ~logs._candidates.take(rows).offered).any():
        row, action = np.argwhere(wrong)[0]
        raise ValueError(
            f"a policy must keep to the eligible actions, but in row {np.arange(len(logs))[rows][row]} this "
            f"one gives action {action} a probability of {probs[row, action]:.3g}"
        )


def _on_mesh(mesh: Mesh, encoder: Any) -> Any:
    """An encoder that deals its rows to the devices, where the model then follows them."""
    if isinstance(encoder, TableEncoder):
        return dataclasses.replace(encoder, scaler=_on_mesh(mesh, encoder.scaler))

    def dealt(context: Any) -> Array:
        features = jnp.asarray(context, float) if encoder is None else encoder(context)
        return features if len(features) % mesh.size else jax.device_put(features, _devices.by_rows(mesh))

    return dealt
