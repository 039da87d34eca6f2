"""Objects as JSON records that point at named tensors, and back."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.core import Tracer

from ocbjax._columns import Schema
from ocbjax._encoding import ActionEncoder
from ocbjax._kinds import name_of
from ocbjax._scaling import ZScores
from ocbjax.io import _own_modules
from ocbjax.io._saved_file import Tensors
from ocbjax.io._saved_kinds import KINDS
from ocbjax.models import OnHost
from ocbjax.retrieval import SplitTable

_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_GENERATORS = ("threefry2x32", "rbg", "unsafe_rbg")


class Writer:
    """Turns objects into records, and gathers their `tensors`.

    Args:
        width: the number of features in a context, if known, at which a user's module is probed.
    """

    def __init__(self, width: int | None) -> None:
        self.tensors: Tensors = {}
        self.unprobed: list[str] = []  # the names of users' modules that could not be run
        self._width = width  # of the rows that the next module gets, after the encoders so far
        self._candidates: tuple[int, ...] | None = None  # the shape of a row's action features, once encoded

    def record(self, value: Any, place: str) -> Any:
        """`place` names the value in errors, and its tensors in the file."""
        value = _bare(value)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"kind": "float", "text": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray | jax.Array | SplitTable):
            return self._array(value, place)
        if type(value) in (tuple, list):
            return [self.record(part, f"{place}.{number}") for number, part in enumerate(value)]
        if (name := name_of(value)) and not _altered(value):
            return self._built_in(value, name, place)
        if isinstance(value, nnx.Module):
            return self._own_module(value, place)
        raise ValueError(f"cannot save {place}: {_refusal(value, place)}")

    def _built_in(self, value: Any, name: str, place: str) -> dict[str, Any]:
        if isinstance(value, ZScores):
            self._width = len(value.centre)
        if isinstance(value, Schema) and value.columns:
            self._width = sum(column.width for column in value.columns)
        # In the order in which rows pass through them, so that each module's width is known by its turn.
        first, width = ("action_encoder", "encoder", "schema"), self._width
        parts = sorted(KINDS[name].parts(value).items(), key=lambda part: part[0] not in first)
        record = {"kind": name} | {key: self.record(part, f"{place}.{key}") for key, part in parts}
        if isinstance(value, ActionEncoder):
            self._width, self._candidates = width, value.example.shape
        return record

    def _own_module(self, module: nnx.Module, place: str) -> dict[str, Any]:
        parameters = {
            key: self.record(leaf, f"{place}.parameters.{key}")
            for key, leaf in _own_modules.parameters_of(module).items()
        }
        option = "encoder" if place.endswith((".encoder", ".scaler")) else "model"
        probe = _own_modules.probe_of(module, self._width, self._candidates)
        if probe is None:
            self.unprobed.append(type(module).__name__)
        elif option == "encoder":
            self._width = probe[1].shape[1]
        return {
            "kind": "own_module",
            "name": type(module).__name__,
            "option": option,
            "parameters": parameters,
            "probe": self.record(probe, f"{place}.probe"),
        }

    def _array(self, array: Any, place: str) -> dict[str, Any]:
        """`array` may be an index's table of items that is split over devices, which is stored whole."""
        (stored,) = jax.tree.leaves(array)
        if isinstance(stored, Tracer):
            raise ValueError(f"cannot save {place} inside jit or another JAX transformation")
        if isinstance(stored, jax.Array) and not (stored.is_fully_addressable or stored.is_fully_replicated):
            raise ValueError(
                f"cannot save {place}, which is split over processes: gather it or, for an index, swap in "
                "one built without a mesh"
            )
        if jnp.issubdtype(stored.dtype, jax.dtypes.prng_key):
            generator, data = str(jax.random.key_impl(array)), jax.random.key_data(array)
            if generator not in _GENERATORS:
                raise ValueError(f"cannot save {place}: files hold no random keys of type {generator}")
            return {"kind": "random_key", "generator": generator, "data": self._array(data, place)}
        if stored.dtype.name not in _DTYPES:
            raise ValueError(f"cannot save {place}: files hold no arrays of {stored.dtype}")
        self.tensors[place] = np.asarray(array)
        return {"kind": "host_array" if isinstance(array, np.ndarray) else "array", "tensor": place}


