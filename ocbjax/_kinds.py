"""The kinds of object that a saved file can hold, under the names that files use for good.

When a class or an attribute is renamed, change only the code's side of its kind. A new field needs a default
in `build` under which old files act as they did.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax


@dataclasses.dataclass(frozen=True)
class Kind:
    """How one kind of object is taken apart and put together.

    Attributes:
        source: its exact class, since a subclass may act differently; or the function of a `Partial`.
        fields: for each field's name in files, the object's attribute or a function that gets it.
        build: makes the object from those fields, given as keywords.
    """

    source: Any
    fields: dict[str, str | Callable[[Any], Any]]
    build: Callable[..., Any]

    def parts(self, value: Any) -> dict[str, Any]:
        return {
            name: place(value) if callable(place) else operator.attrgetter(place)(value)
            for name, place in self.fields.items()
        }


# All that loading may call. The package's own modules fill it as they are imported, and no file can.
KINDS: dict[str, Kind] = {}


def kind(source: type, same: str = "", build: Callable[..., Any] | None = None, /, **others: Any) -> Kind:
    """`same` lists the fields named as their attributes are. By default `build` is the constructor."""
    places = {name: name for name in same.split()} | others

    def construct(**fields: Any) -> Any:
        return source(**{places[name]: value for name, value in fields.items()})

    return Kind(source, places, build or construct)


def name_of(value: Any) -> str | None:
    """The kind of `value`, if it is built in."""
    source = value.func if isinstance(value, jax.tree_util.Partial) else type(value)
    return next((name for name, known in KINDS.items() if known.source is source), None)
