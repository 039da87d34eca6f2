"""The file of a saved policy: safetensors, with a version and a checksum, replaced atomically."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ocbjax.io._replacing import replacing

_FORMAT = "ocbjax"
_VERSION = 1
_LARGEST_HEADER = 100_000_000  # safetensors' own limit

Tensors = dict[str, NDArray[Any]]


def write(path: Path, contents: Any, tensors: Tensors) -> None:
    """Store JSON `contents` and `tensors`. A reader of `path` sees the old file or the whole new one."""
    text = json.dumps(contents, separators=(",", ":"), allow_nan=False)
    if len(json.dumps(text)) > 0.99 * _LARGEST_HEADER:
        raise ValueError("the policy's names and settings exceed the 100 MB that a file's header can hold")
    # safetensors copies raw memory, and would scramble a transposed array.
    tensors = {name: np.asarray(array, array.dtype.newbyteorder("="), "C") for name, array in tensors.items()}
    metadata = {"format": _FORMAT, "version": str(_VERSION), "contents": text}
    metadata["sha256"] = _checksum(text, tensors)

    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot save to {path}: it is a folder or a device, and a policy is one file")
    try:
        with replacing(target) as draft:
            save_file(tensors, draft, metadata)
    except SafetensorError as error:
        raise OSError(f"cannot save to {path}: {error}") from error
    except PermissionError as error:
        raise PermissionError(error.errno, error.strerror, str(path)) from None


def read(path: Path) -> tuple[Any, Tensors]:
    """Exactly what `write` was given."""
    path.open("rb").close()  # for Python's usual errors
    try:
        with safe_open(path, framework="np") as file:
            metadata = file.metadata() or {}
            _require_known_format(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not iterable)
    except SafetensorError as error:
        raise ValueError(f"{path} {_diagnosis(path, error)}") from None
    text = metadata.get("contents", "")
    if metadata.get("sha256") != _checksum(text, tensors):
        raise ValueError(f"{path} is damaged or was edited: its checksum does not match")
    return json.loads(text), tensors


def _checksum(text: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"\n{name}\n{array.dtype.name}\n{','.join(map(str, array.shape))}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _require_known_format(path: Path, metadata: dict[str, str]) -> None:
    if metadata.get("format") != _FORMAT:
        raise ValueError(f"{path} is not an ocbjax file: it is a safetensors file of another program")
    version = metadata.get("version", "")
    if version.isdecimal() and int(version) > _VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this ocbjax reads ({_VERSION}): "
            "upgrade ocbjax"
        )
    if version != str(_VERSION):
        raise ValueError(f"{path} is damaged: its format version is {version!r}")


def _diagnosis(path: Path, error: Exception) -> str:
    """Why safetensors refused a file, which is 8 bytes of length, a JSON header that long, and the data."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(9)
        length = int.from_bytes(start[:8], "little")
        plausible = start[8:] == b"{" if size > 8 else length % 8 == 0  # headers are padded
        if length > _LARGEST_HEADER or not plausible:
            return "is not an ocbjax file: it is not in the safetensors format that `save` writes"
        if size < 8 + length:
            return f"is truncated: it ends after {size:,} bytes, inside its header"
        header = start[8:] + file.read(max(length - 1, 0))
    try:
        entries = json.loads(header)
        entries.pop("__metadata__", None)
        whole = 8 + length + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    except (ValueError, LookupError, TypeError):
        return "is damaged: its header cannot be read"
    return f"is truncated: it has {size:,} of {whole:,} bytes" if size < whole else f"is damaged: {error}"