class Reader:
    """Turns records into objects. It calls nothing but `KINDS` and the caller's `skeletons`."""

    def __init__(self, tensors: Tensors, skeletons: dict[str, Any]) -> None:
        self.used: set[str] = set()  # the skeletons that were needed
        self.width: int | None = None  # of the first probe
        self._tensors = tensors
        self._skeletons = skeletons

    def value(self, record: Any) -> Any:
        if isinstance(record, list):
            return tuple(map(self.value, record))
        if not isinstance(record, dict):
            return record
        match record["kind"]:
            case "float":
                return float(record["text"])
            case "array" | "host_array":
                return self._array(record["tensor"], host=record["kind"] == "host_array")
            case "random_key" if record["generator"] in _GENERATORS:
                return jax.random.wrap_key_data(self.value(record["data"]), impl=record["generator"])
            case "own_module":
                return self._own_module(record)
            case name if name in KINDS:
                fields = {key: field for key, field in record.items() if key != "kind"}
                require_known(fields, KINDS[name].fields, f"a {name}")
                return KINDS[name].build(**{key: self.value(field) for key, field in fields.items()})
            case name:
                raise ValueError(f"it holds a {name!r}, which is newer than this ocbjax: upgrade ocbjax")

    def _own_module(self, record: dict[str, Any]) -> Any:
        require_known(record, ("kind", "name", "option", "parameters", "probe"), "a module")
        self.used.add(option := record["option"])
        parameters = {key: self.value(leaf) for key, leaf in record["parameters"].items()}
        if (probe := self.value(record["probe"])) and self.width is None:
            self.width = probe[0].shape[1]
        return _own_modules.filled(self._skeletons[option], option, record["name"], parameters, probe)

    def _array(self, name: str, *, host: bool) -> Any:
        array = self._tensors[name]
        if host:
            array.flags.writeable = False  # a change in place would slip past the certificate
            return array
        if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
            raise ValueError(f"{name} is {array.dtype}, which JAX would round: turn on jax_enable_x64")
        return jnp.asarray(array)


def require_known(fields: Any, known: Any, owner: str) -> None:
    """To skip a field of a later release would give another policy than the one that was saved."""
    if unknown := [key for key in fields if key not in known]:
        raise ValueError(
            f"{owner} has a field {unknown[0]!r}, which is newer than this ocbjax: upgrade ocbjax"
        )


def _altered(value: Any) -> bool:
    """Whether a built-in module has had layers swapped or added, which makes it the user's own."""
    if not isinstance(value, nnx.Module):
        return False
    if (name := name_of(value)) is None:
        return True
    try:
        fields = KINDS[name].parts(value)
        if any(map(_altered, fields.values())):
            return True
        bare = jax.tree.map(_bare, fields, is_leaf=lambda part: isinstance(part, nnx.Variable | nnx.Module))
        return jax.tree.structure(KINDS[name].build(**bare)) != jax.tree.structure(value)
    except (AttributeError, TypeError, ValueError):
        return True


def _bare(part: Any) -> Any:
    return jax.tree.leaves(part)[0] if isinstance(part, nnx.Variable) else part


def _refusal(value: Any, place: str) -> str:
    kind = type(value).__name__
    if isinstance(value, jax.ShapeDtypeStruct):
        return "it is only a shape, from a skeleton with no parameters"
    if place.endswith(".index"):
        return (
            f"a {kind} is not an index that files hold. Swap in one from `retrieval.build` with "
            "dataclasses.replace, and yours back after loading"
        )
    if isinstance(getattr(value, "func", None), OnHost):
        return (
            "it is a scikit-learn style model, which only pickle can store, and files hold no code. For a "
            'policy that can be saved, learn with Holdout() or Holdout(model="tree")'
        )
    what = "a plain function" if isinstance(value, jax.tree_util.Partial) else f"a {kind}"
    return f"it is {what}, and files hold no code. Make it a Flax NNX module"
