"""Flax Linen modules, which come inside `nnx.bridge.ToNNX`."""

from typing import Any

import jax
from flax import linen, nnx


def is_bridge(node: Any) -> bool:
    return isinstance(node, nnx.bridge.ToNNX)


def without_bridge_keys(tree: Any) -> Any:
    """`tree`, or a copy whose bridges have lost the random keys that initialised them.

    A bridge draws from them at every call, and they have no gradient. Without them Linen refuses dropout
    that is given no key, as it refuses to update batch statistics, so the model is a fixed function.
    """
    if isinstance(tree, linen.Module) and tree.scope is None:
        raise ValueError(
            f"a Linen {type(tree).__name__} holds no parameters: pass "
            "nnx.bridge.ToNNX(module, rngs=nnx.Rngs(0)).lazy_init(contexts)"
        )
    if not _keyed_bridges(tree):
        return tree
    copy = jax.tree.map(lambda leaf: leaf, tree)
    for bridge in _keyed_bridges(copy):
        bridge.to_nnx__rngs = None
    return copy


def _keyed_bridges(tree: Any) -> list[Any]:
    nodes = jax.tree.leaves(tree, is_leaf=is_bridge)
    return [node for node in nodes if is_bridge(node) and node.to_nnx__rngs is not None]
