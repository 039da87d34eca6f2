"""Kinds of action. `Logs` infer theirs from the shape of `action`, or take it as `space`."""

from ocbjax.spaces._labels import Labels
from ocbjax.spaces._one_of import OneOf
from ocbjax.spaces._protocol import ActionSpace, masked as masked, of_action as of_action
from ocbjax.spaces._slates import Slates

__all__ = ["ActionSpace", "Labels", "OneOf", "Slates"]
