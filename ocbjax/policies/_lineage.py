"""Carrying the fingerprint of a policy's training rows through JAX's copies, and with its model."""

import contextlib
import threading
import weakref
from typing import Any

import jax

from ocbjax._provenance import Fingerprint, blended

# Beside the models and not in them, so that compiled programs cannot tell them apart.
_OF_MODELS: weakref.WeakKeyDictionary[Any, Fingerprint] = weakref.WeakKeyDictionary()


def fingerprint_of(model: Any) -> Fingerprint | None:
    with contextlib.suppress(TypeError):  # not every pytree can be a weak key
        return _OF_MODELS.get(model)


def mark_model(model: Any, trained_on: Fingerprint | None) -> None:
    if trained_on is not None:
        with contextlib.suppress(TypeError):
            _OF_MODELS[model] = trained_on


class _Round(threading.local):
    """The stretch since this thread last unflattened a policy."""

    def __init__(self) -> None:
        self.token = object()


_ROUND = _Round()


class _Mark:
    """A fingerprint in a pytree's structure. As a leaf, it would be scaled and averaged with the parameters.

    `jax.tree.map` needs the structures of two policies to be equal. The cache of `jit` needs them to
    differ, or it would return the second policy with the first's fingerprint. Only their timing tells
    them apart: `map` compares before it unflattens anything, and a cache's key is older than the
    unflattening that traced it. So marks of the current round match, and pool their fingerprints for
    the result; older ones match only if they hold the same.
    """

    def __init__(self, trained_on: Fingerprint | None) -> None:
        self.trained_on, self._token = trained_on, _ROUND.token

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Mark):
            return NotImplemented
        if self._token is other._token is _ROUND.token:
            self.trained_on = other.trained_on = blended(self.trained_on, other.trained_on)
        return self.trained_on == other.trained_on

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return f"trained_on={self.trained_on}"


def register_policy(kind: type, parts: tuple[str, ...], settings: tuple[str, ...]) -> None:
    """As `jax.tree_util.register_dataclass`, for a `Certifiable`."""

    def flatten(policy: Any) -> tuple[list[Any], Any]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(policy, name)) for name in parts]
        return children, (*(getattr(policy, name) for name in settings), _Mark(policy._trained_on))

    def unflatten(static: Any, children: Any) -> Any:
        _ROUND.token = object()
        *values, mark = static
        policy = kind(**dict(zip(parts + settings, (*children, *values), strict=True)))
        policy._remember(mark.trained_on)
        return policy

    jax.tree_util.register_pytree_with_keys(kind, flatten, unflatten)
