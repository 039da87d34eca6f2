"""Carrying the fingerprint of a policy's training rows through JAX's copies, and with its model."""

import contextlib
import dataclasses
import weakref
from typing import Any, Literal

import jax
from jax.core import Tracer

from ocbjax import _devices
from ocbjax._provenance import Fingerprint

# A compiled function serves many policies, so what it returns cannot inherit the fingerprint of the first.
Lineage = Fingerprint | Literal["traced"] | None

# Beside the models and not in them, so that compiled programs cannot tell them apart.
_OF_MODELS: weakref.WeakKeyDictionary[Any, Lineage] = weakref.WeakKeyDictionary()


def lineage_of(model: Any) -> Lineage:
    with contextlib.suppress(TypeError):  # not every pytree can be a weak key
        return _OF_MODELS.get(model)


def mark_model(model: Any, lineage: Lineage) -> None:
    if lineage is not None:
        with contextlib.suppress(TypeError):
            _OF_MODELS[model] = lineage


def of_equal_model(model: Any) -> Fingerprint | None:
    """That of a model in memory with exactly these parameters."""
    own = _devices.checksum(model)  # 0 if it has none
    known = ((other, mark) for other, mark in list(_OF_MODELS.items()) if isinstance(mark, Fingerprint))
    return next((mark for other, mark in known if own and _devices.checksum(other) == own), None)


@dataclasses.dataclass(frozen=True)
class _Mark:
    """Part of a pytree's structure that never makes two structures differ. A leaf would be scaled."""

    lineage: Lineage = dataclasses.field(compare=False, repr=False)


def register_policy(kind: type, parts: tuple[str, ...], settings: tuple[str, ...]) -> None:
    """As `jax.tree_util.register_dataclass`, for a `Certifiable`."""

    def flatten(policy: Any) -> tuple[list[Any], Any]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(policy, name)) for name in parts]
        return children, (*(getattr(policy, name) for name in settings), _Mark(policy._lineage))

    def unflatten(static: Any, children: Any) -> Any:
        *values, mark = static
        policy = kind(**dict(zip(parts + settings, (*children, *values), strict=True)))
        traced = any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(children))
        policy._remember("traced" if traced else mark.lineage)
        return policy

    jax.tree_util.register_pytree_with_keys(kind, flatten, unflatten)
