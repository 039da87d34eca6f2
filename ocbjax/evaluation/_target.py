"""Making a policy ready to be judged on some logs."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from numpy.typing import NDArray

from ocbjax import _devices
from ocbjax._columns import TableEncoder
from ocbjax.evaluation._lining_up import line_up
from ocbjax.evaluation._weights import Target
from ocbjax.logs import Logs
from ocbjax.policies._factorised import require_kind
from ocbjax.policies._scoring import ScoringPolicy


def prepared(logs: Logs, target: Target, mesh: Mesh | None) -> tuple[Logs, Target]:
    """The two, agreeing on columns and actions. A policy that scores every action will use the mesh."""
    if not isinstance(target, ScoringPolicy):
        return line_up(logs, target)
    require_kind(target, multi_label=bool(logs.n_labels))
    if mesh is not None:
        encoder = target.encoder
        if isinstance(encoder, TableEncoder):
            encoder = dataclasses.replace(encoder, scaler=_Splitting(encoder.scaler, mesh.local_mesh))
        else:
            encoder = _Splitting(encoder, mesh.local_mesh)
        target = dataclasses.replace(target, encoder=encoder)
    logs, lined_up = line_up(logs, target)
    return logs, _Padded(lined_up, 1 if mesh is None else mesh.local_mesh.size)


@dataclasses.dataclass(frozen=True)
class _Splitting:
    """An encoder that deals its rows to the devices, where the model then follows them."""

    encoder: Any
    mesh: Mesh

    def __call__(self, context: Any) -> Array:
        features = jnp.asarray(context, float) if self.encoder is None else self.encoder(context)
        even = len(features) % self.mesh.size == 0
        return jax.device_put(features, _devices.by_rows(self.mesh)) if even else features


@dataclasses.dataclass(frozen=True)
class _Padded:
    """A policy that gets its rows in one of a few sizes, which the devices divide.

    A stream's chunks would otherwise each compile a program of their own, and keep it.
    """

    policy: Any
    devices: int

    def log_prob(self, context: Any, action: Any) -> Any:
        return self._call(self.policy.log_prob, context, action)

    def probs(self, context: Any) -> NDArray[Any]:
        return self._call(self.policy.probs, context)

    def _call(self, method: Callable[..., Any], *columns: NDArray[Any]) -> NDArray[Any]:
        count = len(columns[0])
        step = self.devices * 2 ** max((count // self.devices).bit_length() - 3, 0)
        rows = np.minimum(np.arange(-(-count // step) * step), count - 1) if count % step else slice(None)
        return np.asarray(method(*(column[rows] for column in columns)))[:count]
